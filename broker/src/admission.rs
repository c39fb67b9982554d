//! Who gets in while there is no user, and how the first and the lost administrator come about.

use std::{
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use holdfast_model::{AccessKey, Code, Result, Secret};
use holdfast_queue::{
    Actor,
    command::{Command, UserChange},
};

use crate::{Broker, broker::Shared, presence::Report};

const FIRST_ADMINISTRATOR: &str = "admin";

/// Whom a node serves while its cluster has no user.
#[derive(Clone, Debug, Default)]
pub enum Admission {
    /// Callers on this machine.
    #[default]
    Loopback,
    /// Everyone.
    Anonymous,
    /// Nobody: the node creates the user `admin`, with this secret.
    Administrator(Secret),
}

impl Admission {
    fn admit(&self, caller: IpAddr) -> Result<()> {
        match self {
            Self::Anonymous => Ok(()),
            Self::Loopback if caller.to_canonical().is_loopback() => Ok(()),
            Self::Loopback => Err(Code::Forbidden.because(
                "this cluster has no users, so it serves only loopback callers: create a user from a node's own \
                 machine, or start the nodes with --admin-secret-file or --allow-anonymous",
            )),
            Self::Administrator(_) => Err(Code::Unauthenticated
                .because("access control is on, and the first administrator is yet to be created")),
        }
    }
}

/// Whether a peer has told this node of users since it last served. It may be refilling, and not have them yet.
#[derive(Default)]
pub(crate) struct UsersElsewhere(AtomicBool);

impl Shared {
    /// Whether a caller gets in, given that this node knows of no user.
    pub(crate) fn admit_anonymous(&self, caller: IpAddr) -> Result<()> {
        // Asked first: the reports are in by the time that it is true.
        let knows = self.is_serving() || self.replica.has_asked_its_peers();
        if self.lacks_its_users() {
            let fault =
                "access control is on, and this node has yet to get the users; try another node";
            return Err(Code::Unauthenticated.because(fault));
        }
        self.config.admission.admit(caller)?;
        match knows {
            true => Ok(()),
            false => Err(Code::Unavailable.because("this node has only just started; try again")),
        }
    }

    pub(crate) fn lacks_its_users(&self) -> bool {
        let UsersElsewhere(heard) = &self.users_elsewhere;
        let has_users = |(_, report): &(u32, bytes::Bytes)| Report::decode(report).has_users;
        let lacks = !self.is_serving()
            && (heard.load(Relaxed) || self.replica.reports().iter().any(has_users));
        if lacks != heard.load(Relaxed) {
            heard.store(lacks, Relaxed);
        }
        lacks
    }

    pub(crate) async fn found_administrator(&self) -> Result<()> {
        let Admission::Administrator(secret) = &self.config.admission else { return Ok(()) };
        if !self.view().users.is_empty() {
            return Ok(());
        }
        self.change_user_by_files(
            AccessKey::new(FIRST_ADMINISTRATOR)?,
            UserChange::Found(secret.clone()),
        )
        .await
    }

    async fn change_user_by_files(&self, user: AccessKey, change: UserChange) -> Result<()> {
        let actor = Actor { user: None, address: format!("node {}", self.config.raft.node) };
        self.write(Command::Audited(actor, Box::new(Command::ChangeUser { user, change })))
            .await
            .map(drop)
    }
}

impl Broker {
    /// Makes `user` an administrator of everything, with this secret. Only for whoever has the node's files.
    pub async fn recover_user(&self, user: AccessKey, secret: Secret) -> Result<()> {
        secret.check()?;
        self.0.change_user_by_files(user, UserChange::Recover(secret)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn who_gets_in_without_users() {
        let callers = ["127.0.0.9", "::1", "::ffff:127.0.0.1", "10.0.0.1", "::ffff:10.0.0.1"];
        for (admission, want) in [
            (Admission::Loopback, [true, true, true, false, false]),
            (Admission::Anonymous, [true; 5]),
            (Admission::Administrator(Secret::generate()), [false; 5]),
        ] {
            assert_eq!(
                callers.map(|it| admission.admit(it.parse().unwrap()).is_ok()),
                want,
                "{admission:?}"
            );
        }
    }
}
