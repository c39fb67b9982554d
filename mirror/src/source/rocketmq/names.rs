//! What RocketMQ's names of topics and groups mean.

const OWN_TOPICS: [&str; 8] = [
    "TBW102",
    "SELF_TEST_TOPIC",
    "BenchmarkTest",
    "OFFSET_MOVED_EVENT",
    "SCHEDULE_TOPIC_XXXX",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "DefaultHeartBeatSyncerTopic",
    "CHECKPOINT_TOPIC",
];
const OWN_GROUPS: [&str; 6] = [
    "TOOLS_CONSUMER",
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
    "SCHEDULE_CONSUMER",
    "CID_ONS-HTTP-PROXY",
    "CID_DefaultHeartBeatSyncerTopic",
];
const RETRY: &str = "%RETRY%";

/// Each broker also has topics with its own name and its cluster's.
pub(super) fn is_system_topic(topic: &str, broker: &str, cluster: &str) -> bool {
    let of_system_group =
        [RETRY, "%DLQ%"].iter().filter_map(|it| topic.strip_prefix(it)).any(is_system_group);
    OWN_TOPICS.contains(&topic)
        || [broker, cluster].contains(&topic)
        || topic.strip_prefix(cluster) == Some("_REPLY_TOPIC")
        || topic.to_ascii_lowercase().starts_with("rmq_sys_")
        || of_system_group
}

/// Where a broker notes what was popped, with a timer for when it is to be retried.
pub(super) fn is_pop_log(topic: &str) -> bool {
    topic.starts_with("rmq_sys_REVIVE_LOG")
}

pub(super) fn is_system_group(group: &str) -> bool {
    OWN_GROUPS.contains(&group)
        || ["CID_RMQ_SYS_", "CID_ONSAPI_"].iter().any(|it| group.starts_with(it))
}

/// The group and the topic whose popped messages are retried in this topic. Both may have `_` in their names.
pub(super) fn pop_retries_of(
    topic: &str,
    is_group: impl Fn(&str) -> bool,
    is_topic: impl Fn(&str) -> bool,
) -> Option<(&str, &str)> {
    let names = topic.strip_prefix(RETRY).filter(|names| !is_group(names))?;
    let splits = names.match_indices(['+', '_']).map(|(at, _)| (&names[..at], &names[at + 1..]));
    splits.into_iter().find(|(group, topic)| is_group(group) && is_topic(topic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_topic_is_a_groups_own_or_has_what_it_popped() {
        let (is_group, is_topic) =
            (|it: &str| ["a_b", "a"].contains(&it), |it: &str| ["c_d", "b"].contains(&it));
        for (topic, want) in [
            ("%RETRY%a_b", None),
            ("%RETRY%a_b_c_d", Some(("a_b", "c_d"))),
            ("%RETRY%a+b", Some(("a", "b"))),
            ("a_c_d", None),
        ] {
            assert_eq!(pop_retries_of(topic, is_group, is_topic), want, "{topic}");
        }
    }
}
