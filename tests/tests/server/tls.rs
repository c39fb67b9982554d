//! TLS towards clients, and between peers.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use holdfast_client::{Client, Code, Tls};
use holdfast_tests::{Cluster, Node, eventually, holdfast, in_time};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{lifecycle::run, need, send, three_nodes};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Result<Self> {
        Self::until(3000)
    }

    fn until(year: i32) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.not_after = date_time_ymd(year, 1, 1);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// Writes `ca.pem`, `cert.pem` and `key.pem` into `dir`.
    fn issue(&self, host: &str, dir: &Path) -> Result<()> {
        self.issue_for(2000..3000, host, dir)
    }

    fn issue_for(&self, years: Range<i32>, host: &str, dir: &Path) -> Result<()> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([host.to_owned()])?);
        params.not_before = date_time_ymd(years.start, 1, 1);
        params.not_after = date_time_ymd(years.end, 1, 1);
        let certificate = params.signed_by(&key, &self.0)?;
        fs::create_dir_all(dir)?;
        for (name, pem) in
            [("ca", self.0.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
        {
            fs::write(dir.join(name).with_extension("pem"), pem)?;
        }
        Ok(())
    }

    fn trusted(&self) -> Result<Tls> {
        Ok(Tls::ca_pem(self.0.pem())?)
    }
}

/// `--PREFIX-cert DIR/cert.pem`, and so on.
fn file_flags(prefix: &str, names: &[&str], dir: &Path) -> Vec<PathBuf> {
    names
        .iter()
        .flat_map(|name| {
            [format!("--{prefix}-{name}").into(), dir.join(name).with_extension("pem")]
        })
        .collect()
}

async fn curl(node: &Node, flags: &[&str]) -> Result<(Option<i32>, String)> {
    need(&["curl"])?;
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*"])
        .args(flags)
        .arg(format!("https://{}/v1/topics", node.address()));
    run(curl).await
}

#[tokio::test]
async fn without_a_certificate_tls_is_self_signed() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    for version in ["--http1.1", "--http2"] {
        assert_eq!(
            curl(cluster.node(1), &["--insecure", version]).await?,
            (Some(0), r#"{"topics":[]}"#.into())
        );
    }
    Ok(())
}

#[tokio::test]
async fn tls_can_be_required_is_verified_and_is_reloaded() -> Result<()> {
    let (dir, first, second) = (tempfile::tempdir()?, Authority::new()?, Authority::new()?);
    first.issue("127.0.0.1", dir.path())?;
    let flags = file_flags("tls", &["cert", "key"], dir.path());
    let cluster = Cluster::builder(1).args(flags).args(["--require-tls"]).start().await?;
    let node = cluster.node(1);
    let connect = |tls| {
        Client::builder(cluster.servers()).timeout(Duration::from_secs(20)).tls(tls).connect()
    };

    let refused = node.http().get("/v1/topics").await?;
    assert!(refused.status == 403 && refused.text().contains("requires TLS"), "{}", refused.text());
    let plain = cluster.cli(&["topic", "list"]).output().await?;
    let complaint = String::from_utf8(plain.stderr)?;
    assert!(complaint.contains("requires TLS") && complaint.contains("--tls"), "{complaint}");
    let plain = Client::connect(cluster.servers()).await;
    assert_eq!(plain.err().map(|error| error.code()), Some(Code::Forbidden));
    let mut classic = TcpStream::connect(node.address()).await?;
    let route_request = br#"{"code":105,"flag":0,"opaque":1,"language":"JAVA","version":1,"extFields":{"topic":"t"}}"#;
    let length = u32::try_from(route_request.len())?;
    classic
        .write_all(
            &[&(length + 4).to_be_bytes()[..], &length.to_be_bytes(), route_request].concat(),
        )
        .await?;
    assert!(classic.read_u8().await.is_err(), "a classic client was answered without TLS");

    let ca = dir.path().join("ca.pem").display().to_string();
    assert!(cluster.cli(&["topic", "list", "--tls-ca", &ca]).output().await?.status.success());
    assert_eq!(curl(node, &["--cacert", &ca]).await?.0, Some(0));
    let client = connect(first.trusted()?).await?;
    assert!(connect(second.trusted()?).await.is_err());
    assert!(connect(first.trusted()?.server_name("another.example")).await.is_err());

    fs::write(dir.path().join("cert.pem"), "half written")?;
    node.logs("keeping the old TLS certificate").await?;
    connect(first.trusted()?).await?;
    second.issue("127.0.0.1", dir.path())?;
    node.logs("reloaded the TLS certificate").await?;
    connect(second.trusted()?).await?;
    assert!(connect(first.trusted()?).await.is_err());
    assert_eq!(client.topics().await?, []);
    Ok(())
}

#[tokio::test]
async fn a_certificate_that_is_not_valid_now_fails_the_check() -> Result<()> {
    let (dir, valid, expired) = (tempfile::tempdir()?, Authority::new()?, Authority::until(2002)?);
    let for_clients = file_flags("tls", &["cert", "key"], dir.path());
    let for_peers = file_flags("peer-tls", &["ca", "cert", "key"], dir.path());
    for (authority, years, flags, fault) in [
        (&valid, 2000..3000, &for_clients, None),
        (&valid, 2000..2001, &for_clients, Some("expired at 2001-01-01")),
        (&valid, 2999..3000, &for_clients, Some("not valid until 2999-01-01")),
        (&valid, 2000..3000, &for_peers, None),
        (&valid, 2000..2001, &for_peers, Some("expired at 2001-01-01")),
        (&valid, 2999..3000, &for_peers, Some("not valid until 2999-01-01")),
        (&expired, 2000..3000, &for_peers, Some("expired at 2002-01-01")),
    ] {
        authority.issue_for(years, "127.0.0.1", dir.path())?;
        let mut check = holdfast()?;
        check.args(["serve", "--check"]).args(flags);
        let (status, text) = run(check).await?;
        assert_eq!(status, Some(fault.is_some().into()), "{text}");
        assert!(text.contains(fault.unwrap_or("valid")), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn only_a_certificate_that_is_valid_now_replaces_the_one_in_use() -> Result<()> {
    const EXPIRY: &str = "holdfast_certificate_expiry_timestamp_seconds";
    const YEAR_2100: f64 = 4_102_444_800.0;
    const YEAR_2200: f64 = 7_258_118_400.0;
    let (dir, authority) = (tempfile::tempdir()?, Authority::new()?);
    authority.issue_for(2000..2100, "127.0.0.1", dir.path())?;
    let builder = Cluster::builder(1).args(file_flags("tls", &["cert", "key"], dir.path()));
    let builder = builder.args(file_flags("peer-tls", &["ca", "cert", "key"], dir.path()));
    let cluster = builder.start().await?;
    let (node, http) = (cluster.node(1), cluster.node(1).http());
    let expiries = async || {
        let of = async |whose| http.metric(&format!("{EXPIRY}{{certificate=\"{whose}\"}}")).await;
        anyhow::Ok([of("client").await?, of("peer").await?])
    };

    for (years, fault) in [(2000..2001, "expired at 2001"), (2999..3000, "not valid until 2999")] {
        authority.issue_for(years, "127.0.0.1", dir.path())?;
        node.logs(fault).await?;
        Client::builder(cluster.servers()).tls(authority.trusted()?).connect().await?;
        assert_eq!(expiries().await?, [YEAR_2100; 2]);
    }
    authority.issue_for(2000..2200, "127.0.0.1", dir.path())?;
    eventually("the metrics follow", || async {
        ensure!(expiries().await? == [YEAR_2200; 2]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_client_gives_up_a_handshake_that_is_never_answered() -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0").await?;
    let client = Client::builder([silent.local_addr()?]).pings(false);
    let client = client.tls(Authority::new()?.trusted()?).build()?;
    let keep_calling = async {
        loop {
            assert!(client.topics().await.is_err());
        }
    };
    let hung_up = async { silent.accept().await?.0.read_to_end(&mut Vec::new()).await };
    tokio::select! {
        () = keep_calling => unreachable!(),
        read = in_time("the client hangs up", hung_up) => assert!(read?? > 0, "it sent no hello"),
    }
    Ok(())
}

/// Waits until node 1 blames `cause` for node 3, and checks that node 3 has learnt nothing.
async fn shut_out(cluster: &Cluster, cause: &str) -> Result<()> {
    let outsider = cluster.node(3);
    outsider.start()?;
    eventually("node 3 is up", || outsider.status()).await?;
    eventually(&format!("node 1 reports {cause:?}"), || async {
        let problems = cluster.node(1).status().await?["problems"].to_string();
        ensure!(problems.contains(cause), "{problems}");
        Ok(())
    })
    .await?;
    let http = cluster.node(1).http();
    eventually("the other two store a message", || send(&http, json!({"body": "private"}))).await?;
    assert_eq!(outsider.http().get("/v1/topics/orders").await?.status, 503);
    outsider.kill();
    eventually("node 1 sees it gone", || async {
        ensure!(cluster.node(1).status().await?["problems"].to_string().contains("refused"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn only_a_node_with_the_cluster_key_is_a_peer() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let key = "0123456789abcdef0123456789abcdef";
    for (id, text) in
        [(1, key.to_owned()), (2, format!("{key}\n")), (3, format!("\u{feff}{key}\r\n"))]
    {
        fs::write(dir.path().join(id.to_string()), text)?;
    }
    let keys = dir.path().to_owned();
    let with_key = move |id: u32, spec: &mut holdfast_tests::NodeSpec| {
        spec.args = vec!["--cluster-key-file".into(), keys.join(id.to_string()).into()];
    };
    let cluster = three_nodes().each(with_key.clone()).start().await?;
    let third = cluster.node(3);
    third.stop().await?;
    fs::write(dir.path().join("3"), key.to_uppercase())?;
    shut_out(&cluster, "invalid peer certificate").await?;
    third.reconfigure(|spec| spec.args.clear());
    shut_out(&cluster, "TLS failed").await?;

    fs::write(dir.path().join("3"), key)?;
    third.reconfigure(|spec| with_key(3, spec));
    cluster.start_all().await?;
    third.http().get("/v1/topics/orders").await?.ok().map(drop)
}

#[tokio::test]
async fn the_cluster_key_is_changed_node_by_node() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [old, new] = ["old", "new"].map(|name| dir.path().join(name).display().to_string());
    fs::write(&old, "an old key, of at least 32 characters")?;
    fs::write(&new, "a new key, of at least 32 characters")?;
    let flags = |files: &str| vec!["--cluster-key-file".into(), files.into()];
    let cluster = three_nodes().args(flags(&old)).start().await?;
    let mut sent = 0;
    for files in [format!("{old},{new}"), format!("{new},{old}"), new] {
        for node in cluster.nodes() {
            node.stop().await?;
            // The other two are a quorum only if they trust each other.
            let stored =
                send(&cluster.others(node)[0].http(), json!({"body": "", "queue": 0})).await?;
            assert_eq!(stored["offset"], sent);
            sent += 1;
            node.reconfigure(|spec| spec.args = flags(&files));
            cluster.start_all().await?;
        }
    }
    cluster.node(3).stop().await?;
    cluster.node(3).reconfigure(|spec| spec.args = flags(&old));
    shut_out(&cluster, "invalid peer certificate").await
}

#[tokio::test]
async fn a_peer_needs_a_certificate_of_the_authority() -> Result<()> {
    let (dir, authority) = (tempfile::tempdir()?, Authority::new()?);
    let folder = |id: u32| dir.path().join(id.to_string());
    let cluster = three_nodes().build()?;
    for node in cluster.nodes() {
        authority.issue("127.0.0.1", &folder(node.id()))?;
        let flags = file_flags("peer-tls", &["ca", "cert", "key"], &folder(node.id()));
        node.reconfigure(|spec| spec.args.extend(flags.into_iter().map(Into::into)));
    }
    cluster.start_all().await?;
    cluster.node(3).stop().await?;
    // It trusts the others, so only their check of callers keeps it from calling them.
    Authority::new()?.issue("127.0.0.1", &folder(3))?;
    fs::write(folder(3).join("ca.pem"), authority.0.pem())?;
    shut_out(&cluster, "invalid peer certificate").await?;
    cluster.node(3).start()?;
    cluster.node(1).logs("refused a connection to the peer port").await
}
