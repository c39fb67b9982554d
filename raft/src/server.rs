//! What a replica answers to its peers.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use crate::clock::wall_ms;
use crate::consensus::Consensus;
use crate::disk::Disk;
use crate::error::invalid;
use crate::forward::Forwarding;
use crate::life::Life;
use crate::members::Members;
use crate::peer::{
    Ballot, Callee, Greeting, Hello, Host, Link, Purpose, Request, Welcome, greet,
    is_lasting_refusal, second_claimant,
};
use crate::replication::Replication;
use crate::survey::Survey;
use crate::takeover::Takeover;
use crate::types::Group;

pub(crate) struct Server {
    pub(crate) consensus: Arc<Consensus>,
    /// The root's.
    pub(crate) survey: Arc<Survey>,
    pub(crate) members: Arc<Members>,
    pub(crate) replication: Arc<Replication>,
    pub(crate) forwarding: Arc<Forwarding>,
    pub(crate) takeover: Arc<Takeover>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) life: Life,
}

impl Server {
    /// Answers a hello, and fails if that is with a refusal.
    pub(crate) async fn welcome(
        &self,
        hello: &Hello,
        payloads: Vec<Bytes>,
        link: &mut Link,
    ) -> io::Result<()> {
        let admitted = self.admit(hello, payloads.first().map_or(&[], |greeting| greeting)).await;
        let welcome: Welcome = admitted.as_ref().cloned().map_err(ToString::to_string);
        link.writer.send(&welcome).await?;
        admitted.map(drop)
    }

    pub(crate) async fn converse(
        &self,
        hello: &Hello,
        payloads: Vec<Bytes>,
        mut link: Link,
    ) -> io::Result<()> {
        // Boxed, as are the others, since an idle stream keeps the room for its largest step.
        Box::pin(self.welcome(hello, payloads, &mut link)).await?;
        tokio::select! {
            biased;
            () = self.consensus.memory.withdrawn.cancelled(), if hello.to == Callee::Member(self.consensus.me) => self.consensus.memory.check(),
            ended = self.carry(hello, link) => ended,
        }
    }

    async fn carry(&self, hello: &Hello, link: Link) -> io::Result<()> {
        match hello.purpose {
            Purpose::Calls => {
                let ended = Box::pin(self.answer(hello.to, link)).await;
                if hello.group == Group::ROOT {
                    self.survey.doubt.notify_one();
                }
                ended
            }
            Purpose::Heartbeats | Purpose::Appends => Box::pin(self.replication.follow(link)).await,
            Purpose::Forwarding => Box::pin(self.forwarding.receive(link)).await,
            Purpose::Snapshot => Box::pin(self.replication.receive_snapshot(link)).await,
            Purpose::Trunk => Err(invalid("a trunk cannot be a stream")),
        }
    }

    async fn admit(&self, hello: &Hello, greeting: &[u8]) -> io::Result<Greeting> {
        let is_for_root = hello.group == Group::ROOT;
        if is_for_root
            && matches!(hello.to, Callee::Member(to) if to.node == self.consensus.me.node && to != self.consensus.me)
        {
            *self.survey.missed.lock() = Some(Instant::now());
        }
        let (cluster, pinned) = (self.consensus.formed_cluster(), self.consensus.config.cluster);
        let host = Host { me: self.consensus.me, group: self.consensus.group, cluster, pinned };
        let joins = host.admit(hello).map_err(|refusal| {
            if is_lasting_refusal(&refusal) { invalid(refusal) } else { io::Error::other(refusal) }
        })?;
        let caller: Greeting = postcard::from_bytes(greeting).map_err(invalid)?;
        if is_for_root && let Some(address) = self.survey.rival(hello.from, caller.boot).await {
            return Err(invalid(second_claimant(hello.from.node, &address)));
        }
        let answer = greet::answer(&self.consensus, hello, &caller).await?;
        if let Some(cluster) = joins.filter(|_| is_for_root) {
            self.consensus.join(cluster).await.map_err(io::Error::other)?;
        }
        self.check_purpose(hello).await.map(|()| answer)
    }

    async fn check_purpose(&self, hello: &Hello) -> io::Result<()> {
        match hello.purpose {
            Purpose::Calls | Purpose::Heartbeats | Purpose::Trunk => Ok(()),
            Purpose::Appends | Purpose::Snapshot => self.disk.check_room(),
            Purpose::Forwarding => {
                // A follower can hear of our election before our own view shows it.
                let mut view = self.consensus.view.subscribe();
                let leads = view.wait_for(|view| view.leader == Some(self.consensus.me));
                let leads =
                    tokio::time::timeout(self.consensus.config.heartbeat, leads).await.is_ok();
                if leads { Ok(()) } else { Err(io::Error::other("not the leader")) }
            }
        }
    }

    async fn answer(&self, called: Callee, mut link: Link) -> io::Result<()> {
        let raft = self.consensus.raft();
        loop {
            let request = link.reader.message().await?;
            let writer = &mut link.writer;
            match request {
                Request::Describe => writer.send(&self.survey.describe()).await,
                Request::Change { change, relayed } => {
                    writer.send(&self.members.receive(change, relayed).await).await
                }
                Request::Ask(question) => writer.send(&self.survey.answer(question).await).await,
                _ if called != Callee::Member(self.consensus.me) => {
                    Err(invalid("a Raft call must name the disk that it is for"))
                }
                Request::Vote(vote) => {
                    self.survey.may_vote().await?;
                    self.takeover.make_way(vote.vote).await;
                    let promise = self.consensus.memory.mark(vote.vote.leader_id, None);
                    let response = raft.vote(vote).await.map_err(io::Error::other)?;
                    let mark = response.vote_granted.then_some(promise);
                    writer.send(&Ballot { response, wall_ms: wall_ms(), mark }).await
                }
                Request::PreVote(vote) => {
                    self.survey.may_vote().await?;
                    self.takeover.make_way(vote.vote).await;
                    let mut response = raft.pre_vote(vote).await.map_err(io::Error::other)?;
                    response.vote_granted &= !self.takeover.hears_leader();
                    writer.send(&Ballot { response, wall_ms: wall_ms(), mark: None }).await
                }
                Request::TransferLeader(transfer)
                    if *transfer.to_node_id() == self.consensus.me
                        && !self.consensus.may_lead() =>
                {
                    Err(io::Error::other("declined to lead"))
                }
                Request::TransferLeader(transfer) => {
                    writer
                        .send(
                            &raft
                                .handle_transfer_leader(transfer)
                                .await
                                .map_err(io::Error::other)?,
                        )
                        .await
                }
                Request::MayLead => {
                    let serving = *self.consensus.serving.borrow();
                    writer
                        .send(&(serving && self.consensus.may_lead() && !self.disk.is_low()))
                        .await
                }
                Request::ReadIndex => {
                    writer.send(&self.consensus.read_index_as_leader().await).await
                }
            }?;
        }
    }
}
