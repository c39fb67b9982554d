# shellcheck shell=bash
# Stock RocketMQ clients, in a pod's network or on another machine. ACCESS_KEY and SECRET name their user.

# The id of the process of a pod's container.
process_of() {
  local container
  container=$(kubectl get pod "$@" --output 'jsonpath={.status.containerStatuses[0].containerID}')
  ctr --namespace k8s.io tasks list | awk -v id="${container#*//}" '$1 == id { print $2 }'
}

# The image has no Java. So clients are this machine's programs, which borrow the network of an idle pod.
start_client_pod() {
  quietly kubectl run client --namespace kube-public --image pause:local \
    --overrides '{"spec": {"automountServiceAccountToken": false}}'
  quietly kubectl wait --namespace kube-public --for condition=Ready --timeout 3m pod/client
  CLIENT_POD=$(process_of client --namespace kube-public)
}

inside() { nsenter --target "$CLIENT_POD" --net "$@"; }
outside() { ip netns exec outside "$@"; }

# check_classic inside|outside NAME_SERVERS [JAVA_PROPERTY...]
check_classic() {
  NAMESRV_ADDR=$2 quietly "$1" "$ROOT/tests/stock/classic/run" java5 "${@:3}" Sends.everyKindOfSend Pushes.aGroupResumesWhereItStopped
}

# start_driver inside|outside ENDPOINTS TOPIC: a RocketMQ 5 producer in Java, which `call` commands.
start_driver() {
  local java=$CACHE/stock/grpc/java
  FIELDS=$(jq --null-input --compact-output --arg endpoints "$2" --arg topic "$3" '{$endpoints, $topic, group: $topic,
    key: env.ACCESS_KEY, secret: env.SECRET, tag: "", keys: [], properties: {}, transaction: ""}')
  coproc DRIVER { "$1" java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC "-Duser.home=$TMPDIR" -cp "$java:$java/lib/*" Driver; }
  call '"op":"producer","client":"p"' || die "the producer does not start: $REPLY"
}

stop_driver() {
  local input=${DRIVER[1]} id=$DRIVER_PID
  exec {input}>&-
  wait "$id"
}

# call FIELDS: gives the driver one command, and sets REPLY.
call() {
  echo "${FIELDS%\}},$1}" >&"${DRIVER[1]}"
  read -rt 90 <&"${DRIVER[0]}" || die "no reply to $1"
  [[ $REPLY == *'"result"'* ]]
}

# send BODY [ORDER_KEY]
send() { call '"op":"send","client":"p","body":"'"$1"'","order_key":"'"${2:-}"'"'; }

# Receives as a simple consumer until it has the message with this body.
receive() {
  local deadline=$((SECONDS + 60))
  call '"op":"simple","client":"c","filter":"*","wait_ms":1000' || die "the consumer does not start: $REPLY"
  until call '"op":"receive","client":"c","invisible_ms":300000' && [[ $REPLY == *"\"body\":\"$1\""* ]]; do
    ((SECONDS < deadline)) || die "\"$1\" has not come: $REPLY"
  done
}

# Sends plain and FIFO messages, with enough keys to reach every broker of the route. None may fail.
send_round() {
  local key
  for key in "" {1..16}; do
    send "$1 $key" "$key" || die "the send of \"$1 $key\" failed: $REPLY"
  done
}
