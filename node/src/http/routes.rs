//! Every operation of the HTTP API. The router and the OpenAPI description are both made from this list.

use std::sync::LazyLock;

use http::Method;
use serde_json::json;

use super::{
    Failure, admin, groups, inspection, leases, messages,
    openapi::{self, Description, Operation, on},
    probes, users,
};

pub(super) fn sections() -> Vec<(&'static str, Vec<Operation>)> {
    vec![
        ("Node", node()),
        ("Cluster", cluster()),
        ("Topics", topics()),
        ("Messages", messages()),
        ("Transactions", transactions()),
        ("Groups", groups()),
        ("Members", members()),
        ("Leases", leases()),
        ("Inspection", inspection()),
        ("Users", users()),
    ]
}

fn node() -> Vec<Operation> {
    vec![
            on(Method::GET, "/healthz", probes::alive)
                .named("alive", "Whether the process runs")
                .open(),
            on(Method::GET, "/readyz", probes::ready)
                .named("ready", "Whether the node has a leader and has caught up")
                .open(),
            on(Method::GET, "/metrics", probes::metrics)
                .named("metrics", "Metrics for Prometheus")
                .noting("With access control on, series that name a topic, group or user need credentials with a right to it.")
                .open(),
            on(Method::GET, "/v1/openapi.json", describe)
                .named("describe", "This description")
                .open(),
    ]
}

fn cluster() -> Vec<Operation> {
    vec![
        on(Method::GET, "/v1/cluster", admin::cluster)
            .named("getCluster", "The cluster as this node sees it, also without a leader"),
        on(Method::PATCH, "/v1/cluster", admin::update_cluster)
            .named("updateCluster", "Raise the number of shards, or change that of their copies")
            .example(json!({"shards": 16, "replicas": 3})),
        on(Method::PUT, "/v1/cluster/nodes/{node}", admin::add_node)
            .named("addNode", "Add a running node, or give a member a new address")
            .example(json!({"peer_address": "127.0.0.1:9907"})),
        on(Method::DELETE, "/v1/cluster/nodes/{node}", admin::remove_node)
            .named("removeNode", "Move a node's replicas to other nodes, and then remove it")
            .noting("That goes on after the reply, if it takes long. Adding the node again calls it off."),
        on(Method::POST, "/v1/cluster/transfer-leader", admin::transfer_leader)
            .named("transferLeader", "Hand over all that a node leads"),
    ]
}

fn topics() -> Vec<Operation> {
    vec![
        on(Method::GET, "/v1/topics", admin::topics).named("listTopics", "List the topics"),
        on(Method::GET, "/v1/topics/{topic}", admin::topic).named("getTopic", "Describe a topic"),
        on(Method::PUT, "/v1/topics/{topic}", admin::put_topic)
            .named("putTopic", "Create a topic, or change the settings given")
            .example(json!({"queues": 4})),
        on(Method::PATCH, "/v1/topics/{topic}", admin::put_topic)
            .named("updateTopic", "Change the settings of a topic that exists")
            .example(json!({"retention_ms": 86400000})),
        on(Method::DELETE, "/v1/topics/{topic}", admin::delete_topic)
            .named("deleteTopic", "Delete a topic and its messages"),
        on(Method::POST, "/v1/topics/{topic}/preview", admin::preview_topic_change)
            .named(
                "previewTopicChange",
                "Count the messages that a change of settings would delete at once",
            )
            .example(json!({"retention_ms": 86400000})),
        on(Method::GET, "/v1/topics/{topic}/preview-deletion", admin::preview_topic_deletion)
            .named(
                "previewTopicDeletion",
                "Count the messages that deleting the topic would delete",
            ),
    ]
}

fn messages() -> Vec<Operation> {
    vec![
            on(Method::POST, "/v1/topics/{topic}/messages", messages::send)
                .named("send", "Store all of the messages or none")
                .noting("With `raw=true` the body is one message's bytes, and the other parameters describe that message.")
                .example(json!({"messages": [{"body": "hello", "queue": 0, "tag": "paid", "keys": ["order-1"], "properties": {"region": "eu"}, "order_key": "alice"}]})),
            on(Method::GET, "/v1/topics/{topic}/messages", messages::find)
                .named("findMessages", "Find messages by id or by key")
                .example(json!({"key": "order-1"})),
            on(Method::GET, "/v1/topics/{topic}/queues/{queue}/messages", messages::pull)
                .named("pull", "Read a queue, and wait while there is nothing to read")
                .example(json!({"offset": 0, "wait_ms": 0})),
            on(Method::GET, "/v1/topics/{topic}/queues/{queue}/offset", messages::find_offset)
                .named("findOffset", "Find the offset of a time or an edge")
                .example(json!({"at": "latest"})),
            on(Method::POST, "/v1/topics/{topic}/recall", messages::recall)
                .named("recall", "Cancel a delayed message")
                .example(json!({"recall_handle": "from-a-send"})),
    ]
}

fn transactions() -> Vec<Operation> {
    vec![
        on(Method::POST, "/v1/topics/{topic}/transaction-checks", messages::transaction_checks)
            .named("checkTransactions", "Wait to be asked about undecided half messages")
            .example(json!({"producer_group": "shop"})),
        on(
            Method::POST,
            "/v1/transactions/{transaction_id}/commit",
            messages::end_transaction::<true>,
        )
        .named("commit", "Make a half message readable"),
        on(
            Method::POST,
            "/v1/transactions/{transaction_id}/rollback",
            messages::end_transaction::<false>,
        )
        .named("rollback", "Discard a half message"),
    ]
}

fn groups() -> Vec<Operation> {
    vec![
        on(Method::GET, "/v1/groups", groups::list).named("listGroups", "List the groups"),
        on(Method::GET, "/v1/groups/{group}", groups::info)
            .named("getGroup", "Describe a group, with its members and lag"),
        on(Method::PUT, "/v1/groups/{group}", groups::put)
            .named("putGroup", "Create a group, or change the settings given")
            .example(json!({"fifo": false, "max_attempts": 2, "retry_delays_ms": [1000, 5000]})),
        on(Method::PATCH, "/v1/groups/{group}", groups::put)
            .named(
                "updateGroup",
                "Change the settings of a group that exists, or pause or resume it",
            )
            .example(json!({"paused": false})),
        on(Method::DELETE, "/v1/groups/{group}", groups::delete)
            .named("deleteGroup", "Delete a group"),
        on(Method::GET, "/v1/groups/{group}/offsets/{topic}/{queue}", groups::offset)
            .named("getOffset", "Read the stored offset; 404 when there is none"),
        on(Method::PUT, "/v1/groups/{group}/offsets/{topic}/{queue}", groups::commit)
            .named("commitOffset", "Store an offset")
            .example(json!({"offset": 1})),
        on(Method::POST, "/v1/groups/{group}/seek", groups::seek)
            .named("seek", "Move a group in a topic")
            .example(json!({"topic": "orders", "to": "earliest"})),
    ]
}

fn members() -> Vec<Operation> {
    vec![
            on(Method::POST, "/v1/groups/{group}/heartbeat", groups::heartbeat)
                .named("heartbeat", "Join a group or stay in it, and get the member's queues")
                .noting("Call again as soon as it returns: a member that is silent for about 6 s is removed.")
                .example(json!({"member": "worker-1", "topic": "orders"})),
            on(Method::POST, "/v1/groups/{group}/leave", groups::leave)
                .named("leave", "Leave a group")
                .example(json!({"member": "worker-1"})),
            on(Method::POST, "/v1/groups/{group}/lock", groups::lock)
                .named("lockQueues", "Take or renew queues for one member")
                .example(json!({"member": "worker-1", "topic": "orders", "queues": [0], "duration_ms": 30000})),
            on(Method::POST, "/v1/groups/{group}/unlock", groups::unlock)
                .named("unlockQueues", "Release queues")
                .example(json!({"member": "worker-1", "topic": "orders", "queues": [0]})),
    ]
}

fn leases() -> Vec<Operation> {
    vec![
        on(Method::POST, "/v1/groups/{group}/receive", leases::receive)
            .named("receive", "Lease messages from any queue, and wait while there are none")
            .example(json!({"topic": "orders", "max": 1, "lease_ms": 60000})),
        on(Method::POST, "/v1/groups/{group}/ack", leases::ack)
            .named("ack", "Finish leased messages")
            .example(json!({"receipts": ["from-a-receive"]})),
        on(Method::POST, "/v1/groups/{group}/nack", leases::nack)
            .named("nack", "Have leased messages delivered again")
            .example(json!({"receipts": ["from-a-receive"], "delay_ms": 0})),
        on(Method::POST, "/v1/groups/{group}/extend", leases::extend)
            .named("extend", "Keep leases for longer, counted from now")
            .example(json!({"receipts": ["from-a-receive"], "lease_ms": 60000})),
        on(Method::POST, "/v1/groups/{group}/release", leases::release)
            .named("release", "Give leased messages back without counting an attempt")
            .example(json!({"receipts": ["from-a-receive"], "delay_ms": 0})),
        on(Method::POST, "/v1/groups/{group}/retry", leases::retry)
            .named("retry", "Hand a pulled message that failed to the group's retries")
            .example(json!({"topic": "orders", "queue": 0, "offset": 0, "attempts": 2})),
        on(Method::GET, "/v1/groups/{group}/dead-letters", leases::dead_letters)
            .named("listDeadLetters", "List the dead letters that have not been replayed"),
        on(Method::POST, "/v1/groups/{group}/dead-letters/replay", leases::replay)
            .named(
                "replayDeadLetters",
                "Deliver the oldest or chosen dead letters again, to this group alone",
            )
            .example(json!({"max": 100})),
        on(Method::POST, "/v1/groups/{group}/dead-letters/drop", leases::drop_letters)
            .named("dropDeadLetters", "Give up the oldest or chosen dead letters")
            .example(json!({"before_offset": 10})),
    ]
}

fn inspection() -> Vec<Operation> {
    vec![
        on(Method::GET, "/v1/topics/{topic}/trace", inspection::trace)
            .named("traceMessages", "Tell what became of a message in each group")
            .example(json!({"key": "order-1"})),
        on(Method::GET, "/v1/topics/{topic}/delayed", inspection::pending::<false>)
            .named("listDelayed", "List or find delayed messages, by when they are due"),
        on(Method::GET, "/v1/topics/{topic}/half", inspection::pending::<true>)
            .named("listHalf", "List or find undecided half messages, oldest first"),
        on(Method::GET, "/v1/groups/{group}/leases", inspection::leases)
            .named("listLeases", "List the messages that are leased or wait for a retry"),
        on(Method::POST, "/v1/groups/{group}/skip", inspection::skip)
            .named("skipMessage", "Have a group give up one message, and tell where it stood")
            .example(json!({"topic": "orders", "queue": 0, "offset": 0, "dry_run": true})),
        on(Method::POST, "/v1/topics/{topic}/purge", inspection::purge)
            .named("purgeTopic", "Delete a topic's messages, read or not")
            .example(json!({"before": "2026-03-01T09:30:00Z", "dry_run": true})),
        on(Method::GET, "/v1/usage", inspection::usage)
            .named("getUsage", "Tell what fills the disks, by topic and by user"),
        on(Method::GET, "/v1/mirrors", inspection::mirrors)
            .named("listMirrors", "Tell how far each mirror has come"),
        on(Method::GET, "/v1/clients", inspection::clients)
            .named("listClients", "List the connections of all nodes, the busiest first"),
        on(Method::DELETE, "/v1/clients/{client}", inspection::disconnect)
            .named("disconnectClient", "Close a connection"),
        on(Method::GET, "/v1/rights", inspection::rights)
            .named("getRights", "Tell what the caller may do with a topic, a group or the cluster"),
    ]
}

fn users() -> Vec<Operation> {
    vec![
        on(Method::GET, "/v1/users", users::users).named("listUsers", "List the users"),
        on(Method::POST, "/v1/users", users::create_user)
            .named("createUser", "Create a user; the first turns access control on")
            .example(json!({"access_key": "shop"})),
        on(Method::DELETE, "/v1/users/{access_key}", users::delete_user)
            .named("deleteUser", "Delete a user"),
        on(Method::POST, "/v1/users/{access_key}/grant", users::grant)
            .named("grant", "Give a user a right")
            .example(json!({"right": "produce", "topics": "orders*"})),
        on(Method::POST, "/v1/users/{access_key}/revoke", users::revoke)
            .named("revoke", "Take a grant back")
            .example(json!({"right": "produce", "topics": "orders*"})),
        on(Method::POST, "/v1/users/{access_key}/rotate", users::rotate)
            .named("rotateSecret", "Give a user a new secret, and keep the present one for a while")
            .example(json!({"overlap_ms": 60000})),
        on(Method::PUT, "/v1/users/{access_key}/quota", users::quota)
            .named("setQuota", "Change the parts of a user's quota that are given")
            .example(json!({"messages_per_second": 1000})),
        on(Method::GET, "/v1/audit", users::audit)
            .named("listAuditEvents", "List administrative changes, newest first"),
    ]
}

/// Made when it is first asked for, since most nodes never are.
async fn describe() -> Result<Description, Failure> {
    static DESCRIPTION: LazyLock<Description> = LazyLock::new(|| openapi::describe(&sections()));
    Ok(DESCRIPTION.clone())
}
