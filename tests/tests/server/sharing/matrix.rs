//! Every operation of every protocol, against users who each lack one thing. The node or its descriptions say which
//! operations there are, so one that has no row here fails the test.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_tests::{Cluster, Node, Raw};
use serde_json::{Value, json};

use super::{
    caller::{Answer, Caller, Protocol, heartbeat, outgoing, receive},
    column, found_root,
    protobuf::{self, NATIVE, ROCKETMQ},
    requests::{HEARTBEAT, SEND},
};
use crate::{SECRET, api::Api};

/// What operations need, and then their names. `user` stands for any right but `monitor`, and
/// `no-lie` for true credentials or none. A caller who lacks what a
/// `quiet` one needs may be answered as if all were well, since its client would do harm after an error.
type Table = &'static [(&'static str, &'static str)];

const HTTP: Table = &[
    ("", "alive ready describe"),
    ("no-lie", "metrics"),
    ("credentials", "getRights"),
    ("user", "getCluster listTopics listGroups getUsage listClients listMirrors"),
    ("user topic", "getTopic findOffset"),
    ("user topic produce", "send recall checkTransactions commit rollback"),
    ("user topic consume", "findMessages listDelayed"),
    ("user topic consume produce", "listHalf"),
    ("user group consume", "getGroup"),
    (
        "user topic group consume",
        "pull getOffset commitOffset leave heartbeat lockQueues unlockQueues receive extend nack release ack retry \
         listDeadLetters listLeases traceMessages",
    ),
    (
        "user topic group administer",
        "putGroup updateGroup skipMessage seek replayDeadLetters dropDeadLetters deleteGroup",
    ),
    (
        "user topic administer",
        "putTopic updateTopic previewTopicChange previewTopicDeletion purgeTopic deleteTopic",
    ),
    (
        "user cluster",
        "updateCluster addNode removeNode transferLeader listUsers createUser grant revoke rotateSecret setQuota deleteUser \
         listAuditEvents disconnectClient",
    ),
];

const GRPC: Table = &[
    ("", "Ping"),
    ("credentials", "GetRights"),
    ("user", "GetCluster ListTopics ListGroups GetUsage ListClients ListMirrors"),
    ("user topic", "GetTopic FindOffset"),
    ("user topic produce", "Send SendStream Recall CheckTransactions EndTransaction"),
    ("user topic consume", "FindMessages ListPending"),
    ("user group consume", "GetGroup"),
    (
        "user topic group consume",
        "Pull GetOffset CommitOffset Leave Heartbeat LockQueues UnlockQueues Receive Settle Retry ListDeadLetters \
         GetTrace ListLeases",
    ),
    (
        "user topic group administer",
        "PutGroup SkipMessage Seek ReplayDeadLetters DropDeadLetters DeleteGroup",
    ),
    (
        "user topic administer",
        "ReadWhole ReadByKey ListWaiters ListLanes ListHeld Copy Promote PutTopic PreviewTopicChange \
         PreviewTopicDeletion PurgeTopic DeleteTopic",
    ),
    (
        "user cluster",
        "UpdateCluster AddNode RemoveNode TransferLeader Backup ListUsers CreateUser GrantRight RevokeRight RotateSecret \
         SetQuota DeleteUser ListAuditEvents DisconnectClient ListGroupCopies ReadUsers StartMirror DropHeld \
         FollowGroup FollowUsers ReportMirror",
    ),
];

const CLASSIC: Table = &[
    ("user", "21 26 28 46 102 106 201 204 206 224 300 304 305 306 316 317 319 328 329"),
    ("user topic", "29 30 31 100 101 105 202 315 351"),
    ("user topic produce", "10 310 320 37 370"),
    ("user replies", "324 325"),
    ("user topic consume", "12 32 33"),
    // A heartbeat's subscriptions are left out if they are refused.
    ("user group consume", "34 38 203 208 343 352"),
    ("user topic group consume", "11 361 14 15 35 36 400 200050 200051 200053"),
    ("user topic group consume quiet", "41 42"),
    ("user topic group administer", "307 309 200 225 401 222 207"),
    ("user topic administer", "17 18 215 216"),
    ("user cluster", "3001 3002 3004 3005 3006 3007 3009 3010 3008 3003"),
];

const ROCKETMQ_5: Table = &[
    ("", "PullMessage UpdateOffset GetOffset QueryOffset SyncLiteSubscription"),
    ("user topic", "QueryRoute"),
    ("user topic produce", "SendMessage RecallMessage EndTransaction"),
    ("user group consume", "Telemetry"),
    ("user group consume quiet", "Heartbeat"),
    ("user topic group consume quiet", "NotifyClientTermination"),
    (
        "user topic group consume",
        "QueryAssignment ReceiveMessage ChangeInvisibleDuration ForwardMessageToDeadLetterQueue AckMessage",
    ),
];

/// Each user's grants, and what it lacks for the topic `orders` and the group `billing`.
const USERS: [(&str, &[&str], &str); 8] = [
    ("no-topic", &["administer other-* billing"], "topic replies cluster"),
    ("no-topic-in-any-group", &["administer other-* *"], "topic group replies cluster"),
    ("no-group", &["administer orders other-*"], "group replies cluster"),
    ("no-produce", &["consume orders billing"], "produce administer replies cluster"),
    ("no-consume", &["produce orders billing"], "consume administer replies cluster"),
    (
        "no-administer",
        &["produce orders billing", "consume orders billing"],
        "administer replies cluster",
    ),
    ("no-cluster", &["administer orders billing"], "replies cluster"),
    ("monitor", &["monitor * *"], "user"),
];

/// A node with something for every operation to act on.
struct Stage {
    protocol: Protocol,
    root: Caller,
    api: Api,
    /// For the fields of requests, by name.
    values: Value,
}

impl Stage {
    async fn new(node: &Node, protocol: Protocol) -> Result<Self> {
        let root = found_root(node).await?;
        root.bury("ads-workers", "ads-clicks", "ads-letter").await?;
        root.bury("billing", "orders", "classified").await?;
        let pending = vec![
            json!({"body": "later", "delay_ms": 600_000}),
            json!({"body": "half", "transactional": {}}),
        ];
        let pending = root.send_all("orders", pending).await?;
        let (handle, transaction) = (&pending[0]["recall_handle"], &pending[1]["transaction_id"]);
        let receipt = root.lease("billing", "orders", 1).await?[0]["receipt"].take();
        root.classic(HEARTBEAT, json!({}), &heartbeat("worker-1", "billing", &["orders"]))
            .await?
            .assert_ok();
        let locator = async |properties| {
            let sent = root
                .frame(SEND, json!({"topic": "orders", "properties": properties}), "classified")
                .await?;
            anyhow::Ok(i64::from_str_radix(&sent.field("msgId")[16..], 16)?)
        };
        let values = json!({
            "topic": "orders", "group": "billing", "member": "worker-1", "access_key": "shop",
            "recall_handle": handle, "transaction_id": transaction, "receipts": [receipt], "wait_ms": 0,
            "peer_address": node.spec().peer.to_string(),
            "locator": locator("").await?, "half": locator("TRAN_MSG\x01true\x02PGROUP\x01senders").await?,
        });
        Ok(Self { protocol, api: Api::of(&root.http).await?, root, values })
    }

    async fn operations(&self) -> Result<BTreeSet<String>> {
        let methods =
            |package| protobuf::methods(package).map(|(_, it)| it.name().into()).collect();
        Ok(match self.protocol {
            Protocol::Http => self.api.operations().map(|it| it.id.into()).collect(),
            Protocol::Native => methods(NATIVE),
            Protocol::Rocketmq5 => methods(ROCKETMQ),
            Protocol::Classic => {
                // All that RocketMQ has a number for.
                let (mut raw, mut served) =
                    (Raw::connect_to(self.root.address).await?, BTreeSet::new());
                for code in (0..3100).chain(200_050..200_060) {
                    let remark = raw.call(code, json!({}), "").await?.remark().to_owned();
                    served.extend((!remark.contains("is not supported")).then(|| code.to_string()));
                }
                served
            }
        })
    }

    fn with(&self, more: Value) -> Value {
        let mut values = self.values.clone();
        crate::api::entries(&more).for_each(|(key, value)| values[key] = value.clone());
        values
    }

    async fn ask(&self, caller: &Caller, name: &str) -> Result<Answer> {
        let answer = match self.protocol {
            Protocol::Http => {
                let operation =
                    self.api.operations().find(|it| it.id == name).context("unknown")?;
                let more = if name == "findMessages" { json!({"key": "k"}) } else { json!({}) };
                self.api.call(&caller.http, &operation, &self.with(more)).await.map(Answer::from)
            }
            Protocol::Native => {
                let more = json!({
                    "name": if name.contains("Group") { "billing" } else { "orders" },
                    "messages": [{}], "ack": {}, "key": "k", "grant": {"right": 1, "topics": "*"}, "queues": 4,
                    "find": {"topic": "orders", "key": "k"}, "source": "import-1", "held": {},
                    "settings": {"name": "orders"}, "copy": {"settings": {"name": "billing"}},
                });
                let more = if name == "DisconnectClient" { json!({"id": "1-0"}) } else { more };
                let more = if name == "ListPending" { json!({"half": false}) } else { more };
                caller.native(name, self.with(more)).await
            }
            Protocol::Classic => {
                let (fields, body) = self.classic_request(name.parse()?);
                caller.classic(name.parse()?, fields, &body).await
            }
            Protocol::Rocketmq5 => caller.rocketmq(name, self.rocketmq_request(name)).await,
        };
        answer.with_context(|| format!("{name} by {:?}", caller.name))
    }

    fn classic_request(&self, code: i64) -> (Value, String) {
        let handle = URL_SAFE.encode(self.values["recall_handle"].as_str().unwrap_or_default());
        let mut fields = json!({
            "topic": "orders", "consumerGroup": "billing", "group": "billing", "groupName": "billing",
            "clientID": "worker-1", "sysFlag": 4, "commitOffset": 1, "timestamp": 0, "recallHandle": handle,
            "key": "k", "maxNum": 9, "beginTimestamp": 0, "endTimestamp": i64::MAX,
            "offset": self.values["locator"], "commitLogOffset": self.values["half"], "commitOrRollback": 8,
            "readQueueNums": 8, "writeQueueNums": 8, "perm": 6, "invisibleTime": 600_000,
            "extraInfo": format!("0 0 0 0 0 holdfast 0 0 {}", self.values["receipts"][0].as_str().unwrap_or_default()),
            "clientId": "worker-1", "statsName": "TOPIC_PUT_NUMS", "statsKey": "orders", "producerGroup": "senders",
            "username": "shop", "subject": "User:shop",
        });
        if matches!(code, 100 | 101) {
            fields = json!({"namespace": "ORDER_TOPIC_CONFIG", "key": "orders"});
        }
        if matches!(code, 310 | 320) {
            fields = json!({"b": "orders", "e": 0});
        }
        let queues = json!([{"brokerName": "holdfast", "topic": "orders", "queueId": 0}]);
        let body = json!({
            "consumerGroup": "billing", "clientId": "worker-1", "mqSet": queues,
            "groupName": "billing", "retryMaxTimes": 3, "subscriptionData": {"topic": "orders"},
            "topic": "orders", "mode": "POP", "password": SECRET, "subject": "User:shop", "policies": [],
            "groupConfigList": [{"groupName": "billing"}], "topicConfigList": [{"topicName": "orders"}],
        });
        let is_heartbeat = code == HEARTBEAT;
        let id = rand::random::<u64>().to_string();
        (
            fields,
            if is_heartbeat { heartbeat(&id, "billing", &["orders"]) } else { body.to_string() },
        )
    }

    fn rocketmq_request(&self, name: &str) -> Value {
        let receipt = &self.values["receipts"][0];
        match name {
            "SendMessage" => outgoing("orders", "hello"),
            "ReceiveMessage" => receive("billing", "orders"),
            _ => self.with(json!({
                "client_id": if name == "Heartbeat" { "worker-2" } else { "worker-1" }, "client_type": 3,
                "receipt_handle": receipt, "entries": [{"receipt_handle": receipt}], "resolution": 1,
                "invisible_duration": {"seconds": 600},
                "settings": {"subscription": {"group": "billing", "subscriptions": [{"topic": "orders"}]}},
            })),
        }
    }

    /// All but what passes by itself, and the refusals that a group's page notes.
    async fn state(&self) -> Result<Value> {
        let mut state = Vec::new();
        for path in ["groups", "topics", "users", "audit"] {
            state.push(self.root.get(&format!("/v1/{path}")).await?);
        }
        for group in state[0]["groups"].as_array_mut().context("no groups")? {
            group["refusals"].take();
            group["lag_seconds"].take();
            for passing in ["filters", "lag_seconds"] {
                group["topics"][0][passing].take();
            }
        }
        Ok(state.into())
    }
}

fn lacks_any(lacks: &str, needs: &str) -> bool {
    needs.split(' ').any(|need| lacks.split(' ').any(|lacked| lacked == need))
}

async fn check(protocol: Protocol, table: Table) -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (node, stage) = (cluster.node(1), Stage::new(cluster.node(1), protocol).await?);
    let rows = table.iter().flat_map(|(needs, names)| names.split(' ').map(|name| (*needs, name)));
    let rows: Vec<_> = rows.collect();
    assert_eq!(stage.operations().await?, rows.iter().map(|(_, name)| name.to_string()).collect());

    let mut callers = Vec::new();
    for (name, grants, lacks) in USERS {
        callers.push((stage.root.add_user(name, grants).await?, lacks));
    }
    for (name, secret) in [("", ""), ("nobody", SECRET), ("no-cluster", "a wrong secret")] {
        callers.push((
            Caller::at(node.address(), name, secret),
            if name.is_empty() { "user credentials" } else { "user credentials no-lie" },
        ));
    }
    let cases = rows.iter().flat_map(|row| callers.iter().map(move |caller| (row, caller)));
    let (refused, permitted): (Vec<_>, Vec<_>) =
        cases.partition(|((needs, _), (_, lacks))| lacks_any(lacks, needs));

    // Side by side, since wrong secrets are answered slowly.
    let (stage, before) = (&stage, stage.state().await?);
    let refusals = stream::iter(refused).map(async |((needs, name), (caller, _))| {
        let answer = stage.ask(&caller.again(), name).await?;
        let case = format!("{name} by {:?}: {answer:?}", caller.name);
        assert!(answer.is_refusal() || needs.ends_with("quiet") && answer.is_ok(), "{case}");
        assert!(!answer.text.contains("classified") && !answer.text.contains("queueId"), "{case}");
        anyhow::Ok(())
    });
    refusals.buffer_unordered(28).try_collect::<()>().await?;
    assert_eq!(stage.state().await?, before);
    assert_eq!(column(&before[0]["groups"][1]["members"], "id"), ["worker-1"]);

    for ((_, name), (caller, lacks)) in permitted {
        let answer = stage.ask(caller, name).await?;
        let case = format!("{name} by {:?}: {answer:?}", caller.name);
        assert!(!answer.is_refusal(), "{case}");
        let hidden: &[_] = match (&*caller.name, *name) {
            ("monitor", "metrics") | (_, "describe") => &[],
            // It is told its own settings back.
            (_, "Telemetry") => &["ads-"],
            _ if lacks_any(lacks, "topic user") => &["ads-", "orders", "classified"],
            _ if lacks_any(lacks, "consume") => &["ads-", "classified"],
            _ => &["ads-"],
        };
        assert!(!hidden.iter().any(|word| answer.text.contains(word)), "{case}");
    }
    for (_, name) in rows.iter().filter(|(needs, _)| needs.contains("cluster")) {
        let answer = stage.ask(&stage.root, name).await?;
        assert!(!answer.is_refusal(), "{name} by root: {answer:?}");
    }
    Ok(())
}

#[tokio::test]
async fn http() -> Result<()> {
    check(Protocol::Http, HTTP).await
}

#[tokio::test]
async fn native_grpc() -> Result<()> {
    check(Protocol::Native, GRPC).await
}

#[tokio::test]
async fn classic() -> Result<()> {
    check(Protocol::Classic, CLASSIC).await
}

#[tokio::test]
async fn rocketmq_5() -> Result<()> {
    check(Protocol::Rocketmq5, ROCKETMQ_5).await
}

#[tokio::test]
async fn the_description_tells_which_operations_need_no_credentials() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let api = Api::of(&cluster.node(1).http()).await?;
    let open = api.operations().filter(|it| it.description["security"] == json!([]));
    assert_eq!(
        open.map(|it| it.id).collect::<BTreeSet<_>>(),
        HTTP[..2].iter().flat_map(|row| row.1.split(' ')).collect()
    );
    Ok(())
}
