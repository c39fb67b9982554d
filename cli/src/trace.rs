//! What `holdfast message trace` prints.

use holdfast_client::proto::{GroupTrace, MessageTrace, wait::Kind};
use holdfast_node::json;

use crate::{
    output::{self, optional, row},
    standing::{self, who},
};

pub(crate) fn describe(traces: &[MessageTrace]) -> String {
    traces.iter().map(describe_one).collect::<Vec<_>>().join("\n")
}

fn describe_one(MessageTrace { message, wait, user, address, groups }: &MessageTrace) -> String {
    let stored = message.clone().unwrap_or_default();
    let place = match wait.as_ref().and_then(|wait| wait.kind.as_ref()) {
        None => format!("queue {}, offset {}", stored.queue, stored.offset),
        Some(Kind::Delayed(it)) => format!("delayed until {}", json::time(it.due_ms)),
        Some(Kind::Half(it)) => format!("in the undecided transaction {}", it.transaction_id),
    };
    let mut parts = vec![output::columns([
        row!["id", stored.content().id],
        row!["keys", stored.content().keys.join(",")],
        row!["stored", optional(Some(stored.stored_at_ms).filter(|ms| *ms > 0).map(json::time))],
        row!["sent by", who(user, address)],
        row!["place", place],
    ])];
    if groups.is_empty() {
        parts.push("no group consumes the topic\n".into());
    } else {
        let rows = groups
            .iter()
            .map(|it| [row![it.group], standing::cells(it.standing.as_ref())].concat());
        parts.push(output::table(&format!("GROUP {}", standing::HEADER), rows));
    }
    if groups.iter().any(|group| !group.events.is_empty()) {
        parts.push(output::table(
            "GROUP AT EVENT ATTEMPT BY DETAIL",
            groups.iter().flat_map(events),
        ));
    }
    parts.join("\n")
}

fn events(GroupTrace { group, events, .. }: &GroupTrace) -> impl Iterator<Item = Vec<String>> {
    events.iter().map(move |it| {
        let attempt = optional(Some(it.attempt).filter(|attempt| *attempt > 0));
        let detail =
            if it.filter.is_empty() { it.error.clone() } else { format!("filter: {}", it.filter) };
        row![group, json::time(it.at_ms), it.event, attempt, who(&it.member, &it.address), detail]
    })
}
