//! A mirror between the cluster and a one-node site that keeps losing power. The copy must be a beginning of its
//! source, and after a promotion by force its group must get all that the lag promised.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use holdfast_client::{
    Client, Message, StoredMessage,
    proto::{ListMirrorsRequest, PromoteRequest, PutGroupRequest},
};
use holdfast_mirror::{Mirror, Options, Round, Selection, Source};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep, timeout},
};

use super::{dawdle, number, read_all};
use crate::{
    plan::{Fault, Site, Storms},
    trace,
    world::{Control, Death, client_address},
};

/// Of the topic, and of its group.
const NAME: &str = "mirrored";
/// Of a lease, a retry's wait and a delay, at most.
const WAIT: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Default)]
struct Ledger {
    /// When the source acknowledged each message.
    acked_ms: BTreeMap<u64, u64>,
    /// Those that the group may have finished there.
    finished: BTreeSet<u64>,
}

#[derive(Clone)]
struct Pair {
    source: Client,
    copy: Client,
}

pub(super) struct Sites {
    pair: Pair,
    ledger: Rc<RefCell<Ledger>>,
    tasks: Vec<JoinHandle<()>>,
    /// The mirror stops for good in the middle of the storms.
    is_cut_off: bool,
    /// By how much the copy's time may be ahead: see "Exact times" in `docs/guarantees.md`.
    doubt_ms: u64,
}

impl Sites {
    pub(super) async fn start(
        control: &Control,
        (cluster, site): (&Client, Site),
        other: u32,
        plan: &Storms,
    ) -> Result<Self> {
        let builder = Client::builder([client_address(other)]).through(control.host.clone());
        // The other site may still be starting, which the first call waits out.
        let (cluster, outpost) = (cluster.clone(), builder.build()?);
        let pair = match site {
            Site::Source => Pair { source: cluster, copy: outpost },
            Site::Copy => Pair { source: outpost, copy: cluster },
        };
        pair.source.create_topic(NAME, 1).await?;
        let group =
            PutGroupRequest { name: NAME.into(), max_attempts: Some(100), ..Default::default() };
        pair.source.put_group(group).await?;
        pair.source.receive(NAME, NAME).wait(Duration::ZERO).await?;

        let (ledger, is_cut_off) = (Rc::<RefCell<Ledger>>::default(), rand::random());
        let storms: Duration = plan.lengths.iter().sum();
        let lasts =
            if is_cut_off { storms.mul_f64(rand::random()) } else { Duration::from_hours(1) };
        trace::say(format_args!("mirrors for {lasts:?}"));
        let mirroring = pair.clone();
        let tasks = vec![
            spawn_local(keep_sending(pair.source.clone(), ledger.clone())),
            spawn_local(keep_consuming(pair.source.clone(), ledger.clone())),
            spawn_local(keep_cutting_power(control.clone(), other)),
            spawn_local(async move { _ = timeout(lasts, mirroring.keep_mirroring()).await }),
        ];
        let doubt_ms = if plan.faults.contains(&Fault::Clock) { 5000 } else { 0 };
        Ok(Self { pair, ledger, tasks, is_cut_off, doubt_ms })
    }

    pub(super) async fn finish(self) -> Result<()> {
        let Self { pair, ledger, tasks, is_cut_off, doubt_ms } = self;
        tasks.iter().for_each(JoinHandle::abort);
        // For the last restart, and for requests that are still on their way.
        sleep(WAIT).await;
        let Ledger { acked_ms, finished } = ledger.take();
        if !is_cut_off {
            let mut mirror = pair.mirror().await?;
            timeout(PATIENCE, mirror.run(|round| tell(round) && !round.is_complete()))
                .await
                .context("the mirror does not catch up")?;
            mirror.verify().await?.differences.iter().for_each(|it| trace::fail("miscopied", it));
        }
        let status = pair.copy.list_mirrors(ListMirrorsRequest {}).await?.mirrors;
        let Some(topic) = status.iter().flat_map(|it| &it.topics).find(|it| it.topic == NAME)
        else {
            return Ok(());
        };
        pair.compare().await?;
        pair.copy.promote(PromoteRequest { topic: NAME.into() }).await?;
        let whole_ms = topic.complete_ms.unwrap_or(0).saturating_sub(doubt_ms);
        let promised = acked_ms.into_iter().filter(|(_, ms)| !is_cut_off || *ms < whole_ms);
        pair.demand(
            promised.map(|(number, _)| number).filter(|it| !finished.contains(it)).collect(),
        )
        .await
    }
}

impl Pair {
    async fn mirror(&self) -> Result<Mirror> {
        let selection = Selection { topics: vec![NAME.into()], ..Selection::default() };
        let source = Source::holdfast(self.source.clone(), &[]).await?;
        Ok(Mirror::new(source, self.copy.clone(), Options { selection, ..Options::default() }))
    }

    /// Two at once, each of which is killed every few seconds.
    async fn keep_mirroring(self) {
        let lives = async || {
            loop {
                let life = async {
                    self.mirror().await?.run(tell).await;
                    anyhow::Ok(())
                };
                _ = timeout(Duration::from_millis(rand::random_range(0..6000)), life).await;
                dawdle(3000).await;
            }
        };
        tokio::join!(lives(), lives());
    }

    async fn compare(&self) -> Result<()> {
        let (copy, source) =
            (read_all(&self.copy, NAME).await?, read_all(&self.source, NAME).await?);
        // A copy whose clocks are behind stamps no later time than its own.
        let is_same = |copy: &StoredMessage, source: &StoredMessage| {
            (copy.offset, &copy.message) == (source.offset, &source.message)
                && copy.stored_at_ms <= source.stored_at_ms
        };
        if let Some(at) =
            (0..copy.len()).find(|at| !source.get(*at).is_some_and(|it| is_same(&copy[*at], it)))
        {
            trace::fail(
                "miscopied",
                format_args!("{:?} is the copy of {:?}", copy[at], source.get(at)),
            );
        }
        trace::count("mirrored messages compared", copy.len() as u64);
        Ok(())
    }

    async fn demand(&self, mut owed: BTreeSet<u64>) -> Result<()> {
        trace::count("messages owed after a promotion by force", owed.len() as u64);
        let deadline = Instant::now() + PATIENCE;
        while !owed.is_empty() && Instant::now() < deadline {
            // Not held, since the other workloads may have all the places for that.
            let leases = self.copy.receive(NAME, NAME).max(100).wait(Duration::ZERO).await?;
            leases
                .iter()
                .filter_map(|it| number(it.message.message.as_ref()?))
                .for_each(|it| _ = owed.remove(&it));
            self.copy.ack(NAME, &leases).await?;
            dawdle(200).await;
        }
        if !owed.is_empty() {
            trace::fail("lost-in-failover", format_args!("the group never gets {owed:?}"));
        }
        Ok(())
    }
}

fn tell(round: &Round) -> bool {
    let (copied, remaining, problems) = (round.copied, round.remaining(), &round.problems);
    trace::say(format_args!("a mirror has copied {copied}, with {remaining} to go: {problems:?}"));
    true
}

async fn keep_sending(client: Client, ledger: Rc<RefCell<Ledger>>) {
    let producer = client.producer(NAME);
    for number in 0_u64.. {
        let message = Message::new(number.to_string());
        let message = if rand::random_bool(0.3) {
            message.delay(WAIT.mul_f64(rand::random()))
        } else {
            message
        };
        if producer.send(message).await.is_ok() {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            ledger
                .borrow_mut()
                .acked_ms
                .insert(number, now.as_millis().try_into().unwrap_or(u64::MAX));
        }
        dawdle(150).await;
    }
}

/// Finishes every third message. The others fail, or their leases lapse.
async fn keep_consuming(client: Client, ledger: Rc<RefCell<Ledger>>) {
    let round = async || {
        for lease in client.receive(NAME, NAME).max(5).lease(WAIT).wait(Duration::ZERO).await? {
            let number =
                lease.message.message.as_ref().and_then(number).context("it has no number")?;
            match number % 3 {
                0 => {
                    ledger.borrow_mut().finished.insert(number);
                    client.ack(NAME, &[lease]).await?;
                }
                1 => _ = client.nack(NAME, &[lease], Some(WAIT)).await?,
                _ => {}
            }
        }
        anyhow::Ok(())
    };
    loop {
        _ = round().await;
        dawdle(400).await;
    }
}

async fn keep_cutting_power(control: Control, machine: u32) {
    loop {
        dawdle(8000).await;
        control.world(move |world| world.end(machine, Death::PowerCut)).await;
    }
}
