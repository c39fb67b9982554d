//! One system's nodes and drivers, from run to run.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, ClusterBuilder};
use tokio::time::{sleep, timeout};

use crate::{
    driver::Driver,
    nodes::Nodes,
    peers,
    plan::Plan,
    results::Figures,
    system::{Peer, System},
    usage,
    workload::Fault,
};

/// What a run may take beyond its sending and reading before it counts as stuck.
pub(crate) const SLACK: Duration = Duration::from_secs(60);
/// For a run that ends after a number of messages, not after a time.
pub(crate) const COUNTED_RUN: Duration = Duration::from_secs(600);
pub(crate) const RECEIVED_MESSAGES: u32 = 200_000;
const COLD_MESSAGES: u32 = 500_000;

pub(crate) struct Session<'a> {
    pub(crate) system: System,
    pub(crate) plan: &'a Plan,
    pub(crate) dir: PathBuf,
    free_at_start: u64,
    nodes: Option<Nodes>,
    /// Whether the nodes reach each other through relays, which only cutting them off needs.
    relayed: bool,
    /// Kept from run to run, so that its JIT stays warm.
    java_driver: Option<Driver>,
    /// The node that the last fault took down.
    down: Option<String>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(system: System, plan: &'a Plan) -> Result<Self> {
        let (dir, free_at_start) = (plan.out.join("data"), usage::free_disk_bytes(&plan.out)?);
        Ok(Self {
            system,
            plan,
            dir,
            free_at_start,
            nodes: None,
            relayed: false,
            java_driver: None,
            down: None,
        })
    }

    /// Ends the cluster if its links are not of that kind.
    pub(crate) fn use_relays(&mut self, relayed: bool) -> Result<()> {
        if std::mem::replace(&mut self.relayed, relayed) != relayed {
            self.clean_up()?;
        }
        Ok(())
    }

    /// Leaves three warm nodes running, with room on the disk and nothing left to write back.
    pub(crate) async fn prepare(&mut self) -> Result<()> {
        if usage::free_disk_bytes(&self.plan.out)? < self.free_at_start / 4 * 3 {
            self.clean_up()?;
        }
        if let (Some(nodes), Some(down)) = (&mut self.nodes, self.down.take()) {
            nodes.restart(&down).await?;
        }
        if self.nodes.is_none() && !self.system.is_limit() {
            self.clean_up()?;
            self.nodes = Some(Nodes::start(self.system, &self.dir, self.relayed).await?);
            unless_stuck(self.plan.jvm_warmup * 4 + SLACK, self.warm_up())
                .await
                .context("cannot be warmed up")?;
        }
        rustix::fs::syncfs(fs::File::open(&self.plan.out)?)?;
        Ok(())
    }

    /// Has the JIT compile both the batched paths and those of single messages.
    async fn warm_up(&mut self) -> Result<()> {
        let each = match self.system.client().filter(|_| !self.system.is_holdfast()) {
            None => return Ok(()),
            Some(Peer::Kafka | Peer::Rocketmq) => self.plan.jvm_warmup / 2,
            // Only the client runs on a JVM.
            Some(Peer::Nats | Peer::Rabbitmq) => self.plan.jvm_warmup / 10,
        };
        if self.system == System::RocketmqProxy {
            // It reads too slowly to drain a timed run.
            return self.receive_backlog(RECEIVED_MESSAGES / 4).await.map(drop);
        }
        self.load("produce --in-flight 256", each).await?;
        self.load("latency --rate 5000 --in-flight 256", each).await.map(drop)
    }

    /// Goes on with another cluster of Holdfast in place of the usual one.
    pub(crate) async fn use_cluster(&mut self, builder: ClusterBuilder) -> Result<()> {
        self.clean_up()?;
        self.nodes = Some(Nodes::Holdfast(builder.dir(&self.dir).start().await?));
        Ok(rustix::fs::syncfs(fs::File::open(&self.plan.out)?)?)
    }

    pub(crate) fn nodes(&self) -> &Nodes {
        self.nodes.as_ref().expect("they are started before each run")
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        match self.nodes() {
            Nodes::Holdfast(cluster) => cluster,
            Nodes::Peer(_) => unreachable!("scenarios apply to Holdfast alone"),
        }
    }

    /// Starts a driver, on a topic of its own unless the line names one.
    pub(crate) fn drive(&mut self, line: &str) -> Result<Driver> {
        let mut line = format!("{line} --servers {}", self.nodes().servers());
        if !line.contains("--topic ") {
            line = format!("{line} --topic bench-{:08x}", rand::random::<u32>());
        }
        let mut driver = match (self.java_driver.take(), self.system.client()) {
            (Some(driver), _) => driver,
            (None, Some(client)) => {
                Driver::java(peers::driver(client, &self.dir), &self.system.to_string())?
            }
            (None, None) => Driver::holdfast(&line)?,
        };
        driver.tell(&line)?;
        Ok(driver)
    }

    /// Runs a command that sends for a time, and adds what each message cost.
    pub(crate) async fn load(&mut self, line: &str, duration: Duration) -> Result<Figures> {
        let warmup = (duration / 5).min(Duration::from_secs(5)).as_millis();
        let mut driver = self
            .drive(&format!("{line} --warmup {warmup}ms --duration {}ms", duration.as_millis()))?;
        let (nodes, client) = (self.nodes().pids(), [driver.pid()]);
        driver.measuring().await?;
        let (began, syncs_before) = (Instant::now(), self.nodes().syncs().await?);
        let spent = || {
            [usage::cpu_seconds(&nodes), usage::cpu_seconds(&client), usage::written_bytes(&nodes)]
        };
        let before = spent();
        self.watch_disk(&mut driver).await?;
        let after = spent();
        let (seconds, syncs_after) = (began.elapsed().as_secs_f64(), self.nodes().syncs().await?);

        let mut figures = self.finish(driver).await?;
        let messages = figures["messages_per_second"] * seconds;
        figures.insert("nodes_cpu_us".into(), (after[0] - before[0]) * 1e6 / messages);
        figures.insert("client_cpu_us".into(), (after[1] - before[1]) * 1e6 / messages);
        figures.insert("written_kib".into(), (after[2] - before[2]) / 3.0 / 1024.0 / messages);
        figures.insert("peak_mib".into(), usage::peak_mib(&nodes));
        if let Some((before, after)) = syncs_before.zip(syncs_after) {
            figures.insert("messages_per_sync".into(), messages / (after - before));
        }
        Ok(figures)
    }

    pub(crate) async fn receive_backlog(&mut self, messages: u32) -> Result<Figures> {
        // RocketMQ locks a queue for each receive, so it needs several.
        let queues = if self.system.has_rocketmq_5_client() { 8 } else { 1 };
        let topic = format!("--topic bench-{:08x}", rand::random::<u32>());
        let mut line = format!(
            "produce {topic} --queues {queues} --messages {messages} --warmup 0ms --duration {}ms",
            COUNTED_RUN.as_millis()
        );
        // The Java twin reads back by receiving, where Holdfast's driver would pull.
        if self.system == System::Holdfast {
            self.drive(&format!("{line} --no-read-back"))?.report().await?;
            line = format!("consume {topic} --lease bench");
        }
        let driver = self.drive(&line)?;
        all_read(self.finish(driver).await?, messages)
    }

    pub(crate) async fn read_cold_backlog(&mut self) -> Result<Figures> {
        let topic = format!("--topic bench-{:08x}", rand::random::<u32>());
        let timing = format!("--warmup 0ms --duration {}ms", COUNTED_RUN.as_millis());
        let fill = format!("produce {topic} --messages {COLD_MESSAGES} {timing}");
        let mut driver;
        if self.system == System::Holdfast {
            self.drive(&format!("{fill} --no-read-back"))?.report().await?;
            usage::drop_from_cache(&self.dir)?;
            driver = self.drive(&format!("consume {topic}"))?;
        } else {
            driver = self.drive(&format!("{fill} --reads-when told"))?;
            driver.draining().await?;
            usage::drop_from_cache(&self.dir)?;
            driver.tell("read")?;
        }
        all_read(self.finish(driver).await?, COLD_MESSAGES)
    }

    /// Waits for the sending to end, and ends it early if the disk runs low.
    pub(crate) async fn watch_disk(&self, driver: &mut Driver) -> Result<()> {
        loop {
            match timeout(Duration::from_millis(500), driver.draining()).await {
                Ok(ended) => return ended,
                Err(_) if self.disk_is_low()? => {
                    driver.stop()?;
                    return driver.draining().await;
                }
                Err(_) => {}
            }
        }
    }

    pub(crate) fn disk_is_low(&self) -> Result<bool> {
        Ok(usage::free_disk_bytes(&self.plan.out)? < self.free_at_start / 2)
    }

    /// The driver reports only once every message is acknowledged and read, so however long the outage
    /// lasts, it shows as a gap.
    pub(crate) async fn fault(&mut self, fault: Fault) -> Result<Figures> {
        let mut driver = self.drive("failover --rate 200 --warmup 300ms --duration 120000ms")?;
        let leader = driver.measuring().await?;
        // At a random point between two heartbeats.
        sleep(Duration::from_millis(rand::random_range(100..200))).await;
        self.nodes().fail(&leader, fault).await?;
        self.down = Some(leader);
        sleep(Duration::from_millis(500)).await;
        driver.stop()?;
        self.finish(driver).await
    }

    async fn finish(&mut self, mut driver: Driver) -> Result<Figures> {
        let figures = driver.report().await?;
        self.java_driver = driver.is_reusable().then_some(driver);
        Ok(figures)
    }

    /// Stops everything and deletes the data. The logs of the last cluster are kept.
    pub(crate) fn clean_up(&mut self) -> Result<()> {
        (self.java_driver, self.nodes, self.down) = (None, None, None);
        if self.dir.exists() {
            keep_logs(&self.dir, &self.plan.out.join("logs").join(self.system.to_string()))?;
            fs::remove_dir_all(&self.dir)?;
        }
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.clean_up() {
            eprintln!("cannot clean up {}: {error:#}", self.dir.display());
        }
    }
}

pub(crate) async fn unless_stuck<T>(
    expected: Duration,
    run: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(expected + SLACK, run).await.ok().context("it was stuck")?
}

fn all_read(figures: Figures, messages: u32) -> Result<Figures> {
    let read = figures.get("read").unwrap_or_else(|| &figures["acked"]);
    ensure!(*read == f64::from(messages), "{read} of {messages} messages were received");
    Ok(figures)
}

fn keep_logs(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "log") {
            fs::rename(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
