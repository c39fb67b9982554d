//! Finds messages by offset id, key or id.

use holdfast_broker::{Result, limits};

use super::{
    dispatch::Call,
    wire::{Command, code::reply, record::Record},
};

/// Messages with the key that are read to find those of the right time.
const CANDIDATES: usize = 1024;

pub(super) async fn view(call: Call) -> Result<Command> {
    let room = call.client.room_for(limits::BODY_BYTES).await;
    let stored = call.session.find_by_locator(call.locator("offset")?).await?;
    let mut body = Vec::new();
    Record::new(&stored, &stored.sent_to, call.client.store_host).write(&mut body);
    Ok(Command::success().with_body(room.fill(body)))
}

pub(super) async fn query(call: Call) -> Result<Command> {
    let (topic, fields, client) = (call.topic()?, &call.request.fields, &call.client);
    let (key, max_messages) = (fields.text("key")?, fields.number("maxNum")?);
    let period = fields.number::<i64>("beginTimestamp")?..=fields.number("endTimestamp")?;
    let room = client.room_for(limits::BODY_BYTES).await;
    // RocketMQ keeps ids and keys in one index, and the search for a trace relies on finding either.
    let (by_id, mut found) = (fields.boolean("_UNIQUE_KEY_QUERY") == Some(true), Vec::new());
    if !by_id {
        found = call.session.find_by_key(&topic, key, CANDIDATES).await?;
    }
    if found.is_empty() {
        found = call.session.find_by_id(&topic, key, CANDIDATES).await?;
    }
    found.retain(|stored| period.contains(&stored.stored_at_ms.cast_signed()));

    let topology = client.node.topologies.current();
    let newest = found.iter().enumerate().rev().take(max_messages);
    let mut body = Vec::new();
    // Of those found by id, clients keep only one. So each node gives all, and a stale route misses nothing.
    for (_, stored) in newest.filter(|(number, _)| by_id || topology.has_share(*number)) {
        Record::new(stored, &topic, client.store_host).write(&mut body);
    }
    let code = if body.is_empty() { reply::NOT_FOUND } else { reply::SUCCESS };
    Ok(Command::reply(code)
        .with("indexLastUpdateTimestamp", client.node.broker.replica().cluster_time_ms())
        .with("indexLastUpdatePhyoffset", 0)
        .with_body(room.fill(body)))
}
