# shellcheck shell=bash
# Three local nodes for a script to start and kill. They and their data, in $WORK, go when the script ends.
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

BINARY=${HOLDFAST_BIN:-$(target_dir)/debug/holdfast}
# Ports of their own, so that they can run beside `holdfast dev`.
BASE_PORT=${DEMO_PORT:-$((10000 + RANDOM % 190 * 10))}
WORK=$(mktemp -d)
pids=()

clean_up() {
  local status=$? running
  read -ra running <<<"$(jobs -p | xargs) ${pids[*]}"
  kill -KILL "${running[@]}" 2>/dev/null || true
  # A bare wait would also wait for a process substitution, which ends only after this shell.
  wait "${running[@]}" 2>/dev/null || true
  if ((status == 1)); then tail -n 15 "$WORK"/node-*.log >&2; fi
  rm -rf "$WORK"
}
trap clean_up EXIT

client_address() { echo "127.0.0.1:$((BASE_PORT + 2 * $1))"; }
peer_address() { echo "127.0.0.1:$((BASE_PORT + 2 * $1 + 1))"; }

# status NODE FIELD: a number from that node's view of the cluster.
status() { curl -fsS --noproxy '*' "$(client_address "$1")/v1/cluster" | grep -oE "\"$2\":[0-9]+" | awk -F: 'NR == 1 { print $2 }'; }

# await COMMAND...: repeats it until it succeeds.
await() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || die "waited in vain for: $*"
    sleep 0.1
  done
}

last_number() { grep -oE '[0-9]+$'; }

known_leader() {
  local shard
  shard=$("$BINARY" topic info "$1" --json | grep -oE '"shard": ?[0-9]+' | sed -n 1p | last_number) &&
    "$BINARY" cluster status --json | grep -oE "\"id\": ?$shard, ?\"leader\": ?[0-9]+" | last_number
}

# leader TOPIC: the node that leads its shard.
leader() { await known_leader "$1"; }

start_node() {
  "$BINARY" serve --id "$1" --data-dir "$WORK/node-$1" --listen "$(client_address "$1")" \
    --peers "1=$(peer_address 1),2=$(peer_address 2),3=$(peer_address 3)" >>"$WORK/node-$1.log" 2>&1 &
  pids[$1]=$!
  disown
}

await_health() {
  "$BINARY" cluster health --wait 60s >/dev/null || die "the nodes did not start. If a port is in use, set DEMO_PORT."
}

HOLDFAST_SERVERS=$(client_address 1),$(client_address 2),$(client_address 3)
export HOLDFAST_SERVERS
