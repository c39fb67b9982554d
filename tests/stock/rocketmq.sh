# shellcheck shell=bash
# Runs a real RocketMQ: a name server on port 9876, and a broker whose proxy speaks gRPC on port 8081.
# It has its default settings, but for SQL filters, traces, and messages of any type in any topic.

ROCKETMQ_JARS=$CACHE/bench/rocketmq

# Where the benchmark keeps it, and with the same mark.
install_rocketmq() {
  local list=$ROOT/bench/jars/rocketmq.xml
  cmp --silent "$list" "$ROCKETMQ_JARS/made-from" && return
  need mvn maven default-jdk-headless
  rm -rf "$ROCKETMQ_JARS"
  quietly mvn --batch-mode --file "$list" dependency:copy-dependencies -DincludeScope=runtime "-DoutputDirectory=$ROCKETMQ_JARS"
  cp "$list" "$ROCKETMQ_JARS/made-from"
}

# start_part FOLDER CLASS SIGN ARGUMENT...: starts it in the background, and waits until it prints SIGN.
start_part() {
  local home=$1 log=$1/${2##*.}.log package opens=()
  for package in java.nio sun.nio.ch java.lang jdk.internal.ref jdk.internal.misc; do
    opens+=("--add-opens=java.base/$package=ALL-UNNAMED")
  done
  ROCKETMQ_HOME=$home java -Xmx2g -XX:TieredStopAtLevel=1 "${opens[@]}" "-Duser.home=$home" \
    --class-path "$ROCKETMQ_JARS/*" "org.apache.rocketmq.$2" "${@:4}" &>"$log" &
  until grep --quiet --no-messages "$3" "$log"; do
    kill -0 $! 2>/dev/null || die "RocketMQ did not start: $(tail -n 20 "$log")"
    sleep 0.2
  done
}

# start_rocketmq FOLDER
start_rocketmq() {
  mkdir -p "$1"
  cat >"$1/broker.conf" <<END
brokerName=broker-a
brokerIP1=127.0.0.1
namesrvAddr=127.0.0.1:9876
enablePropertyFilter=true
traceTopicEnable=true
recallMessageEnable=true
END
  cat >"$1/proxy.json" <<END
{"rocketMQClusterName": "DefaultCluster", "namesrvAddr": "127.0.0.1:9876", "localServeAddr": "127.0.0.1",
 "enableTopicMessageTypeCheck": false}
END
  start_part "$1" namesrv.NamesrvStartup 'boot success'
  start_part "$1" proxy.ProxyStartup 'startup successfully' -pm local -pc "$1/proxy.json" -bc "$1/broker.conf"
}
