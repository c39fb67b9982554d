//! Users, and the cluster's membership. All of it needs the right to administer everything.

use super::Session;
use crate::{
    AccessKey, Code, Grant, Need, Result, Secret,
    command::{Command, UserChange, expect_reply},
    limits,
};

const SECRET_BYTES: std::ops::RangeInclusive<usize> = 8..=256;

/// A user, without the secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The user's name.
    pub access_key: AccessKey,
    /// What the user may do.
    pub grants: Vec<Grant>,
}

impl Session {
    /// Creates a user. The first one turns access control on, and must be able to administer everything.
    pub async fn create_user(
        &self,
        user: &AccessKey,
        secret: Secret,
        grants: Vec<Grant>,
    ) -> Result<User> {
        if !SECRET_BYTES.contains(&secret.expose().len()) {
            let (least, most) = SECRET_BYTES.into_inner();
            return Err(
                Code::InvalidArgument.because(format_args!("a secret has {least} to {most} bytes"))
            );
        }
        limits::check_size("the number of grants", grants.len(), limits::GRANTS)?;
        grants.iter().try_for_each(Grant::check)?;
        self.change_user(user, UserChange::Create { secret, grants }).await
    }

    /// Every user, by name.
    pub async fn users(&self) -> Result<Vec<User>> {
        self.current(|view| {
            self.permit(view, Need::ADMINISTER)?;
            Ok(view
                .users
                .iter()
                .map(|(key, row)| User { access_key: key.clone(), grants: row.grants.clone() })
                .collect())
        })
        .await
    }

    /// Gives a user a right. Safe to repeat.
    pub async fn grant(&self, user: &AccessKey, grant: Grant) -> Result<User> {
        grant.check()?;
        self.change_user(user, UserChange::Grant(grant)).await
    }

    /// Takes back a grant, given exactly as it was made, and ends the held pulls that relied on it.
    pub async fn revoke(&self, user: &AccessKey, grant: Grant) -> Result<User> {
        grant.check()?;
        self.change_user(user, UserChange::Revoke(grant)).await
    }

    /// Deletes a user. The last administrator can go only as the last user, which turns access control off.
    pub async fn delete_user(&self, user: &AccessKey) -> Result<()> {
        self.change_user(user, UserChange::Delete).await.map(drop)
    }

    async fn change_user(&self, user: &AccessKey, change: UserChange) -> Result<User> {
        self.authorize_administrator().await?;
        let reply = self
            .broker
            .writer
            .submit(Command::ChangeUser { user: user.clone(), change }, self.deadline());
        Ok(User { access_key: user.clone(), grants: expect_reply!(reply.await?, Grants) })
    }

    /// Adds a running node as a learner. It becomes a voter once it has caught up.
    pub async fn add_node(&self, id: u32, peer_address: String) -> Result<()> {
        self.authorize_administrator().await?;
        Ok(self.broker.replica.add_node(id, peer_address).await?)
    }

    /// Removes a node, unless that would lose the quorum.
    pub async fn remove_node(&self, id: u32) -> Result<()> {
        self.authorize_administrator().await?;
        Ok(self.broker.replica.remove_node(id).await?)
    }

    /// Hands leadership to a node, or to the follower that is furthest ahead.
    pub async fn transfer_leader(&self, to: Option<u32>) -> Result<()> {
        self.authorize_administrator().await?;
        Ok(self.broker.replica.transfer_leader(to).await?)
    }

    /// Starts a backup of everything, the users' secrets included.
    pub async fn backup(&self) -> Result<holdfast_raft::Backup> {
        self.authorize_administrator().await?;
        Ok(self.broker.replica.backup(self.deadline()).await?)
    }

    /// Behind a barrier: on a node that lags, a right just revoked could otherwise grant itself again.
    async fn authorize_administrator(&self) -> Result<()> {
        self.current(|view| self.permit(view, Need::ADMINISTER)).await
    }
}
