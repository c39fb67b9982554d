//! Each stock client against three nodes.

use anyhow::Result;
use holdfast_tests::Cluster;
use serde_json::json;

use crate::program::{Program, three_nodes, with_clients};

const BINARY_HEADERS: &str = "-Drocketmq.serialize.type=ROCKETMQ";

#[test]
fn java_4_with_binary_headers() -> Result<()> {
    with_clients(module_path!(), "java_4_with_binary_headers", async {
        let line = format!("java4 {BINARY_HEADERS} Sends Pushes Pulls Marks Requests");
        Program::run(&three_nodes().await?, &line, &[]).await
    })
}

#[test]
fn java_5_and_mqadmin() -> Result<()> {
    with_clients(module_path!(), "java_5_and_mqadmin", async {
        let line = "java5 Admin Recalls Pops Layouts Sends Pushes Pulls Marks Requests";
        Program::run(&three_nodes().await?, line, &[]).await
    })
}

#[test]
fn java_5_through_nodes_without_a_replica() -> Result<()> {
    with_clients(module_path!(), "java_5_through_nodes_without_a_replica", async {
        let cluster = Cluster::builder(3).args(["--replicas", "1"]).start().await?;
        cluster.healthy().await?;
        Program::run(
            &cluster,
            "java5 Admin Recalls Pops Layouts Sends Pushes Pulls Marks Requests",
            &[],
        )
        .await
    })
}

#[test]
fn java_with_both_protocols() -> Result<()> {
    with_clients(module_path!(), "java_with_both_protocols", async {
        Program::run(&three_nodes().await?, "both Crossings", &[]).await
    })
}

#[test]
fn spring_boot() -> Result<()> {
    with_clients(module_path!(), "spring_boot", async {
        let cluster = three_nodes().await?;
        cluster.node(1).http().put("/v1/topics/orders", &json!({})).await?.ok()?;
        Program::run(&cluster, "spring", &[]).await
    })
}

#[test]
fn go_and_python() -> Result<()> {
    with_clients(module_path!(), "go_and_python", async {
        let cluster = three_nodes().await?;
        tokio::try_join!(Program::run(&cluster, "go", &[]), Program::run(&cluster, "python", &[]))?;
        Ok(())
    })
}

/// Java speaks TLS here.
#[test]
fn from_http_to_java_and_back() -> Result<()> {
    with_clients(module_path!(), "from_http_to_java_and_back", async {
        let cluster = three_nodes().await?;
        let http = cluster.node(1).http();
        let (keys, tag) = (json!(["a", "b"]), "red");
        let message = json!({"id": "first", "body": "héllo", "tag": tag, "keys": keys, "properties": {"city": "杭州"}});
        http.post("/v1/topics/inbound/messages", &json!({"messages": [message]})).await?.ok()?;

        Program::run(&cluster, "java5 -Dtls.enable=true Prepared.crossing", &[]).await?;

        let pulled = http.get("/v1/topics/outbound/queues/0/messages?offset=0").await?.ok()?;
        let copy = &pulled["messages"][0];
        assert_eq!(copy["body"], "héllo".repeat(1000));
        assert_eq!((&copy["tag"], &copy["keys"]), (&json!(tag), &keys));
        assert_eq!(copy["properties"], json!({"city": "杭州", "from": "first"}));
        Ok(())
    })
}

/// Each Java client uses the header encoding that it does not use above.
#[test]
fn every_client_signs() -> Result<()> {
    with_clients(module_path!(), "every_client_signs", async {
        let cluster = three_nodes().await?;
        let user = |name: &str, right| {
            let grants = [json!({"right": right, "topics": "*", "groups": "*"})];
            json!({"access_key": name, "secret": format!("{name}-secret"), "grants": grants})
        };
        let http = cluster.node(1).http();
        http.post("/v1/users", &user("admin", "administer")).await?.ok()?;
        let http = http.header("authorization", "Basic YWRtaW46YWRtaW4tc2VjcmV0");
        http.post("/v1/users", &user("reader", "consume")).await?.ok()?;

        let admin = &[("ACCESS_KEY", "admin"), ("SECRET", "admin-secret")];
        let scenarios =
            "Prepared.accessIsChecked Sends.viewAndQuery Sends.batch Sends.transactions Requests";
        let (java_4, java_5) =
            (format!("java4 {scenarios}"), format!("java5 {BINARY_HEADERS} Acls {scenarios}"));
        let run = |line| Program::run(&cluster, line, admin);
        tokio::try_join!(run(&java_4), run(&java_5), run("go"), run("python"))?;
        Ok(())
    })
}

/// Their retry and dead-letter topics match none of the patterns.
#[test]
fn retries_and_dead_letters_work_under_narrow_grants() -> Result<()> {
    with_clients(module_path!(), "retries_and_dead_letters_work_under_narrow_grants", async {
        let cluster = three_nodes().await?;
        let http = cluster.node(1).http().header("authorization", "Basic YWRtaW46YWRtaW4tc2VjcmV0");
        let narrow = ["retries*", "anOrderly*", "eu%*"];
        for (name, patterns) in [("admin", &["*"][..]), ("shop", &narrow)] {
            let grants = patterns.iter().flat_map(|pattern| {
                [("administer", if name == "admin" { "*" } else { "none" }), ("consume", pattern)]
                    .map(|(right, groups)| json!({"right": right, "topics": pattern, "groups": groups}))
            });
            let user = json!({"access_key": name, "secret": format!("{name}-secret"), "grants": Vec::from_iter(grants)});
            http.post("/v1/users", &user).await?.ok()?;
        }
        let scenarios = "Pushes.retriesEndAsADeadLetter Pushes.anOrderlyConsumerGivesUp \
            Prepared.anOrderlyConsumerWithANamespaceGivesUp";
        let shop = &[("ACCESS_KEY", "shop"), ("SECRET", "shop-secret")];
        let lines = ["java4", "java5"].map(|client| format!("{client} {scenarios}"));
        futures::future::try_join_all(lines.iter().map(|line| Program::run(&cluster, line, shop)))
            .await
            .map(drop)
    })
}
