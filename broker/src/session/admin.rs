//! Users, and the cluster's membership. All of it needs the right to administer everything.

use std::time::Duration;

use holdfast_model::{
    AccessKey, Code, Grant, Need, Quota, QuotaChange, Result, Secret, UserId, limits,
};
use holdfast_queue::{
    Change,
    command::{Command, UserChange},
    tables::UserRow,
    view::View,
};
use holdfast_raft::{MembershipError, Role};
use serde_json::{Value, json};

use super::Session;
use crate::error::{of_backup, of_membership};

/// A user, without the secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The user's name.
    pub access_key: AccessKey,
    /// What the user may do.
    pub grants: Vec<Grant>,
    /// What the user may use.
    pub quota: Quota,
    /// The size of the user's messages that are kept.
    pub stored_bytes: u64,
    /// Until when the secret before the last rotation still counts, in milliseconds since the Unix epoch.
    pub old_secret_until_ms: Option<u64>,
}

impl Session {
    /// Creates a user. The first one turns access control on, and must be able to administer everything.
    pub async fn create_user(
        &self,
        user: &AccessKey,
        secret: Secret,
        grants: Vec<Grant>,
    ) -> Result<User> {
        secret.check()?;
        limits::check_size("the number of grants", grants.len(), limits::GRANTS)?;
        grants.iter().try_for_each(Grant::check_new)?;
        self.change_user(user, UserChange::Create { secret, grants }).await
    }

    /// Every user, by name.
    pub async fn users(&self) -> Result<Vec<User>> {
        self.current(|view| {
            self.permit(view, Need::ADMINISTER)?;
            Ok(view.users.iter().map(|(name, user)| self.describe_user(view, name, user)).collect())
        })
        .await
    }

    /// Whether this is a user's present secret, by which a repeat of its creation is known.
    pub async fn has_secret(&self, user: &AccessKey, secret: &Secret) -> Result<bool> {
        self.current(|view| {
            self.permit(view, Need::ADMINISTER)?;
            Ok(view.users.get(user).is_some_and(|user| user.secret == *secret))
        })
        .await
    }

    /// Gives a user a right. Safe to repeat.
    pub async fn grant(&self, user: &AccessKey, grant: Grant) -> Result<User> {
        grant.check_new()?;
        self.change_user(user, UserChange::Grant(grant)).await
    }

    /// Takes back a grant, given exactly as it was made, and ends the held pulls that relied on it.
    pub async fn revoke(&self, user: &AccessKey, grant: Grant) -> Result<User> {
        grant.check()?;
        self.change_user(user, UserChange::Revoke(grant)).await
    }

    /// Takes back those of `old` that a user has, and gives it `new`, in one step. Safe to repeat.
    pub async fn regrant(
        &self,
        user: &AccessKey,
        old: Vec<Grant>,
        new: Vec<Grant>,
    ) -> Result<User> {
        limits::check_size("the number of grants", old.len().max(new.len()), limits::GRANTS)?;
        old.iter().chain(&new).try_for_each(Grant::check)?;
        self.change_user(user, UserChange::Regrant { old, new }).await
    }

    /// Gives a user a new secret. The present one counts for `overlap` more, and any older one no longer.
    pub async fn rotate_secret(
        &self,
        user: &AccessKey,
        secret: Secret,
        overlap: Duration,
    ) -> Result<User> {
        secret.check()?;
        let overlap_ms = limits::check_duration("the overlap", overlap, limits::DELAY)?;
        self.change_user(user, UserChange::Rotate { secret, overlap_ms }).await
    }

    /// Changes the parts of a user's quota that are given.
    pub async fn set_quota(&self, user: &AccessKey, change: QuotaChange) -> Result<User> {
        self.change_user(user, UserChange::Quota(change)).await
    }

    /// Deletes a user. The last administrator can go only as the last user, which turns access control off.
    pub async fn delete_user(&self, user: &AccessKey) -> Result<()> {
        let delete = Command::ChangeUser { user: user.clone(), change: UserChange::Delete };
        self.administer(Need::ADMINISTER, delete).await.map(drop)
    }

    async fn change_user(&self, name: &AccessKey, change: UserChange) -> Result<User> {
        self.administer(Need::ADMINISTER, Command::ChangeUser { user: name.clone(), change })
            .await?;
        let view = self.shard.view();
        let gone = || Code::UserNotFound.because(format_args!("user {name} has just been deleted"));
        Ok(self.describe_user(&view, name, view.users.get(name).ok_or_else(gone)?))
    }

    fn describe_user(&self, view: &View, name: &AccessKey, user: &UserRow) -> User {
        let until_ms = user.previous.as_ref().map(|(_, until_ms)| *until_ms);
        User {
            access_key: name.clone(),
            grants: user.grants.clone(),
            quota: user.quota,
            stored_bytes: view.usage(UserId::of(name.as_str())).stored_bytes,
            old_secret_until_ms: until_ms.filter(|until_ms| self.shard.now_ms(view) < *until_ms),
        }
    }

    /// Adds a running node as a learner. It becomes a voter once it has caught up.
    pub async fn add_node(&self, id: u32, peer_address: String) -> Result<()> {
        self.change_cluster(move |session| async move {
            let (old, new) = (session.describe_node(id), json!({"peer_address": peer_address}));
            let added = session.shard.replica.add_node(id, peer_address).await;
            (added, old.is_null().then(|| Change::new("node.add", id, &old, &new)))
        })
        .await
    }

    /// Removes a node, unless that would lose the quorum.
    pub async fn remove_node(&self, id: u32) -> Result<()> {
        self.change_cluster(move |session| async move {
            let old = session.describe_node(id);
            let mut change = Some(Change::new("node.remove", id, &old, &Value::Null));
            // This node could not write it afterwards.
            let is_own = id == session.shard.config.raft.node;
            if let Some(change) = change.take_if(|_| is_own && session.others_have_a_quorum()) {
                session.note(change).await;
            }
            (session.shard.replica.remove_node(id).await, change)
        })
        .await
    }

    /// Hands leadership to a node, or to the follower that is furthest ahead.
    pub async fn transfer_leader(&self, to: Option<u32>) -> Result<()> {
        self.change_cluster(move |session| async move {
            let replica = &session.shard.replica;
            let (old, moved) = (replica.leader(), replica.transfer_leader(to).await);
            let new = to.or_else(|| replica.leader());
            let target = new.map(|id| id.to_string()).unwrap_or_default();
            let [before, after] = [old, new].map(|leader| json!({"leader": leader}));
            (moved, (old != new).then(|| Change::new("leader.transfer", target, &before, &after)))
        })
        .await
    }

    /// Has Raft make a change, and notes it unless it was refused. On a task of its own, so that a caller who
    /// leaves does not go unrecorded.
    async fn change_cluster<F>(&self, change: impl FnOnce(Self) -> F) -> Result<()>
    where
        F: Future<Output = (Result<(), MembershipError>, Option<Change>)> + Send + 'static,
    {
        self.authorize_administrator().await?;
        let (session, changing) = (self.clone(), change(self.clone()));
        let noted = tokio::spawn(async move {
            let (outcome, change) = changing.await;
            let is_refused = matches!(outcome, Err(MembershipError::Refused(_)));
            if let Some(change) = change.filter(|_| !is_refused) {
                session.note(change).await;
            }
            outcome
        });
        noted.await.unwrap_or(Err(MembershipError::Unavailable)).map_err(of_membership)
    }

    fn describe_node(&self, id: u32) -> Value {
        let member = self.shard.replica.status().nodes.into_iter().find(|node| node.id == id);
        json!(member.map(|node| json!({"peer_address": node.peer_address})))
    }

    fn others_have_a_quorum(&self) -> bool {
        let status = self.shard.replica.status();
        let others =
            status.nodes.iter().filter(|it| it.id != status.node && it.role != Role::Learner);
        2 * others.clone().filter(|node| node.reachable).count() > others.count()
    }

    /// Starts a backup of everything, the users' secrets included.
    pub async fn backup(&self) -> Result<holdfast_raft::Backup> {
        self.authorize_administrator().await?;
        let backup = self.shard.replica.backup(self.deadline()).await.map_err(of_backup)?;
        self.note(Change::new(
            "cluster.backup",
            self.shard.config.raft.node,
            &Value::Null,
            &Value::Null,
        ))
        .await;
        Ok(backup)
    }

    /// Puts a change that was made outside the tables into the audit trail. It stands even if that fails.
    pub(super) async fn note(&self, change: Change) {
        let note = self.audited(Command::Note(change));
        if let Err(error) = self.submit(note.clone()).await {
            tracing::error!(%error, event = ?note, "the audit trail may lack an event");
        }
    }

    async fn authorize_administrator(&self) -> Result<()> {
        self.current(|view| self.permit(view, Need::ADMINISTER)).await
    }
}
