//! Whether a quota protects the neighbours: one user's latency while another sends ten times what it may.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holdfast_proto::v1::Message;
use holdfast_tests::{Node, User};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, interval},
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request};

use crate::{results::Figures, session::Session, wire};

const SECRET: &str = "a-secret-for-the-benchmark";
const LOUD: &str = "loud";
const CONNECTIONS_TO_A_NODE: usize = 8;
/// Long enough for the flood to use up its burst.
const WARMUP: &str = "4s";

struct Flood {
    name: &'static str,
    /// Messages of 1 KiB in a second.
    quota: u32,
    per_request: u32,
    /// How many times its quota it sends.
    times: u32,
}

const FLOODS: [Flood; 4] = [
    Flood { name: "singles", quota: 500, per_request: 1, times: 10 },
    Flood { name: "batches", quota: 500, per_request: 100, times: 10 },
    // No flood: it tells what the quota lets in from what it refuses.
    Flood { name: "polite", quota: 5000, per_request: 100, times: 1 },
    Flood { name: "heavy", quota: 5000, per_request: 100, times: 10 },
];

pub(crate) async fn run(session: &mut Session<'_>) -> Result<Figures> {
    let nodes: Vec<_> = session.cluster().nodes().iter().map(Node::address).collect();
    let stranger = session.cluster().node(1).http();
    let root = stranger.clone().header("authorization", &User::new("root", SECRET).basic());
    for (creator, user, names) in
        [(&stranger, "root", "*"), (&root, "quiet", "bench-*"), (&root, LOUD, LOUD)]
    {
        let grants = json!([{"right": "administer", "topics": names, "groups": names}]);
        let user = json!({"access_key": user, "secret": SECRET, "grants": grants});
        creator.post("/v1/users", &user).await?.ok()?;
    }
    root.put(&format!("/v1/topics/{LOUD}"), &json!({"queues": 1})).await?.ok()?;

    let mut figures = Figures::new();
    latency(session, "alone", &mut figures).await?;
    for flood in FLOODS {
        let (name, quota) = (flood.name, json!({"messages_per_second": flood.quota}));
        root.put(&format!("/v1/users/{LOUD}/quota"), &quota).await?.ok()?;
        let stop = CancellationToken::new();
        let flooding = tokio::spawn(flood.send(nodes.clone(), stop.clone()));
        let stop = stop.drop_guard();
        latency(session, name, &mut figures).await?;
        drop(stop);
        let (offered, stored) = flooding.await??;
        figures.insert(format!("{name}_offered_per_second"), offered);
        figures.insert(format!("{name}_stored_per_second"), stored);
    }
    // The next workload has no credentials.
    session.clean_up()?;
    Ok(figures)
}

async fn latency(session: &mut Session<'_>, name: &str, figures: &mut Figures) -> Result<()> {
    // A named topic is kept. Reclaiming one that was deleted would disturb the next run.
    let line = format!(
        "latency --topic bench-{name} --rate 1000 --access-key quiet --secret {SECRET} --warmup {WARMUP} --duration {}ms",
        session.plan.duration.as_millis()
    );
    let report = session.drive(&line)?.report().await?;
    ensure!(report["failed"] == 0.0, "{} of the quiet user's sends failed", report["failed"]);
    figures.extend(["p50_ms", "p99_ms"].map(|it| (format!("{name}_{it}"), report[it])));
    Ok(())
}

impl Flood {
    /// Keeps its pace on every node, whatever the answers. Returns the messages offered and stored in a second.
    async fn send(self, nodes: Vec<SocketAddr>, stop: CancellationToken) -> Result<(f64, f64)> {
        let clients = nodes.repeat(CONNECTIONS_TO_A_NODE).into_iter().map(wire::grpc);
        let mut clients = try_join_all(clients).await?.into_iter().cycle();
        let body = std::iter::repeat_with(rand::random::<u8>).take(1024).collect();
        let message = Message { body, ..Message::default() };
        let send = wire::send_request(LOUD, message, self.per_request as usize);
        let credentials: tonic::metadata::AsciiMetadataValue =
            User::new(LOUD, SECRET).basic().parse()?;

        let mut pace =
            interval(Duration::from_secs(1) * self.per_request / (self.times * self.quota));
        let (mut calls, began) = (JoinSet::new(), Instant::now());
        while stop.run_until_cancelled(pace.tick()).await.is_some()
            && let Some(mut client) = clients.next()
        {
            let mut request = Request::new(send.clone());
            request.metadata_mut().insert("authorization", credentials.clone());
            calls.spawn(async move { client.send(request).await.map(drop) });
        }
        let per_second = f64::from(self.per_request) / began.elapsed().as_secs_f64();
        let answers = calls.join_all().await;
        let refusals: Vec<_> = answers.iter().filter_map(|it| it.as_ref().err()).collect();
        let other = refusals.iter().find(|it| it.code() != Code::ResourceExhausted);
        ensure!(other.is_none(), "the flood met something other than its quota: {other:?}");
        let [offered, stored] = [answers.len(), answers.len() - refusals.len()];
        Ok((offered as f64 * per_second, stored as f64 * per_second))
    }
}
