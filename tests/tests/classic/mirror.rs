//! Moves an application under load from a real RocketMQ of two brokers, by the steps of `docs/mirror.md`.

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    fs,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{
    Cluster, Process, eventually, in_time,
    stock::{
        Client, classic, merged,
        rocketmq::{self, RocketMq},
    },
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    mirror_ledger::{Entry, Ledger},
    program::{three_nodes, with_clients},
};

const NAME_SERVER_PORT: u16 = 9876;
const BACKLOG: u64 = 1500;
/// How far in each queue the group that lags gets in RocketMQ.
const LAGGARD_OFFSET: u64 = 50;
/// An undecided transaction is asked about soon, and not given up. A decided one is noted before it would be asked about.
const SETTINGS: &str = "transactionCheckInterval=1000
transactionCheckMax=1000
transactionOpBatchInterval=200";
const EVERY_KIND: [&str; 10] = [
    "ordered",
    "plain",
    "ordered",
    "delayed",
    "committed",
    "ordered",
    "rolled-back",
    "compressed",
    "retry",
    "poison",
];

struct Move<'a> {
    cluster: &'a Cluster,
    application: Client<'a>,
    /// The name servers of RocketMQ, and of Holdfast.
    old: String,
    new: String,
    /// When each group's consumer at RocketMQ was told to stop.
    stopped_ms: BTreeMap<&'static str, i64>,
    ledger: RefCell<Ledger>,
    began: Instant,
}

#[test]
fn an_application_moves_from_rocketmq() -> Result<()> {
    let jars = rocketmq::install()?;
    with_clients(module_path!(), "an_application_moves_from_rocketmq", async {
        let (began, dir) = (Instant::now(), tempfile::tempdir()?);
        let mut source = RocketMq::start(&jars, dir.path(), NAME_SERVER_PORT, 2, SETTINGS).await?;
        let (old, cluster) = (source.address.clone(), three_nodes().await?);
        let driver = classic::moving_application(std::slice::from_ref(&old))?;
        let application = Client::start(&driver, "create", "", json!({})).await?;
        let (new, stopped_ms) = (cluster.servers().join(";"), BTreeMap::new());
        let ledger = RefCell::default();
        let mut steps =
            Move { ledger, cluster: &cluster, application, old, new, stopped_ms, began };
        let moved = steps.take_all(&mut source).await;
        let log = fs::read_to_string(cluster.dir().join("mirror.log")).unwrap_or_default();
        eprintln!("---- the mirror printed ----\n{log}");
        moved
    })
}

impl Move<'_> {
    async fn take_all(&mut self, source: &mut RocketMq) -> Result<()> {
        self.at_old("producers", json!({})).await?;
        self.at_old("send", json!({"tag": "ordered", "count": BACKLOG})).await?;
        let catalog = self.at_old("catalog", json!({})).await?;
        self.try_dry().await?;
        let _mirror = self.copy_through_kills(source).await?;
        assert_eq!(self.at_old("catalog", json!({})).await?, catalog);
        self.follow_under_load().await?;
        self.move_consumers().await?;
        let catalog = self.at_old("catalog", json!({})).await?;
        self.move_producers().await?;
        self.bring_what_is_late().await?;
        assert_eq!(self.at_old("catalog", json!({})).await?, catalog);
        self.judge_deliveries().await?;
        self.judge_dead_letters().await
    }

    async fn try_dry(&self) -> Result<()> {
        self.begin("a dry run");
        let from = format!("mirror --from rocketmq://{}", self.old);
        self.refuses("mirror --from rocketmq://127.0.0.1:1", "cannot reach 127.0.0.1:1").await?;
        self.run("topic create events --queues 9").await?;
        self.refuses(&from, "topic events: its name is taken").await?;
        self.run("topic delete events --force").await?;
        let plan: Value =
            serde_json::from_str(&self.run(&format!("{from} --dry-run --json")).await?)?;
        let topics =
            list(&plan["topics"]).map(|it| json!([it["topic"], it["queues"], it["messages"]]));
        assert_eq!(Value::from_iter(topics), json!([["events", 4, 0], ["orders", 4, BACKLOG]]));
        let groups = list(&plan["groups"]).map(|it| it["group"].clone());
        assert_eq!(Value::from_iter(groups), json!(["audit", "billing", "shipping"]));
        assert_eq!(self.status().await?, Value::Null);
        Ok(())
    }

    async fn copy_through_kills(&self, source: &mut RocketMq) -> Result<Process> {
        self.begin("kills in mid-copy");
        self.at_old("load", json!({"tags": ["ordered", "plain", "compressed"]})).await?;
        let slow = ["--rate", "50"];
        let mirror = self.start_mirror(&slow)?;
        self.copies_more().await?;
        mirror.kill();
        let mirror = self.start_mirror(&slow)?;
        self.copies_more().await?;
        self.cluster.leader().await?.kill();
        self.copies_more().await?;
        source.brokers[1].kill();
        self.until("the broker is missed", |it| it["problems"].to_string().contains("broker-b"))
            .await?;
        tokio::try_join!(source.brokers[1].restart(), self.cluster.start_all())?;
        self.until("the broker is found", |it| it["problems"] == json!([])).await?;
        mirror.kill();
        let mirror = self.start_mirror(&[])?;
        self.catches_up().await?;
        self.cluster.healthy().await.map(|()| mirror)
    }

    async fn follow_under_load(&mut self) -> Result<()> {
        self.begin("following");
        self.at_old("load", json!({"tags": EVERY_KIND})).await?;
        self.at_old("consume", json!({"group": "audit", "stuck_at": LAGGARD_OFFSET})).await?;
        for group in ["shipping", "billing"] {
            self.at_old("consume", json!({"group": group})).await?;
        }
        // RocketMQ is making the groups' topics about now, which the mirror has yet to see.
        self.run("mirror verify").await?;
        self.is_delivered(|it| it.tag == "poison" && it.retries == 1).await?;
        self.run("mirror verify").await?;
        self.is_delivered(|it| it.group == "audit").await?;
        self.stop_old("audit").await?;
        self.at_new("producers", json!({})).await?;
        let refused = self.at_new("send", json!({"tag": "ordered", "count": 1})).await;
        let refusal = refused.err().context("a mirrored topic took a send")?.to_string();
        ensure!(refusal.contains("mirror"), refusal);
        self.refuses("mirror promote orders --quiet-for 1s", "stop its producers first").await?;
        self.run("mirror verify").await.map(drop)
    }

    async fn move_consumers(&mut self) -> Result<()> {
        self.begin("the consumers move");
        self.at_old("send", json!({"tag": "slow-retry", "count": 1})).await?;
        self.is_delivered(|it| it.tag == "slow-retry").await?;
        self.stop_old("shipping").await?;
        self.stop_old("billing").await?;
        self.catches_up().await?;
        for group in ["shipping", "billing"] {
            self.at_new("consume", json!({"group": group})).await?;
            self.is_delivered(|it| it.group == group && it.servers == self.new).await?;
        }
        Ok(())
    }

    async fn move_producers(&self) -> Result<()> {
        self.begin("the producers move");
        self.at_old("idle", json!({})).await?;
        for tag in ["undecided", "long-delayed", "timer"] {
            self.at_old("send", json!({"tag": tag, "count": 2})).await?;
        }
        self.until("the delays are listed", |it| {
            needs(it, "wait for their delay level") && needs(it, "messages of topic events")
        })
        .await?;
        self.run("mirror promote --all --quiet-for 1s").await?;
        self.at_new("load", json!({"tags": EVERY_KIND})).await?;
        self.at_new("consume", json!({"group": "audit"})).await.map(drop)
    }

    async fn bring_what_is_late(&self) -> Result<()> {
        self.begin("late messages");
        self.at_old("send", json!({"tag": "forgotten", "count": 3})).await?;
        self.is_delivered(|it| it.tag == "forgotten").await?;
        self.until("the old producers are listed", |it| {
            needs(it, "transactions are undecided") && needs(it, "producers of group payers")
        })
        .await?;
        self.at_old("decide", json!({})).await?;
        self.until("no transaction is open", |it| !needs(it, "transactions")).await?;
        self.at_old("retire", json!({})).await?;
        self.at_new("idle", json!({})).await?;
        let status = self.until("RocketMQ can be turned off", |it| it["finished"] == true).await?;
        let shown = self.run("mirror status").await?;
        ensure!(shown.contains("it can be turned off"), shown);
        assert_eq!(topic(&status, "orders")["late"], 3);
        ensure!(topic(&status, "events")["late"].as_u64() >= Some(2), "{status}");
        ensure!(list(&status["topics"]).all(|it| it["lost"] == 0), "{status}");
        self.run("mirror verify").await.map(drop)
    }

    async fn judge_deliveries(&self) -> Result<()> {
        self.begin("the verdict");
        let ledger = eventually("all is consumed", || async {
            let ledger = self.ledger().await?;
            ledger.check_complete().map(|()| ledger)
        })
        .await?;
        let twice = ledger.check_deliveries(&self.stopped_ms)?;
        let compared = ledger.check_places(&self.old)?;
        ensure!(compared as u64 > BACKLOG / 2, "only {compared} were read on both sides");
        let acked = ledger.acked.len();
        eprintln!("{acked} acked, {compared} read on both sides, {twice} came twice");
        Ok(())
    }

    async fn judge_dead_letters(&self) -> Result<()> {
        let poison: BTreeSet<_> = {
            let ledger = self.ledger().await?;
            ledger
                .acked
                .iter()
                .filter(|it| it.tag == "poison")
                .map(|it| it.number.to_string())
                .collect()
        };
        eventually("all poison is among the dead letters", || async {
            let mut dead = BTreeSet::new();
            for line in self.run("topic export %DLQ%billing").await?.lines() {
                let line: Value = serde_json::from_str(line)?;
                dead.extend(line["properties"]["number"].as_str().map(String::from));
            }
            ensure!(dead == poison, "{:?}", dead.symmetric_difference(&poison));
            Ok(())
        })
        .await
    }

    fn begin(&self, step: &str) {
        eprintln!("{:.1?}: {step}", self.began.elapsed());
    }

    async fn at_old(&self, op: &str, fields: Value) -> Result<Value> {
        self.application.call(op, merged(json!({"endpoints": self.old}), fields)).await
    }

    async fn at_new(&self, op: &str, fields: Value) -> Result<Value> {
        self.application.call(op, merged(json!({"endpoints": self.new}), fields)).await
    }

    async fn stop_old(&mut self, group: &'static str) -> Result<()> {
        self.stopped_ms.insert(group, Timestamp::now().as_millisecond());
        self.at_old("stop", json!({"group": group})).await.map(drop)
    }

    async fn ledger(&self) -> Result<Ref<'_, Ledger>> {
        let news = serde_json::from_value(self.application.call("news", json!({})).await?)?;
        self.ledger.borrow_mut().add(news);
        Ok(self.ledger.borrow())
    }

    async fn is_delivered(&self, is_wanted: impl Fn(&Entry) -> bool) -> Result<()> {
        eventually("a message is delivered", || async {
            ensure!(self.ledger().await?.delivered.iter().any(&is_wanted), "it is not");
            Ok(())
        })
        .await
    }

    /// Returns what the command printed.
    async fn run(&self, line: &str) -> Result<String> {
        let words: Vec<_> = line.split(' ').collect();
        let output = in_time(line, self.cluster.cli(&words).output()).await??;
        let printed = String::from_utf8(output.stdout)?;
        ensure!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
        Ok(printed)
    }

    async fn refuses(&self, line: &str, reason: &str) -> Result<()> {
        let error = self.run(line).await.err().with_context(|| format!("`{line}` succeeded"))?;
        ensure!(error.to_string().contains(reason), "`{line}`: {error}");
        Ok(())
    }

    fn start_mirror(&self, flags: &[&str]) -> Result<Process> {
        let mut mirror =
            self.cluster.cli(&["mirror", "--from", &format!("rocketmq://{}", self.old)]);
        mirror.args(flags);
        Process::spawn_logged(mirror.into_std(), &self.cluster.dir().join("mirror.log"))
    }

    async fn status(&self) -> Result<Value> {
        let mut all = self.cluster.leader().await?.http().get("/v1/mirrors").await?.ok()?;
        Ok(all["mirrors"].get_mut(0).map(Value::take).unwrap_or_default())
    }

    async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(what, || async {
            let status = self.status().await?;
            ensure!(holds(&status), "{status}");
            Ok(status)
        })
        .await
    }

    /// Waits for a new report, which must find the backlog unfinished.
    async fn copies_more(&self) -> Result<()> {
        let before = self.until("the cluster answers", |_| true).await?;
        self.until("the copy goes on", |it| {
            it["reported_at"] != before["reported_at"]
                && it["problems"] == json!([])
                && topic(it, "orders")["remaining"].as_u64() > Some(0)
        })
        .await
        .map(drop)
    }

    /// Waits until the copy has all that the source has now.
    async fn catches_up(&self) -> Result<()> {
        let since = Instant::now();
        eventually("the mirror catches up", || async {
            let (passed, status) = (since.elapsed().as_secs_f64(), self.status().await?);
            ensure!(status["lag_seconds"].as_f64().is_some_and(|lag| lag < passed), "{status}");
            Ok(())
        })
        .await
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn topic<'a>(status: &'a Value, name: &str) -> &'a Value {
    list(&status["topics"]).find(|it| it["topic"] == name).unwrap_or(&Value::Null)
}

fn needs(status: &Value, text: &str) -> bool {
    status["needs"].to_string().contains(text)
}
