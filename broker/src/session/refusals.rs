//! Refusals that a client keeps to itself. A stock consumer that is refused carries on without a sign, so the
//! node logs the reason once, and shows it with the group.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use holdfast_model::{AccessKey, GroupName, Member, Need, TopicName, limits::millis, text_hash};
use holdfast_queue::{
    command::Command,
    missing::no_such_topic,
    tables::RefusalRow,
    view::{Reach, View},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Session;

/// A refusal that goes on is noted in the log this often, and is shown for twice as long.
const NOTE_INTERVAL_MS: u64 = millis(Duration::from_mins(2));
/// A node logs this many different refusals in an hour, and then each may be logged again.
const LOGGED_AT_MOST: usize = 1024;
const LOGGED_FOR: Duration = Duration::from_hours(1);
const MISSING_TOPICS_SHOWN: usize = 16;

/// Why a group's consumer gets nothing, or not all that it asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// What the consumer was told.
    pub reason: String,
    /// When it was last noted, in milliseconds since the Unix epoch.
    pub at_ms: u64,
}

/// The hashes of the refusals that this node has logged, and since when.
#[derive(Default)]
pub(crate) struct LoggedRefusals(Mutex<(HashSet<u64>, Option<Instant>)>);

impl LoggedRefusals {
    fn is_news(&self, hash: u64, now: Instant) -> bool {
        let (logged, since) = &mut *self.0.lock();
        if since.is_none_or(|since| now - since >= LOGGED_FOR) {
            (*logged, *since) = (HashSet::new(), Some(now));
        }
        logged.len() < LOGGED_AT_MOST && logged.insert(hash)
    }
}

impl Session {
    /// Makes a refusal known that the caller's client will not show. Not for one that passes by itself.
    pub fn report_refusal(
        &self,
        group: Option<&GroupName>,
        topic: Option<&TopicName>,
        reason: &str,
    ) {
        let name = group.map_or("", GroupName::as_str);
        if self
            .desk
            .refusals
            .is_news(text_hash(name).rotate_left(1) ^ text_hash(reason), Instant::now())
        {
            tracing::warn!(group = name, ?reason, "refused a client that will not say so");
        }
        let Some(group) = group else { return };
        let view = self.root().view();
        // Another team's list is not the caller's to fill, but it may note that it was kept out of the group.
        let is_outsider = self.has_right(&view, Need::CONSUME.within(group)).is_err();
        let need =
            if view.groups.contains_key(group) { Need::ANY } else { Need::CONSUME.within(group) };
        let noted = view.refusals.get(group).map_or(&[][..], Vec::as_slice);
        let is_fresh = |row: &&RefusalRow| row.at_ms + NOTE_INTERVAL_MS > self.root().now_ms(&view);
        // A full list is left alone, or many different refusals would keep displacing each other.
        let is_known = noted.iter().filter(is_fresh).any(|row| row.reason == *reason)
            || noted.iter().filter(is_fresh).count()
                >= RefusalRow::KEPT >> usize::from(is_outsider);
        if !is_known && self.permit(&view, need).is_ok() {
            let refusal = RefusalRow {
                reason: reason.into(),
                topic: topic.cloned(),
                user: self.user(),
                at_ms: 0,
            };
            let note = Command::NoteRefusal { group: group.clone(), refusal };
            drop(self.submit(note));
        }
    }

    pub(super) fn refusals_of(
        &self,
        view: &View,
        group: &GroupName,
        members: &[Member],
    ) -> Vec<Refusal> {
        let now_ms = self.root().now_ms(view);
        let may_see = |topic: &TopicName| self.has_right(view, Need::ANY.on(topic)).is_ok();
        // A reason may name a topic even where the row does not.
        let sees_all = self.reach(view, Need::CONSUME, group) == Reach::All;
        let noted = view.refusals.get(group).into_iter().flatten();
        let noted = noted
            .filter(|row| row.at_ms + 2 * NOTE_INTERVAL_MS > now_ms)
            .filter(|row| row.user == self.user() || row.topic.as_ref().map_or(sees_all, may_see))
            .map(|row| Refusal { reason: row.reason.clone(), at_ms: row.at_ms });
        let wanted = members.iter().flat_map(|member| member.subscriptions.keys());
        let missing: BTreeSet<_> = wanted
            .filter(|topic| {
                view.settings(topic).is_err() && topic.owner().is_none() && may_see(topic)
            })
            .collect();
        let missing = missing.into_iter().take(MISSING_TOPICS_SHOWN);
        noted
            .chain(missing.map(|it| Refusal { reason: no_such_topic(it).message, at_ms: now_ms }))
            .collect()
    }

    fn user(&self) -> Option<AccessKey> {
        AccessKey::new(self.caller.credentials.access_key()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_logged_once_and_a_flood_of_them_is_cut_off() {
        let (logged, start) = (LoggedRefusals::default(), Instant::now());
        assert!(logged.is_news(0, start));
        assert!(!logged.is_news(0, start));
        assert_eq!(
            (1..5000).filter(|hash| logged.is_news(*hash, start)).count(),
            LOGGED_AT_MOST - 1
        );
        assert!(logged.is_news(0, start + LOGGED_FOR));
    }
}
