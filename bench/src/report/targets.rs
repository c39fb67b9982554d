//! What Holdfast aims for, as ratios within one run.

use clap::ValueEnum;

use super::{ACK_GAP, DELIVERY_GAP, RATE, Table, number};
use crate::{
    memory::{self, Load},
    mirror::{FOLLOWED_PER_SECOND, Origin},
    shapes::{self, Shape},
    stock_cases::{self, Mishap, Stock},
    system::System::{self, *},
    workload::Workload::{self, *},
};

const HEARTBEAT_MS: f64 = 50.0;

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}
use Bound::{AtLeast, AtMost};

struct Judge<'a> {
    table: Table<'a>,
    rows: String,
}

impl Judge<'_> {
    fn own(&self, workload: Workload, name: &str) -> Option<f64> {
        self.table.median(Holdfast, workload, name)
    }

    fn row(&mut self, what: &str, bound: Bound, measured: Option<f64>) {
        let (target, met) = match bound {
            AtLeast(limit) => (format!("≥ {}", number(limit)), measured.map(|it| it >= limit)),
            AtMost(limit) => (format!("≤ {}", number(limit)), measured.map(|it| it <= limit)),
        };
        let verdict = met.map_or("not measured", |met| if met { "met" } else { "**missed**" });
        let measured = measured.map(number).unwrap_or_default();
        self.rows += &format!("| {what} | {target} | {measured} | {verdict} |\n");
    }

    fn ratio(&mut self, what: &str, bound: Bound, over: Option<f64>, under: Option<f64>) {
        self.row(what, bound, over.zip(under).map(|(over, under)| over / under));
    }

    /// Holdfast over the best of these peers, all of which must have been measured.
    fn against(&mut self, what: &str, bound: Bound, figure: (Workload, &str), peers: &[System]) {
        let best = match bound {
            AtLeast(_) => f64::max,
            AtMost(_) => f64::min,
        };
        let theirs: Option<Vec<_>> =
            peers.iter().map(|&peer| self.table.median(peer, figure.0, figure.1)).collect();
        let theirs = theirs.and_then(|all| all.into_iter().reduce(best));
        let whom = if let [peer] = peers { peer.label() } else { "the best peer that fsyncs" };
        self.ratio(&format!("{what} ÷ {whom}"), bound, self.own(figure.0, figure.1), theirs);
    }

    /// One figure of a workload over another of the same.
    fn within(&mut self, what: &str, bound: Bound, workload: Workload, [over, under]: [&str; 2]) {
        self.ratio(what, bound, self.own(workload, over), self.own(workload, under));
    }

    fn throughput(&mut self) {
        let (one_queue, read) = ((OneQueue, RATE), "read_per_second");
        self.against("1 KiB, 1 queue", AtLeast(1.7), one_queue, System::FSYNC_PEERS);
        for (peer, factor) in [(Kafka, 1.1), (PlainFiles, 0.6), (BareRocksdb, 0.6)] {
            self.against("1 KiB, 1 queue", AtLeast(factor), one_queue, &[peer]);
        }
        self.row("Bytes written for each byte", AtMost(1.2), self.own(OneQueue, "written_kib"));
        self.against("1 KiB, 8 queues", AtLeast(1.0), (EightQueues, RATE), System::FSYNC_PEERS);
        for (what, workload) in [("1 KiB, 1 queue", OneQueue), ("1 KiB, 8 queues", EightQueues)] {
            for (peer, factor) in [(Rabbitmq, 4.0), (Rocketmq, 2.0), (Nats, 1.0)] {
                self.against(what, AtLeast(factor), (workload, RATE), &[peer]);
            }
        }
        self.against("100 B", AtLeast(1.9), (Small, RATE), System::FSYNC_PEERS);
        self.against("256 waiting senders", AtLeast(1.8), (Senders, RATE), System::FSYNC_PEERS);
        let (classic, grpc) = ([HoldfastClassic, Rocketmq], [HoldfastGrpc, RocketmqProxy]);
        for (what, factor, systems, workload, name) in [
            ("Java client, 64 threads", 1.6, classic, Threads, RATE),
            ("Java client, batching", 1.5, classic, OneQueue, RATE),
            ("Java client, push consumer", 1.5, classic, OneQueue, read),
            ("RocketMQ 5 client, 64 threads", 1.5, grpc, Threads, RATE),
            ("RocketMQ 5 client, receive plus ack", 1.5, grpc, Receive, read),
        ] {
            let [ours, theirs] = systems.map(|it| self.table.median(it, workload, name));
            self.ratio(&format!("{what} ÷ RocketMQ"), AtLeast(factor), ours, theirs);
        }
        for (what, workload) in
            [("Backlog read", OneQueue), ("Backlog read, uncached", ColdBacklog)]
        {
            self.against(what, AtLeast(1.0), (workload, read), &[KafkaFsync]);
        }
        self.within("Backlog read ÷ produce rate", AtLeast(2.0), OneQueue, [read, RATE]);
        self.against("Receive plus ack", AtLeast(1.0), (Receive, read), &[Rabbitmq]);
        let tenfold = ["per_second_with_1000", "per_second_with_100"];
        self.within("1,000 topics ÷ 100", AtLeast(0.85), Topics, tenfold);
        self.within("1,000 connections ÷ 100", AtLeast(0.85), Connections, tenfold);
        let stored = ["per_second_with_all", "per_second_with_a_tenth"];
        self.within("Ten times the stored data ÷ before", AtLeast(0.8), Stored, stored);
    }

    fn latency(&mut self) {
        let peers = System::FSYNC_PEERS;
        self.against("Latency p50 at 200/s", AtMost(0.7), (LatencyLow, "p50_ms"), peers);
        self.against("Latency p99 at 200/s", AtMost(0.6), (LatencyLow, "p99_ms"), peers);
        self.against("Latency p50 at 5,000/s", AtMost(0.6), (LatencyHigh, "p50_ms"), peers);
        self.against("Latency p99 at 5,000/s", AtMost(0.5), (LatencyHigh, "p99_ms"), peers);
        for (rate, leader, follower) in
            [("200/s", LatencyLow, FollowerLow), ("5,000/s", LatencyHigh, FollowerHigh)]
        {
            let what = format!("Latency p50 at {rate}, on a follower ÷ on the leader");
            self.ratio(
                &what,
                AtMost(1.3),
                self.own(follower, "p50_ms"),
                self.own(leader, "p50_ms"),
            );
        }
        let p99 = ["p99_ms_beside", "p99_ms_alone"];
        self.within("Latency p99 beside a backlog reader ÷ alone", AtMost(2.0), Backlog, p99);
        for (what, beside) in [
            ("single sends", "singles_p99_ms"),
            ("batches", "batches_p99_ms"),
            ("50 MB/s", "heavy_p99_ms"),
        ] {
            let what = format!("Latency p99 beside a flood of {what} ÷ alone");
            self.within(&what, AtMost(2.0), Flood, [beside, "alone_p99_ms"]);
        }
    }

    fn failover(&mut self) {
        for (fault, workload, factor) in [("killed", Kill, 1.0), ("frozen", Freeze, 0.15)] {
            for (what, name) in [("acks", ACK_GAP), ("deliveries", DELIVERY_GAP)] {
                let what = format!("Leader {fault}: gap in {what}");
                self.against(&what, AtMost(factor), (workload, name), System::FSYNC_PEERS);
            }
        }
        for (what, name) in [("acks", ACK_GAP), ("deliveries", DELIVERY_GAP)] {
            // To its followers, a leader that is cut off is one that is frozen.
            let frozen =
                System::FSYNC_PEERS.iter().map(|&peer| self.table.median(peer, Freeze, name));
            let best =
                frozen.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().reduce(f64::min));
            let what = format!("Leader cut off: gap in {what} ÷ the best peer's when frozen");
            self.ratio(&what, AtMost(0.15), self.own(CutOff, name), best);
        }
        let heartbeats = self.own(Freeze, ACK_GAP).map(|ms| ms / HEARTBEAT_MS);
        self.row("Leader frozen: gap in acks, in heartbeats", AtMost(8.0), heartbeats);
        let (stopped, killed) = (self.own(Terminate, ACK_GAP), self.own(Kill, ACK_GAP));
        self.ratio("SIGTERM: gap in acks ÷ that of a kill", AtMost(1.0), stopped, killed);
        let failed = self.table.values(Holdfast, Terminate, "failed").last().copied();
        self.row("SIGTERM: failed sends in the worst run", AtMost(0.0), failed);
        for (what, client, mishap, name) in [
            ("Java 4 push consumer, node killed", Stock::Java4, Mishap::Kill, "consumer_pause_s"),
            ("Java 5 push consumer, node killed", Stock::Java5, Mishap::Kill, "consumer_pause_s"),
            ("Java gRPC sends, node frozen", Stock::GrpcJava, Mishap::Freeze, "plain_pause_s"),
            ("Java gRPC FIFO sends, node frozen", Stock::GrpcJava, Mishap::Freeze, "keyed_pause_s"),
            (
                "Java gRPC consumer, node frozen",
                Stock::GrpcJava,
                Mishap::Freeze,
                "consumer_pause_s",
            ),
        ] {
            let name = stock_cases::figure(client, mishap, name);
            let worst = self.table.values(HoldfastClassic, StockClients, &name).pop();
            self.row(&format!("{what}: seconds in the worst run"), AtMost(5.0), worst);
        }
    }

    /// Each figure at its worst, over all loads and runs.
    fn memory(&mut self) {
        for (what, limit, name) in [
            ("Memory: peak MiB of a node", memory::LIMIT_MIB as f64, "peak_mib"),
            ("Memory: kills", 0.0, "kills"),
            ("Memory: elections", 0.0, "elections"),
            ("Memory: failed small sends", 0.0, "small_failed"),
        ] {
            let worst = |&load: &Load| {
                self.table.values(Holdfast, Memory, &memory::figure(load, name)).pop()
            };
            let all: Option<Vec<_>> = Load::value_variants().iter().map(worst).collect();
            self.row(what, AtMost(limit), all.and_then(|all| all.into_iter().reduce(f64::max)));
        }
    }

    fn shapes(&mut self) {
        for (shape, cost) in
            Shape::ALL.into_iter().flat_map(|it| shapes::COSTS.map(|cost| (it, cost)))
        {
            let [large, small] = [true, false].map(|is_tenfold| shape.figure(cost, is_tenfold));
            let what = format!("CPU of `{cost}` with `{shape}`");
            if shape != Shape::Plain {
                let plain = Shape::Plain.figure(cost, true);
                self.within(&format!("{what} ÷ `plain`"), AtMost(2.0), Shapes, [&large, &plain]);
            }
            self.within(
                &format!("{what}, ten times the size ÷ before"),
                AtMost(1.2),
                Shapes,
                [&large, &small],
            );
        }
        let idle = ["stuck-key.idle_cpu_percent_after", "stuck-key.idle_cpu_percent_before"];
        self.within("Idle CPU behind a stuck key ÷ before", AtMost(2.0), Shapes, idle);
    }

    fn mirror(&mut self, origin: Origin) {
        let table = self.table;
        let own = |name| table.median(Holdfast, Mirror, &origin.figure(name));
        let what = |what| format!("Mirror from {}: {what}", origin.label());
        for (row, write_rate) in [
            ("copying ÷ the slower of reading and writing", "written_with_ids_per_second"),
            ("the same, against writes without ids", "written_per_second"),
        ] {
            let rates = own("read_per_second").zip(own(write_rate));
            let slower = rates.map(|(read, written)| read.min(written));
            self.ratio(&what(row), AtLeast(0.7), own("copied_per_second"), slower);
        }
        // A lag counts only if the source took the load.
        let (sent, offered) = (own("followed_per_second"), Some(FOLLOWED_PER_SECOND.into()));
        self.ratio(&what("rate followed ÷ 5,000/s"), AtLeast(0.98), sent, offered);
        self.row(&what("lag p99, ms"), AtMost(1000.0), own("lag_p99_ms"));
        let worst = table.values(Holdfast, Mirror, &origin.figure("lag_max_ms")).pop();
        self.row(&what("longest lag in the worst run, ms"), AtMost(1000.0), worst);
        let memory = what("peak memory with ten times the backlog ÷ before");
        self.ratio(&memory, AtMost(1.1), own("peak_mib_with_all"), own("peak_mib_with_a_tenth"));
    }

    fn scaling(&mut self) {
        for (what, figure) in [("CPU", "busiest_cpu_us"), ("Bytes", "busiest_bytes")] {
            let what = format!("{what} for each message on the busiest node, 9 nodes ÷ 3");
            self.within(
                &what,
                AtMost(0.45),
                ScaleOut,
                [&format!("9.{figure}"), &format!("3.{figure}")],
            );
        }
        for (nodes, factor) in [(6, 1.7), (9, 2.4)] {
            let figures = [&*format!("{nodes}.capped_per_second"), "3.capped_per_second"];
            self.within(&format!("Capped nodes, {nodes} ÷ 3"), AtLeast(factor), ScaleOut, figures);
        }
        for (what, bound, figure) in [
            ("1 topic", AtLeast(0.9), "one_topic"),
            ("100 topics", AtLeast(0.9), "100_topics"),
            ("p50", AtMost(1.1), "p50_ms"),
        ] {
            let figures = [&*format!("default.{figure}"), &format!("one.{figure}")];
            self.within(&format!("Default shards ÷ one, {what}"), bound, Shards, figures);
        }
        self.row(
            "100 idle replicas, % of a core",
            AtMost(5.0),
            self.own(IdleShards, "cpu_percent"),
        );
        self.row("100 idle replicas, MiB", AtMost(100.0), self.own(IdleShards, "mib"));
        for (fault, factor) in [("killed", 2.0), ("frozen", 1.0)] {
            let figures = [&*format!("30.{fault}_ms"), &format!("1.{fault}_ms")];
            self.within(
                &format!("Gap in acks, a leader of 30 shards {fault} ÷ of one"),
                AtMost(factor),
                ShardFailover,
                figures,
            );
        }
        self.row("Sends that fail while nodes are added", AtMost(0.0), self.own(Growth, "failed"));
        self.row(
            "A node's share afterwards, % off the mean",
            AtMost(20.0),
            self.own(Growth, "share_off_percent"),
        );
        self.within(
            "p99 meanwhile ÷ before",
            AtMost(2.0),
            Growth,
            ["p99_ms_during", "p99_ms_before"],
        );
    }

    fn alone(&mut self) {
        for (what, bound, workload, name) in [
            ("Soak: elections", AtMost(0.0), Soak, "elections"),
            ("Soak: peak MiB of a node", AtMost(300.0), Soak, "peak_mib"),
            ("Idle node: MiB", AtMost(35.0), Stored, "idle_mib"),
            ("Held pulls: KiB each", AtMost(3.0), Holds, "kib_per_pull"),
            ("Held pulls: % of a core", AtMost(2.0), Holds, "idle_cpu_percent"),
            ("Held pulls: woken on other queues", AtMost(0.0), Holds, "woken_elsewhere"),
            ("Quiet topic: % fewer empty replies", AtLeast(90.0), Quiet, "percent_fewer"),
            ("100,000 due at once: ms until the last", AtMost(3000.0), Delays, "last_late_ms"),
            ("A million pending: peak MiB of a node", AtMost(300.0), Delays, "peak_mib"),
            ("Catch-up: peak MiB of the node", AtMost(300.0), CatchUp, "peak_mib"),
        ] {
            self.row(what, bound, self.own(workload, name));
        }
        let (fetched, produced) = (self.own(CatchUp, RATE), self.own(OneQueue, RATE));
        self.ratio("Catch-up ÷ produce rate", AtLeast(0.5), fetched, produced);
        let rate = ["last_third_per_second", "first_third_per_second"];
        self.within("Soak: rate in the last third ÷ the first", AtLeast(0.9), Soak, rate);
        let disk = ["disk_mib_last_third", "disk_mib_middle_third"];
        self.within("Soak: disk in the last third ÷ the middle", AtMost(1.1), Soak, disk);
        let start = ["start_ms_with_all", "start_ms_with_a_tenth"];
        self.within("Start time with ten times the data ÷ before", AtMost(1.5), Stored, start);
        let poll = ["empty_poll_ms_after", "empty_poll_ms_before"];
        self.within("Empty poll after the leases ÷ before", AtMost(2.0), Leases, poll);
        let idle = ["idle_cpu_percent_after", "idle_cpu_percent_before"];
        self.within("Idle CPU after the leases ÷ before", AtMost(2.0), Leases, idle);
    }
}

pub(super) fn judge(table: Table) -> String {
    let rows = "| What | Target | Measured | |\n|---|---:|---:|---|\n".to_owned();
    let mut judge = Judge { table, rows };
    judge.throughput();
    judge.latency();
    judge.failover();
    judge.scaling();
    judge.alone();
    judge.shapes();
    judge.memory();
    Origin::ALL.into_iter().for_each(|origin| judge.mirror(origin));
    judge.rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Record, figures};

    fn verdict(rates: &[(System, f64)]) -> String {
        let record = |&(system, rate)| Record {
            system,
            workload: Some(Small),
            figures: figures([(RATE, rate)]),
            error: None,
        };
        let text = judge(Table(&rates.iter().map(record).collect::<Vec<_>>()));
        text.lines().find(|line| line.starts_with("| 100 B")).unwrap().to_owned()
    }

    #[test]
    fn a_target_is_met_only_against_every_peer() {
        let most = [(Holdfast, 100.0), (Rocketmq, 10.0), (Rabbitmq, 10.0), (NatsFsync, 10.0)];
        let with_kafka = |rate| verdict(&[&most[..], &[(KafkaFsync, rate)]].concat());
        assert!(verdict(&most).ends_with("| not measured |"));
        assert!(with_kafka(50.0).ends_with("| 2 | met |"));
        assert!(with_kafka(200.0).ends_with("| 0.50 | **missed** |"));
    }
}
