//! Users and backups. All of it needs the right to administer everything.

use std::collections::BTreeMap;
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
use serde_json::Value;

use super::Session;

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
        self.current(|view| self.permit(view, Need::ADMINISTER)).await?;
        let (stored, view) = (self.stored_by_users().await, self.root().view());
        Ok(view
            .users
            .iter()
            .map(|(name, user)| self.describe_user(&view, &stored, (name, user)))
            .collect())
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
        let (stored, view) = (self.stored_by_users().await, self.root().view());
        let gone = || Code::UserNotFound.because(format_args!("user {name} has just been deleted"));
        Ok(self.describe_user(&view, &stored, view.users.get_key_value(name).ok_or_else(gone)?))
    }

    fn describe_user(
        &self,
        view: &View,
        stored: &BTreeMap<UserId, u64>,
        (name, user): (&AccessKey, &UserRow),
    ) -> User {
        let until_ms = user.previous.as_ref().map(|(_, until_ms)| *until_ms);
        User {
            access_key: name.clone(),
            grants: user.grants.clone(),
            quota: user.quota,
            stored_bytes: stored.get(&UserId::of(name.as_str())).copied().unwrap_or(0),
            old_secret_until_ms: until_ms.filter(|until_ms| self.root().now_ms(view) < *until_ms),
        }
    }

    /// Starts a backup of everything, the users' secrets included.
    pub async fn backup(&self) -> Result<holdfast_raft::Backup> {
        self.authorize_administrator().await?;
        let backup = self.start_backup().await?;
        self.note(Change::new(
            "cluster.backup",
            self.commons().config.raft.node,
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

    pub(super) async fn authorize_administrator(&self) -> Result<()> {
        self.current(|view| self.permit(view, Need::ADMINISTER)).await
    }
}
