//! RocketMQ's ACLs, as grants.
//!
//! An ACL names one topic or group, and a consumer needs one of each. A grant names both. So a user who may
//! subscribe gets a grant for each pair, and a topic or a group that has no partner yet is a grant with one pattern
//! empty, which allows no group's consumption. What a grant cannot say is refused, never widened.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_broker::{Code, Error, Grant, Result, Right, User, limits, quoted};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{done_unless_missing, users};
use crate::remoting::{
    dispatch::{Call, found},
    wire::{Command, code::request},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Topic(String),
    Group(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Pub,
    Sub,
    All,
}

/// A user's grants, seen as ACLs.
type Acls = BTreeMap<Resource, BTreeSet<Action>>;

fn inexpressible(what: &str) -> Error {
    Code::InvalidArgument.because(format_args!("Holdfast has no {what}; use `holdfast user grant`"))
}

fn resources(text: &str) -> Result<Vec<Resource>> {
    let topic = |name: &str| Resource::Topic(name.to_owned());
    let group = |name: &str| Resource::Group(name.to_owned());
    match text.trim().split_once(':').map(|(kind, name)| (kind.to_ascii_lowercase(), name)) {
        None if text.trim() == "*" => Ok(vec![topic("*"), group("*")]),
        Some((kind, name)) if kind == "topic" && !name.is_empty() => Ok(vec![topic(name)]),
        Some((kind, name)) if kind == "group" && !name.is_empty() => Ok(vec![group(name)]),
        _ => Err(inexpressible(&format!("rights to {}, only to topics and groups", quoted(text)))),
    }
}

fn action(name: &str) -> Result<Option<Action>> {
    match name.trim().to_ascii_lowercase().as_str() {
        "pub" => Ok(Some(Action::Pub)),
        "sub" => Ok(Some(Action::Sub)),
        "all" => Ok(Some(Action::All)),
        // Any other right brings these.
        "get" | "list" => Ok(None),
        _ => Err(inexpressible(&format!("right to {} alone, only Pub, Sub and All", quoted(name)))),
    }
}

fn acls_of(grants: &[Grant]) -> Acls {
    let mut acls = Acls::new();
    for Grant { right, topics, groups } in grants {
        let (action, groups) = match right {
            Right::Produce => (Action::Pub, ""),
            Right::Consume => (Action::Sub, groups.as_str()),
            Right::Administer => (Action::All, groups.as_str()),
            Right::Monitor => continue,
        };
        let topic = (!topics.is_empty()).then(|| Resource::Topic(topics.clone()));
        for resource in
            topic.into_iter().chain((!groups.is_empty()).then(|| Resource::Group(groups.into())))
        {
            acls.entry(resource).or_default().insert(action);
        }
    }
    acls
}

/// The grants once `resource` has just these actions. Those that do not name it stay as they are.
fn changed(grants: &[Grant], resource: &Resource, actions: &BTreeSet<Action>) -> Vec<Grant> {
    let grant = |right, topics: &str, groups: &str| Grant {
        right,
        topics: topics.into(),
        groups: groups.into(),
    };
    // A super user stays one, and that grant is no partner for any other.
    let (supreme, mut kept): (Vec<_>, _) =
        grants.iter().cloned().partition(|it| *it == Grant::everything());
    for held in kept.iter_mut().filter(|it| it.right != Right::Monitor) {
        match resource {
            Resource::Topic(name) if held.topics == *name => held.topics.clear(),
            Resource::Group(name) if held.groups == *name => held.groups.clear(),
            _ => {}
        }
    }
    let partners = acls_of(&kept);
    let may_subscribe = |actions: &BTreeSet<Action>| actions.iter().any(|it| *it != Action::Pub);
    let mut add = |topics: (&str, &BTreeSet<Action>), groups: (&str, &BTreeSet<Action>)| {
        if may_subscribe(topics.1) && may_subscribe(groups.1) {
            let is_all = topics.1.contains(&Action::All) && groups.1.contains(&Action::All);
            kept.push(grant(
                if is_all { Right::Administer } else { Right::Consume },
                topics.0,
                groups.0,
            ));
        }
    };
    match resource {
        Resource::Topic(name) => add((name, actions), ("", actions)),
        Resource::Group(name) => add(("", actions), (name, actions)),
    }
    for partner in &partners {
        match (resource, partner) {
            (Resource::Topic(own), (Resource::Group(its), theirs)) => {
                add((own, actions), (its, theirs))
            }
            (Resource::Group(own), (Resource::Topic(its), theirs)) => {
                add((its, theirs), (own, actions))
            }
            _ => {}
        }
    }
    if let Resource::Topic(name) = resource
        && actions.contains(&Action::Pub)
    {
        kept.push(grant(Right::Produce, name, ""));
    }
    [supreme, without_idle(&kept)].concat()
}

/// Leaves out repeats, and the halves that a whole grant has made idle.
fn without_idle(grants: &[Grant]) -> Vec<Grant> {
    let covers = |whole: &Grant, half: &Grant| {
        let has = |own: &String, wanted: &String| wanted.is_empty() || own == wanted;
        whole != half
            && whole.right == half.right
            && has(&whole.topics, &half.topics)
            && has(&whole.groups, &half.groups)
    };
    let mut needed: Vec<Grant> = Vec::new();
    for grant in grants.iter().filter(|it| {
        !(it.topics.is_empty() && (it.groups.is_empty() || it.right == Right::Produce))
    }) {
        if !needed.contains(grant) && !grants.iter().any(|whole| covers(whole, grant)) {
            needed.push(grant.clone());
        }
    }
    needed
}

async fn subject(call: &Call, text: &str) -> Result<User> {
    let name = text.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("user"));
    let (_, name) =
        name.ok_or_else(|| Code::InvalidArgument.because("a subject is `User:NAME`"))?;
    users::find(call, name).await
}

async fn regrant(call: &Call, user: User, grants: Vec<Grant>) -> Result<Command> {
    // RocketMQ keeps its users and the cluster out of any ACL's reach.
    if grants.contains(&Grant::everything()) && !user.grants.contains(&Grant::everything()) {
        let fault = "All on every topic and group makes a super user: use `updateUser -t Super` if that is meant";
        return Err(Code::InvalidArgument.because(fault));
    }
    let old = user.grants.iter().filter(|held| !grants.contains(held)).cloned().collect();
    let new = grants.into_iter().filter(|grant| !user.grants.contains(grant)).collect();
    call.session.regrant(&user.access_key, old, new).await.map(|_| Command::success())
}

pub(super) async fn put(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    struct Acl {
        subject: String,
        policies: Vec<Policy>,
    }
    #[derive(Deserialize)]
    struct Policy {
        entries: Vec<Entry>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry {
        resource: String,
        actions: Vec<String>,
        source_ips: Option<Vec<String>>,
        decision: String,
    }
    let acl: Acl = call.request.json_body()?;
    let user = subject(&call, &acl.subject).await?;
    let mut grants = user.grants.clone();
    for entry in acl.policies.into_iter().flat_map(|policy| policy.entries) {
        if !entry.decision.eq_ignore_ascii_case("allow") {
            return Err(inexpressible("denials, only grants"));
        }
        if entry.source_ips.iter().flatten().any(|address| !address.trim().is_empty()) {
            return Err(inexpressible("rights by source address"));
        }
        let actions: Result<Vec<_>> = entry.actions.iter().map(|name| action(name)).collect();
        let actions: BTreeSet<_> = actions?.into_iter().flatten().collect();
        if actions.is_empty() {
            return Err(inexpressible("right to look alone"));
        }
        for resource in resources(&entry.resource)? {
            grants = changed(&grants, &resource, &actions);
            limits::check_size("the number of grants", grants.len(), limits::GRANTS)?;
        }
    }
    regrant(&call, user, grants).await
}

pub(super) async fn delete(call: Call) -> Result<Command> {
    let fields = &call.request.fields;
    let user = match subject(&call, fields.text("subject")?).await {
        Ok(user) => user,
        missing => return done_unless_missing(missing),
    };
    let mut grants = user.grants.clone();
    match fields.given("resource") {
        Some(text) => {
            for resource in resources(text)? {
                grants = changed(&grants, &resource, &BTreeSet::new());
            }
        }
        None => grants.retain(|it| it.right == Right::Monitor || *it == Grant::everything()),
    }
    regrant(&call, user, grants).await
}

/// `None` if no resource has `part` in its name.
fn describe(user: &User, part: &str) -> Option<Value> {
    let entries = acls_of(&user.grants).into_iter().filter_map(|(resource, actions)| {
        let (Resource::Topic(name) | Resource::Group(name)) = &resource;
        let kind = if matches!(resource, Resource::Topic(_)) { "Topic" } else { "Group" };
        let resource = Some(format!("{kind}:{name}")).filter(|it| it.contains(part))?;
        let actions: Value = match actions.contains(&Action::All) {
            true => json!(["All"]),
            false => actions.iter().map(|action| format!("{action:?}")).collect(),
        };
        Some(
            json!({"actions": actions, "decision": "Allow", "resource": resource, "sourceIps": []}),
        )
    });
    let entries = Some(entries.collect::<Vec<_>>()).filter(|entries| !entries.is_empty())?;
    let subject = format!("User:{}", user.access_key);
    Some(json!({"policies": [{"entries": entries, "policyType": "Custom"}], "subject": subject}))
}

pub(super) async fn show(call: Call) -> Result<Command> {
    let fields = &call.request.fields;
    if call.request.code == request::GET_ACL {
        return found(
            describe(&subject(&call, fields.text("subject")?).await?, "").unwrap_or_default(),
        );
    }
    let [name, part] =
        ["subjectFilter", "resourceFilter"].map(|it| fields.get(it).unwrap_or_default());
    let users = call.session.users().await?;
    let users = users.iter().filter(|user| format!("User:{}", user.access_key).contains(name));
    found(users.filter_map(|user| describe(user, part)).collect::<Value>())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a resource and its actions, none of which deletes it.
    fn after(steps: &[&str]) -> Vec<String> {
        let mut grants = Vec::new();
        for step in steps {
            let mut words = step.split(' ');
            let resource = resources(words.next().unwrap()).unwrap().remove(0);
            let actions = words.filter_map(|word| action(word).unwrap()).collect();
            grants = changed(&grants, &resource, &actions);
        }
        let mut shown: Vec<_> =
            grants.iter().map(|it| format!("{:?} {}/{}", it.right, it.topics, it.groups)).collect();
        shown.sort();
        shown
    }

    #[test]
    fn a_super_users_grant_is_neither_split_nor_paired() {
        for (name, action) in [("t", Action::Sub), ("*", Action::Pub)] {
            let grants =
                changed(&[Grant::everything()], &Resource::Topic(name.into()), &[action].into());
            assert!(
                grants.len() == 2
                    && grants[0] == Grant::everything()
                    && grants[1].groups.is_empty(),
                "{grants:?}"
            );
        }
    }

    #[test]
    fn acls_become_the_grants_that_allow_the_same() {
        for (steps, want) in [
            (&["Topic:t Pub Get"][..], &["Produce t/"][..]),
            (&["Topic:t Sub"], &["Consume t/"]),
            (&["Topic:t Pub Sub", "Group:g Sub"], &["Consume t/g", "Produce t/"]),
            (&["Group:g Sub", "Topic:t Sub", "Topic:u* Sub"], &["Consume t/g", "Consume u*/g"]),
            (&["Topic:t Pub", "Group:g Sub"], &["Consume /g", "Produce t/"]),
            (&["Topic:t All", "Group:g Sub"], &["Administer t/", "Consume t/g"]),
            (&["Topic:t All", "Group:g All"], &["Administer t/g"]),
            (&["Topic:t Sub", "Group:g Sub", "Topic:t Pub"], &["Consume /g", "Produce t/"]),
            (&["Topic:t Sub", "Group:g Sub", "Group:g", "Topic:t"], &[]),
        ] {
            assert_eq!(after(steps), want, "{steps:?}");
        }
    }
}
