//! A group's settings, as RocketMQ writes them.

use holdfast_broker::{GroupChange, limits};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GroupConfig {
    group_name: String,
    consume_enable: Option<bool>,
    consume_message_orderly: Option<bool>,
    retry_max_times: Option<u32>,
    group_retry_policy: Option<RetryPolicy>,
}

impl GroupConfig {
    /// With the group's name.
    pub(crate) fn into_change(self) -> (String, GroupChange) {
        let change = GroupChange {
            paused: self.consume_enable.map(|is_enabled| !is_enabled),
            fifo: self.consume_message_orderly,
            max_attempts: self.retry_max_times.map(|retries| retries.saturating_add(1)),
            retry_delays_ms: self.group_retry_policy.and_then(RetryPolicy::delays_ms),
            ..GroupChange::default()
        };
        (self.group_name, change)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RetryPolicy {
    r#type: Option<String>,
    customized_retry_policy: Option<Customized>,
    exponential_retry_policy: Option<Exponential>,
}

#[derive(Deserialize)]
struct Customized {
    next: Vec<u64>,
}

#[derive(Deserialize)]
struct Exponential {
    initial: u64,
    max: u64,
    multiplier: u64,
}

impl RetryPolicy {
    /// `None` for the empty policy that tools send when none was given.
    fn delays_ms(self) -> Option<Vec<u64>> {
        if self.r#type.as_deref() != Some("EXPONENTIAL") {
            return self.customized_retry_policy.map(|list| list.next);
        }
        let Exponential { initial, max, multiplier } = self.exponential_retry_policy?;
        let grown =
            |ms: &u64| Some(ms.saturating_mul(multiplier).min(max)).filter(|next| next != ms);
        Some(
            std::iter::successors(Some(initial.min(max)), grown)
                .take(limits::RETRY_DELAYS)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_retry_policy_becomes_a_list_of_delays() {
        let curve = |multiplier| json!({"initial": 100, "max": 500, "multiplier": multiplier});
        for (policy, want) in [
            (json!({"type": "CUSTOMIZED"}), None),
            (json!({"customizedRetryPolicy": {"next": [5, 7]}}), Some(vec![5, 7])),
            (
                json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": curve(2)}),
                Some(vec![100, 200, 400, 500]),
            ),
            (json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": curve(1)}), Some(vec![100])),
        ] {
            assert_eq!(RetryPolicy::deserialize(&policy).unwrap().delays_ms(), want, "{policy}");
        }
    }
}
