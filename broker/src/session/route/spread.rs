//! Splits a send to a topic that is spread over shards, and joins the answers.

use holdfast_model::{Code, Outgoing, Result, Sent, text_hash};
use holdfast_queue::tables::TopicRow;

use crate::session::SendRequest;

/// One shard's part, with the position of each of its messages in the whole request.
type Part = (SendRequest, Vec<usize>);

/// A part for each shard that gets one. `open` tells which can be reached.
///
/// A repeat must reach the shard that knows it, so only what nothing would know again goes by `chance`. And each shard
/// takes only a producer's next number, so a numbered request goes to all, be it without messages.
pub(super) fn split(
    mut request: SendRequest,
    topic: TopicRow,
    open: &[bool],
    chance: u64,
) -> Vec<Option<Part>> {
    let messages = std::mem::take(&mut request.messages);
    let writable = open.len().min(topic.layout().write_queues as usize);
    let among =
        |count: usize, number: u64| usize::try_from(number % count as u64).expect("below a usize");
    let anywhere = match request.sequence {
        Some(sequence) => among(writable, sequence.producer.wrapping_add(sequence.number)),
        None => {
            let mut in_turn = (0..writable).cycle().skip(among(writable, chance)).take(writable);
            in_turn.find(|part| open[*part]).unwrap_or(0)
        }
    };
    // A repeat that is split otherwise must not be answered as the first one was. So to the shards it is another producer's.
    let split_by = || format!("{} {} {writable}", topic.edition.id, topic.key_queues());
    request.sequence.iter_mut().for_each(|it| it.producer ^= text_hash(&split_by()));
    let mut parts = vec![(request, Vec::new()); open.len()];
    for (position, Outgoing { message, queue, visibility }) in messages.into_iter().enumerate() {
        let of_key = || {
            (!message.order_key.is_empty())
                .then(|| topic.queue_of_key(text_hash(&message.order_key)))
        };
        let part = match queue.or_else(of_key) {
            Some(queue) => queue.0 as usize % open.len(),
            None if message.id.is_empty() => anywhere,
            None => among(writable, text_hash(&message.id)),
        };
        parts[part].0.messages.push(Outgoing { message, queue, visibility });
        parts[part].1.push(position);
    }
    parts
        .into_iter()
        .map(|part| (!part.1.is_empty() || part.0.sequence.is_some()).then_some(part))
        .collect()
}

pub(super) fn join(parts: Vec<(Result<Vec<Sent>>, Vec<usize>)>) -> Result<Vec<Sent>> {
    let may_have_stored = parts
        .iter()
        .any(|(it, _)| it.as_ref().err().is_none_or(|it| it.code == Code::OutcomeUnknown));
    let mut all = Vec::new();
    for (sent, positions) in parts {
        match sent {
            Ok(sent) if sent.len() == positions.len() => {
                all.extend(positions.into_iter().zip(sent))
            }
            Ok(_) => {
                return Err(Code::OutcomeUnknown
                    .because("the request was split otherwise when it was first stored"));
            }
            Err(error) if may_have_stored && error.code != Code::OutcomeUnknown => {
                return Err(Code::OutcomeUnknown.because(format_args!(
                    "other shards may have stored their parts, and one did not: {error}"
                )));
            }
            Err(error) => return Err(error),
        }
    }
    all.sort_unstable_by_key(|(position, _)| *position);
    Ok(all.into_iter().map(|(_, sent)| sent).collect())
}

#[cfg(test)]
mod tests {
    use holdfast_model::{
        Locator, Message, Offset, Outcome, QueueId, Sequence, TopicId, TopicName,
    };
    use holdfast_queue::catalog::Edition;

    use super::*;

    fn positions(
        messages: &[(&str, &str, Option<u32>)],
        sequence: Option<Sequence>,
        open: &[bool],
        chance: u64,
    ) -> Vec<Option<Vec<usize>>> {
        let outgoing = |(id, key, queue): &(&str, &str, Option<u32>)| Outgoing {
            message: Message { id: (*id).into(), order_key: (*key).into(), ..Message::default() },
            queue: queue.map(QueueId),
            ..Outgoing::default()
        };
        let request =
            SendRequest::new(TopicName::new("t").unwrap(), messages.iter().map(outgoing).collect());
        let parts =
            split(SendRequest { sequence, ..request }, TopicRow::new(TopicId(1), 6), open, chance);
        parts.into_iter().map(|part| Some(part?.1)).collect()
    }

    #[test]
    fn what_can_be_known_again_goes_to_one_shard_whatever_is_open() {
        let messages = [("a", "", None), ("", "key", None), ("b", "", Some(4))];
        let first = positions(&messages, None, &[true; 3], 0);
        assert!(first[1].as_ref().unwrap().contains(&2));
        for chance in 1..6 {
            assert_eq!(positions(&messages, None, &[false, true, false], chance), first);
        }
    }

    #[test]
    fn the_rest_stays_together_on_an_open_shard() {
        for chance in 0..6 {
            assert_eq!(
                positions(&[("", "", None); 2], None, &[false, false, true], chance),
                [None, None, Some(vec![0, 1])]
            );
        }
    }

    #[test]
    fn every_shard_sees_each_number_of_a_producer() {
        let sequence = Some(Sequence { producer: 1, epoch: 0, number: 3 });
        assert_eq!(
            positions(&[("", "", None)], sequence, &[true; 3], 0),
            [Some(vec![]), Some(vec![0]), Some(vec![])]
        );
    }

    #[test]
    fn a_request_that_is_split_otherwise_is_no_repeat() {
        let producer = |topic| {
            let request = SendRequest::new(TopicName::new("t").unwrap(), Vec::new());
            let sequence = Some(Sequence { producer: 1, epoch: 0, number: 3 });
            let part = split(SendRequest { sequence, ..request }, topic, &[true; 3], 0).remove(0);
            part.unwrap().0.sequence.unwrap().producer
        };
        let topic = TopicRow::new(TopicId(1), 6);
        let edition = |id, version| TopicRow { edition: Edition { id, version }, ..topic };
        assert_eq!(producer(topic), producer(TopicRow { queues: 9, ..edition(0, 7) }));
        assert_ne!(producer(topic), producer(TopicRow { write_queues: 4, ..topic }));
        assert_ne!(producer(topic), producer(edition(7, 7)));
    }

    #[test]
    fn a_refusal_is_passed_on_only_if_nothing_was_stored() {
        let sent = |id: &str| Sent {
            id: id.into(),
            queue: QueueId(0),
            locator: Locator::default(),
            outcome: Outcome::Queued(Offset(0)),
            duplicate: false,
        };
        let refused = || (Err(Code::DiskFull.because("full")), vec![1]);
        assert_eq!(join(vec![refused(), refused()]).unwrap_err().code, Code::DiskFull);
        assert_eq!(
            join(vec![refused(), (Ok(vec![sent("a")]), vec![0])]).unwrap_err().code,
            Code::OutcomeUnknown
        );
        let whole = join(vec![
            (Ok(vec![sent("b")]), vec![1]),
            (Ok(vec![sent("a"), sent("c")]), vec![0, 2]),
        ]);
        assert_eq!(whole.unwrap(), ["a", "b", "c"].map(sent));
    }
}
