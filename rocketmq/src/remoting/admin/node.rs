//! A node's settings and figures, under RocketMQ's names for them.

use holdfast_broker::{Need, Overview, Result, Traffic, limits};
use serde_json::{Value, json};

use super::progress::rate;
use crate::remoting::{
    blocks::BROKER_NAME,
    dispatch::{Call, found},
    wire::{Command, VERSION, system::CLUSTER_NAME},
};

/// Tools demand a number for each. They measure thread pools, buffers and files that Holdfast does not have.
const ABSENT: &str = "pageCacheLockTimeMills sendThreadPoolQueueSize pullThreadPoolQueueSize ackThreadPoolQueueSize \
    queryThreadPoolQueueSize sendThreadPoolQueueCapacity pullThreadPoolQueueCapacity queryThreadPoolQueueCapacity \
    sendThreadPoolQueueHeadWaitTimeMills pullThreadPoolQueueHeadWaitTimeMills ackThreadPoolQueueHeadWaitTimeMills \
    queryThreadPoolQueueHeadWaitTimeMills remainHowManyDataToFlush remainTransientStoreBufferNumbs dispatchMaxBuffer \
    dispatchBehindBytes commitLogMinOffset commitLogMaxOffset getMessageEntireTimeMax putMessageEntireTimeMax \
    startAcceptSendRequestTimeStamp timerReadBehind timerOffsetBehind timerEnqueueTps timerDequeueTps getMissTps";

pub(super) async fn figures(call: Call) -> Result<Command> {
    let Overview { stored, consumed, oldest_ms, delayed, space } = call.session.overview().await?;
    let node = &call.client.node;
    let now_ms = node.broker.replica().cluster_time_ms();
    let rates = |[minute, hour, _]: Traffic| format!("{0} {0} {1}", rate(minute), rate(hour));
    let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    let used = 1.0 - space.free as f64 / space.size.max(1) as f64;
    let ([.., day], [.., consumed_in_day]) = (stored, consumed);
    let known: [(&str, &dyn ToString); _] = [
        ("bootTimestamp", &node.started_ms),
        ("runtime", &format!("{} s", now_ms.saturating_sub(node.started_ms) / 1000)),
        ("brokerActive", &true),
        ("brokerVersion", &VERSION),
        ("brokerVersionDesc", &concat!("Holdfast-", env!("CARGO_PKG_VERSION"))),
        (
            "commitLogDirCapacity",
            &format!("Total : {}, Free : {}.", gib(space.size), gib(space.free)),
        ),
        ("commitLogDiskRatio consumeQueueDiskRatio", &used),
        ("earliestMessageTimeStamp", &oldest_ms.unwrap_or(now_ms)),
        ("timerCongestNum", &delayed),
        ("putTps", &rates(stored)),
        ("getTransferredTps getTransferedTps getFoundTps getTotalTps", &rates(consumed)),
        // "Today" is the last 24 hours, and the day before is not known.
        ("msgPutTotalTodayNow putMessageTimesTotal", &day.messages),
        ("msgGetTotalTodayNow", &consumed_in_day.messages),
        ("msgPutTotalTodayMorning msgPutTotalYesterdayMorning", &0),
        ("msgGetTotalTodayMorning msgGetTotalYesterdayMorning", &0),
        ("putMessageSizeTotal", &day.bytes),
        ("putMessageAverageSize", &day.bytes.checked_div(day.messages).unwrap_or(0)),
        ("putMessageDistributeTime", &"null"),
        (ABSENT, &0),
    ];
    let table =
        known.iter().flat_map(|(names, value)| names.split(' ').map(|it| (it, value.to_string())));
    found(json!({"table": table.collect::<Value>()}))
}

pub(super) async fn config(call: Call) -> Result<Command> {
    call.session.authorize(Need::ANY).await?;
    let broker = &call.client.node.broker;
    let levels = limits::DELAY_LADDER_SECONDS.map(|seconds| format!("{seconds}s")).join(" ");
    let settings: [(&str, &dyn ToString); _] = [
        ("authenticationEnabled", &broker.access_control_is_on()),
        ("authorizationEnabled", &broker.access_control_is_on()),
        ("autoCreateSubscriptionGroup", &true),
        ("autoCreateTopicEnable", &broker.config().auto_create_topics),
        ("brokerClusterName", &CLUSTER_NAME),
        ("brokerName", &BROKER_NAME),
        ("brokerRole", &"SYNC_MASTER"),
        ("enablePropertyFilter", &true),
        ("fileReservedTime", &(limits::DEFAULT_RETENTION_MS / 3_600_000)),
        ("flushDiskType", &"SYNC_FLUSH"),
        ("listenPort", &call.client.store_host.port()),
        ("longPollingEnable", &broker.config().long_polling),
        ("maxMessageSize", &limits::BODY_BYTES),
        ("messageDelayLevel", &levels),
        ("msgTraceTopicName", &"RMQ_SYS_TRACE_TOPIC"),
        ("slaveReadEnable", &true),
        ("traceOn", &true),
    ];
    found(settings.map(|(name, value)| format!("{name}={}\n", value.to_string())).concat())
}

/// Retention and deletion leave no files, queues or settings behind, so what these ask for holds already.
pub(super) async fn nothing_to_clean(call: Call) -> Result<Command> {
    call.session.authorize(Need::ANY).await.map(|()| Command::success())
}
