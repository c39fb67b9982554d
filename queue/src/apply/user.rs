//! Users and their rights. Invariant: if there are users, one of them can administer everything.

use std::collections::BTreeMap;

use holdfast_model::{AccessKey, Code, Grant, Need, Quota, Result, UserId, limits, text_hash};
use holdfast_storage::Read;

use super::{Applied, Apply, check_room};
use crate::{
    command::{Reply, UserChange},
    tables::{Sources, UserRow, Users},
};

/// The user after the change; `None` if deleted.
fn changed(
    name: &AccessKey,
    user: Option<UserRow>,
    change: UserChange,
    now_ms: u64,
) -> Result<Option<UserRow>> {
    let new = |secret, grants| {
        Ok(Some(UserRow { secret, grants, previous: None, quota: Quota::default(), source: 0 }))
    };
    let Some(mut user) = user else {
        return match change {
            UserChange::Create { secret, grants } => new(secret, grants),
            UserChange::Recover(secret) | UserChange::Found(secret) => {
                new(secret, vec![Grant::everything()])
            }
            _ => Err(Code::UserNotFound.because(format_args!("there is no user {name}"))),
        };
    };
    user.source = 0;
    match change {
        UserChange::Create { .. } | UserChange::Found(_) => {
            return Err(Code::Conflict.because(format_args!("user {name} already exists")));
        }
        UserChange::Delete => return Ok(None),
        // A repeat must not take the new secret for the old one.
        UserChange::Rotate { secret, .. } if secret == user.secret => {}
        UserChange::Rotate { secret, overlap_ms } => {
            let old = std::mem::replace(&mut user.secret, secret);
            user.previous = (overlap_ms > 0).then_some((old, now_ms + overlap_ms));
        }
        UserChange::Quota(change) => user.quota = user.quota.changed(change),
        UserChange::Recover(secret) => {
            (user.secret, user.previous) = (secret, None);
            user.quota.connections = 0;
            if !user.grants.contains(&Grant::everything()) {
                user.grants.truncate(limits::GRANTS - 1);
                user.grants.push(Grant::everything());
            }
        }
        UserChange::Grant(grant) if user.grants.contains(&grant) => {}
        UserChange::Grant(grant) => user.grants.push(grant),
        UserChange::Revoke(grant) if user.grants.contains(&grant) => {
            user.grants.retain(|held| *held != grant)
        }
        UserChange::Regrant { old, new } => {
            user.grants.retain(|held| !old.contains(held) || new.contains(held));
            for grant in new {
                if !user.grants.contains(&grant) {
                    user.grants.push(grant);
                }
            }
        }
        UserChange::Revoke(_) => {
            return Err(Code::NotFound.because(format_args!("user {name} has no such grant")));
        }
    }
    limits::check_size("the number of grants", user.grants.len(), limits::GRANTS)
        .map(|()| Some(user))
}

fn check_administered<'a>(everyone: impl Iterator<Item = &'a UserRow>) -> Result<()> {
    let mut everyone = everyone.peekable();
    if everyone.peek().is_some() && !everyone.any(|user| Need::ADMINISTER.is_met_by(&user.grants)) {
        let fault = "no user would be able to administer the cluster: one needs `administer` on `*` and `*`";
        return Err(Code::Conflict.because(fault));
    }
    Ok(())
}

impl Apply<'_, '_> {
    /// Replaces the users that came from a source. One that was made or changed here stays as it is.
    pub(super) fn follow_users(
        &mut self,
        source: &str,
        users: Vec<(AccessKey, UserRow)>,
    ) -> Applied {
        if self.is_promoted(source)? {
            return Ok(Reply::Done);
        }
        let (source, before) = (text_hash(source), self.txn.scan::<Users>(.., usize::MAX)?);
        let mut after: BTreeMap<_, _> =
            before.iter().filter(|(_, user)| user.source != source).cloned().collect();
        for (name, user) in users {
            after.entry(name).or_insert(UserRow { source, ..user });
        }
        check_room("users", after.len() as u64, limits::NAMED_THINGS + 1)?;
        check_administered(after.values())?;
        self.txn.write_at_commit();
        before.iter().for_each(|(name, _)| self.txn.delete::<Users>(name));
        after.iter().for_each(|(name, user)| self.txn.put::<Users>(name, user));
        Ok(Reply::Done)
    }

    pub(super) fn change_user(&mut self, name: &AccessKey, change: UserChange) -> Applied {
        let mut others = self.txn.scan::<Users>(.., usize::MAX)?;
        if matches!(change, UserChange::Found(_)) && !others.is_empty() {
            return Ok(Reply::Done);
        }
        let before = others.extract_if(.., |(key, _)| key == name).next().map(|(_, user)| user);
        check_room("users", others.len() as u64, limits::NAMED_THINGS)?;
        let rates = |user: &UserRow| (user.quota.messages_per_second, user.quota.bytes_per_second);
        let old_rates = before.as_ref().map(rates);
        let source = before.as_ref().map_or(0, |user| user.source);
        let after = changed(name, before, change, self.now_ms)?;
        if after.is_none() && source != 0 {
            let sources = self.txn.scan::<Sources>(.., usize::MAX)?;
            if sources.iter().any(|(name, it)| text_hash(name) == source && !it.is_promoted) {
                let fault = format!(
                    "user {name} would be mirrored again: delete it at the source, or revoke its rights here"
                );
                return Err(Code::Conflict.because(fault).into());
            }
        }
        check_administered(others.iter().map(|(_, user)| user).chain(&after))?;
        // What was run up at one rate says nothing at another.
        if after.as_ref().map(rates) != old_rates {
            self.usage(UserId::of(name.as_str()))?.paid_at_us = 0;
        }
        // A node without a quorum still answers for its status, to those who have the right.
        self.txn.write_at_commit();
        match &after {
            Some(user) => self.txn.put::<Users>(name, user),
            None => self.txn.delete::<Users>(name),
        }
        Ok(Reply::Done)
    }
}
