//! `holdfast mirror` between two Holdfast clusters.

use holdfast_tests::eventually;
use tokio::process::Child;

use super::*;

struct Sites {
    first: Cluster,
    second: Cluster,
}

impl Sites {
    /// One node each. The first has the one-queue topic `t`.
    async fn start() -> Result<Self> {
        let (first, second) = tokio::try_join!(start(), Cluster::start(1))?;
        Ok(Self { first, second })
    }

    fn words(&self, flags: &str) -> String {
        format!("mirror --from holdfast://{} {flags}", self.first.servers().join(",")).trim().into()
    }

    async fn mirror(&self, flags: &str) -> Result<Ran> {
        run(&self.second, &self.words(flags)).await
    }

    fn follow(&self, flags: &str) -> Result<Child> {
        Ok(command(&self.second, &self.words(flags)).stderr(Stdio::null()).spawn()?)
    }

    async fn until(&self, what: &str, is_so: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(what, async || {
            let status = json(&self.second, "mirror status").await?["mirrors"][0].clone();
            ensure!(is_so(&status), "{status}");
            Ok(status)
        })
        .await
    }

    async fn assert_same(&self, topic: &str) -> Result<()> {
        assert_eq!(contents(&self.second, topic).await?, contents(&self.first, topic).await?);
        Ok(())
    }
}

async fn each(cluster: &Cluster, commands: &[&str]) -> Result<()> {
    for words in commands {
        run(cluster, words).await?.ok()?;
    }
    Ok(())
}

async fn receive(cluster: &Cluster, group: &str) -> Result<Value> {
    let words = format!("group receive {group} t --max 20 --lease 1h --wait 0");
    Ok(json(cluster, &words).await?["messages"].take())
}

#[tokio::test]
async fn after_the_first_site_is_lost_the_second_owes_what_the_first_did() -> Result<()> {
    let sites = Sites::start().await?;
    let Sites { first, second } = &sites;
    pipe(first, "produce t", lines(0..3)).await?.ok()?;
    each(
        first,
        &[
            "topic purge t --force",
            "topic update t --retention 9d",
            "group create leases --max-attempts 2",
        ],
    )
    .await?;
    pipe(first, "produce t --tag paid --key k --property a=b", lines(0..5)).await?.ok()?;
    each(first, &["consume t --group pulls --count 2"]).await?;
    let leased = receive(first, "leases").await?;
    let receipt = |at: usize| text(&leased[at], "/receipt");
    each(
        first,
        &[
            &format!("group ack leases {}", receipt(0)?),
            &format!("group nack leases {} --delay 1h", receipt(1)?),
            "group skip leases t --queue 0 --offset 5 --dead-letter --force",
            "group skip leases t --queue 0 --offset 6 --dead-letter --force",
            "group dlq replay leases --count 1",
            "produce t later --delay 1h",
            "produce t half --transactional",
        ],
    )
    .await?;
    let recalled = json(first, "produce t recalled --delay 1h").await?;

    let plan = sites.mirror("--dry-run").await?.ok()?;
    assert!(plan.contains("2 topics, 2 groups"), "{plan}");
    assert_eq!(json(second, "topic list").await?["topics"], json!([]));
    sites.mirror("--once").await?.ok()?;
    each(first, &[&format!("message recall t {}", text(&recalled, "/recall_handle")?)]).await?;
    sites.mirror("--once").await?.ok()?;
    sites.assert_same("t").await?;
    each(second, &["mirror verify"]).await?;
    run(second, "produce t early").await?.assert_fails(1, "mirror promote");
    run(second, "topic purge t --force").await?.assert_fails(1, "mirror promote");
    let letters = json(first, "group dlq list leases").await?;
    let topic = json(first, "topic info t").await?;

    first.kill_all();
    run(second, "mirror promote t --timeout 1s").await?.assert_fails(1, "--force");
    let promoted = run(second, "mirror promote --force").await?;
    assert!(promoted.stderr.contains("may be missing"), "{promoted:?}");
    let copy = json(second, "topic info t").await?;
    assert_eq!(copy["retention_ms"], topic["retention_ms"]);
    assert_eq!([&copy["pending"]["delayed"], &copy["pending"]["half"]], [1, 1]);
    assert_eq!(json(second, "group dlq list leases").await?, letters);
    assert_eq!(run(second, "consume t --group pulls --until latest").await?.ok()?, "2\n3\n4\n");
    // What was in flight, and the replayed letter. The retry waits out its hour.
    assert_eq!(column(&receive(second, "leases").await?, "body"), ["4", "2"]);
    let info = json(second, "group info leases").await?;
    assert_eq!([&info["max_attempts"], &info["topics"][0]["unacked"]], [2, 3]);
    assert_eq!(json(second, "produce t new").await?["offset"], 8);
    Ok(())
}

#[tokio::test]
async fn kills_of_the_mirror_and_of_nodes_leave_no_gap_and_no_second_copy() -> Result<()> {
    let three = || Cluster::builder(3).args(["--heartbeat", "200ms"]).start();
    let (first, second) = tokio::try_join!(three(), three())?;
    let sites = Sites { first, second };
    each(&sites.first, &["topic create t --queues 4"]).await?;
    pipe(&sites.first, "produce t", lines(0..20_000)).await?.ok()?;
    let mut remaining = 20_000;
    for cluster in [&sites.first, &sites.second] {
        let mut mirrors = [sites.follow("--rate 100")?, sites.follow("--rate 100")?];
        let left = |status: &Value| status["topics"][0]["remaining"].as_u64().unwrap_or(u64::MAX);
        remaining =
            left(&sites.until("some are copied", |it| (1..remaining).contains(&left(it))).await?);
        let leader = cluster.leader().await?;
        leader.kill();
        remaining =
            left(&sites.until("it goes on", |it| (1..remaining).contains(&left(it))).await?);
        for mirror in &mut mirrors {
            mirror.kill().await?;
        }
        leader.start()?;
    }
    let status = sites.until("it has a status", Value::is_object).await?;
    assert!(status["lag_seconds"].is_null(), "{status}");
    sites.mirror("--once").await?.ok()?;
    sites.assert_same("t").await?;
    assert_eq!(contents(&sites.second, "t").await?.len(), 20_000);
    Ok(())
}

#[tokio::test]
async fn a_promotion_waits_for_quiet_and_what_comes_later_is_appended_once() -> Result<()> {
    let sites = Sites::start().await?;
    let Sites { first, second } = &sites;
    pipe(first, "produce t", lines(0..4)).await?.ok()?;
    each(first, &["consume t --group g --count 1", "consume t --group stays --count 1"]).await?;
    let half = json(first, "produce t half --transactional").await?;
    let _mirror = sites.follow("")?;
    sites.until("it follows", |it| it["lag_seconds"].is_number()).await?;

    // A group follows until its first consumer arrives.
    assert_eq!(run(second, "consume t --group g --count 1").await?.ok()?, "1\n");
    each(first, &["consume t --group g --count 3", "consume t --group stays --count 2"]).await?;
    let keep_sending = async {
        loop {
            each(first, &["produce t busy"]).await?;
        }
    };
    tokio::select! {
        refused = run(second, "mirror promote t") => refused?.assert_fails(1, "stop its producers"),
        failed = keep_sending => return failed,
    }
    eventually("the last send has ended", async || {
        run(second, "mirror promote t --quiet-for 0.2s").await?.ok()
    })
    .await?;
    sites.assert_same("t").await?;

    let commit = format!("message commit {}", text(&half, "/transaction_id")?);
    each(second, &["produce t new"]).await?;
    each(
        first,
        &[
            "topic update t --retention 1h",
            "consume t --group stays --count 1",
            &commit,
            "produce t forgotten",
        ],
    )
    .await?;
    let status = sites.until("both have come", |it| it["topics"][0]["late"] == 2).await?;
    assert_eq!(status["finished"], false);
    let read = run(second, "consume t --group g --until latest").await?.ok()?;
    assert_eq!(read.replace("busy\n", ""), "2\n3\nnew\nhalf\nforgotten\n");
    assert_eq!(run(second, "consume t --group stays --count 1").await?.ok()?, "3\n");
    let topic = json(second, "topic info t").await?;
    assert_eq!([&topic["retention_default"], &topic["pending"]["half"]], [&json!(true), &json!(0)]);
    Ok(())
}

#[tokio::test]
async fn what_stands_in_the_way_is_named_and_nothing_is_skipped_unasked() -> Result<()> {
    let sites = Sites::start().await?;
    let Sites { first, second } = &sites;
    each(first, &["produce t 0", "produce used theirs"]).await?;
    each(second, &["produce used ours"]).await?;
    sites.mirror("--once").await?.assert_fails(1, "used: its name is taken");
    run(first, &sites.words("--once")).await?.assert_fails(1, "the same cluster");
    sites.mirror("--once --topics t,ordrs").await?.assert_fails(1, "matches ordrs");
    sites.mirror("--once --except used").await?.ok()?;
    run(second, "mirror verify --topics ordrs").await?.assert_fails(1, "differs");
    run(second, "mirror --dry-run promote t").await?.assert_fails(1, "before a subcommand");

    each(
        first,
        &[
            "produce t 1",
            "produce t 2",
            "topic purge t --force",
            "produce t 3",
            "produce t 4",
            "consume t --group g --count 1",
        ],
    )
    .await?;
    sites.mirror("--once --topics t").await?.assert_fails(1, "deleted offsets 1 to 2");
    sites.mirror("--once --topics t --skip-lost").await?.ok()?;
    assert_eq!(sites.until("it has a status", Value::is_object).await?["topics"][0]["lost"], 2);
    assert_eq!(run(second, "consume t --until latest").await?.ok()?, "0\n3\n4\n");
    assert_eq!(run(second, "consume t --group g --until latest").await?.ok()?, "4\n");

    let _mirror = sites.follow("--topics t")?;
    each(first, &["produce t 5"]).await?;
    run(second, "consume t --count 4").await?.ok()?;
    each(first, &["topic delete t --force", "topic create t --queues 1"]).await?;
    pipe(first, "produce t", lines(10..20)).await?.ok()?;
    sites.until("it says so", |it| it["problems"].to_string().contains("an earlier topic")).await?;
    assert_eq!(second.node(1).metric("holdfast_mirror_problems").await?, 1.0);
    assert_eq!(contents(second, "t").await?.len(), 4);
    assert_eq!(run(second, "mirror verify --topics t").await?.code, Some(1));

    first.kill_all();
    sites.mirror("--once --timeout 1s").await?.assert_fails(1, "cannot read holdfast://");
    Ok(())
}

#[tokio::test]
async fn users_follow_until_an_administrator_of_everything_promotes() -> Result<()> {
    let sites = Sites::start().await?;
    let Sites { first, second } = &sites;
    let root = json(first, "user create root --admin").await?;
    let root = text(&root, "/secret")?;
    let as_root = |words: &str| format!("{words} --access-key root --secret={root}");
    let shop = json(first, &as_root("user create shop")).await?;
    let shop = text(&shop, "/secret")?;
    let as_shop = |words: &str| format!("{words} --access-key shop --secret={shop}");
    each(first, &[&as_root("user grant shop administer --topics t --groups g")]).await?;
    let once = |secret| format!("--once --source-access-key root --source-secret={secret}");
    sites.mirror(&once(shop)).await?.assert_fails(1, "secret");
    sites.mirror(&once(root)).await?.ok()?;

    assert_ne!(run(second, "topic info t").await?.code, Some(0));
    // Without --from, this could be the secret of a RocketMQ, and is kept from the copy.
    let status = format!("mirror status --source-access-key root --source-secret={root}");
    run(second, &status).await?.assert_fails(1, "give an access key");
    each(second, &[&as_shop("topic info t")]).await?;
    run(second, &as_shop("mirror promote t --force")).await?.assert_fails(1, "administer");
    run(second, &as_root("user delete shop --force")).await?.assert_fails(1, "at the source");
    each(first, &[&as_root("user delete shop --force")]).await?;
    sites.mirror(&once(root)).await?.ok()?;
    assert_ne!(run(second, &as_shop("topic info t")).await?.code, Some(0));

    each(second, &[&as_root("mirror promote --force")]).await?;
    each(first, &[&as_root("user create late")]).await?;
    sites.mirror(&once(root)).await?.ok()?;
    assert_eq!(
        column(&json(second, &as_root("user list")).await?["users"], "access_key"),
        ["root"]
    );
    Ok(())
}

#[tokio::test]
async fn a_topic_that_the_source_has_deleted_is_promoted_with_the_rest() -> Result<()> {
    let sites = Sites::start().await?;
    each(&sites.first, &["produce gone kept"]).await?;
    sites.mirror("--once").await?.ok()?;
    each(&sites.first, &["topic delete gone --force"]).await?;
    let promoted = run(&sites.second, "mirror promote --all --quiet-for 0").await?;
    assert!(promoted.stderr.contains("has deleted topic gone"), "{promoted:?}");
    assert_eq!(promoted.ok()?, "promoted gone, t\n");
    assert_eq!(run(&sites.second, "consume gone --until latest").await?.ok()?, "kept\n");
    Ok(())
}
