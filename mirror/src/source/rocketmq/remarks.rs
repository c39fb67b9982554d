//! Tells an operator what RocketMQ is still needed for, and what will not carry over.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_model::limits;
use jiff::Timestamp;

use super::{broker::Catalog, names, translate::Readings};

/// Every Java client has one, to hand messages back with.
const INNER_PRODUCER: &str = "CLIENT_INNER_PRODUCER";

fn levels_ms(catalog: &Catalog) -> Vec<u64> {
    let levels =
        catalog.settings.get("messageDelayLevel").into_iter().flat_map(|it| it.split_whitespace());
    levels.filter_map(|it| humantime::parse_duration(it).ok()).map(limits::millis).collect()
}

fn time(ms: u64) -> String {
    let time = i64::try_from(ms.div_ceil(1000)).ok().and_then(|it| Timestamp::from_second(it).ok());
    time.unwrap_or(Timestamp::MAX).to_string()
}

pub(super) fn needs(readings: &Readings) -> Vec<String> {
    let catalogs = || readings.values().map(|it| &*it.catalog);
    let (mut needs, mut delayed, mut last_ms) = (Vec::new(), 0, 0);
    for catalog in catalogs() {
        let delays_ms = levels_ms(catalog);
        for (level, (count, stored_ms)) in &catalog.undelivered.levels {
            let delay_ms = delays_ms.get(*level as usize - 1).copied().unwrap_or(0);
            (delayed, last_ms) = (delayed + count, last_ms.max(stored_ms + delay_ms));
        }
    }
    if delayed > 0 {
        needs.push(format!(
            "{delayed} messages and retries wait for their delay level, the last until {}",
            time(last_ms)
        ));
    }
    let mut timers = BTreeMap::<&str, u64>::new();
    for (topic, count) in catalogs().flat_map(|it| &it.undelivered.timers) {
        *timers.entry(topic).or_default() += count;
    }
    for (topic, count) in timers.into_iter().filter(|(topic, _)| !names::is_pop_log(topic)) {
        needs.push(format!("timers are set for messages of topic {topic}: {count}"));
    }
    if catalogs().any(Catalog::may_retry_pops) {
        needs.push("popped messages may yet be retried".into());
    }
    if catalogs().any(|it| it.is_on("popConsumerKVServiceEnable")) {
        needs.push(
            "popConsumerKVServiceEnable hides the retries of popped messages: wait out the longest"
                .into(),
        );
    }
    let halves: u64 = catalogs().map(|it| it.undelivered.halves).sum();
    if halves > 0 {
        needs.push(format!(
            "up to {halves} transactions are undecided: keep their producers running, to be asked"
        ));
    }
    let producers = catalogs().flat_map(|it| &it.producers).filter(|it| *it != INNER_PRODUCER);
    let producers: BTreeSet<_> = producers.collect();
    needs.extend(
        producers.into_iter().map(|group| format!("producers of group {group} are connected")),
    );
    let consumers = catalogs().flat_map(|it| &it.consumers).filter(|(_, (ids, _))| !ids.is_empty());
    let consumers: BTreeSet<_> = consumers.map(|(group, _)| group).collect();
    needs.extend(
        consumers.into_iter().map(|group| format!("consumers of group {group} are connected")),
    );
    needs
}

pub(super) fn notes(readings: &Readings) -> Vec<String> {
    let mut notes = BTreeSet::from([
        "delayed messages, retries and undecided transactions come only once RocketMQ delivers them".to_owned(),
        "RocketMQ's own topics, its trace topic among them, and the retries that their groups have had".to_owned(),
        "offset message ids and recall handles name places in RocketMQ".to_owned(),
    ]);
    for catalog in readings.values().map(|it| &it.catalog) {
        let is_on = |setting: &str| catalog.is_on(setting);
        if ["aclEnable", "authenticationEnabled"].into_iter().any(is_on) {
            notes.insert("users and ACLs: create them with `holdfast user create`".into());
        }
        if is_on("popConsumerKVServiceEnable") {
            notes.insert(
                "word of popped messages that wait for a retry: keep RocketMQ until their longest delay has passed".into(),
            );
        }
        if is_on("enableLmq") {
            notes.insert("light message queues".into());
        }
        let levels = levels_ms(catalog);
        if !levels.is_empty()
            && levels != limits::DELAY_LADDER_SECONDS.map(|seconds| seconds * 1000)
        {
            notes.insert(
                "the broker's own messageDelayLevel: Holdfast has the default levels".into(),
            );
        }
        for (group, _) in catalog.consumers.iter().filter(|(_, (_, broadcasts))| *broadcasts) {
            notes.insert(format!(
                "the places of group {group}'s broadcast consumers, which keep them in files"
            ));
        }
        for (topic, _) in
            catalog.topics.iter().filter(|(_, it)| it.read_queue_nums != it.write_queue_nums)
        {
            notes.insert(format!(
                "topic {topic}'s different read and write counts: all of its queues get both"
            ));
        }
    }
    notes.into_iter().collect()
}
