//! Measures how long the cluster runs, and finds what has aged past its limit by that measure.
//!
//! Every node does so, since any may be the next leader, and each answers for who holds a topic back.

use std::time::Duration;

use holdfast_model::{Code, GroupName, Result, TopicName, limits::millis};
use holdfast_queue::{
    command::Command,
    rules::FORMAT,
    run_clock::RunClock,
    view::{Holders, Overdue, View},
};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::Shard;
use crate::commons::TICK;

/// The most running time that a stop of all nodes can lose, which only keeps messages longer.
const REPORT_INTERVAL_MS: u64 = millis(Duration::from_mins(5));
/// A longer gap between two looks means that the process or its machine stood still.
const LONGEST_LAP_HEARTBEATS: u32 = 60;

#[derive(Default)]
pub(crate) struct Ageing {
    stopwatch: Mutex<Stopwatch>,
    held_back: RwLock<HeldBack>,
}

#[derive(Default)]
struct HeldBack {
    holders: Holders,
    disks_are_short: bool,
}

/// How long this node has served since the last report.
#[derive(Default)]
struct Stopwatch {
    report_ms: u64,
    ran: Duration,
    last_look: Option<(Instant, u64)>,
    last_index: u64,
}

impl Stopwatch {
    /// A follower knows log time only from entries, and goes by its own clock between them. That clock runs on while
    /// log time stands still, so a new entry takes back what was counted beyond its stamp.
    fn see_entry(&mut self, index: u64, stamp_ms: u64) {
        if std::mem::replace(&mut self.last_index, index) != index {
            self.ran = self.ran.min(Duration::from_millis(stamp_ms.saturating_sub(self.report_ms)));
        }
    }

    /// `now` is by the monotonic clock and in log time, and a lap counts only as far as both have moved. While
    /// clocks are behind log time stands still, and new messages would pass for old ones once it caught up.
    fn read(&mut self, report_ms: u64, now: (Instant, u64), longest_lap: Duration) -> u64 {
        let (then, then_ms) = self.last_look.replace(now).unwrap_or(now);
        if std::mem::replace(&mut self.report_ms, report_ms) != report_ms {
            self.ran = Duration::ZERO;
        }
        let logged = Duration::from_millis(now.1.saturating_sub(then_ms.max(report_ms)));
        self.ran += (now.0 - then).min(logged).min(longest_lap);
        millis(self.ran)
    }
}

impl Ageing {
    /// Who holds back which topic, and whether sends to those topics are refused for it.
    pub(crate) fn holders(&self) -> (Holders, bool) {
        let held_back = self.held_back.read();
        (held_back.holders.clone(), held_back.disks_are_short)
    }

    pub(crate) fn holds_back(&self, group: &GroupName, topic: &TopicName) -> bool {
        self.held_back.read().holders.get(topic).is_some_and(|groups| groups.contains(group))
    }

    /// A group's own topics stay open, since its consumers need them to catch up.
    pub(crate) fn check_room_in(&self, topic: &TopicName) -> Result<()> {
        let held_back = self.held_back.read();
        let holders = held_back.holders.get(topic).filter(|_| held_back.disks_are_short);
        match holders.filter(|_| topic.owner().is_none()).and_then(|groups| groups.first()) {
            None => Ok(()),
            Some(group) => Err(Code::DiskFull.because(format_args!(
                "the disks are short of space, and group {group} holds back topic {topic}: let the group \
                 catch up, seek or delete it, or set the topic's retention"
            ))),
        }
    }
}

impl Shard {
    /// The cluster's running time, as a report would make it now.
    pub(crate) fn run_clock(&self, view: &View) -> RunClock {
        view.clock.clone().advanced(self.ran_ms(view), self.replica.cluster_time_ms())
    }

    /// What must go before any command that apply judges by the running time.
    pub(crate) fn report_of_running_time(&self, view: &View) -> Command {
        let ran_ms = self.ran_ms(view);
        Command::ReportRunningTime {
            span_ms: view.clock.as_of_ms..self.replica.cluster_time_ms(),
            ran_ms,
        }
    }

    /// Brings the list of holders up to date, and returns what a leader should propose, in order.
    pub(crate) fn review_ages(&self, disks_are_short: impl FnOnce() -> bool) -> Vec<Command> {
        let may_matter = !self.ageing.held_back.read().holders.is_empty();
        let disks_are_short = may_matter && disks_are_short();
        let (view, now_ms) = (self.view(), self.replica.cluster_time_ms());
        let (since_ms, ran_ms) = (view.clock.as_of_ms, self.ran_ms(&view));
        let report = self.report_of_running_time(&view);
        if view.totals.format < FORMAT {
            // Any entry will bring the tables up to date.
            return (view.totals.last_id > 0).then_some(report).into_iter().collect();
        }
        let clock = view.clock.clone().advanced(ran_ms, now_ms);
        let Overdue { trims, holders } = view.overdue(&clock, disks_are_short);
        *self.ageing.held_back.write() = HeldBack { holders, disks_are_short };

        let mut due: Vec<_> = trims.chunks(16).map(|trims| Command::Trim(trims.to_vec())).collect();
        // A pause that is not reported moves along with the present, and nothing would age.
        let is_stale =
            view.clock.has_paused(ran_ms, now_ms) || now_ms >= since_ms + REPORT_INTERVAL_MS;
        if !due.is_empty() || is_stale && has_anything_to_age(&view) {
            due.insert(0, report);
        }
        due
    }

    fn ran_ms(&self, view: &View) -> u64 {
        let longest_lap = match self.is_serving() {
            true => (self.commons.config.raft.heartbeat * LONGEST_LAP_HEARTBEATS).max(2 * TICK),
            false => Duration::ZERO,
        };
        let now_ms = self.replica.cluster_time_ms().max(view.log_time_ms);
        let mut stopwatch = self.ageing.stopwatch.lock();
        stopwatch.see_entry(view.log_index, view.log_time_ms);
        stopwatch.read(view.clock.as_of_ms, (Instant::now(), now_ms), longest_lap)
    }
}

fn has_anything_to_age(view: &View) -> bool {
    view.totals.halves > 0 || view.topics.values().any(|topic| view.extent(topic.id).0.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stopwatch_counts_only_what_the_node_saw_the_cluster_run() {
        let (start, mut stopwatch) = (Instant::now(), Stopwatch::default());
        for (case, second, log_second, report_ms, is_serving, want) in [
            ("the first look", 0, 10, 7000, true, 0),
            ("serving", 1, 11, 7000, true, 1000),
            ("without a quorum", 2, 12, 7000, false, 1000),
            ("frozen", 900, 910, 7000, true, 3000),
            ("clocks are behind", 901, 910, 7000, true, 3000),
            ("clocks jump ahead", 902, 5000, 7000, true, 4000),
            ("a report was applied", 903, 5001, 5_000_700, true, 300),
            ("serving since", 904, 5002, 5_000_700, true, 1300),
        ] {
            let now = (start + Duration::from_secs(second), log_second * 1000);
            let longest_lap = Duration::from_secs(2) * is_serving.into();
            assert_eq!(stopwatch.read(report_ms, now, longest_lap), want, "{case}");
        }
    }

    #[test]
    fn a_follower_does_not_count_the_time_for_which_stamps_stood_still() {
        let (start, mut stopwatch) = (Instant::now(), Stopwatch::default());
        for (case, second, index, stamp_second, want) in [
            ("the first look", 10, 1, 10, 0),
            ("idle", 11, 1, 10, 1000),
            ("still idle", 12, 1, 10, 2000),
            ("an entry in time", 13, 2, 13, 3000),
            ("most clocks are behind", 14, 3, 13, 4000),
            ("and stay so", 15, 4, 13, 4000),
            ("for long", 16, 5, 13, 4000),
        ] {
            stopwatch.see_entry(index, stamp_second * 1000);
            let now = (start + Duration::from_secs(second), second * 1000);
            assert_eq!(stopwatch.read(10_000, now, Duration::from_secs(2)), want, "{case}");
        }
    }
}
