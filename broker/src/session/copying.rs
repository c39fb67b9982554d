//! Taking in what a mirror or an import copies from its source.

use holdfast_model::{
    AccessKey, Code, Grant, Message, Need, Outgoing, QueueId, Result, TopicName, Visibility,
    abridged, limits, quoted,
};
use holdfast_queue::{
    command::{Command, Copies, Mirroring, Past, expect_reply},
    mirroring::{Awaits, CopyTo, GroupCopy, LeaseCopy, Report, Start},
    tables::UserRow,
    view::View,
};
use tokio::time::sleep_until;

use super::{SendRequest, Session, quotas::Pass};

/// Begins the name of a source that is a file.
const IMPORT_PREFIX: &str = "import-";
/// Of the needs and of the problems in a report.
const REMARKS: usize = 100;
/// Far beyond any real queue's. Below it an offset is exact in JSON, and those of a topic can be added up.
const LAST_OFFSET: u64 = 1 << 48;

/// A message with all that its cluster knows of it.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "as in Stored")]
pub struct Whole {
    pub message: Message,
    pub queue: QueueId,
    pub offset: u64,
    /// Why it has no offset, if so.
    pub awaits: Option<Awaits>,
    /// For a dead letter that was not sent to its dead-letter topic.
    pub sent_to: Option<TopicName>,
    pub past: Past,
}

fn check_source(source: &str) -> Result<()> {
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
fn need_for(is_import: bool, topic: &TopicName) -> Need<'_> {
    if is_import { Need::ADMINISTER.on(topic) } else { Need::ADMINISTER }
}

fn mirroring(source: &str, command: Mirroring) -> Result<Command> {
    check_source(source).map(|()| Command::Mirror(source.into(), command))
}

fn check_offset(offset: u64) -> Result<()> {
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

impl Session {
    /// Makes a topic a copy of a source's, or brings its settings and lanes up to date. Safe to repeat.
    pub async fn start_mirror(&self, source: &str, start: Start) -> Result<()> {
        self.current(|view| self.permit(view, need_for(start.is_import, &start.topic))).await?;
        check_source(source)?;
        if start.is_import != source.starts_with(IMPORT_PREFIX) {
            let fault = format!("the names of imports, and no others, begin with {IMPORT_PREFIX}");
            return Err(Code::InvalidName.because(fault));
        }
        start.change.check(&start.topic)?;
        limits::check_size("the number of lanes", start.lanes.len(), limits::LANES)?;
        for lane in &start.lanes {
            limits::check_size("a lane's name", lane.name.len(), 3 * limits::LABEL_BYTES)?;
            check_offset(lane.start)?;
            if lane.group.is_some() {
                self.authorize(Need::ADMINISTER).await?;
            }
        }
        let start = Command::Mirror(source.into(), Mirroring::Start(start));
        self.submit(self.audited(start)).await.map(drop)
    }

    /// Stores messages that were all sent to one topic. Returns where their lane stands.
    pub async fn copy(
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
            self.permit(view, need_for(source.starts_with(IMPORT_PREFIX), topic))?;
            sent_to.iter().try_for_each(|it| self.permit(view, Need::ADMINISTER.on(it)))?;
            if matches!(to, CopyTo::Leases(..)) {
                self.permit(view, Need::ADMINISTER)?;
            }
            self.check_origins(view, &request).map(|()| self.standing(view))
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
        let parcels = if pasts.is_empty() { Vec::new() } else { self.describe(&request)?.parcels };
        let bytes = parcels.iter().map(|parcel| parcel.bytes).sum();
        let Pass { toll, in_flight, ack_at } = self.admit_send(standing, parcels.len(), bytes)?;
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

    /// Drops held messages that their source no longer has.
    pub async fn drop_held(&self, source: &str, topic: TopicName, keys: Vec<u64>) -> Result<()> {
        self.authorize(Need::ADMINISTER).await?;
        limits::check_size("the number of keys", keys.len(), limits::REQUEST_MESSAGES)?;
        self.submit(mirroring(source, Mirroring::DropHeld { topic, keys })?).await.map(drop)
    }

    /// Puts a group where it stands at its source. Returns the leases whose messages must be copied first.
    pub async fn follow_group(
        &self,
        source: &str,
        copy: GroupCopy,
    ) -> Result<Vec<(TopicName, Vec<LeaseCopy>)>> {
        self.authorize(Need::ADMINISTER).await?;
        copy.change.check()?;
        limits::check_size(
            "the number of leased topics",
            copy.leased_topics.len(),
            limits::LEASED_TOPICS,
        )?;
        let command = mirroring(source, Mirroring::FollowGroup(copy))?;
        Ok(expect_reply!(self.submit(command).await?, Missing))
    }

    /// Replaces the users that came from a source, unless one of its topics has been promoted.
    pub async fn follow_users(&self, source: &str, users: Vec<(AccessKey, UserRow)>) -> Result<()> {
        self.authorize(Need::ADMINISTER).await?;
        for (_, user) in &users {
            user.secret.check()?;
            user.previous.iter().try_for_each(|(secret, _)| secret.check())?;
            limits::check_size("the number of grants", user.grants.len(), limits::GRANTS)?;
            user.grants.iter().try_for_each(Grant::check)?;
        }
        self.submit(self.audited(mirroring(source, Mirroring::FollowUsers(users))?)).await.map(drop)
    }

    /// Keeps what a mirror says of its progress, for [`mirrors`](Self::mirrors).
    pub async fn report_mirror(&self, source: &str, mut report: Report) -> Result<()> {
        for remarks in [&mut report.needs, &mut report.problems] {
            remarks.truncate(REMARKS);
            remarks.iter_mut().for_each(|it| *it = abridged(it, limits::REMARK_BYTES));
        }
        self.authorize(Need::ADMINISTER).await?;
        limits::check_size("the source's address", report.address.len(), limits::REMARK_BYTES)?;
        self.submit(mirroring(source, Mirroring::Report(report))?).await.map(drop)
    }

    /// Opens a mirrored topic to senders, whatever has yet to be copied. Safe to repeat.
    pub async fn promote(&self, topic: &TopicName) -> Result<()> {
        let id = self.administered(topic).await?.id;
        let is_import = self
            .shard
            .view()
            .mirrors_of(id)
            .all(|(_, it)| it.is_import || it.promoted_ms.is_some());
        self.administer(need_for(is_import, topic), Command::Promote { topic: topic.clone() })
            .await
            .map(drop)
    }
}
