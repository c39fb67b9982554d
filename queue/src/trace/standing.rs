//! Decides from what is on record where a message stands in a group.

use holdfast_model::{FilterText, Message, Offset, QueueId};
use holdfast_storage::Expiring;
use serde::{Deserialize, Serialize};

use crate::{
    command::Whereabouts,
    source::Client,
    tables::{Action, LeaseRow, StepRow},
};

/// One thing that a group did with a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    pub at_ms: u64,
    pub attempts: u32,
    pub client: Option<Client>,
    pub error: String,
}

impl From<Expiring<StepRow>> for Step {
    fn from(Expiring { written_ms: at_ms, value }: Expiring<StepRow>) -> Self {
        let StepRow { action, attempts, client, error, .. } = value;
        Self { action, at_ms, attempts, client, error }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// Oldest first.
    pub steps: Vec<Step>,
    /// Whether the group's offset is beyond the message.
    pub is_passed: bool,
    /// Where the group keeps it, if it has taken it and not finished it.
    pub whereabouts: Option<Whereabouts>,
    pub lease: Option<LeaseRow>,
    /// Where its copy waits in the group's retry topic, once that is due.
    pub queued_copy: Option<(QueueId, Offset)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Waiting,
    /// The group's filter does not match it.
    Filtered,
    /// The group began after it or was moved past it, or an operator had it skipped.
    Skipped,
    InFlight,
    Retrying,
    Done,
    Dead,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub state: State,
    pub attempts: u32,
    /// Who has it, or had it last.
    pub client: Option<Client>,
    /// When it came into this state.
    pub since_ms: Option<u64>,
    /// When its lease ends, or it is tried again.
    pub next_ms: Option<u64>,
    pub last_error: String,
}

impl Facts {
    /// Those since the group was last moved back over the message.
    fn present_steps(&self) -> &[Step] {
        let rewound = self.steps.iter().rposition(|step| step.action == Action::Rewound);
        &self.steps[rewound.map_or(0, |at| at + 1)..]
    }

    /// The last step that was about the message itself, and not just moved the group's offset.
    pub(super) fn last_act(&self) -> Option<&Step> {
        let moves =
            |it: &Action| matches!(it, Action::Committed(_) | Action::Passed | Action::Jumped);
        self.present_steps().iter().rfind(|step| !moves(&step.action))
    }

    /// Whether the group can have no lease of the message.
    pub(super) fn has_ended(&self) -> bool {
        let ends = |it: &Action| matches!(it, Action::Acked | Action::Dead | Action::Skipped);
        self.last_act().is_some_and(|step| ends(&step.action))
    }

    /// What the facts of a copy that its group has passed mean for the message that was `copied`.
    pub(super) fn end_of_copy(&self, copied: &Step) -> Option<Step> {
        let commit = || self.steps.iter().rfind(|it| matches!(it.action, Action::Committed(_)));
        let last = self.last_act().or_else(commit).or(self.steps.last())?;
        let (action, attempts) = match last.action {
            Action::Committed(_) | Action::Acked => (Action::Acked, copied.attempts + 1),
            Action::Dead => (Action::Dead, copied.attempts),
            _ => (Action::Skipped, copied.attempts),
        };
        Some(Step { action, attempts, ..last.clone() })
    }

    /// The last `most` steps. That a receive has looked at the message is of interest only if nothing came of it.
    pub fn shown_steps(mut self, most: usize) -> Vec<Step> {
        let is_taken = self.whereabouts.is_some() || self.last_act().is_some();
        self.steps.retain(|step| step.action != Action::Passed || !is_taken);
        self.steps.split_off(self.steps.len().saturating_sub(most))
    }

    /// `filters` are those that the group uses now.
    pub fn standing(&self, message: &Message, filters: &[FilterText], now_ms: u64) -> Standing {
        let (steps, act) = (self.present_steps(), self.last_act());
        // Whoever settles a lease need not say who it is. One who skips, replays or lines it up has not had it.
        let since_replay =
            steps.rsplit(|step| step.action == Action::Replayed).next().unwrap_or_default();
        let has_had =
            |it: &&Step| !matches!(it.action, Action::Blocked | Action::Replayed | Action::Skipped);
        let consumer = since_replay.iter().rfind(|step| step.action == Action::Delivered);
        let consumer = consumer.or(act.filter(has_had));
        let known = Standing {
            attempts: act.map_or(0, |step| step.attempts),
            client: consumer.and_then(|step| step.client.clone()),
            since_ms: act.map(|step| step.at_ms),
            last_error: steps
                .iter()
                .rev()
                .map(|it| &it.error)
                .find(|it| !it.is_empty())
                .cloned()
                .unwrap_or_default(),
            ..Standing::default()
        };
        let waits = |attempts| if attempts > 0 { State::Retrying } else { State::Waiting };
        if let Some(LeaseRow { attempts, visible_ms, holder, .. }) = self.lease {
            // RocketMQ's consumers fail a message by keeping its lease for longer.
            let has_failed = act.is_some_and(|step| step.action == Action::Failed);
            let is_held = holder.is_some() && visible_ms > now_ms && !has_failed;
            let state = if is_held { State::InFlight } else { waits(attempts) };
            let next_ms = Some(visible_ms).filter(|ms| *ms > now_ms || state == State::Retrying);
            let has_lapsed = holder.is_some() && !is_held && !has_failed;
            let last_error = if has_lapsed { "its lease ran out".into() } else { known.last_error };
            return Standing { state, attempts, next_ms, last_error, ..known };
        }
        let state = match (self.whereabouts, act.map(|step| &step.action)) {
            (Some(Whereabouts::Copy(copy, _)), _) => {
                return Standing { state: State::Retrying, next_ms: Some(copy.due_ms), ..known };
            }
            (Some(_), _) => State::Waiting,
            _ if self.queued_copy.is_some() => waits(known.attempts),
            // A copy that is gone without a further step was finished.
            (_, Some(Action::Acked | Action::Copied(..))) => State::Done,
            (_, Some(Action::Dead)) => State::Dead,
            (_, Some(Action::Skipped)) => State::Skipped,
            (_, Some(_)) if self.is_passed => {
                let last_error = "a seek has had the group forget it".into();
                return Standing { state: State::Skipped, since_ms: None, last_error, ..known };
            }
            _ if self.is_passed => return passed(steps, message),
            _ if !filters.is_empty() && filters.iter().all(|it| it.rejects(message)) => {
                State::Filtered
            }
            _ => State::Waiting,
        };
        Standing { state, ..known }
    }
}

/// For a message that the group's offset has passed, and that was never leased or failed.
fn passed(steps: &[Step], message: &Message) -> Standing {
    let state_of = |step: &Step| match &step.action {
        Action::Committed(Some(filter)) if filter.rejects(message) => State::Filtered,
        Action::Committed(_) => State::Done,
        Action::Passed => State::Filtered,
        _ => State::Skipped,
    };
    let telling = steps.iter().find(|step| state_of(step) == State::Done).or(steps.last());
    // Without any, it was committed before steps were kept.
    let state = telling.map_or(State::Done, state_of);
    Standing {
        state,
        attempts: (state == State::Done).into(),
        client: telling.and_then(|step| step.client.clone()),
        since_ms: telling.map(|step| step.at_ms),
        ..Standing::default()
    }
}
