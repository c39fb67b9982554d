//! The places where a classic client, if answered in the obvious way, loses messages, hangs or spins.

use std::io::Write;

use anyhow::{Result, ensure};
use flate2::{Compression, write::ZlibEncoder};
use holdfast_tests::{Cluster, Raw, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::requests::*;

#[tokio::test]
async fn bad_input_costs_at_most_its_own_connection() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let mut client = Raw::connect(cluster.node(1)).await?;
    for garbage in
        [&b"\x01\xff\xff\xff\0\0\0\x02"[..], b"\0\0\0\x06\0\0\0\x02{]", b"\0\0\0\x05\x01\0\0\x01x"]
    {
        let mut other = Raw::connect(cluster.node(1)).await?;
        other.stream.write_all(garbage).await?;
        other.closed().await?;
    }

    let mut bomb = ZlibEncoder::new(Vec::new(), Compression::fast());
    bomb.write_all(&vec![0; 32 << 20])?;
    let (bomb, none) = (bomb.finish()?, Vec::new());
    for (code, changes, body, want_code, want_remark) in [
        (1002, json!({}), &none, 3, "`holdfast cluster transfer-leader`"),
        (REPLY, json!({}), &none, 29, "properties is missing"),
        (ACK, json!({"extraInfo": "0 0"}), &none, 29, "POP_CK"),
        (SEND, json!({"sysFlag": 1}), &bomb, 13, "more than the limit of 4194304 bytes"),
        (SEND, json!({"sysFlag": 0x701}), &bomb, 13, "7 is not a compression type"),
        (SEND, json!({"batch": true}), &bomb, 13, "in the batch"),
        (SEND, json!({"batch": true}), &none, 13, "at least one message"),
        (SEND, json!({"topic": "a\nb"}), &none, 13, r"contains '\n'"),
        (PULL, json!({"sysFlag": 4, "queueOffset": -1}), &none, 29, "queueOffset is not a number"),
        (
            PULL,
            json!({"sysFlag": 4, "expressionType": "SQL92", "subscription": "("}),
            &none,
            23,
            "SQL",
        ),
        (HEARTBEAT, json!({}), &none, 29, "malformed"),
        (HEARTBEAT, json!({}), &vec![b' '; 2 << 20], 29, "the limit is 1048576"),
    ] {
        let reply = client.call(code, fields(changes), body).await?;
        assert!(
            reply.code() == want_code && reply.remark().contains(want_remark),
            "{want_remark}: {reply:?}"
        );
    }
    assert_eq!(send(&mut client, "still served", "").await?.field("queueOffset"), "0");
    Ok(())
}

#[tokio::test]
async fn a_stranger_is_refused_whatever_it_asks() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let mut client = Raw::connect(cluster.node(1)).await?;
    let id = send(&mut client, "secret", "").await?.field("msgId").to_owned();
    let locator = u64::from_str_radix(&id[16..], 16)?;
    let grants = [json!({"right": "administer", "topics": "*", "groups": "*"})];
    cluster
        .node(1)
        .http()
        .post("/v1/users", &json!({"access_key": "admin", "grants": grants}))
        .await?
        .ok()?;

    let fields = fields(json!({
        "AccessKey": "admin", "Signature": "AAAA", "sysFlag": 4, "group": "g", "groupName": "g", "clientID": "a",
        "offset": locator, "commitLogOffset": locator, "commitOrRollback": 8, "commitOffset": 0, "timestamp": 0,
        "key": "secret", "maxNum": 1, "beginTimestamp": 0, "endTimestamp": i64::MAX,
        "readQueueNums": 8, "writeQueueNums": 8, "perm": 6,
    }));
    let body = json!({
        "clientID": "a", "clientId": "a", "consumerGroup": "g", "groupName": "g",
        "mqSet": [{"topic": "t", "queueId": 0}],
    });
    let of_clients = [
        10, 11, 12, 14, 15, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 41, 42, 46, 105, 310, 320, 361,
    ];
    let of_tools = [17, 28, 106, 200, 202, 203, 206, 207, 208, 215, 216, 222, 300, 351];
    for code in of_clients.into_iter().chain(of_tools) {
        let reply = client.call(code, fields.clone(), body.to_string()).await?;
        assert!(reply.code() == 16 && reply.body.is_empty(), "request {code}: {reply:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_held_pull_blocks_nothing_and_pipelined_sends_keep_their_order() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let follower = cluster.followers().await?[0];
    let mut client = Raw::connect(follower).await?;
    send(&mut client, "first", "").await?;
    let committing = fields(json!({"sysFlag": 7, "queueOffset": 1, "commitOffset": 1}));
    let held = client.ask(PULL, committing, "").await?;
    follower.holds(1).await?;
    let http = follower.http();
    eventually("the commit on the pull is stored", || async {
        http.get("/v1/groups/g/offsets/t/0").await?.ok()
    })
    .await?;
    assert_eq!(client.ok(QUERY_OFFSET, fields(json!({})), "").await?.field("offset"), "1");

    // Every other one is compressed, and so takes longer to begin.
    let mut sends = Vec::new();
    for number in 1..=50 {
        let mut packed = ZlibEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(b"next")?;
        let body = if number % 2 == 1 { packed.finish()? } else { b"next".into() };
        sends.push(client.ask(SEND, fields(json!({"sysFlag": number % 2})), body).await?);
    }
    let mut offsets = Vec::new();
    for send in sends {
        let reply = client.answer(send).await?;
        offsets.extend(
            (reply.code() == 0).then(|| reply.field("queueOffset").parse::<u64>().unwrap()),
        );
    }
    assert!(offsets.is_sorted() && !offsets.is_empty(), "{offsets:?}");
    assert_eq!(client.answer(held).await?.messages()[0], "next");

    let small = client.ok(PULL, fields(json!({"sysFlag": 4, "maxMsgBytes": 1})), "").await?;
    assert_eq!((small.messages(), small.field("nextBeginOffset")), (vec!["first".into()], "1"));
    Ok(())
}

#[tokio::test]
async fn members_are_known_on_every_node_and_keep_their_own_filters() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let (mut red, mut blue) =
        (Raw::connect(cluster.node(1)).await?, Raw::connect(cluster.node(2)).await?);
    let retries = red.ok(ROUTE, json!({"topic": "%RETRY%g"}), "").await?;
    assert_eq!(retries.json()["queueDatas"][0]["readQueueNums"], 1);
    send(&mut red, "cherry", "red").await?;
    send(&mut red, "plum", "blue").await?;

    join(&mut red, "a", "red").await?;
    join(&mut blue, "b", "blue").await?;
    assert_eq!(red.ok(PULL, fields(json!({})), "").await?.messages(), ["cherry"]);
    assert_eq!(blue.ok(PULL, fields(json!({})), "").await?.messages(), ["plum"]);
    let mut reconnected = Raw::connect(cluster.node(3)).await?;
    let members = reconnected.ok(CONSUMER_LIST, fields(json!({})), "").await?;
    assert_eq!(members.json()["consumerIdList"], json!(["a", "b"]));
    // It could be either member, so nothing is skipped for it.
    assert_eq!(reconnected.ok(PULL, fields(json!({})), "").await?.messages(), ["cherry", "plum"]);
    let by_sql = fields(json!({"expressionType": "SQL92"}));
    assert_eq!(reconnected.call(PULL, by_sql, "").await?.code(), NO_SUBSCRIPTION);

    // The hold skips the plum, which the subscription that is made meanwhile wants.
    let held = red.ask(PULL, fields(json!({"sysFlag": 2, "queueOffset": 1})), "").await?;
    cluster.node(1).holds(1).await?;
    join(&mut red, "a", "red || blue").await?;
    send(&mut red, "apple", "red").await?;
    assert_eq!(red.answer(held).await?.messages(), ["plum", "apple"]);

    red.ok(CONSUMER_LIST, fields(json!({})), "").await?;
    red.forget_notices();
    drop(blue);
    while red.ok(CONSUMER_LIST, fields(json!({})), "").await?.json()["consumerIdList"]
        != json!(["a"])
    {
        assert_eq!(red.notice(CONSUMERS_CHANGED).await?.field("consumerGroup"), "g");
    }
    Ok(())
}

#[tokio::test]
async fn sql_that_go_calls_a_tag_skips_nothing_before_the_first_heartbeat() -> Result<()> {
    const SQL: &str = "TAGS = 'red'";
    let cluster = Cluster::start(1).await?;
    let (mut member, mut reconnected) =
        (Raw::connect(cluster.node(1)).await?, Raw::connect(cluster.node(1)).await?);
    reconnected.language = "GO";
    send(&mut member, "cherry", "red").await?;
    send(&mut member, "plum", "blue").await?;
    let as_tag =
        |text: &str| fields(json!({"sysFlag": 4, "expressionType": "TAG", "subscription": text}));
    assert_eq!(reconnected.call(PULL, as_tag(SQL), "").await?.code(), NO_SUBSCRIPTION);

    let subscription = json!({"topic": "t", "expressionType": "SQL92", "subString": SQL});
    let consumer = json!({"groupName": "g", "subscriptionDataSet": [subscription]});
    let heartbeat = json!({"clientID": "a", "consumerDataSet": [consumer]});
    member.ok(HEARTBEAT, json!({}), heartbeat.to_string()).await?;
    assert_eq!(reconnected.ok(PULL, as_tag(SQL), "").await?.messages(), ["cherry"]);
    assert_eq!(reconnected.ok(PULL, as_tag("blue"), "").await?.messages(), ["plum"]);
    for other in [as_tag("TAGS = 'blue'"), fields(json!({"expressionType": "TAG"}))] {
        assert_eq!(reconnected.call(PULL, other, "").await?.code(), NO_SUBSCRIPTION);
    }
    Ok(())
}

#[tokio::test]
async fn a_pop_is_acked_on_any_node_and_never_shows_java_a_count_that_it_would_ack() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let (mut popper, mut acker) =
        (Raw::connect(cluster.node(1)).await?, Raw::connect(cluster.node(2)).await?);
    send(&mut popper, "poison", "").await?;
    let pop =
        |lease_ms| fields(json!({"queueId": -1, "invisibleTime": lease_ms, "pollTime": 20_000}));
    for attempt in 1..=16 {
        assert_eq!(popper.ok(POP, pop(1), "").await?.body[72..76], u32::to_be_bytes(attempt - 1));
    }
    let last = popper.ok(POP, pop(600_000), "").await?;
    assert_eq!(last.body[72..76], u32::to_be_bytes(15));

    let record = String::from_utf8_lossy(&last.body).into_owned();
    let checkpoint = record.split("POP_CK\x01").nth(1).and_then(|rest| rest.split('\x02').next());
    acker.ok(ACK, fields(json!({"extraInfo": checkpoint})), "").await?;
    let group = cluster.node(3).http().get("/v1/groups/g").await?.ok()?;
    assert_eq!((&group["topics"][0]["unacked"], &group["dead_letters"]), (&json!(0), &json!(0)));
    Ok(())
}

#[tokio::test]
async fn a_queue_lock_outlives_the_leader() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let followers = cluster.followers().await?;
    let (mut holder, mut rival) =
        (Raw::connect(followers[0]).await?, Raw::connect(followers[1]).await?);
    send(&mut holder, "first", "").await?;
    join(&mut holder, "a", "*").await?;
    let queues = [0, 1].map(|id| json!({"brokerName": "any", "queueId": id, "topic": "t"}));
    let lock = |id, queues: &[Value]| {
        json!({"consumerGroup": "g", "clientId": id, "mqSet": queues}).to_string()
    };
    assert_eq!(
        holder.ok(LOCK, json!({}), lock("a", &queues[..1])).await?.json()["lockOKMQSet"],
        json!([queues[0]])
    );

    cluster
        .nodes()
        .iter()
        .find(|node| followers.iter().all(|kept| kept.id() != node.id()))
        .unwrap()
        .kill();
    cluster.leader().await?;
    assert_eq!(
        rival.ok(LOCK, json!({}), lock("b", &queues)).await?.json()["lockOKMQSet"],
        json!([queues[1]])
    );
    Ok(())
}

#[tokio::test]
async fn a_producer_is_asked_before_its_first_heartbeat_and_may_answer_twice() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let mut client = Raw::connect(cluster.node(1)).await?;
    let half = "TRAN_MSG\x01true\x02PGROUP\x01p\x02CHECK_IMMUNITY_TIME_IN_SECONDS\x010";
    client.ok(SEND, fields(json!({"properties": half})), "half").await?;
    let check = client.notice(CHECK_TRANSACTION).await?;
    assert_eq!(check.messages(), ["half"]);
    for _ in 0..2 {
        let commit =
            json!({"commitLogOffset": check.field("commitLogOffset"), "commitOrRollback": 8});
        client.ok(END_TRANSACTION, commit, "").await?;
    }
    assert_eq!(client.ok(PULL, held_at(0), "").await?.messages(), ["half"]);
    Ok(())
}

#[tokio::test]
async fn a_node_that_is_cut_off_sends_its_consumers_away_and_never_says_no() -> Result<()> {
    let cluster = Cluster::builder(3).relayed().start().await?;
    let node = cluster.followers().await?[0];
    let (mut consumer, mut starter, mut ahead) =
        (Raw::connect(node).await?, Raw::connect(node).await?, Raw::connect(node).await?);
    send(&mut consumer, "first", "").await?;
    for client in [&mut starter, &mut ahead] {
        client.ok(ROUTE, fields(json!({})), "").await?;
    }
    let held = consumer.ask(PULL, held_at(1), "").await?;
    node.holds(1).await?;
    cluster.isolate(node)?;

    // Any answer would make the client skip the backlog; "offset moved" would rewind its group.
    _ = starter.ask(QUERY_OFFSET, fields(json!({})), "").await;
    let past_the_end = ahead.call(PULL, held_at(9), "").await;
    assert!(
        past_the_end.iter().all(|reply| [14, NO_NEW_MESSAGE].contains(&reply.code())),
        "{past_the_end:?}"
    );
    starter.closed().await?;

    let reply = consumer.answer(held).await?;
    assert_eq!((reply.code(), reply.field("nextBeginOffset")), (NO_NEW_MESSAGE, "1"));
    let suggested: u32 = reply.field("suggestWhichBrokerId").parse()?;
    assert!(suggested != 0 && suggested != node.id(), "{reply:?}");
    consumer.closed().await?;
    ensure!(
        Raw::connect(node).await?.call(ROUTE, fields(json!({})), "").await.is_err(),
        "it still takes clients"
    );
    Ok(())
}

#[tokio::test]
async fn a_draining_node_serves_while_it_sends_clients_to_the_others() -> Result<()> {
    let cluster = Cluster::builder(3).args(["--drain", "10m"]).start().await?;
    let (leaving, address) = (cluster.node(1), cluster.node(1).address().to_string());
    let mut client = Raw::connect(leaving).await?;
    send(&mut client, "first", "").await?;
    let held = client.ask(PULL, held_at(1), "").await?;
    leaving.holds(1).await?;

    leaving.signal(Signal::TERM);
    let reply = client.answer(held).await?;
    assert_eq!((reply.code(), reply.field("nextBeginOffset")), (NO_NEW_MESSAGE, "1"));
    let suggested = reply.field("suggestWhichBrokerId");
    assert!(["2", "3"].contains(&suggested), "{reply:?}");
    assert_eq!(leaving.http().get("/readyz").await?.status, 503);
    assert_eq!(leaving.http().get("/healthz").await?.status, 200);
    for node in cluster.nodes() {
        eventually("no route names the node", || async {
            let route = Raw::connect(node).await?.ok(ROUTE, fields(json!({})), "").await?.json();
            ensure!(!route.to_string().contains(&address), "{route}");
            Ok(())
        })
        .await?;
    }
    send(&mut client, "second", "").await?;
    let moved =
        Raw::connect(cluster.node(suggested.parse()?)).await?.call(PULL, held_at(1), "").await?;
    assert_eq!((moved.code(), moved.field("suggestWhichBrokerId")), (FOUND, suggested));

    // With its last client gone, it has no reason to wait.
    drop(client);
    assert!(leaving.exited().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_message_at_the_limits_can_be_sent_back_resent_and_replayed() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (http, mut client) = (cluster.node(1).http(), Raw::connect(cluster.node(1)).await?);
    // As `mqadmin updateTopic` does. Letters in any other queue than the first would never be replayed.
    let readable = json!({"topic": "%DLQ%g", "perm": 6, "readQueueNums": 8, "writeQueueNums": 8});
    client.ok(PUT_TOPIC, readable, "").await?;
    // 128 properties of 256 bytes, and an id that is yet to be derived.
    let properties: serde_json::Map<_, _> =
        (0..128).map(|number| (format!("{number:03}"), json!("x".repeat(253)))).collect();
    let full = json!({"messages": [{"body": "full", "queue": 0, "properties": properties}]});
    let sent = http.post("/v1/topics/t/messages", &full).await?.ok()?;
    let locator = u64::from_str_radix(sent["results"][0]["id"].as_str().unwrap(), 16)?;
    let give_up =
        json!({"group": "g", "offset": locator, "delayLevel": -1, "maxReconsumeTimes": 1});
    client.ok(SEND_BACK, give_up, "").await?;

    let properties =
        format!("RETRY_TOPIC\x01t\x02a\x01{}\x02RECONSUME_TIME\x012", "x".repeat(32_740));
    let resend = json!({
        "topic": "%RETRY%g", "queueId": 1, "properties": properties, "reconsumeTimes": 2, "maxReconsumeTimes": 1,
    });
    client.ok(SEND, fields(resend), "resent").await?;

    let replay = http.post("/v1/groups/g/dead-letters/replay", &json!({})).await?.ok()?;
    assert_eq!(replay["replayed"], 2);
    let retries = client.ok(PULL, fields(json!({"topic": "%RETRY%g", "sysFlag": 4})), "").await?;
    assert_eq!(retries.messages(), ["full", "resent"]);
    assert_eq!(String::from_utf8_lossy(&retries.body).matches("RETRY_TOPIC\x01t\x02").count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_query_by_key_finds_the_newest_of_its_period_among_many() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (http, mut client) = (cluster.node(1).http(), Raw::connect(cluster.node(1)).await?);
    for numbers in [0..1025, 1025..2100] {
        let messages: Vec<_> = numbers
            .map(|number| json!({"body": number.to_string(), "keys": ["k"], "queue": 0}))
            .collect();
        http.post("/v1/topics/t/messages", &json!({"messages": messages})).await?.ok()?;
        // The two sends must differ in time.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    let first = client.ok(PULL, fields(json!({"sysFlag": 4})), "").await?;
    let first_stored_ms = i64::from_be_bytes(first.body[56..64].try_into()?);
    for (end, want) in [(i64::MAX, ["2099", "2098"]), (first_stored_ms, ["1024", "1023"])] {
        let query = json!({"key": "k", "maxNum": 2, "beginTimestamp": 0, "endTimestamp": end});
        assert_eq!(client.ok(QUERY_MESSAGES, fields(query), "").await?.messages(), want);
    }
    Ok(())
}

#[tokio::test]
async fn a_lock_without_a_quorum_is_refused_before_java_gives_up() -> Result<()> {
    let cluster = Cluster::builder(3).args(["--heartbeat", "400ms"]).start().await?;
    let node = cluster.leader().await?;
    let mut client = Raw::connect(node).await?;
    client.language = "JAVA";
    send(&mut client, "first", "").await?;
    for other in cluster.others(node) {
        other.kill();
    }
    let queues = [json!({"brokerName": "any", "queueId": 0, "topic": "t"})];
    let lock = json!({"consumerGroup": "g", "clientId": "a", "mqSet": queues});
    let reply = client.call(LOCK, json!({}), lock.to_string()).await?;
    assert!(reply.code() == 14 && reply.remark().contains("not settled in time"), "{reply:?}");
    Ok(())
}
