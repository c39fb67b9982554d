//! Messages that a consumer failed on. Each goes, as a copy, to the group's retry topic, which its consumers
//! also pull, or after the last attempt to its dead-letter topic.

use std::time::Duration;

use holdfast_broker::{
    GroupName, GroupSettings, Message, Need, Outgoing, Repeats, Result, SendRequest, TopicName,
    Visibility,
};

use super::{
    delay,
    dispatch::Call,
    wire::{Command, record},
};
use crate::attributes;

const JAVA_5_0_0: i32 = 413;
/// The delay level of the first retry, 10 s. Each later one waits a level longer.
const FIRST_LEVEL: u64 = 3;

pub(super) async fn send_back(call: &Call) -> Result<Command> {
    let (fields, group) = (&call.request.fields, call.group("group")?);
    call.session.authorize(Need::CONSUME.within(&group)).await?;
    let failed = call.session.find_by_locator(call.locator("offset")?).await?;
    let mut message = failed.message;
    let level = fields.optional("delayLevel")?.unwrap_or(0);
    // Every copy names the message that failed first, so that two hand-overs of it end as one dead letter.
    let first = message.first_failed().unwrap_or(failed.locator);
    message.set_first_failed(first);
    let settings = call.session.group_settings(&group).await?;
    let next = next_level(message.redeliveries, max_retries(call, &settings)?, level);
    let (topic, visibility, repeats) = match next {
        Some(next) => {
            let own = own_delay(&settings, message.redeliveries).filter(|_| level == 0);
            let wait = own.unwrap_or(delay::of_level(next));
            (group.retry_topic(), Visibility::After(wait), Repeats::Never)
        }
        None => (group.dead_letter_topic(), Visibility::Now, Repeats::OfDeadLetter(first)),
    };
    let shown_level = next.unwrap_or(0).min(delay::LAST_LEVEL);
    message.attributes.set(attributes::LEVEL, &shown_level.to_string());
    message.redeliveries = message.redeliveries.saturating_add(1);
    let origin = record::offset_id(call.client.store_host, failed.locator);
    // The client shows the retry under this topic.
    if failed.sent_to.owner().is_none() || !message.properties.contains_key(Message::RETRY_TOPIC) {
        message.properties.insert(Message::RETRY_TOPIC.into(), failed.sent_to.to_string());
    }
    message.properties.entry(Message::ORIGIN_ID.into()).or_insert(origin);
    let copy = Outgoing { message, queue: None, visibility };
    call.session.send(SendRequest { repeats, ..SendRequest::new(topic, vec![copy]) }).await?;
    Ok(Command::success())
}

/// The delay level of the next attempt, or `None` for a dead letter. The client may ask for a level, for the
/// usual one with 0, or for a dead letter with less.
fn next_level(redeliveries: u32, max_retries: u32, asked: i32) -> Option<u64> {
    match u64::try_from(asked).ok().filter(|_| redeliveries < max_retries)? {
        0 => Some(FIRST_LEVEL + u64::from(redeliveries)),
        asked => Some(asked),
    }
}

/// The wait that a group was given. RocketMQ's classic retries have a ladder of their own, so the default is no wish.
fn own_delay(settings: &GroupSettings, redeliveries: u32) -> Option<Duration> {
    let is_own = settings.retry_delays_ms != GroupSettings::default().retry_delays_ms;
    is_own.then(|| Duration::from_millis(settings.delay_after_ms(redeliveries.saturating_add(1))))
}

/// Java also *sends* to its retry topic: when a send-back has failed, and when an orderly consumer gives up.
pub(super) async fn redirect_resend(call: &Call, send: &mut SendRequest) -> Result<()> {
    let Some(group) = send.topic.owner().filter(|group| group.retry_topic() == send.topic) else {
        return Ok(());
    };
    // Version 5 counts the failure that it reports; an orderly consumer of version 4 does not.
    let limit = max_retries(call, &call.session.group_settings(&group).await?)?
        .saturating_add((call.request.version >= JAVA_5_0_0).into());
    let is_dead = send.messages.iter().any(|copy| copy.message.redeliveries >= limit);
    send.repeats = Repeats::Never;
    let is_alone = send.messages.len() == 1;
    for copy in &mut send.messages {
        restore_namespace(call, &group, &mut copy.message);
        // Only its id tells a trace which message it stands for.
        if let Some(origin) = copy.message.retry_topic().filter(|_| is_alone)
            && let Ok([first]) =
                call.session.find_by_id(&origin, &copy.message.id, 2).await.as_deref()
        {
            copy.message.set_first_failed(first.locator);
        }
        // An orderly consumer leaves the marks of a transaction on what it gives up.
        if matches!(copy.visibility, Visibility::OnCommit { .. }) {
            copy.visibility = Visibility::Now;
        }
    }
    if is_dead {
        send.topic = group.dead_letter_topic();
        for copy in &mut send.messages {
            // The queue was chosen among the retry topic's, which may have more.
            (copy.queue, copy.visibility) = (None, Visibility::Now);
        }
    }
    Ok(())
}

/// An orderly consumer names the copy's topic without its namespace, and rights go by the whole name.
fn restore_namespace(call: &Call, group: &GroupName, copy: &mut Message) {
    if let Some((namespace, _)) = group.as_str().split_once('%')
        && let Some(origin) = copy.properties.get_mut(Message::RETRY_TOPIC)
        && let Ok(whole) = TopicName::new(&format!("{namespace}%{origin}"))
        && call.client.consumers.lock().get(group).is_some_and(|it| it.filters.contains_key(&whole))
    {
        *origin = whole.to_string();
    }
}

/// As in RocketMQ, the client's setting wins over the group's.
fn max_retries(call: &Call, settings: &GroupSettings) -> Result<u32> {
    let own = call.request.fields.optional::<i32>("maxReconsumeTimes")?;
    Ok(own.and_then(|retries| u32::try_from(retries).ok()).unwrap_or(settings.max_attempts - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_attempt() {
        for (case, redeliveries, asked, want) in [
            ("first failure", 0, 0, Some(3)),
            ("last retry", 15, 0, Some(18)),
            ("out of retries", 16, 1, None),
            ("a level of its own", 5, 1, Some(1)),
            ("given up early", 0, -1, None),
        ] {
            assert_eq!(next_level(redeliveries, 16, asked), want, "{case}");
        }
    }
}
