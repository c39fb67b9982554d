//! Finds messages by offset id, key or id.

use holdfast_broker::{Code, Locator, Result, Stored};

use super::{
    dispatch::Call,
    wire::{Command, code::reply, record::Record},
};

/// The most messages that a query reads.
const CANDIDATES: usize = 1024;

pub(super) async fn view(call: Call) -> Result<Command> {
    Ok(Command::success().with_body(record_at(&call, call.locator("offset")?).await?))
}

/// Finds a message that has no offset yet too, as RocketMQ does.
pub(super) async fn record_at(call: &Call, locator: Locator) -> Result<Vec<u8>> {
    let (stored, is_pending) = match call.session.find_by_locator(locator).await {
        Err(error) if error.code == Code::NotFound => {
            match call.session.find_pending(locator).await {
                // It may have taken its offset between the two.
                Err(error) if error.code == Code::NotFound => {
                    (call.session.find_by_locator(locator).await?, false)
                }
                pending => (pending?, true),
            }
        }
        stored => (stored?, false),
    };
    let mut record = Record::new(&stored, &stored.sent_to, call.client.master_host().await);
    record.history.is_pending = is_pending;
    let mut body = Vec::new();
    record.write(&mut body);
    Ok(body)
}

pub(super) async fn query(call: Call) -> Result<Command> {
    let (topic, fields, client) = (call.topic()?, &call.request.fields, &call.client);
    let (key, max_messages) = (fields.text("key")?, fields.number::<usize>("maxNum")?);
    let (begin, end) =
        (fields.number::<i64>("beginTimestamp")?, fields.number::<i64>("endTimestamp")?);
    let period = begin.max(0).cast_unsigned()..=end.max(0).cast_unsigned();
    // RocketMQ keeps ids and keys in one index, and the search for a trace relies on finding either.
    let (by_id, mut found) = (fields.boolean("_UNIQUE_KEY_QUERY") == Some(true), Vec::new());
    if !by_id {
        let most = max_messages.clamp(1, CANDIDATES);
        found = call.session.find_newest_by_key(&topic, key, period.clone(), most).await?;
    }
    if found.is_empty() {
        found = call.session.find_by_id(&topic, key, CANDIDATES).await?;
        found.retain(|stored| period.contains(&stored.stored_at_ms));
        found.reverse();
    }
    found.truncate(max_messages);

    let (store_host, topology) = (client.master_host().await, client.node.topologies.current());
    // By locator, so that the nodes agree on their shares though a message arrives between their answers.
    let is_own = |stored: &Stored| {
        topology.has_share(crc32fast::hash(&stored.locator.to_i64().to_be_bytes()) as usize)
    };
    let mut body = Vec::new();
    // Of those found by id, clients keep only one. So each node gives all, and a stale route misses nothing.
    for stored in found.iter().filter(|stored| by_id || is_own(stored)) {
        Record::new(stored, &topic, store_host).write(&mut body);
    }
    let code = if body.is_empty() { reply::NOT_FOUND } else { reply::SUCCESS };
    Ok(Command::reply(code)
        .with("indexLastUpdateTimestamp", client.node.broker.replica().cluster_time_ms())
        .with("indexLastUpdatePhyoffset", 0)
        .with_body(body))
}
