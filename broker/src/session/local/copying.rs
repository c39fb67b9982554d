//! Taking in what a mirror or an import copies from its source.

use holdfast_model::{
    Code, Existence, Message, Need, Outgoing, QueueId, Result, TopicChange, TopicName, Visibility,
    limits, quoted, text_hash,
};
use holdfast_queue::{
    command::{Command, Copies, Mirroring, Past, expect_reply},
    mirroring::{Awaits, CopyTo, Start},
    tables::Lanes,
    view::View,
};
use holdfast_storage::Read;
use serde::{Deserialize, Serialize};
use tokio::time::sleep_until;

use super::Local;
use crate::session::{SendRequest, quotas::Pass};

/// Begins the name of a source that is a file.
pub(crate) const IMPORT_PREFIX: &str = "import-";
/// Far beyond any real queue's. Below it an offset is exact in JSON, and those of a topic can be added up.
const LAST_OFFSET: u64 = 1 << 48;

/// A message with all that its cluster knows of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in Stored")]
pub struct Whole {
    #[serde(with = "holdfast_model::with_body")]
    pub message: Message,
    pub queue: QueueId,
    pub offset: u64,
    /// Why it has no offset, if so.
    pub awaits: Option<Awaits>,
    /// For a dead letter that was not sent to its dead-letter topic.
    pub sent_to: Option<TopicName>,
    pub past: Past,
}

pub(crate) fn check_source(source: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_graphic() && !"\"\\".contains(c);
    if source.is_empty() || source.len() > limits::LABEL_BYTES || !source.chars().all(is_plain) {
        return Err(Code::InvalidName.because(format_args!(
            "the source's name {} must have 1 to {} ASCII characters, and no space, quote or backslash",
            quoted(source),
            limits::LABEL_BYTES
        )));
    }
    Ok(())
}

/// An import is its topic's affair. A mirror is the cluster's, since groups and users come with it.
pub(crate) fn need_for(is_import: bool, topic: &TopicName) -> Need<'_> {
    if is_import { Need::ADMINISTER.on(topic) } else { Need::ADMINISTER }
}

pub(crate) fn check_offset(offset: u64) -> Result<()> {
    match offset {
        ..LAST_OFFSET => Ok(()),
        _ => {
            Err(Code::InvalidArgument
                .because(format_args!("offset {offset} is above {LAST_OFFSET}")))
        }
    }
}

fn outgoing(Whole { mut message, queue, awaits, .. }: Whole) -> Outgoing {
    message.leave_its_cluster();
    let (queue, visibility) = match awaits {
        None => (None, Visibility::Now),
        Some(Awaits::Time(due_ms)) => (Some(queue), Visibility::At(due_ms)),
        Some(Awaits::Verdict(producer_group)) => {
            (Some(queue), Visibility::OnCommit { producer_group, first_check: None })
        }
    };
    Outgoing { message, queue, visibility }
}

impl Local<'_> {
    /// Returns the change that this has made to the topic's settings.
    pub(crate) async fn start_mirror(&self, source: &str, start: &Start) -> Result<TopicChange> {
        let command = Command::Mirror(source.into(), Mirroring::Start(start.clone()));
        // In a shard, the audit trail hears of the change when the root's listing follows.
        self.submit(if self.shard.id.is_none() { self.audited(command) } else { command }).await?;
        let view = self.shard.view();
        let topic = view.topic(&start.topic)?;
        let follows =
            view.mirrors_of(topic.id).any(|(of, it)| of == source && it.promoted_ms.is_none());
        let change =
            if follows && !start.is_import { start.change } else { TopicChange::default() };
        Ok(TopicChange { queues: Some(topic.queues), existence: Existence::Present, ..change })
    }

    /// A shard would drop the leases of a group that the root does not know.
    async fn enter_owed_group(&self, source: &str, topic: &TopicName, to: &CopyTo) -> Result<()> {
        let group = match to {
            _ if self.shard.id.is_none() => None,
            CopyTo::Leases(group, _) => Some(group.clone()),
            CopyTo::Lane { lane, .. } => {
                let id = self.confirmed(|view| view.topic(topic)).await?.id;
                let key = (id, text_hash(source), *lane);
                let read = || self.shard.on_disk(move |store| store.read().get::<Lanes>(&key));
                let row = match read().await? {
                    None => {
                        self.barrier().await?;
                        read().await?
                    }
                    known => known,
                };
                row.and_then(|row| row.group)
            }
            CopyTo::Held => None,
        };
        match group {
            Some(group) => self.session.ready_for_leases(&group, topic, false).await,
            None => Ok(()),
        }
    }

    /// Returns the topic's sources, without the files.
    pub(crate) async fn promote(&self, topic: &TopicName) -> Result<Vec<String>> {
        let id = self.administered(topic).await?.id;
        let mirrors: Vec<_> = self
            .shard
            .view()
            .mirrors_of(id)
            .map(|(source, it)| (source.clone(), it.clone()))
            .collect();
        let is_import = mirrors.iter().all(|(_, it)| it.is_import || it.promoted_ms.is_some());
        self.authorize(need_for(is_import, topic)).await?;
        self.submit_and_deliver(self.audited(Command::Promote { topic: topic.clone() })).await?;
        Ok(mirrors.into_iter().filter(|(_, it)| !it.is_import).map(|(source, _)| source).collect())
    }

    pub(crate) async fn copy(
        &self,
        source: &str,
        topic: &TopicName,
        to: CopyTo,
        mut messages: Vec<Whole>,
    ) -> Result<u64> {
        let sent_to = messages.first().and_then(|first| first.sent_to.clone());
        let is_mixed = messages.iter().any(|it| it.sent_to != sent_to);
        let is_held = matches!(to, CopyTo::Held);
        let is_misplaced = messages.iter().any(|it| it.awaits.is_some() != is_held);
        let pasts: Vec<_> = messages.iter_mut().map(|it| std::mem::take(&mut it.past)).collect();
        let has_derived_ids = messages.iter().any(|it| it.message.has_derived_id());
        let request = SendRequest::new(topic.clone(), messages.into_iter().map(outgoing).collect());
        let permit = |view: &View| {
            self.permit(need_for(source.starts_with(IMPORT_PREFIX), topic))?;
            sent_to.iter().try_for_each(|it| self.permit(Need::ADMINISTER.on(it)))?;
            if matches!(to, CopyTo::Leases(..)) {
                self.permit(Need::ADMINISTER)?;
            }
            let metadata = self.metadata();
            self.check_origins(&metadata, &request).map(|()| self.standing(&metadata, view))
        };
        let standing = self.confirmed(permit).await?;
        check_source(source)?;
        let is_whole = match &to {
            CopyTo::Lane { from, lost, .. } => {
                check_offset(from.saturating_add(*lost)).map(|()| true)?
            }
            CopyTo::Held => true,
            CopyTo::Leases(_, leases) => {
                leases.iter().try_for_each(|lease| check_offset(lease.offset))?;
                leases.len() == pasts.len()
            }
        };
        if is_mixed
            || is_misplaced
            || !is_whole
            || sent_to.is_some() && (is_held || !topic.holds_dead_letters())
        {
            return Err(
                Code::InvalidArgument.because("the messages do not fit where they are copied to")
            );
        }
        for origin in pasts.iter().filter_map(|past| past.origin.as_ref()) {
            limits::check_size("a dead letter's error", origin.error.len(), limits::REMARK_BYTES)?;
            check_offset(origin.offset.0)?;
        }
        let latest_ms = self.shard.now_ms(&self.shard.view()) + 2 * limits::millis(limits::DELAY);
        if request
            .messages
            .iter()
            .any(|it| matches!(it.visibility, Visibility::At(ms) if ms > latest_ms))
        {
            return Err(
                Code::InvalidArgument.because("a message is due more than 366 days from now")
            );
        }
        self.enter_owed_group(source, topic, &to).await?;
        let parcels = if pasts.is_empty() { Vec::new() } else { self.describe(&request)?.parcels };
        let bytes = parcels.iter().map(|parcel| parcel.bytes).sum();
        let Pass { toll, in_flight, ack_at } =
            self.admit_send((&self.shard, standing), parcels.len(), bytes)?;
        self.caller.connection.activity.notes().count_sent(topic, parcels.len(), bytes);
        let copies = Copies { topic: topic.clone(), to, parcels, pasts, has_derived_ids };
        let command = self.paid(Command::Mirror(source.into(), Mirroring::Copy(copies)), toll);
        let messages = request.messages.into_iter().map(|it| it.message).collect();
        let (entry_topic, room) = (sent_to.unwrap_or(request.topic), self.tab.hand_over());
        let reply = self.shard.writer.submit_with_messages(
            entry_topic,
            command,
            messages,
            room,
            self.deadline(),
        );
        let next = expect_reply!(reply.await?, Copied);
        drop(in_flight);
        if let Some(ack_at) = ack_at {
            sleep_until(ack_at).await;
        }
        Ok(next)
    }
}
