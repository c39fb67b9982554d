//! What a node does while it knows of no user, and how the first and the lost administrator come about.

use std::{
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use holdfast_model::{AccessKey, Code, Result};
use holdfast_queue::{
    Actor,
    command::{Command, UserChange},
};

use super::Shard;
use crate::{Admission, presence::Report};

const FIRST_ADMINISTRATOR: &str = "admin";

/// Whether a peer has told this node of users since it last served. It may be refilling, and not have them yet.
#[derive(Default)]
pub(super) struct UsersElsewhere(AtomicBool);

impl Shard {
    /// Whether a caller gets in, given that this node knows of no user.
    pub(crate) fn admit_anonymous(&self, caller: IpAddr) -> Result<()> {
        // Asked first: the reports are in by the time that it is true.
        let knows = self.is_serving() || self.replica.has_asked_its_peers();
        if self.lacks_its_users() {
            let fault =
                "access control is on, and this node has yet to get the users; try another node";
            return Err(Code::Unauthenticated.because(fault));
        }
        self.commons.config.admission.admit(caller)?;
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
        let Admission::Administrator(secret) = &self.commons.config.admission else {
            return Ok(());
        };
        if !self.view().users.is_empty() {
            return Ok(());
        }
        self.change_user_by_files(
            AccessKey::new(FIRST_ADMINISTRATOR)?,
            UserChange::Found(secret.clone()),
        )
        .await
    }

    pub(crate) async fn change_user_by_files(
        &self,
        user: AccessKey,
        change: UserChange,
    ) -> Result<()> {
        let actor =
            Actor { user: None, address: format!("node {}", self.commons.config.raft.node) };
        self.write(Command::Audited(actor, Box::new(Command::ChangeUser { user, change })))
            .await
            .map(drop)
    }
}
