# shellcheck shell=bash
# The part of scripts/with-kubernetes that runs pods: containerd, the kubelet, kube-proxy and CoreDNS.

PODS=10.244.0.0/24

need_node() {
  ((EUID == 0)) || skip "a kubelet needs root"
  [[ -n ${CI:-} ]] || { have containerd && [[ -d /usr/lib/cni ]]; } ||
    skip "containerd or containernetworking-plugins is not installed"
  { need containerd && need runc && need iptables && need_packages containernetworking-plugins &&
    need_conda coredns coredns; } || skip "a container runtime cannot be installed"
}

# The second image holds a pod's namespaces open.
build_images() {
  # shellcheck disable=SC2016
  "$ROOT/scripts/with-docker" bash -ec '
    printf "FROM debian:bookworm-slim\nENTRYPOINT [\"sleep\", \"infinity\"]" | docker build --quiet --tag pause:local - >/dev/null
    docker save holdfast:local pause:local >"$1"' - "$SCRATCH/images.tar"
}

# Prints the folder of the cluster's control group in each hierarchy, and the controllers of that.
cgroups() {
  local controllers own name=holdfast-${SCRATCH##*.}
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # In version 2, a group that has processes cannot hand controllers on.
    echo "/sys/fs/cgroup/$name"
    return
  fi
  while IFS=: read -r _ controllers own; do
    [[ -z $controllers || ! -d /sys/fs/cgroup/${controllers#name=} ]] ||
      echo "/sys/fs/cgroup/${controllers#name=}${own%/}/$name $controllers"
  done </proc/self/cgroup
}

make_cgroups() {
  local folder controllers
  cgroups >"$SCRATCH/cgroups"
  while read -r folder controllers; do
    mkdir "$folder" || skip "control groups cannot be made here"
    [[ $controllers != cpuset ]] || cp "$folder"/../cpuset.{cpus,mems} "$folder"
  done <"$SCRATCH/cgroups"
}

remove_cgroups() {
  local folder
  [[ -e $SCRATCH/cgroups ]] || return 0
  while read -r folder _; do
    [[ ! -d $folder ]] || find "$folder" -depth -type d -delete
  done <"$SCRATCH/cgroups"
}

# enter_cgroups COMMAND...: becomes the command, which takes the cluster's control groups for the machine's.
enter_cgroups() {
  local folder
  while read -r folder _; do echo 0 >"$folder/cgroup.procs"; done <"$SCRATCH/cgroups"
  exec unshare --cgroup "$@"
}

mount_cgroups() {
  local controllers
  umount --recursive /sys/fs/cgroup
  if [[ $(<"$SCRATCH/cgroups") != *" "* ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/machine
    echo 0 >/sys/fs/cgroup/machine/cgroup.procs
    sed -E 's/\w+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r _ controllers; do
    mount --mkdir -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done <"$SCRATCH/cgroups"
}

# cover FILE TEXT
cover() {
  local copy
  copy=$(mktemp /run/cover.XXXXXX)
  printf '%b\n' "$2" >"$copy"
  chmod a+r "$copy"
  # It may be a link into /run, which is empty here.
  [[ -e $1 ]] || install -D /dev/null "$(realpath -m "$1")"
  mount --bind "$copy" "$1"
}

isolate_node() {
  local folder setting
  mount_cgroups
  for folder in /var/lib /var/log; do
    mkdir -p "$SCRATCH$folder"
    mount --bind "$SCRATCH$folder" "$folder"
  done
  # The kubelet insists on these values, which no namespace keeps from the rest of the machine. So it is shown copies.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    cover "/proc/sys/${setting%=*}" "${setting#*=}"
  done
  hostname machine
  cover /etc/hosts "127.0.0.1 localhost\n$MACHINE machine"
  cover /etc/resolv.conf "nameserver $MACHINE"
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

start_containerd() {
  mkdir /run/cni
  cat >/run/cni/pods.conflist <<EOF
{ "cniVersion": "0.4.0", "name": "pods", "plugins": [
  { "type": "ptp", "ipam": { "type": "host-local", "subnet": "$PODS", "routes": [{ "dst": "0.0.0.0/0" }] } }
] }
EOF
  cat >/run/containerd.toml <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:local"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/run/cni" }
EOF
  launch containerd --config /run/containerd.toml
  await_service containerd ctr version
  quietly ctr --namespace k8s.io images import "$SCRATCH/images.tar"
}

start_kubelet() {
  cat >/run/kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
clusterDNS: [$MACHINE]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /run/volume-plugins
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
localStorageCapacityIsolation: false
# No image could be pulled again, and how full the disk is says nothing about the test.
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 1Mi }
EOF
  launch kubelet --config /run/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$MACHINE"
}

start_node() {
  # The size of the table of connections is the whole machine's, too.
  launch kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr "$PODS" --conntrack-max-per-core 0 --oom-score-adj 0
  cat >/run/Corefile <<EOF
.:53 {
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG
  }
  cache 30
}
EOF
  launch coredns -conf /run/Corefile
  start_containerd
  start_kubelet
  await_service kubelet kubectl wait --for condition=Ready node/machine
  await_service coredns getent hosts kubernetes.default.svc.cluster.local
}
