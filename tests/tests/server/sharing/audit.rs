//! The audit trail.

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Node, eventually};
use serde_json::{Value, json};

use super::{
    caller::{Caller, PROTOCOLS, Protocol},
    cli, column, found_root, printed,
};
use crate::{SECRET, three_nodes};

/// Reads the trail as it grows.
struct Trail {
    root: Caller,
    read: usize,
}

impl Trail {
    fn new(node: &Node) -> Self {
        Self { root: Caller::new(node, "root"), read: 1 }
    }

    /// Checks that the events since the last call are these, each as `user action target`. Returns the last.
    async fn gains(&mut self, want: &[&str]) -> Result<Value> {
        let mut events = self.root.get("/v1/audit?max=1000").await?["events"].take();
        let events = events.as_array_mut().context("no events")?;
        events.truncate(events.len() - std::mem::replace(&mut self.read, events.len()));
        let line = |event: &Value| {
            ["user", "action", "target"].map(|key| event[key].as_str().unwrap_or("?")).join(" ")
        };
        assert_eq!(events.iter().rev().map(line).collect::<Vec<_>>(), want);
        assert!(
            events
                .iter()
                .all(|it| it["address"].as_str().is_some_and(|it| it.starts_with("127.0.0.1:")))
        );
        Ok(events.first().cloned().unwrap_or_default())
    }

    /// The same for one event, in which the value at `pointer` went from one to the other.
    async fn shows(&mut self, want: &str, pointer: &str, change: Value) -> Result<()> {
        let event = self.gains(&[want]).await?;
        assert_eq!(
            json!([event["old"].pointer(pointer), event["new"].pointer(pointer)]),
            change,
            "{event}"
        );
        Ok(())
    }
}

#[tokio::test]
async fn each_change_to_a_topic_or_group_is_recorded_from_each_protocol() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let ops = found_root(cluster.node(1)).await?.add_user("ops", &["administer t* g*"]).await?;
    let mut trail = Trail::new(cluster.node(1));
    trail.gains(&["root user.create ops"]).await?;

    // By the name of its native call, its route, and its classic code.
    let ask = async |protocol, (method, route, code): (&str, &str, i64), number: u32| {
        let answer = match protocol {
            Protocol::Http => {
                let (verb, path) = route.split_once(' ').context("no path")?;
                let body = match method {
                    "PutTopic" => json!({"queues": number}),
                    "PutGroup" => json!({"max_attempts": number}),
                    "Seek" => json!({"topic": "t", "to": "latest"}),
                    "DropDeadLetters" => json!({"before_offset": 99}),
                    _ => json!({}),
                };
                ops.http.request(verb.parse()?, path, body.to_string()).await?.into()
            }
            Protocol::Native => {
                let name = if method.contains("Group") { "g" } else { "t" };
                let values = json!({
                    "name": name, "topic": "t", "group": "g", "queues": number, "max_attempts": number,
                    "position": {"latest": {}}, "before_offset": 99,
                });
                ops.native(method, values).await?
            }
            _ => {
                let fields = json!({"group": "g", "groupName": "g", "queueId": -1, "readQueueNums": number, "writeQueueNums": number, "perm": 6});
                let body = json!({"groupName": "g", "retryMaxTimes": number.saturating_sub(1)});
                ops.classic(code, fields, &body.to_string()).await?
            }
        };
        answer.assert_ok();
        anyhow::Ok(())
    };
    let (put_topic, put_group) =
        (("PutTopic", "PUT /v1/topics/t", 17), ("PutGroup", "PUT /v1/groups/g", 200));
    for protocol in [Protocol::Http, Protocol::Native, Protocol::Classic] {
        for (put, kind, pointer) in
            [(put_topic, "topic", "/queues"), (put_group, "group", "/max_attempts")]
        {
            for (number, verb, old) in [(2, "create", None), (3, "update", Some(2))] {
                // The second time it changes nothing.
                ask(protocol, put, number).await?;
                ask(protocol, put, number).await?;
                trail
                    .shows(
                        &format!("ops {kind}.{verb} {}", &kind[..1]),
                        pointer,
                        json!([old, number]),
                    )
                    .await?;
            }
        }
        let letters = [
            ("replay", ("ReplayDeadLetters", "POST /v1/groups/g/dead-letters/replay", 0)),
            ("drop", ("DropDeadLetters", "POST /v1/groups/g/dead-letters/drop", 0)),
        ];
        for (verb, request) in letters {
            ops.bury("g", "t", "letter").await?;
            if protocol != Protocol::Classic {
                ask(protocol, request, 0).await?;
                trail.shows(&format!("ops group.{verb} g"), "/dead_letters", json!([1, 0])).await?;
            }
        }
        ops.put("/v1/groups/g/offsets/t/0", json!({"offset": 1})).await?;
        ask(protocol, ("Seek", "POST /v1/groups/g/seek", 222), 0).await?;
        trail.shows("ops group.seek g", "/offsets/0", json!([1, 2])).await?;
        ask(protocol, ("DeleteTopic", "DELETE /v1/topics/t", 215), 0).await?;
        trail.shows("ops topic.delete t", "/queues", json!([3, null])).await?;
        ask(protocol, ("DeleteGroup", "DELETE /v1/groups/g", 207), 0).await?;
        trail.shows("ops group.delete g", "/max_attempts", json!([3, null])).await?;
    }

    for protocol in PROTOCOLS {
        let topic = format!("t-{protocol:?}");
        for _ in 0..2 {
            ops.send(protocol, &topic, "hello").await?.assert_ok();
        }
        trail.shows(&format!("ops topic.create {topic}"), "/queues", json!([null, 4])).await?;
    }
    ops.rocketmq("QueryRoute", json!({"topic": "t"})).await?.assert_ok();
    trail.gains(&["ops topic.create t"]).await?;
    for (path, status) in [("/v1/topics/t", 409), ("/v1/topics/other", 403)] {
        assert_eq!(ops.http.put(path, &json!({"queues": 1})).await?.status, status);
    }
    trail.gains(&[]).await.map(drop)
}

#[tokio::test]
async fn changes_to_users_are_recorded_and_logged_without_their_secrets() -> Result<()> {
    let cluster = Cluster::builder(1).args(["--log-format", "json"]).start().await?;
    let (node, root) = (cluster.node(1), found_root(cluster.node(1)).await?);
    let (mut trail, mut secrets) = (Trail::new(node), vec![SECRET.to_owned()]);
    let grant = json!({"right": "produce", "topics": "t", "groups": "*"});
    for over_http in [true, false] {
        for (verb, words, (method, path, body), pointer, change) in [
            (
                "create",
                "",
                ("POST", "", json!({"access_key": "shop"})),
                "/grants",
                json!([null, []]),
            ),
            (
                "grant",
                " produce --topics t",
                ("POST", "/shop/grant", grant.clone()),
                "/grants/0",
                json!([null, grant]),
            ),
            (
                "revoke",
                " produce --topics t",
                ("POST", "/shop/revoke", grant.clone()),
                "/grants/0",
                json!([grant, null]),
            ),
            (
                "rotate",
                " --overlap 0s",
                ("POST", "/shop/rotate", json!({})),
                "/grants",
                json!([[], []]),
            ),
            (
                "quota",
                " --connections 5",
                ("PUT", "/shop/quota", json!({"connections": 5})),
                "/quota/connections",
                json!([0, 5]),
            ),
            (
                "delete",
                " --force",
                ("DELETE", "/shop", json!({})),
                "/quota/connections",
                json!([5, null]),
            ),
        ] {
            let reply: Value = match over_http {
                true => root
                    .http
                    .request(method.parse()?, &format!("/v1/users{path}"), body.to_string())
                    .await?
                    .ok()?,
                false => {
                    let words = format!("user {verb} shop --json{words}");
                    printed(cli(&cluster, "root", &words).output().await?)?.parse()?
                }
            };
            secrets.extend(reply["secret"].as_str().map(str::to_owned));
            trail.shows(&format!("root user.{verb} shop"), pointer, change).await?;
        }
    }
    let (events, log) = (root.get("/v1/audit").await?, node.log());
    assert!(
        secrets.len() == 5
            && !secrets.iter().any(|it| log.contains(it) || events.to_string().contains(it))
    );
    let lines: Vec<_> = log.lines().filter(|line| line.contains(r#""audit""#)).collect();
    assert_eq!(lines.len(), 13);
    for word in [r#""user.delete""#, r#""shop""#, r#""root""#, "127.0.0.1:", "connections"] {
        assert!(lines[12].contains(word), "{}", lines[12]);
    }

    let numbers = async |query: &str| {
        let events = root.get(&format!("/v1/audit?{query}")).await?["events"].take();
        let listed = events.as_array().into_iter().flatten().filter_map(|it| it["number"].as_u64());
        anyhow::Ok(listed.collect::<Vec<_>>())
    };
    let last_at = events["events"][0]["at"].as_str().context("no time")?;
    for (query, want) in [
        ("max=2", &[13, 12][..]),
        ("before=3", &[2, 1]),
        ("action=user.quota", &[12, 6]),
        ("action=user&target=root", &[1]),
        ("action=use", &[]),
        ("user=root&before=3", &[2]),
        ("user=shop", &[]),
        (&format!("since={last_at}"), &[13]),
    ] {
        assert_eq!(numbers(query).await?, want, "{query}");
    }
    let table = printed(
        cli(&cluster, "root", "audit --action user.quota --since 1h --max 1").output().await?,
    )?;
    assert!(
        table.lines().count() == 2
            && table.contains("user.quota")
            && table.contains(r#""connections":5"#),
        "{table}"
    );
    assert_eq!(
        printed(cli(&cluster, "root", "audit --json").output().await?)?.parse::<Value>()?,
        events
    );

    // A node that is asked to remove itself must write its event first.
    assert_eq!(root.http.delete("/v1/cluster/nodes/1").await?.status, 409);
    trail.gains(&[]).await.map(drop)
}

#[tokio::test]
async fn changes_to_the_cluster_are_recorded_and_the_trail_outlives_its_nodes() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let root = found_root(cluster.node(1)).await?;
    let (mut trail, first) = (Trail::new(cluster.node(1)), cluster.leader().await?.id());
    let to = if first == 2 { 1 } else { 2 };
    for _ in 0..2 {
        root.post("/v1/cluster/transfer-leader", json!({"to": to})).await?;
    }
    trail.shows(&format!("root leader.transfer {to}"), "/leader", json!([first, to])).await?;
    root.native("Backup", json!({})).await?.assert_ok();
    trail.gains(&["root cluster.backup 1"]).await?;

    let (third, address) = (cluster.node(3), cluster.node(3).spec().peer.to_string());
    Caller::new(third, "root").http.delete("/v1/cluster/nodes/3").await?.ok()?;
    trail.shows("root node.remove 3", "/peer_address", json!([address, null])).await?;
    eventually("it has been drained and removed", || async {
        ensure!(root.http.delete("/v1/cluster/nodes/3").await?.status == 409);
        Ok(())
    })
    .await?;
    third.wipe()?;
    third.start()?;
    third.logs("is not a member").await?;
    eventually("it is added", || root.put("/v1/cluster/nodes/3", json!({"peer_address": address})))
        .await?;
    root.put("/v1/cluster/nodes/3", json!({"peer_address": address})).await?;
    trail.shows("root node.add 3", "/peer_address", json!([null, address])).await?;

    let before = root.get("/v1/audit").await?;
    eventually("it votes", || async {
        ensure!(!column(&root.get("/v1/cluster").await?["nodes"], "role").contains(&"learner"));
        Ok(())
    })
    .await?;
    cluster.node(to).kill();
    let survivor = Caller::new(third, "root");
    assert_eq!(eventually("there is a leader", || survivor.get("/v1/audit")).await?, before);
    Ok(())
}
