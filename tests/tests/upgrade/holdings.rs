//! Gives a cluster of release 0.1 some of everything, and later uses each handle that it gave out.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Node, User, eventually};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{Api, HOUR_MS, http_as, items, text},
    classic,
    view::View,
};

const WORKERS: (&str, &str) = ("kept-workers", "kept-jobs");
const IN_ORDER: (&str, &str) = ("kept-in-order", "kept-keyed");
const DOOMED: (&str, &str) = ("kept-doomed", "kept-jobs");
const ORDER_KEYS: usize = 8;
/// One is due in each second, so that some fall before, into and after the stop.
const TIMERS: u64 = 20;

pub(crate) struct Holdings {
    view: View,
    messages: Messages,
    leases: Leases,
    pending: Pending,
    users: Users,
    classic: classic::Handles,
}

impl Holdings {
    /// The last timer is due [`TIMERS`] seconds after this returns.
    pub(crate) async fn store(node: &Node) -> Result<Self> {
        let api = &Api::of(node);
        let holdings = Self {
            messages: Messages::store(api).await?,
            leases: Leases::store(api).await?,
            pending: Pending::store(api).await?,
            users: Users::store(api).await?,
            classic: classic::Handles::store(node).await?,
            view: View::before(api).await?,
        };
        set_timers(api).await?;
        Ok(holdings)
    }

    /// Every node must serve what release 0.1 served.
    pub(crate) async fn are_served_by(&self, cluster: &Cluster) -> Result<()> {
        self.view.is_served_by(cluster).await
    }

    /// Checks every node, and then uses the handles through one. Release 0.1 ran until `stopped`.
    pub(crate) async fn redeem(
        &self,
        cluster: &Cluster,
        node: &Node,
        stopped: Timestamp,
    ) -> Result<()> {
        for node in cluster.nodes() {
            has_new_tables(node).await?;
        }
        self.are_served_by(cluster).await?;
        let api = &Api::of(node);
        self.messages.redeem(api).await.context("messages")?;
        self.leases.redeem(api).await.context("leases")?;
        self.pending.redeem(api).await.context("delayed and half messages")?;
        self.users.redeem(node).await.context("users")?;
        self.classic.redeem(node).await.context("classic handles")?;
        timers_fire(api, stopped).await
    }
}

/// Waits until the node counts pending messages, which takes a table that release 0.1 did not have.
pub(crate) async fn has_new_tables(node: &Node) -> Result<()> {
    eventually(&format!("node {} counts the pending messages", node.id()), || async {
        let pending = &Api::of(node).get("topics/kept-pending").await?["pending"];
        ensure!(pending["delayed"] == 2 && pending["half"] == 3, "it counts {pending}");
        Ok(())
    })
    .await
}

struct Messages {
    /// The result of sending [`named`].
    named: Value,
    /// A message whose id the broker derived.
    unnamed: Value,
}

fn named() -> Value {
    json!({"id": "order-17", "body": "sent twice", "keys": ["one-of-a-kind"]})
}

impl Messages {
    async fn store(api: &Api) -> Result<Self> {
        api.put("topics/kept-plain", json!({"queues": 4, "dedup_window_ms": HOUR_MS})).await?;
        for n in 0..60 {
            let message = json!({
                "body": format!("plain {n} é"), "tag": format!("tag-{}", n % 3),
                "keys": [format!("key-{}", n % 10)], "properties": {"n": n.to_string()},
            });
            api.send("kept-plain", [message]).await?;
        }
        api.send("kept-plain", [json!({"body_base64": "/wD+"}), json!({"body": ""})]).await?;
        let named = api.send("kept-plain", [named()]).await?.remove(0);

        api.put("topics/kept-large", json!({"retention_ms": 0})).await?;
        for size in [40 << 10, 1 << 20, 4 << 20] {
            let body = hex::encode(rand::random_iter().take(size / 2).collect::<Vec<u8>>());
            api.send("kept-large", [json!({"body": body})]).await?;
        }
        for batch in 0..3 {
            let messages = (0..500).map(|n| json!({"body": format!("{batch} {n:0100}")}));
            api.send("kept-batched", messages).await?;
        }

        api.put("topics/kept-trimmed", json!({"queues": 1, "retention_bytes": 1000})).await?;
        api.send("kept-trimmed", (0..50).map(|n| json!({"body": format!("{n:0100}")}))).await?;
        eventually("retention trims a topic", || async {
            let topic = api.get("topics/kept-trimmed").await?;
            ensure!(topic["stored_bytes"].as_u64() <= Some(1000), "{topic}");
            Ok(())
        })
        .await?;

        for queue in 0..4 {
            let path = format!("groups/kept-readers/offsets/kept-plain/{queue}");
            api.put(&path, json!({"offset": 3 + queue})).await?;
        }
        Ok(Self { named, unnamed: api.stored("kept-plain").await?.remove(7) })
    }

    async fn redeem(&self, api: &Api) -> Result<()> {
        let again = api.send("kept-plain", [named()]).await?.remove(0);
        assert_eq!(again["duplicate"], true, "{again}");
        assert_eq!(
            [&again["queue"], &again["offset"]],
            [&self.named["queue"], &self.named["offset"]]
        );

        let by_id = format!("id={}", text(&self.unnamed["id"])?);
        for (query, want) in [
            (&*by_id, &self.unnamed),
            ("id=order-17", &self.named),
            ("key=one-of-a-kind", &self.named),
        ] {
            let found = api.get(&format!("topics/kept-plain/messages?{query}")).await?;
            let [found] = items(&found["messages"])? else {
                anyhow::bail!("{query} finds {found}")
            };
            assert!(["id", "queue", "offset"].iter().all(|it| found[it] == want[it]), "{found}");
        }
        let by_key = api.get("topics/kept-plain/messages?key=key-3").await?;
        assert_eq!(items(&by_key["messages"])?.len(), 6);
        let at =
            format!("topics/kept-plain/queues/0/offset?at={}", text(&self.unnamed["stored_at"])?);
        assert_eq!(api.get(&at).await?["offset"], self.unnamed["offset"]);

        for queue in 0..4 {
            let path = format!("groups/kept-readers/offsets/kept-plain/{queue}");
            assert_eq!(api.get(&path).await?["offset"], 3 + queue);
        }
        // A new entry this large goes to a body file, behind the old ones in their rows.
        api.send("kept-large", [json!({"body": "n".repeat(1 << 20)})]).await?;
        assert_eq!(api.stored("kept-large").await?.len(), 4);
        Ok(())
    }
}

struct Leases {
    /// Each job's body says what becomes of it.
    jobs: Vec<Value>,
    /// The first message of each order key.
    heads: Vec<Value>,
}

const JOBS: [&str; 9] = [
    "acked before",
    "retried soon",
    "retried in an hour",
    "lapses",
    "acked",
    "extended",
    "nacked",
    "released",
    "waits",
];

impl Leases {
    async fn store(api: &Api) -> Result<Self> {
        api.put("topics/kept-jobs", json!({"queues": 1})).await?;
        api.send("kept-jobs", JOBS.map(|job| json!({"body": job}))).await?;
        api.put("groups/kept-workers", json!({"max_attempts": 5, "retry_delays_ms": [50]})).await?;
        let jobs = api.receive(WORKERS, JOBS.len() - 1, HOUR_MS).await?;
        api.settle("kept-workers/ack", &jobs[0..1], json!({})).await?;
        api.settle("kept-workers/nack", &jobs[1..2], json!({"delay_ms": 15_000})).await?;
        api.settle("kept-workers/nack", &jobs[2..3], json!({"delay_ms": HOUR_MS})).await?;
        api.settle("kept-workers/extend", &jobs[3..4], json!({"lease_ms": 15_000})).await?;

        api.put("groups/kept-doomed", json!({"max_attempts": 1})).await?;
        let doomed = api.receive(DOOMED, JOBS.len(), HOUR_MS).await?;
        api.settle("kept-doomed/nack", &doomed[6..], json!({})).await?;
        api.settle("kept-doomed/ack", &doomed[..6], json!({})).await?;

        let keyed = (0..4 * ORDER_KEYS).map(
            |n| json!({"body": format!("{n:02}"), "order_key": format!("key-{}", n % ORDER_KEYS)}),
        );
        api.send("kept-keyed", keyed).await?;
        api.put("groups/kept-in-order", json!({"fifo": true})).await?;
        Ok(Self { jobs, heads: api.gather(IN_ORDER, ORDER_KEYS).await? })
    }

    async fn redeem(&self, api: &Api) -> Result<()> {
        api.settle("kept-workers/ack", &self.jobs[4..5], json!({})).await?;
        api.settle("kept-workers/extend", &self.jobs[5..6], json!({"lease_ms": HOUR_MS})).await?;
        api.settle("kept-workers/nack", &self.jobs[6..7], json!({})).await?;
        api.settle("kept-workers/release", &self.jobs[7..8], json!({})).await?;
        let again = api.gather(WORKERS, 5).await?;
        assert_eq!(
            attempts(&again),
            json!([
                ["lapses", 2],
                ["nacked", 2],
                ["released", 1],
                ["retried soon", 2],
                ["waits", 1]
            ])
        );
        let stale = json!({"receipts": [self.jobs[6]["receipt"]]});
        let stale = api.post("groups/kept-workers/nack", stale).await?;
        assert_eq!(stale["results"][0]["error"]["code"], "stale_receipt");
        api.settle("kept-workers/ack", &again, json!({})).await?;
        assert_eq!(api.get("groups/kept-workers").await?["topics"][0]["unacked"], 2);

        let replay = api.post("groups/kept-doomed/dead-letters/replay", json!({"max": 2})).await?;
        assert_eq!([&replay["replayed"], &replay["remaining"]], [2, 1]);
        let replayed = api.gather(DOOMED, 2).await?;
        assert_eq!(attempts(&replayed), json!([[JOBS[6], 1], [JOBS[7], 1]]));
        assert_eq!([&replayed[0]["offset"], &replayed[1]["offset"]], [6, 7]);
        let left = api.get("groups/kept-doomed/dead-letters").await?;
        assert_eq!(left["messages"][0]["origin_offset"], 8, "{left}");

        let mut heads = self.heads.clone();
        for turn in 1..4 {
            assert_eq!(api.receive(IN_ORDER, 100, HOUR_MS).await?, [Value::Null; 0]);
            api.settle("kept-in-order/ack", &heads, json!({})).await?;
            heads = api.gather(IN_ORDER, ORDER_KEYS).await?;
            let want =
                (0..ORDER_KEYS).map(|key| json!([format!("{:02}", turn * ORDER_KEYS + key), 1]));
            assert_eq!(attempts(&heads), Value::from_iter(want));
        }
        Ok(())
    }
}

fn attempts(leased: &[Value]) -> Value {
    leased.iter().map(|message| json!([message["body"], message["attempt"]])).collect()
}

/// The results of sending delayed and half messages.
struct Pending(Vec<Value>);

impl Pending {
    async fn store(api: &Api) -> Result<Self> {
        let unasked = json!({"first_check_ms": HOUR_MS});
        let messages = [
            json!({"body": "recalled", "delay_ms": HOUR_MS}),
            json!({"body": "committed", "transactional": unasked}),
            json!({"body": "rolled back", "transactional": unasked}),
            json!({"body": "checked", "transactional": {"producer_group": "tills", "first_check_ms": 1}}),
            json!({"body": "due in an hour", "delay_ms": HOUR_MS}),
        ];
        Ok(Self(api.send("kept-pending", messages).await?))
    }

    async fn redeem(&self, api: &Api) -> Result<()> {
        let end = async |half: &Value, verdict| {
            let id = text(&half["transaction_id"])?;
            api.post(&format!("transactions/{id}/{verdict}"), json!({})).await
        };
        let recall = json!({"recall_handle": self.0[0]["recall_handle"]});
        assert_eq!(api.post("topics/kept-pending/recall", recall).await?["id"], self.0[0]["id"]);
        end(&self.0[1], "commit").await?;
        end(&self.0[2], "rollback").await?;
        let waiting = json!({"producer_group": "tills", "wait_ms": 50_000});
        let asked = api.post("topics/kept-pending/transaction-checks", waiting).await?;
        assert_eq!(asked["checks"][0]["transaction_id"], self.0[3]["transaction_id"], "{asked}");
        end(&self.0[3], "commit").await?;
        assert_eq!(api.bodies("kept-pending").await?, ["checked", "committed"]);
        let pending = &api.get("topics/kept-pending").await?["pending"];
        assert_eq!([&pending["delayed"], &pending["half"]], [1, 0]);
        Ok(())
    }
}

struct Users {
    writer: User,
    reader: User,
    deleted: User,
}

impl Users {
    async fn store(api: &Api) -> Result<Self> {
        let create = async |name, grant| api.create_user(&User::new(name, ""), &[grant]).await;
        let users = Self {
            writer: create("writer", ("produce", "kept-pl*", "")).await?,
            reader: create("reader", ("consume", "kept-plain", "*")).await?,
            deleted: create("deleted", ("administer", "*", "*")).await?,
        };
        api.delete("users/deleted").await?;
        Ok(users)
    }

    async fn redeem(&self, node: &Node) -> Result<()> {
        let send = json!({"messages": [{"body": "signed"}]});
        let guesser = User::new("writer", &self.reader.secret);
        for (user, topic, want) in [
            (&self.writer, "kept-plain", 200),
            (&self.writer, "kept-keyed", 403),
            (&self.reader, "kept-plain", 403),
            (&self.deleted, "kept-plain", 401),
            (&guesser, "kept-plain", 401),
        ] {
            let reply =
                http_as(user, node).post(&format!("/v1/topics/{topic}/messages"), &send).await?;
            assert_eq!(reply.status, want, "{} sends to {topic}: {}", user.name, reply.text());
        }
        for (path, want) in [
            ("topics/kept-plain/queues/0/messages", 200),
            ("groups/kept-readers/offsets/kept-plain/0", 200),
            ("topics/kept-keyed/queues/0/messages", 403),
        ] {
            let reply = http_as(&self.reader, node).get(&format!("/v1/{path}")).await?;
            assert_eq!(reply.status, want, "{path}: {}", reply.text());
        }
        assert_eq!(node.http().get("/v1/topics").await?.status, 401);
        Ok(())
    }
}

/// Each body is the time at which it is due.
async fn set_timers(api: &Api) -> Result<()> {
    let now = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
    let times = (1..=TIMERS).map(|seconds| (now + Duration::from_secs(seconds)).to_string());
    api.send("timers", times.map(|due| json!({"body": due, "deliver_at": due}))).await.map(drop)
}

async fn timers_fire(api: &Api, stopped: Timestamp) -> Result<()> {
    eventually("the timers fire", || async {
        let pending = &api.get("topics/timers").await?["pending"];
        ensure!(pending["delayed"] == 0, "{pending}");
        Ok(())
    })
    .await?;
    let mut fired = Vec::new();
    for timer in api.stored("timers").await? {
        let [due, stored] = ["body", "stored_at"].map(|it| anyhow::Ok(text(&timer[it])?.parse()?));
        fired.push((due?, stored?));
    }
    fired.sort();
    let is_once_each = fired.is_sorted_by(|one, next| one.0 < next.0);
    ensure!(fired.len() as u64 == TIMERS && is_once_each, "these fired: {fired:?}");
    ensure!(
        fired.iter().all(|(due, stored): &(Timestamp, Timestamp)| stored >= due),
        "one was early: {fired:?}"
    );
    ensure!(fired.iter().any(|(_, stored)| *stored > stopped), "none was left to the new release");
    Ok(())
}
