//! Whether a run did enough for the absence of anomalies to mean something.

use super::storage::final_reads;
use crate::history::{Call, History, Op, Reply, Topic};

/// Each workload must have written, and have read, at least this much before the final reads.
const ENOUGH: usize = 10;

pub(super) fn shortfalls(history: &History) -> Vec<String> {
    if !history.ended {
        return vec!["the run did not reach its end".to_owned()];
    }
    let mut shortfalls = Vec::new();
    if history.faults.iter().all(|fault| fault.evidence.is_none()) {
        shortfalls.push("no fault took effect".to_owned());
    }
    if history.setup.workloads.is_empty() {
        shortfalls.push("no workload ran".to_owned());
    }
    for &workload in &history.setup.workloads {
        let topic = workload.topics()[0];
        let (writes, reads) = total_work(history, topic);
        if writes.min(reads) < ENOUGH {
            shortfalls.push(format!(
                "too little succeeded in workload {workload}: {writes} writes and {reads} reads"
            ));
        }
        if topic.has_final_read() && final_reads(history).all(|(read, _)| read != topic) {
            shortfalls.push(format!("workload {workload} has no final read"));
        }
    }
    shortfalls
}

pub(crate) fn enough_succeeded(history: &History) -> bool {
    let mut totals =
        history.setup.workloads.iter().map(|workload| total_work(history, workload.topics()[0]));
    totals.all(|(writes, reads)| writes.min(reads) >= ENOUGH)
}

fn total_work(history: &History, topic: Topic) -> (usize, usize) {
    let succeeded = history.ops.iter().filter(|op| op.is_ok());
    succeeded.map(|op| work(op, topic)).fold((0, 0), |sum, op| (sum.0 + op.0, sum.1 + op.1))
}

/// How many writes and reads of `topic` the operation stands for.
fn work(op: &Op, topic: Topic) -> (usize, usize) {
    match op.call {
        Call::CommitOffset { .. } if topic == Topic::Offsets => (1, 0),
        Call::GetOffset { .. } if topic == Topic::Offsets => (0, 1),
        Call::SendAgeing if topic == Topic::Ageing => (1, 0),
        // Only a look after retention has begun can find it wrong.
        Call::GetOldest if topic == Topic::Ageing => {
            (0, (op.reply() != Some(&Reply::Offset(Some(0)))).into())
        }
        Call::ReceiveAnew if topic == Topic::Anew => (1, 1),
        call if call.topic() != Some(topic) => (0, 0),
        Call::Send { .. } => (1, 0),
        Call::ReadAll { .. } => (0, 0),
        _ => (0, op.messages().len()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::super::{Verdict, check};
    use super::*;
    use crate::history::FaultWindow;
    use crate::history::Workload;
    use crate::schedule::FaultKind;

    fn run(sends: u64, evidence: Option<&str>) -> History {
        let values: Vec<u64> = (0..sends).collect();
        let example = values
            .iter()
            .fold(Example::new(Topic::Log), |e, &v| e.send(v, stored(v)).poll(v, &[(v, v)]));
        let mut history = example.ends_with(&values).history;
        history.setup.workloads = vec![Workload::Log];
        let evidence = evidence.map(str::to_owned);
        history.faults.push(FaultWindow {
            kind: FaultKind::Kill,
            detail: String::new(),
            start: 0,
            end: 1,
            evidence,
        });
        history
    }

    #[test]
    fn a_run_that_proves_little_is_not_valid() {
        let mut unread = run(10, Some("killed"));
        unread.ops.pop();
        for (case, history, want) in [
            ("enough of everything", run(10, Some("killed")), Verdict::Valid),
            ("too few successes", run(9, Some("killed")), Verdict::Inconclusive),
            ("a fault without effect", run(10, None), Verdict::Inconclusive),
            (
                "cut short",
                History { ended: false, ..run(10, Some("killed")) },
                Verdict::Inconclusive,
            ),
            ("no final read", unread, Verdict::Inconclusive),
            ("empty", History::default(), Verdict::Inconclusive),
        ] {
            assert_eq!(check(&history).verdict(), want, "{case}");
        }
    }
}
