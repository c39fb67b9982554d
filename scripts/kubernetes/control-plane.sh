# shellcheck shell=bash
# The part of scripts/with-kubernetes that runs no pods.

MACHINE=192.0.2.1

need_control_plane() {
  { need ip iproute2 && need openssl && need jq; } || skip "its tools cannot be installed"
  { need_conda helm kubernetes-helm=4 && need_conda kubectl kubernetes-client=1.34 &&
    need_conda kubernetes kubernetes-server=1.34 && need_conda etcd etcd; } || skip "micromamba cannot install Kubernetes"
}

# launch PROGRAM ARGUMENT...
launch() { "$@" &>"$SCRATCH/logs/$1" </dev/null & }

# await_service PROGRAM COMMAND...: waits until the command succeeds, and else shows the program's log.
await_service() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/dev/null; do
    if ((SECONDS > deadline)); then
      tail -n 30 "$SCRATCH/logs/$1" >&2
      die "$1 does not start"
    fi
    sleep 0.5
  done
}

make_network() {
  mount -t tmpfs tmpfs /run
  ip link set lo up
  ip netns add outside
  ip link add eth0 type veth peer name eth0 netns outside
  ip address add "$MACHINE/24" dev eth0
  ip link set eth0 up
  ip -netns outside address add 192.0.2.2/24 dev eth0
  ip -netns outside link set eth0 up
  ip -netns outside link set lo up
  # That machine forwards nothing. So what is sent to a pod that has gone gets no answer, as in many a real network.
  ip netns exec outside bash -c 'echo 0 >/proc/sys/net/ipv4/ip_forward'
  ip route add default via 192.0.2.2
}

start_control_plane() {
  local keys=$SCRATCH/keys token
  mkdir "$keys"
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$keys/tokens"
  quietly openssl ecparam -genkey -name prime256v1 -noout -out "$keys/accounts"
  export KUBECONFIG=$SCRATCH/kubeconfig
  install --mode 600 /dev/stdin "$KUBECONFIG" <<EOF
apiVersion: v1
kind: Config
clusters: [{ name: test, cluster: { server: "https://$MACHINE:6443", certificate-authority: "$keys/apiserver.crt" } }]
users: [{ name: test, user: { token: "$token" } }]
contexts: [{ name: test, context: { cluster: test, user: test } }]
current-context: test
EOF

  launch etcd --data-dir /run/etcd
  launch kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$MACHINE" --cert-dir "$keys" \
    --token-auth-file "$keys/tokens" --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 \
    --service-account-issuer test --service-account-key-file "$keys/accounts" \
    --service-account-signing-key-file "$keys/accounts" --kubelet-preferred-address-types InternalIP
  await_service kube-apiserver kubectl get --raw /readyz
  local alone=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  launch kube-controller-manager "${alone[@]}" --flex-volume-plugin-dir /run/volume-plugins
  launch kube-scheduler "${alone[@]}"
  await_service kube-controller-manager kubectl get serviceaccount default
}
