//! Users who get a right and a quota and lose the right again, and a stranger who keeps trying every node.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holdfast_client::{
    Builder, Client, Code, Message,
    proto::{Grant, ListAuditEventsRequest, Right, SetQuotaRequest},
};
use holdfast_host::Host;
use holdfast_jepsen::User;
use tokio::{
    task::{JoinHandle, spawn_local},
    time::timeout,
};

use super::{dawdle, refused};
use crate::{
    trace,
    world::{Control, client_address},
};

const SECRET: &str = "a secret that is long enough";
const BODY_BYTES: usize = 1000;
const MESSAGES_IN_QUOTA: u64 = 3;
/// Newest first.
const TRAIL: [&str; 4] = ["user.revoke", "user.quota", "user.create", "topic.create"];

pub(super) fn administrator() -> User {
    User::new("root", SECRET)
}

struct Office {
    host: Arc<dyn Host>,
    nodes: u32,
    admin: Client,
    /// The last tenant whose round went through.
    revoked: RefCell<Option<String>>,
}

pub(super) struct Tenants {
    office: Rc<Office>,
    rounds: JoinHandle<()>,
}

impl Tenants {
    /// Turns access control on, under the running workloads.
    pub(super) async fn start(control: &Control, admin: &Client, nodes: u32) -> Result<Self> {
        let (host, revoked) = (control.host.clone(), RefCell::default());
        let office = Rc::new(Office { host, nodes, admin: admin.clone(), revoked });
        let everything = grant(Right::Administer, "*");
        admin.create_user(&administrator().name, Some(SECRET), vec![everything]).await?;
        for node in 1..=nodes {
            office.catch_up(node).await?;
        }
        spawn_local(keep_knocking(office.clone()));
        Ok(Self { rounds: spawn_local(keep_letting(office.clone())), office })
    }

    pub(super) async fn finish(self) -> Result<()> {
        let Self { office, rounds } = self;
        rounds.abort();
        let Some(name) = office.revoked.take() else { return Ok(()) };
        for node in 1..=office.nodes {
            office.catch_up(node).await?;
            let tenant = office.caller([node]).credentials(&name, SECRET).build()?;
            let sent = tenant.producer(&name).send(Message::new("late")).await;
            refused(Code::Forbidden, sent, "a send with a right that was revoked")?;
        }
        let request = ListAuditEventsRequest { target: Some(name.clone()), ..Default::default() };
        let events = office.admin.audit_events(request).await?;
        let actions: Vec<_> = events.iter().map(|event| event.action.as_str()).collect();
        if actions != TRAIL {
            trace::fail("misaudited", format_args!("the trail of {name} is {actions:?}"));
        }
        trace::count("revocations checked on every node", 1);
        Ok(())
    }
}

fn grant(right: Right, topics: &str) -> Grant {
    Grant { right: right.into(), topics: topics.into(), groups: "*".into() }
}

impl Office {
    fn caller(&self, nodes: impl IntoIterator<Item = u32>) -> Builder {
        let builder = Client::builder(nodes.into_iter().map(client_address));
        builder.through(self.host.clone()).pings(false)
    }

    fn brief_caller(&self) -> Builder {
        self.caller([rand::random_range(1..=self.nodes)]).timeout(Duration::from_secs(2))
    }

    /// A listing takes a read barrier, so the node has then applied every change of rights so far.
    async fn catch_up(&self, node: u32) -> Result<()> {
        let admin = self.caller([node]).credentials(&administrator().name, SECRET).build()?;
        ensure!(!admin.users().await?.is_empty(), "node {node} has no users");
        Ok(())
    }

    async fn catch_up_all(&self) -> Result<()> {
        let nodes = self.admin.cluster().await?.nodes;
        let all = try_join_all(nodes.iter().map(|node| self.catch_up(node.id)));
        timeout(Duration::from_secs(1), all).await?.map(drop)
    }

    async fn let_to(&self, name: &str) -> holdfast_client::Result<()> {
        let (admin, right) = (&self.admin, grant(Right::Produce, name));
        admin.create_topic(name, 1).await?;
        admin.create_user(name, Some(SECRET), vec![right.clone()]).await?;
        // Half a message more, for what is stored beside a body.
        let stored_bytes = Some((2 * MESSAGES_IN_QUOTA + 1) * BODY_BYTES as u64 / 2);
        let access_key = name.into();
        admin.set_quota(SetQuotaRequest { access_key, stored_bytes, ..Default::default() }).await?;

        // A change holds on each node from when that has applied it.
        let holds = self.catch_up_all().await.is_ok();

        let tenant = self.brief_caller().credentials(name, SECRET).build()?;
        let message = || Message::new(vec![b'm'; BODY_BYTES]);
        for _ in 0..MESSAGES_IN_QUOTA {
            tenant.producer(name).send(message()).await?;
        }
        if holds {
            let beyond = tenant.producer(name).send(message()).await;
            refused(Code::LimitReached, beyond, "a send beyond the quota")?;
            trace::count("quotas checked", 1);
        }
        let foreign = tenant.producer("foreign").send(Message::new("m")).await;
        refused(Code::Forbidden, foreign, "a send to another's topic")?;
        admin.revoke(name, right).await.map(drop)
    }
}

async fn keep_letting(office: Rc<Office>) {
    for round in 0_u64.. {
        let name = format!("tenant-{round}");
        // A round that a fault has cut short shows nothing.
        if office.let_to(&name).await.is_ok() {
            trace::count("tenants checked for rights", 1);
            office.revoked.replace(Some(name));
        }
        dawdle(4000).await;
    }
}

/// The nodes allow anonymous callers, so one that has lost or not yet loaded its users would let the stranger in.
async fn keep_knocking(office: Rc<Office>) {
    loop {
        let stranger = office.brief_caller().build().expect("the address is valid");
        let read = stranger.pull("tenant-0", 0, 0).wait(Duration::ZERO).await;
        if refused(Code::Unauthenticated, read, "a stranger's pull").is_ok() {
            trace::count("strangers turned away", 1);
        }
        dawdle(600).await;
    }
}
