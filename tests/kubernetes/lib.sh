# shellcheck shell=bash
# What the tests of the Helm chart share.
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

export CHART=$ROOT/deploy/helm/holdfast

ok() { echo "kubernetes: $1 ... ok (${SECONDS}s)"; }

# expect WHAT WANT GOT
expect() {
  [[ $3 == "$2" ]] || die "$1: expected \"$2\", got \"$3\""
  ok "$1"
}

# refused WHAT REASON COMMAND...
refused() {
  local said
  ! said=$("${@:3}" 2>&1) || die "$1: not refused"
  [[ $said == *"$2"* ]] || die "$1: expected \"$2\" in: $said"
  ok "$1"
}

# await WHAT COMMAND...
await() {
  local said deadline=$((SECONDS + 180))
  until said=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || die "waited in vain until $1: $said"
    sleep 0.5
  done
}

# prints TEXT COMMAND...
prints() {
  local said
  said=$("${@:2}" 2>&1)
  echo "$said"
  [[ $said == "$1" ]]
}

# Has the API server know the Prometheus operator's kinds and a storage class, and refuse pods that are not locked down.
prepare_cluster() {
  [[ -n ${PRIVATE_KUBERNETES:-} ]] || die "run this through scripts/with-kubernetes"
  quietly kubectl apply --filename "$ROOT/tests/kubernetes/kinds.yaml"
  quietly kubectl wait --for condition=Established --filename "$ROOT/tests/kubernetes/kinds.yaml"
  quietly kubectl create --filename "$ROOT/tests/kubernetes/storage-class.yaml"
  quietly kubectl label namespace default pod-security.kubernetes.io/{enforce,warn}=restricted
}
