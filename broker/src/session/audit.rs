//! Reading the audit trail.

use holdfast_model::{Need, Result, limits};
use holdfast_queue::{AuditEvent, Change, tables::Audit};
use holdfast_storage::Store;

use super::Session;

const PAGE_ROWS: usize = 64;

/// Which events to list. Each part that is given must match.
#[derive(Clone, Debug, Default)]
pub struct AuditQuery {
    /// Who made the change.
    pub user: Option<String>,
    /// An action such as `topic.delete`, or its first word.
    pub action: Option<String>,
    /// What was changed.
    pub target: Option<String>,
    /// Not before this time, in milliseconds since the Unix epoch.
    pub since_ms: Option<u64>,
    /// Only events with a lower number, to go on from the end of an earlier list.
    pub before: Option<u64>,
    /// A list also ends after about 1 MiB.
    pub max_events: usize,
}

impl AuditQuery {
    fn matches(&self, AuditEvent { actor, change, .. }: &AuditEvent) -> bool {
        let is_action = |action: &String| {
            *action == change.action || change.action.split('.').next() == Some(action)
        };
        self.user
            .as_ref()
            .is_none_or(|user| actor.user.as_ref().is_some_and(|it| it.as_str() == user))
            && self.action.as_ref().is_none_or(is_action)
            && self.target.as_ref().is_none_or(|target| *target == change.target)
    }

    fn run(&self, store: &Store) -> holdfast_storage::Result<Vec<AuditEvent>> {
        let (mut found, mut bytes, mut end) = (Vec::new(), 0, self.before.unwrap_or(u64::MAX));
        loop {
            let page = store.read().scan_back::<Audit>(0..end, PAGE_ROWS)?;
            if page.is_empty() {
                return Ok(found);
            }
            for (number, event) in page {
                let is_full = found.len() >= self.max_events || bytes >= limits::REPLY_BYTES;
                if is_full || self.since_ms.is_some_and(|since_ms| event.at_ms < since_ms) {
                    return Ok(found);
                }
                end = number;
                if self.matches(&event) {
                    let Change { target, old, new, .. } = &event.change;
                    bytes += size_of::<AuditEvent>() + target.len() + old.len() + new.len();
                    found.push(event);
                }
            }
        }
    }
}

impl Session {
    /// The administrative changes that match, newest first.
    pub async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditEvent>> {
        self.current(|view| self.permit(view, Need::ADMINISTER)).await?;
        self.root().on_disk(move |store| query.run(store)).await
    }
}
