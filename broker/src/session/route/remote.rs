//! The calling end of a call to another node's replica. `serve` is the other.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use holdfast_model::{Code, GroupName, MemberId, Result, Secret, ShardId, TopicName};
use holdfast_raft::{CallError, ProposeError};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Scope, calls::Method};
use crate::{
    budget::SIZES,
    error::{no_leader, of_write},
    session::{Session, rights::Voucher},
    shards::out_of_reach,
};

pub(in crate::session) struct Remote<'a> {
    pub(super) session: &'a Session,
    pub(super) node: u32,
    pub(super) shard: ShardId,
    pub(super) scope: Scope<'a>,
}

/// What may become of a call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// It may be repeated, elsewhere or once there is room for its reply.
    Read,
    /// The same, and it counts among this node's held pulls too.
    Poll,
    /// A poll whose reply must not be dropped. If that is lost, its leases lapse.
    Lease,
    Write,
}

/// Comes before a call's arguments.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) method: Method,
    pub(super) shard: ShardId,
    /// How far the caller's node has applied the root's log.
    pub(super) as_of: u64,
    pub(super) topic: Option<TopicName>,
    pub(super) group: Option<GroupName>,
    pub(super) voucher: Voucher,
    /// A user, and the secret that the caller has proved.
    pub(super) login: Option<(String, Secret)>,
    pub(super) address: SocketAddr,
    pub(super) member: Option<MemberId>,
    pub(super) error: Option<String>,
    pub(super) timeout: Duration,
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    // Measured first, so that bodies are copied once.
    let size = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
    let encoded = size.and_then(|size| postcard::to_extend(value, Vec::with_capacity(size)));
    encoded.expect("calls and replies are plain data").into()
}

/// With what follows it.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8])> {
    postcard::take_from_bytes(bytes).map_err(|error| {
        Code::OutcomeUnknown
            .because(format_args!("two nodes do not understand each other: {error}"))
    })
}

impl Remote<'_> {
    pub(super) fn request(&self, method: Method, arguments: &impl Serialize) -> Bytes {
        let (session, caller) = (self.session, &self.session.caller);
        let login =
            caller.credentials.access_key().map(str::to_owned).zip(caller.proven.get().cloned());
        let header = Header {
            method,
            shard: self.shard,
            as_of: session.root().replica.applied().max(session.root().view().log_index),
            topic: self.scope.topic.cloned(),
            group: self.scope.group.cloned(),
            voucher: if caller.voucher == Voucher::Broker {
                Voucher::Broker
            } else {
                Voucher::Peer
            },
            login,
            address: caller.connection.peer,
            member: session.member_name(),
            error: session.error.as_deref().map(str::to_owned),
            timeout: session.timeout,
        };
        encode(&(header, arguments))
    }

    /// Queued before it returns, behind all earlier calls to that node.
    pub(super) fn start(
        &self,
        kind: Kind,
        request: Bytes,
    ) -> impl Future<Output = Result<Bytes>> + use<> {
        let (reply, shard) = (self.session.root().replica.call(self.node, request), self.shard);
        async move {
            reply.await.map_err(|error| match error {
                CallError::Lost if kind == Kind::Write => of_write(ProposeError::OutcomeUnknown),
                CallError::Lost | CallError::NotSent => out_of_reach(shard),
            })
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(self, kind: Kind, request: Bytes) -> Result<T> {
        let (session, is_poll) = (self.session, matches!(kind, Kind::Poll | Kind::Lease));
        let mut hold = session.commons().holds.hold(&session.tab, request.len());
        hold.count_against(session.sharer());
        if is_poll && !self.scope.left().is_zero() {
            hold.admit()?;
        }
        let mut serving = session.root().replica.serving();
        // Such a replica serves for seconds more, and gets nothing that would wake a poll.
        let cut_off = || session.root().replica.cut_off(self.shard, self.node);
        loop {
            let reply = tokio::select! {
                biased;
                reply = self.start(kind, request.clone()) => reply?,
                _ = serving.wait_for(|serving| !serving), if is_poll => return Err(no_leader()),
                () = cut_off(), if is_poll => return Err(out_of_reach(self.shard)),
                () = session.root().stopping.cancelled(), if kind != Kind::Write => return Err(no_leader()),
            };
            let bytes = reply.len();
            if matches!(kind, Kind::Write | Kind::Lease)
                || bytes <= SIZES[0]
                || session.tab.try_reply(bytes)
            {
                return decode::<Result<T>>(&reply)?.0;
            }
            // Nobody waits with a reply in hand.
            drop(reply);
            session.tab.reply(bytes).await?;
        }
    }
}
