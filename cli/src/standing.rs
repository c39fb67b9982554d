//! How a message's standing in a group is shown.

use holdfast_client::proto::Standing;
use holdfast_node::json;

use crate::output::{optional, row};

/// The header of [`cells`].
pub(crate) const HEADER: &str = "STATE ATTEMPTS MEMBER SINCE NEXT LAST_ERROR";

pub(crate) fn cells(standing: Option<&Standing>) -> Vec<String> {
    let it = standing.cloned().unwrap_or_default();
    let [since, next] = [it.since_ms, it.next_ms].map(|ms| optional(ms.map(json::time)));
    row![state(&it), it.attempts, who(&it.member, &it.address), since, next, it.last_error]
}

pub(crate) fn state(standing: &Standing) -> &str {
    if standing.skipped { "skipped" } else { &standing.state }
}

pub(crate) fn who(name: &str, address: &str) -> String {
    match (name, address) {
        ("", only) | (only, "") => only.into(),
        _ => format!("{name} ({address})"),
    }
}

/// The same as lines of a label and a value, without those that are not known.
pub(crate) fn lines(it: &Standing) -> impl Iterator<Item = Vec<String>> + use<> {
    let is_held = it.state == "in_flight";
    let lines = [
        row!["state", state(it)],
        row!["attempts", it.attempts],
        row![
            if is_held || it.attempts == 0 { "holder" } else { "last holder" },
            who(&it.member, &it.address)
        ],
        row![
            if is_held { "lease ends" } else { "next retry" },
            optional(it.next_ms.map(json::time))
        ],
        row!["last error", it.last_error],
    ];
    lines.into_iter().filter(|line| !line[1].is_empty())
}
