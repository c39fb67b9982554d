//! What traces and the list of clients learn of a request.

use holdfast_model::{FilterText, MemberId, Stored, TopicName, abridged, limits};
use holdfast_queue::{
    command::Command,
    source::{Client, Source},
};

use super::Session;

impl Session {
    /// Has traces show this name for the caller, in place of its connection's.
    #[must_use]
    pub fn named(self, member: Option<MemberId>) -> Self {
        Self { member, ..self }
    }

    /// Gives the reason why the caller fails a message.
    #[must_use]
    pub fn with_error(self, error: &str) -> Self {
        Self { error: Some(abridged(error, limits::STEP_TEXT_BYTES).into()), ..self }
    }

    pub(super) fn member_name(&self) -> Option<MemberId> {
        let of_connection =
            || self.caller.connection.activity.notes().introduction.as_ref()?.name.clone();
        self.member.clone().or_else(of_connection)
    }

    pub(super) fn traced(&self, command: Command) -> Command {
        self.traced_as(self.member_name(), None, command)
    }

    pub(super) fn traced_as(
        &self,
        member: Option<MemberId>,
        filter: Option<FilterText>,
        command: Command,
    ) -> Command {
        let member = member.filter(|it| it.as_str().len() <= limits::STEP_TEXT_BYTES);
        let client = Client { address: self.caller.connection.peer, member };
        let error = self.error.as_deref().unwrap_or_default().to_owned();
        Command::From(Source { client, filter, error }, Box::new(command))
    }

    /// Call it with no messages too, so that a consumer that waits is known by its topic.
    pub(super) fn count_delivered<'a>(
        &self,
        topic: &TopicName,
        messages: impl ExactSizeIterator<Item = &'a Stored>,
    ) {
        let count = messages.len();
        let bytes = messages.map(|stored| stored.message.size() as u64).sum();
        self.commons().metrics.count_delivered(count, bytes);
        self.caller.connection.activity.notes().count_received(topic, count, bytes);
    }
}
