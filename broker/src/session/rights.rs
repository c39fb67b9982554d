//! Who the caller is, and what it may do.

use std::sync::{Arc, OnceLock};

use holdfast_model::{
    AccessKey, Code, Error, Grant, GroupName, Need, Result, Secret, Stored, TopicName, UserId,
};
use holdfast_queue::{
    Actor,
    command::{Command, Payer, Toll},
    tables::UserRow,
    view::{Reach, View},
};
use serde::{Deserialize, Serialize};
use tokio::time::{self, Instant};

use super::Session;
use crate::{Connection, Credentials, error::no_leader, logins::Guesser, tenants::Tenant};

pub(super) struct Caller {
    pub(super) credentials: Credentials,
    pub(super) connection: Connection,
    pub(super) voucher: Voucher,
    /// The secret that the credentials were seen to prove, so that a large request is hashed once.
    pub(super) proven: OnceLock<Secret>,
    seat: OnceLock<Seat>,
    /// When wrong credentials are answered. A request counts as one failure, however often it is checked.
    failure: OnceLock<Instant>,
    /// Likewise counts a connection too many.
    turned_away: OnceLock<()>,
}

/// Who has let a caller in already.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Voucher {
    Nobody,
    /// The node that has its connection. Its rights are still checked here, since they can change during a hold.
    Peer,
    /// The caller is the broker itself.
    Broker,
}

/// A caller that has been let in as a user.
pub(super) struct Seat {
    pub(super) name: AccessKey,
    pub(super) tenant: Arc<Tenant>,
    payer: Payer,
}

impl Caller {
    pub(super) fn new(connection: Connection, credentials: Credentials, voucher: Voucher) -> Self {
        let (proven, seat, failure, turned_away) = Default::default();
        Self { credentials, connection, voucher, proven, seat, failure, turned_away }
    }
}

/// Takes the topic's name out of a refusal. For what is asked for by a number, which can be guessed.
pub(super) fn unnamed(what: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error.code {
        Code::Forbidden => {
            error.code.because(format_args!("the {what} is of a topic that is not the user's"))
        }
        _ => error,
    }
}

/// What a caller may do with a topic, a group, or a topic in a group. With neither, with the cluster.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "as in Right")]
pub struct Rights {
    /// `None` while there are no users.
    pub user: Option<AccessKey>,
    pub produce: bool,
    pub consume: bool,
    pub administer: bool,
}

impl Session {
    /// For those who would rather not offer what will be refused. Behind a barrier, since any part may be a "no".
    pub async fn rights(
        &self,
        topic: Option<&TopicName>,
        group: Option<&GroupName>,
    ) -> Result<Rights> {
        self.current(|view| {
            self.authenticate(view)?;
            let has = |need: Need<'_>| self.has_right(view, Need { topic, group, ..need }).is_ok();
            Ok(Rights {
                user: self.user_name().cloned(),
                produce: self.has_right(view, Need { topic, ..Need::PRODUCE }).is_ok(),
                consume: has(Need::CONSUME),
                administer: has(Need::ADMINISTER),
            })
        })
        .await
    }

    /// Checks a need that no operation covers, such as a route look-up's.
    pub async fn authorize(&self, need: Need<'_>) -> Result<()> {
        self.confirmed(|view| self.permit(view, need)).await
    }

    /// For what needs no credentials. Fails for a caller that this node turns away for lack of users, and for one
    /// whose secret is wrong, who would otherwise not notice.
    pub async fn check_admitted(&self) -> Result<()> {
        let has_users = !self.root().view().users.is_empty();
        if has_users && self.caller.credentials.access_key().is_some() {
            let known = self.authenticate(&self.root().view()).map(drop);
            return self.slowed(known).await;
        }
        match self.root().admit_anonymous(self.caller.connection.peer.ip()) {
            Err(error) if !has_users && error.code == Code::Forbidden => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether the broker is serving and the caller may do this, going by this node's view alone.
    pub(super) fn permit(&self, view: &View, need: Need<'_>) -> Result<()> {
        if !self.root().is_serving() || self.root().awaits_founding(view) {
            return Err(no_leader());
        }
        // Once it is removed, a request would wait here for peers that no longer answer, past its client's timeout.
        if view.is_drained(self.shards.node()) {
            return Err(
                Code::Unavailable.because("this node is leaving the cluster; try another node")
            );
        }
        self.has_right(view, need)
    }

    pub(super) fn has_right(&self, view: &View, need: Need<'_>) -> Result<()> {
        match self.authenticate(view)? {
            Some(user) if !view.allows(&user.grants, need) => {
                Err(self.forbidden(need, &user.grants))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn forbidden(&self, need: Need<'_>, grants: &[Grant]) -> Error {
        let user = self.caller.credentials.access_key().unwrap_or_default();
        let reason = if need.is_met_by(grants) {
            ", which has to do with topics that are not its own"
        } else {
            ""
        };
        Code::Forbidden.because(format_args!("user {user} may not {need}{reason}"))
    }

    /// To how many of a group's topics the caller has `right`.
    pub(super) fn reach(&self, view: &View, right: Need<'_>, group: &GroupName) -> Reach {
        match self.authenticate(view) {
            Ok(Some(user)) => view.reach(&user.grants, right, group),
            Ok(None) => Reach::All,
            Err(_) => Reach::None,
        }
    }

    /// Whether a topic is shown among a group's. `is_whole`: the caller has the right to all that it consumes.
    pub(super) fn may_see_in_group(
        &self,
        view: &View,
        (group, is_whole): (&GroupName, bool),
        need: Need<'_>,
    ) -> bool {
        let is_own = need.topic.and_then(TopicName::owner).is_some_and(|owner| owner == *group);
        is_own && is_whole || self.has_right(view, need).is_ok()
    }

    /// Whether the caller may read a message that it found in `topic`. A group's own topics hold other topics' data.
    pub(super) fn permit_reading(&self, topic: &TopicName, stored: &Stored) -> Result<()> {
        if topic.owner().is_none() {
            return Ok(());
        }
        let view = self.root().view_again();
        self.authenticate(&view)?;
        if self.may_read_copy(&view, topic, &stored.origin()) {
            return Ok(());
        }
        let (user, offset) =
            (self.caller.credentials.access_key().unwrap_or_default(), stored.offset.0);
        Err(Code::Forbidden.because(format_args!(
            "offset {offset} of topic {topic} is from a topic that user {user} may not consume"
        )))
    }

    /// Of a message of `origin`, in a group's own `topic`.
    pub(super) fn may_read_copy(&self, view: &View, topic: &TopicName, origin: &TopicName) -> bool {
        let may = |UserRow { grants, .. }: &UserRow| {
            Need::CONSUME.on(topic).is_met_by_name(grants)
                || view.allows(grants, Need::CONSUME.on(origin))
        };
        self.authenticate(view).is_ok_and(|user| user.is_none_or(may))
    }

    /// The caller's user; `None` if there are no users, and it gets in without.
    pub(super) fn authenticate<'v>(&self, view: &'v View) -> Result<Option<&'v UserRow>> {
        let Caller { credentials, connection, voucher, proven, seat, turned_away, .. } =
            &*self.caller;
        if *voucher == Voucher::Broker || *voucher == Voucher::Peer && view.users.is_empty() {
            return Ok(None);
        }
        if view.users.is_empty() {
            return self.root().admit_anonymous(connection.peer.ip()).map(|()| None);
        }
        let Some(access_key) = credentials.access_key() else {
            return Err(Code::Unauthenticated
                .because("access control is on: give an access key and secret"));
        };
        let known = AccessKey::new(access_key).ok().and_then(|key| view.users.get_key_value(&key));
        let secrets = known.iter().flat_map(|(_, user)| {
            let previous =
                user.previous.iter().filter(|(_, until_ms)| self.root().now_ms(view) < *until_ms);
            [&user.secret].into_iter().chain(previous.map(|(secret, _)| secret))
        });
        let id = known.map(|_| UserId::of(access_key)).unwrap_or_default();
        if !secrets.clone().any(|secret| proven.get() == Some(secret)) {
            self.try_secrets(id, secrets)?;
        }
        let (name, user) = known.expect("only a user has secrets");
        if seat.get().is_none() {
            let tenant = match voucher {
                Voucher::Nobody => {
                    connection.seat(&self.commons().tenants, id, user.quota.connections)
                }
                _ => Ok(self.commons().tenants.of(id)),
            };
            let count = || self.commons().metrics.count_refusal("connections");
            let tenant = tenant.inspect_err(|_| *turned_away.get_or_init(count))?;
            let payer = Payer {
                user: id,
                has_share: !Need::ADMINISTER.is_met_by(&user.grants),
                toll: Toll::default(),
            };
            connection.activity.notes().user = Some(name.clone());
            seat.get_or_init(|| Seat { name: name.clone(), tenant, payer });
        }
        Ok(Some(user))
    }

    fn try_secrets<'v>(
        &self,
        user: UserId,
        mut secrets: impl Iterator<Item = &'v Secret>,
    ) -> Result<()> {
        let Caller { credentials, connection, proven, failure, .. } = &*self.caller;
        let (logins, who) = (&self.desk.logins, Guesser::new(connection.peer.ip(), user));
        // A connection that has shown the secret is not shut out by a guesser at the same address.
        if failure.get().is_none()
            && self.caller.voucher == Voucher::Nobody
            && !connection.has_seat(user)
            && !logins.may_try(who, Instant::now())
        {
            return Err(Code::RateLimited
                .because("too many logins from this address have failed; try again later"));
        }
        if let Some(secret) = secrets.find(|secret| credentials.prove(secret)) {
            proven.get_or_init(|| secret.clone());
            return Ok(());
        }
        failure.get_or_init(|| {
            connection.unseat(user);
            self.commons().metrics.failed_logins.inc();
            let (answer_at, is_news) = logins.fail(who, Instant::now());
            if is_news {
                let address = connection.peer.ip();
                tracing::warn!(%address, "logins keep failing, and are now answered slowly");
            }
            answer_at
        });
        Err(Code::Unauthenticated.because("the access key or secret is wrong"))
    }

    /// Passes on an outcome; late, if it tells a guesser that it was wrong.
    pub(super) async fn slowed<T>(&self, outcome: Result<T>) -> Result<T> {
        if let (Err(_), Some(answer_at)) = (&outcome, self.caller.failure.get()) {
            Box::pin(time::sleep_until(*answer_at)).await;
        }
        outcome
    }

    /// Who the caller is, once its rights have been checked. `None` while there are no users.
    pub fn user_name(&self) -> Option<&AccessKey> {
        self.seat().map(|seat| &seat.name)
    }

    /// Known once the caller's rights have been checked.
    pub(super) fn seat(&self) -> Option<&Seat> {
        self.caller.seat.get()
    }

    /// The caller, if it gets only a share of what all share.
    pub(super) fn sharer(&self) -> Option<&Arc<Tenant>> {
        self.seat().filter(|seat| seat.payer.has_share).map(|seat| &seat.tenant)
    }

    pub(super) fn paid(&self, command: Command, toll: Toll) -> Command {
        match self.seat() {
            Some(seat) => Command::Paid(Payer { toll, ..seat.payer }, Box::new(command)),
            None => command,
        }
    }

    pub(super) fn audited(&self, command: Command) -> Command {
        let (user, address) =
            (self.seat().map(|seat| seat.name.clone()), self.caller.connection.peer);
        let address = std::net::SocketAddr::new(address.ip().to_canonical(), address.port());
        Command::Audited(Actor { user, address: address.to_string() }, Box::new(command))
    }
}
