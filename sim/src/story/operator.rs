//! An operator who pauses, skips, replays and purges in one short-lived topic after another. Each must do just what
//! it says, and the traces must tell the same.

use std::{fmt::Debug, time::Duration};

use anyhow::{Result, ensure};
use holdfast_client::{
    Client, Lease, Message,
    proto::{
        FindMessagesRequest, GetTraceRequest, PurgeTopicRequest, PutGroupRequest,
        ReplayDeadLettersRequest, SkipMessageRequest, find_messages_request::By,
    },
};

use tokio::{sync::watch, task::spawn_local, time::timeout};

use super::dawdle;
use crate::trace;

/// Longer than a clock may go back.
const LONG: Duration = Duration::from_hours(12);
const PATIENCE: Duration = Duration::from_mins(1);

pub(super) struct Operator {
    rounds: watch::Receiver<u64>,
}

impl Operator {
    pub(super) fn start(client: Client) -> Self {
        let (ended, rounds) = watch::channel(0);
        spawn_local(async move {
            for round in 0_u64.. {
                // A round that a fault has cut short shows nothing more.
                if work(&client, &format!("on-call-{round}")).await.is_ok() {
                    trace::count("topics checked for traces and an operator's actions", 1);
                }
                ended.send_replace(round + 1);
                dawdle(2000).await;
            }
        });
        Self { rounds }
    }

    /// A round waits for its dead letters, so one that is lost shows here.
    pub(super) async fn finish(mut self) {
        let round = *self.rounds.borrow_and_update();
        if timeout(PATIENCE, self.rounds.changed()).await.is_err() {
            trace::fail("lost", format_args!("on-call-{round} still waits for its dead letters"));
        }
    }
}

fn demand<T: PartialEq + Debug>(kind: &str, name: &str, got: T, want: T) {
    if got != want {
        trace::fail(kind, format_args!("{name} gave {got:?} for {want:?}"));
    }
}

async fn receive(client: &Client, name: &str) -> Result<Vec<Lease>> {
    Ok(client.receive(name, name).lease(LONG).wait(Duration::ZERO).await?)
}

async fn states(client: &Client, name: &str) -> Result<Vec<(String, u32)>> {
    let find = FindMessagesRequest {
        topic: name.into(),
        by: Some(By::Key("k".into())),
        ..Default::default()
    };
    let traces = client.trace(GetTraceRequest { find: Some(find), group: None }).await?.messages;
    let standings = traces.into_iter().flat_map(|it| it.groups).filter_map(|it| it.standing);
    Ok(standings.map(|it| (it.state, it.attempts)).collect())
}

async fn work(client: &Client, name: &str) -> Result<()> {
    client.create_topic(name, 1).await?;
    let group = PutGroupRequest { name: name.into(), paused: Some(true), ..Default::default() };
    client.put_group(group).await?;
    client.producer(name).send_all(vec![Message::new("m").key("k"); 6]).await?;
    demand("not-paused", name, receive(client, name).await?.len(), 0);
    let pulled = client.pull(name, 0, 0).group(name).wait(Duration::ZERO).await?;
    demand("not-paused", name, pulled.messages.len(), 0);

    client.set_paused(name, false).await?;
    let leases = client.receive(name, name).max(5).lease(LONG).wait(Duration::ZERO).await?;
    ensure!(leases.iter().map(|it| it.message.offset).eq(0..5));
    client.ack(name, &leases[..1]).await?;
    client.nack(name, &leases[1..2], Some(LONG)).await?;
    for (offset, dead_letter) in [(2, false), (3, true), (4, true)] {
        let (group, topic) = (name.into(), name.into());
        let skip = SkipMessageRequest { group, topic, offset, dead_letter, ..Default::default() };
        client.skip_message(skip).await?;
    }
    // They may have to cross shards.
    while client.dead_letters(name, 0, 2).await?.len() < 2 {
        dawdle(200).await;
    }
    let replay = ReplayDeadLettersRequest { group: name.into(), offsets: vec![1], max_messages: 0 };
    demand("not-replayed", name, client.replay_dead_letters_with(replay).await?.replayed, 1);
    let want = [("done", 1), ("retrying", 1), ("filtered", 1), ("dead", 1), ("waiting", 0)];
    let got = states(client, name).await?;
    // The last may have gone to a try whose reply was lost.
    let got: Vec<_> =
        got.iter().take(5).map(|(state, attempts)| (state.as_str(), *attempts)).collect();
    demand("mistraced", name, &got[..], &want);

    client.purge_topic(PurgeTopicRequest { name: name.into(), ..Default::default() }).await?;
    demand("not-purged", name, receive(client, name).await?.len(), 0);
    let info = client.group(name).await?;
    demand("not-purged", name, (info.lag(), info.lag_ms(), info.dead_letters), (0, 0, 1));
    Ok(())
}
