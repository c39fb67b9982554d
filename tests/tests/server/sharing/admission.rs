//! Who gets in: without users, with a secret that is new, old or wrong, and after a right has gone.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_tests::{Cluster, Node, eventually, in_own_network, in_time};
use serde_json::{Value, json};

use super::{
    caller::{Caller, PROTOCOLS, Protocol},
    cli, column, found_root, printed,
};
use crate::{SECRET, basic, three_nodes};

/// The one address of the test's own network that is not loopback.
const OUTSIDE: &str = "192.0.2.1:9876";

/// How each protocol answers a send.
async fn sends(address: SocketAddr, name: &str, secret: &str) -> Result<Vec<String>> {
    let caller = Caller::at(address, name, secret);
    let answers = try_join_all(PROTOCOLS.map(|it| caller.send(it, "orders", "hello"))).await?;
    Ok(answers.into_iter().map(|answer| answer.code).collect())
}

const ACCEPTED: [&str; 4] = ["ok"; 4];
const UNKNOWN: [&str; 4] = ["unauthenticated", "unauthenticated", "16", "unauthorized"];

#[test]
fn without_users_only_loopback_is_served_unless_a_flag_says_otherwise() -> Result<()> {
    let name = "without_users_only_loopback_is_served_unless_a_flag_says_otherwise";
    in_own_network(module_path!(), name, async {
        let cluster = Cluster::builder(1).args(["--listen", OUTSIDE]).start().await?;
        let (node, outsider) = (cluster.node(1), Caller::at(OUTSIDE.parse()?, "", ""));
        let is_closed = async || {
            for protocol in PROTOCOLS {
                let sent = outsider.send(protocol, "orders", "hello").await?;
                for answer in [sent, outsider.consume(protocol, ("billing", "orders"), 0).await?] {
                    assert!(
                        answer.is_refusal() && answer.text.contains("--allow-anonymous"),
                        "{answer:?}"
                    );
                }
            }
            let first = json!({"access_key": "me", "grants": [{"right": "administer", "topics": "*", "groups": "*"}]});
            assert_eq!(outsider.http.post("/v1/users", &first).await?.status, 403);
            for (path, status) in
                [("/healthz", 200), ("/readyz", 200), ("/metrics", 403), ("/v1/cluster", 403)]
            {
                assert_eq!(outsider.http.get(path).await?.status, status, "{path}");
            }
            anyhow::Ok(())
        };
        assert_eq!(sends(node.address(), "", "").await?, ACCEPTED);
        is_closed().await?;
        node.logs("only loopback callers are served").await?;

        found_root(node).await?;
        assert_eq!(sends(outsider.address, "root", SECRET).await?, ACCEPTED);
        assert_eq!(sends(node.address(), "", "").await?, UNKNOWN);
        assert_eq!(outsider.http.get("/metrics").await?.status, 200);
        let deleted = printed(cli(&cluster, "root", "user delete root --force").output().await?)?;
        assert!(deleted.contains("turns access control off"), "{deleted}");
        node.logs("the last user was deleted").await?;
        is_closed().await?;

        node.kill();
        node.reconfigure(|spec| spec.args.push("--allow-anonymous".into()));
        cluster.start_all().await?;
        assert_eq!(sends(outsider.address, "", "").await?, ACCEPTED);
        Ok(())
    })
}

#[tokio::test]
async fn with_an_admin_secret_file_a_cluster_is_never_open() -> Result<()> {
    let cluster = three_nodes().build()?;
    let file = cluster.dir().join("admin.secret");
    fs::write(&file, format!("\u{feff}{SECRET}\r\n"))?;
    for node in cluster.nodes() {
        node.reconfigure(|spec| {
            spec.args.extend(["--admin-secret-file".into(), file.clone().into()])
        });
    }
    let knock = async {
        for node in cluster.nodes().iter().cycle() {
            for path in ["/v1/cluster", "/v1/topics"] {
                assert!(
                    !node.http().get(path).await.is_ok_and(|reply| reply.status == 200),
                    "{path}"
                );
            }
        }
    };
    let life = async {
        cluster.start_all().await?;
        let admin = Caller::new(cluster.node(2), "admin");
        admin.http.delete("/v1/users/admin").await?.ok()?;
        for node in cluster.nodes() {
            assert_eq!(sends(node.address(), "admin", SECRET).await?, ACCEPTED);
            assert_eq!(sends(node.address(), "", "").await?, UNKNOWN);
        }
        let events = admin.get("/v1/audit?action=user").await?;
        assert_eq!(
            column(&events["events"], "action"),
            ["user.create", "user.delete", "user.create"]
        );

        fs::write(&file, "another secret")?;
        cluster.kill_all();
        cluster.start_all().await?;
        assert_eq!(sends(admin.address, "admin", SECRET).await?, ACCEPTED);
        assert_eq!(sends(admin.address, "admin", "another secret").await?, UNKNOWN);
        Ok(())
    };
    tokio::select! {
        () = knock => unreachable!("it goes round for ever"),
        lived = life => lived,
    }
}

#[tokio::test]
async fn a_node_that_is_refilling_tells_strangers_nothing() -> Result<()> {
    let cluster = three_nodes().args(["--allow-anonymous"]).start().await?;
    // Before there is a user, so that the log has a part in which the group is open.
    Caller::new(cluster.node(1), "").bury("billing", "orders", "classified").await?;
    found_root(cluster.node(1)).await?;
    let (empty, stranger) = (cluster.node(3), cluster.node(3).http());
    empty.wipe()?;
    cluster.node(2).kill();
    let status = async || {
        let metrics = stranger.get("/metrics").await?.text();
        let status = stranger.get("/v1/cluster").await?.status;
        assert!(status != 200 && !metrics.contains("billing"), "status {status}");
        anyhow::Ok(status)
    };

    // Without a quorum it stays empty.
    empty.start()?;
    in_time("it has heard of the users", async { while status().await.ok() != Some(401) {} })
        .await?;
    cluster.node(2).start()?;
    in_time("it is refilled", async {
        while status().await.is_ok()
            && !stranger.get("/readyz").await.is_ok_and(|it| it.status == 200)
        {}
    })
    .await?;
    assert!(Caller::new(empty, "root").http.get("/metrics").await?.text().contains("billing"));
    Ok(())
}

#[tokio::test]
async fn a_lost_secret_is_recovered_with_a_nodes_files() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (node, root) = (cluster.node(1), found_root(cluster.node(1)).await?);
    // Its one connection keeps it out, too.
    root.put("/v1/users/root/quota", json!({"connections": 1})).await?;
    let recover = async |words: &str| {
        let mut command = cli(&cluster, "nobody", words);
        let text = printed(command.arg("--data-dir").arg(node.spec().data_dir).output().await?)?;
        let reply: Value = serde_json::from_str(&text)?;
        anyhow::Ok((
            reply["secret"].as_str().context("no secret")?.to_owned(),
            reply["done"] == true,
        ))
    };
    let (secret, is_done) = recover("user recover root --json").await?;
    assert!(is_done);
    assert_eq!(sends(node.address(), "root", &secret).await?, ACCEPTED);
    assert_eq!(sends(node.address(), "root", SECRET).await?, UNKNOWN);

    node.kill();
    let (later, is_done) = recover("user recover rescuer --json --timeout 100ms").await?;
    assert!(!is_done);
    cluster.start_all().await?;
    let root = Caller::at(node.address(), "root", &secret);
    eventually("both are in the trail, and no secret is left lying", || async {
        let events = root.get("/v1/audit?action=user.recover").await?["events"].take();
        ensure!(
            column(&events, "target") == ["rescuer", "root"] && events[0]["address"] == "node 1"
        );
        ensure!(!node.spec().data_dir.join("recover-user").exists());
        Ok(())
    })
    .await?;
    Caller::at(node.address(), "rescuer", &later).get("/v1/users").await?;
    assert!(!node.log().contains(&secret) && !node.log().contains(&later));

    let elsewhere =
        cli(&cluster, "", "user recover root --data-dir").arg(cluster.dir()).output().await?;
    assert!(printed(elsewhere).unwrap_err().to_string().contains("is not a node's directory"));
    Ok(())
}

#[tokio::test]
async fn an_old_secret_counts_for_the_overlap_and_no_longer() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let (root, elsewhere) = (found_root(cluster.node(1)).await?, cluster.node(2).address());
    root.add_user("shop", &["produce orders *"]).await?;
    let rotate = async |flags: &str| {
        let text = printed(
            cli(&cluster, "root", &format!("user rotate shop --json{flags}")).output().await?,
        )?;
        // This takes a barrier, after which the node knows.
        Caller::at(elsewhere, "root", SECRET).get("/v1/users").await?;
        anyhow::Ok(
            serde_json::from_str::<Value>(&text)?["secret"]
                .as_str()
                .context("no secret")?
                .to_owned(),
        )
    };
    let second = rotate("").await?;
    for secret in [SECRET, &second] {
        assert_eq!(sends(elsewhere, "shop", secret).await?, ACCEPTED);
    }
    let third = rotate(" --overlap 300ms").await?;
    assert_eq!(sends(elsewhere, "shop", SECRET).await?, UNKNOWN);
    eventually("the overlap ends", || async {
        ensure!(sends(elsewhere, "shop", &second).await? == UNKNOWN);
        Ok(())
    })
    .await?;

    // A connection that is open gets no grace either.
    let open = Caller::at(elsewhere, "shop", &third);
    open.send(Protocol::Classic, "orders", "hello").await?.assert_ok();
    let fourth = rotate(" --overlap 0s").await?;
    assert!(open.send(Protocol::Classic, "orders", "hello").await?.is_refusal());
    assert_eq!(sends(elsewhere, "shop", &fourth).await?, ACCEPTED);
    Ok(())
}

#[tokio::test]
async fn guesses_are_slowed_and_then_not_looked_at_while_others_go_on() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (node, root) = (cluster.node(1), found_root(cluster.node(1)).await?);
    let shop = root.add_user("shop", &["produce orders *"]).await?;
    root.get("/v1/users").await?;
    let guess = async |number: usize| {
        let guesser = Caller::at(node.address(), "root", &format!("guess {number}"));
        anyhow::Ok(guesser.send(PROTOCOLS[number % 4], "orders", "hello").await?.code)
    };
    for number in 0..8 {
        assert_eq!(guess(number).await?, UNKNOWN[number % 4]);
    }
    assert_eq!(node.http().metric("holdfast_failed_logins_total").await?, 8.0);
    node.logs("logins keep failing").await?;

    eventually("every protocol says to try later", || async {
        let others = async {
            anyhow::Ok((
                root.http.get("/v1/users").await?,
                shop.send(Protocol::Http, "orders", "").await?,
            ))
        };
        let (codes, (seated, other)) = tokio::try_join!(try_join_all((0..100).map(guess)), others)?;
        assert!(seated.status == 200 && other.is_ok(), "{seated:?} {other:?}");
        ensure!(
            ["rate_limited", "2", "too_many_requests"]
                .iter()
                .all(|it| codes.contains(&it.to_string()))
        );
        Ok(())
    })
    .await?;
    assert_eq!(sends(node.address(), "root", SECRET).await?, ACCEPTED);
    assert!(!node.log().contains("guess "));
    Ok(())
}

#[tokio::test]
async fn a_new_grant_names_both_its_topics_and_its_groups() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let root = found_root(cluster.node(1)).await?;
    root.add_user("shop", &[]).await?;
    for (right, only) in [("consume", "topics"), ("administer", "topics"), ("consume", "groups")] {
        let ran = cli(&cluster, "root", &format!("user grant shop {right} --{only} shop-*"))
            .output()
            .await?;
        assert_eq!(ran.status.code(), Some(2));
        assert!(printed(ran).unwrap_err().to_string().contains("both --topics and --groups"));
        let grant = json!({"right": right, only: "shop-*"});
        let new_user = json!({"access_key": "ads", "grants": [grant]});
        for (path, body) in [("/v1/users/shop/grant", grant), ("/v1/users", new_user)] {
            assert!(root.http.post(path, &body).await?.text().contains("must name both"));
        }
    }
    // One that release 0.1 took is revoked as it was spelt then.
    for words in
        ["grant shop consume --topics shop-* --groups *", "revoke shop consume --topics shop-*"]
    {
        printed(cli(&cluster, "root", &format!("user {words}")).output().await?)?;
    }
    assert_eq!(root.get("/v1/users").await?["users"][1]["grants"], json!([]));
    Ok(())
}

#[tokio::test]
async fn revoking_ends_holds_on_every_node_and_no_secret_is_logged() -> Result<()> {
    let cluster = three_nodes().args(["--log-level", "debug"]).start().await?;
    let root = found_root(cluster.node(1)).await?;
    root.send(Protocol::Http, "orders", "classified").await?.assert_ok();
    root.add_user("neighbour", &["consume orders billing"]).await?;

    let mut holds = Vec::new();
    for node in cluster.nodes() {
        let [puller, receiver] = [(); 2].map(|()| Caller::new(node, "neighbour").http);
        holds.push(tokio::spawn(async move {
            puller.get("/v1/topics/orders/queues/1/messages?wait_ms=60000").await
        }));
        let receive = json!({"topic": "orders", "tag": "never", "wait_ms": 60_000});
        holds.push(tokio::spawn(async move {
            receiver.post("/v1/groups/billing/receive", &receive).await
        }));
        node.holds(2).await?;
    }
    let grant = json!({"right": "consume", "topics": "orders", "groups": "billing"});
    root.post("/v1/users/neighbour/revoke", grant).await?;
    for hold in holds {
        assert_eq!(hold.await??.error_code().as_deref(), Some("forbidden"));
    }
    for log in cluster.nodes().iter().map(Node::log) {
        assert!(![SECRET, &basic("root", SECRET), "classified"].iter().any(|it| log.contains(it)));
    }
    Ok(())
}

#[tokio::test]
async fn what_would_silently_do_nothing_is_refused() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let root = found_root(cluster.node(1)).await?;
    for right in ["produce", "monitor"] {
        let granted = root.http.post("/v1/users/root/grant", &json!({"right": right})).await?;
        assert_eq!(granted.error_code().as_deref(), Some("invalid_argument"), "{right}");
    }
    let mistaken = Caller::at(root.address, "root", "not-the-secret");
    assert_eq!(mistaken.http.get("/metrics").await?.status, 401);
    let health = cli(&cluster, "nobody", "cluster health").output().await?;
    assert!(String::from_utf8(health.stderr)?.contains("would not tell its health"));
    Ok(())
}
