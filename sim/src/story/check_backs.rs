//! Half messages that their sender never decides. Each must be asked about, and end as the answer says.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use anyhow::Result;
use holdfast_client::{Check, Client, Message, Transactions, Verdict};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep},
};

use super::{dawdle, number, read_all};
use crate::trace;

const TOPIC: &str = "asked";
/// A question that a fault has lost is repeated after 30 s.
const PATIENCE: Duration = Duration::from_secs(100);

fn is_committed(number: u64) -> bool {
    !number.is_multiple_of(3)
}

#[derive(Default)]
struct Halves {
    acknowledged: BTreeSet<u64>,
    asked: BTreeSet<u64>,
}

pub(super) struct CheckBacks {
    sender: JoinHandle<()>,
    halves: Rc<RefCell<Halves>>,
}

impl CheckBacks {
    pub(super) async fn start(client: &Client) -> Result<Self> {
        client.create_topic(TOPIC, 1).await?;
        let transactions =
            client.transactions(TOPIC, "senders").first_check(Duration::from_secs(1));
        let halves = Rc::<RefCell<Halves>>::default();
        spawn_local(answer(transactions.clone(), halves.clone()));
        Ok(Self { sender: spawn_local(send(transactions, halves.clone())), halves })
    }

    pub(super) async fn finish(self, client: &Client) -> Result<()> {
        self.sender.abort();
        let (deadline, sent) =
            (Instant::now() + PATIENCE, self.halves.borrow().acknowledged.clone());
        trace::count("check-backs demanded", sent.len() as u64);
        loop {
            let all = read_all(client, TOPIC).await?;
            let read: Vec<_> = all.iter().filter_map(|it| number(it.message.as_ref()?)).collect();
            let asked = self.halves.borrow().asked.clone();
            let copies = |number: &u64| read.iter().filter(|it| *it == number).count();
            let is_wrong = |it: &&u64| copies(it) > 1 || !is_committed(**it) || !asked.contains(it);
            if let Some(wrong) = read.iter().find(is_wrong) {
                trace::fail(
                    "uncommitted-read",
                    format_args!("half {wrong} is in {TOPIC} too often"),
                );
                return Ok(());
            }
            let is_open = |it: &&u64| !asked.contains(it) || is_committed(**it) && copies(it) == 0;
            let Some(open) = sent.iter().find(is_open) else { return Ok(()) };
            if Instant::now() > deadline {
                trace::fail("never-asked", format_args!("half {open} is still undecided"));
                return Ok(());
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn send(transactions: Transactions, halves: Rc<RefCell<Halves>>) {
    for number in 0_u64.. {
        if transactions.prepare(Message::new(number.to_string())).await.is_ok() {
            halves.borrow_mut().acknowledged.insert(number);
        }
        dawdle(800).await;
    }
}

async fn answer(transactions: Transactions, halves: Rc<RefCell<Halves>>) {
    let decide = |check: Check| {
        let number = number(&check.message);
        halves.borrow_mut().asked.extend(number);
        let verdict =
            if number.is_some_and(is_committed) { Verdict::Commit } else { Verdict::Rollback };
        std::future::ready(verdict)
    };
    let Err(error) = transactions.answer_checks(decide).await;
    trace::fail("never-asked", format_args!("the client stopped answering checks: {error}"));
}
