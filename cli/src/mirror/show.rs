//! What `holdfast mirror` prints for people.

use bytesize::ByteSize;
use holdfast_client::proto::{MirrorStatus, MirroredTopic, Mirrors};
use holdfast_mirror::{Plan, Verdict};
use holdfast_node::json;

use crate::output::{self, count, row};

/// A mirror, or a topic of its source, that has been silent for this long has stopped.
const SILENCE_MS: u64 = 30_000;

fn list(title: &str, items: &[String]) -> String {
    let lines = items.iter().map(|item| output::line(format_args!("  {item}")));
    if items.is_empty() {
        String::new()
    } else {
        format!("\n{title}:\n{}", lines.collect::<String>())
    }
}

pub(super) fn plan(plan: &Plan) -> String {
    let topics =
        plan.topics.iter().map(|it| row![it.topic, it.queues, it.messages, ByteSize(it.bytes)]);
    let groups = plan.groups.iter().map(|it| row![it.group, it.lag, it.topics.join(",")]);
    let total = format!(
        "this would copy {}, {}, {} and {} of about {}",
        count(plan.topics.len() as u64, "topic"),
        count(plan.groups.len() as u64, "group"),
        count(plan.users as u64, "user"),
        count(plan.topics.iter().map(|it| it.messages).sum(), "message"),
        ByteSize(plan.topics.iter().map(|it| it.bytes).sum()),
    );
    [
        output::table("TOPIC QUEUES MESSAGES SIZE", topics),
        format!("\n{}", output::table("GROUP LAG TOPICS", groups)),
        list("Will not carry over", &plan.not_carried),
        list("At the source now", &plan.needs),
        list("In the way", &plan.obstacles),
        format!("\ndry run: {total}\n"),
    ]
    .concat()
}

pub(super) fn verdict(verdict: &Verdict) -> String {
    let topics = verdict
        .topics
        .iter()
        .map(|it| row![it.topic, it.equal, it.different, it.remaining, it.gone]);
    let groups = count(verdict.groups as u64, "group");
    let end = if verdict.differences.is_empty() {
        format!("\nno difference found, also in {groups}\n")
    } else {
        String::new()
    };
    output::table("TOPIC EQUAL DIFFERENT REMAINING GONE", topics)
        + &list("Differences", &verdict.differences)
        + &end
}

pub(super) fn status(all: &Mirrors) -> String {
    let parts: Vec<_> = all.mirrors.iter().map(|it| mirror(it, all.now_ms)).collect();
    if parts.is_empty() { output::line("nothing is mirrored") } else { parts.join("\n") }
}

fn mirror(status: &MirrorStatus, now_ms: u64) -> String {
    let seconds = |ms: u64| format!("{:.1}", ms as f64 / 1000.0);
    let silent_ms = status.reported_ms.map(|ms| now_ms.saturating_sub(ms));
    let facts = output::columns([
        row!["source", status.source],
        row!["address", status.address],
        row!["last report", output::optional(status.reported_ms.map(json::time))],
        row!["lag seconds", output::optional(status.lag_ms.map(seconds))],
    ]);
    let topics = status.topics.iter().map(|it| {
        let lag = it.complete_ms.map(|ms| seconds(now_ms.saturating_sub(ms)));
        row![
            it.topic,
            state(it),
            output::optional(status.reported_ms.map(|_| it.remaining)),
            output::optional(lag),
            it.late,
            output::optional(it.last_late_ms.map(json::time)),
            it.lost
        ]
    });
    let groups = status
        .groups
        .iter()
        .map(|it| row![it.group, output::optional(it.arrived_ms.map(json::time))]);
    let mut needs = status.needs.clone();
    let following = status.topics.iter().filter(|it| it.promoted_ms.is_none()).count() as u64;
    needs.extend(
        (following > 0).then(|| format!("{} yet to be promoted", count(following, "topic"))),
    );
    let remaining = status.topics.iter().map(|it| it.remaining).sum();
    needs.extend(
        (remaining > 0).then(|| format!("{} yet to be copied", count(remaining, "message"))),
    );
    let is_recent =
        |it: &&MirroredTopic| it.last_late_ms.is_some_and(|ms| now_ms < ms + SILENCE_MS);
    needs.extend(
        status
            .topics
            .iter()
            .filter(is_recent)
            .map(|it| format!("messages still come for topic {}", it.topic)),
    );
    let end = match silent_ms {
        _ if status.finished => {
            "\nnothing needs the source any more: it can be turned off, and then the mirror\n"
                .into()
        }
        Some(ms @ SILENCE_MS..) => format!(
            "\nwarning: no mirror has reported for {}, so all of this is that old\n",
            output::age(ms)
        ),
        _ => String::new(),
    };
    [
        facts,
        format!(
            "\n{}",
            output::table("TOPIC STATE REMAINING LAG_SECONDS LATE LAST_LATE LOST", topics)
        ),
        format!("\n{}", output::table("GROUP ARRIVED", groups)),
        list("The source is still needed", &needs),
        list("Problems", &status.problems),
        end,
    ]
    .concat()
}

/// What a promotion of `topics` by force gives up.
pub(super) fn losses(status: &MirrorStatus, topics: &[String], now_ms: u64) -> Vec<String> {
    let chosen = status.topics.iter().filter(|it| topics.contains(&it.topic));
    let recent = chosen.clone().filter_map(|it| it.complete_ms).min().map(|ms| {
        format!(
            "what the source did in the last {} may be missing",
            output::age(now_ms.saturating_sub(ms) + 999)
        )
    });
    let partial = chosen.filter(|it| it.complete_ms.is_none()).map(|it| {
        format!("topic {} was never copied whole, and may lack any number of messages", it.topic)
    });
    recent.into_iter().chain(partial).chain(status.problems.iter().cloned()).collect()
}

fn state(topic: &MirroredTopic) -> &'static str {
    match (topic.promoted_ms, topic.complete_ms) {
        (Some(_), _) => "promoted",
        (None, Some(_)) => "following",
        (None, None) => "copying",
    }
}
