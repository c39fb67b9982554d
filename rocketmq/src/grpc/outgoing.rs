//! Checks a message that a producer sent, and turns it into the broker's.
//!
//! Sizes are held to Holdfast's limits. They are checked here too, because the protocol has a code for each.

use holdfast_broker::{Attributes, Message, Outgoing, Visibility, limits};
use holdfast_proto::rocketmq::{self as wire, Code, Encoding, MessageType, SystemProperties};

use super::{
    status::{Failure, Result, require},
    time,
};
use crate::attributes;

/// Filters and classic clients would take these for the message's own tag, keys, id and so on.
pub(super) const RESERVED_PROPERTIES: [&str; 10] = [
    Message::PRIORITY,
    "TAGS",
    "KEYS",
    "UNIQ_KEY",
    "__SHARDINGKEY",
    "TRACE_CONTEXT",
    "DELAY",
    "TRAN_MSG",
    "PGROUP",
    "RETRY_TOPIC",
];

/// The body must already be plain.
pub(super) fn outgoing(sent: wire::Message, now_ms: u64) -> Result<Outgoing> {
    let system = sent.system_properties.unwrap_or_default();
    let visibility = visibility(&system, now_ms)?;
    let priority = system.priority.map(u32::try_from).transpose();
    let priority =
        priority.map_err(|_| Failure::new(Code::BadRequest, "the priority is negative"))?;
    let message = Message {
        attributes: attributes(&system, &visibility),
        id: system.message_id,
        tag: system.tag.unwrap_or_default(),
        keys: system.keys,
        order_key: system.message_group.unwrap_or_default(),
        properties: sent.user_properties,
        body: sent.body,
        redeliveries: 0,
    }
    .with_priority(priority);
    check_text(&message)?;
    check_sizes(&message)?;
    Ok(Outgoing { message, queue: None, visibility })
}

fn visibility(system: &SystemProperties, now_ms: u64) -> Result<Visibility> {
    let is_known = MessageType::try_from(system.message_type).is_ok();
    require(is_known, Code::Unsupported, "this type of message is not supported")?;
    let is_known = Encoding::try_from(system.body_encoding).is_ok();
    require(is_known, Code::Unsupported, "this encoding of the body is not supported")?;
    let kind = system.message_type();
    let (is_ordered, due) = (!system.message_group().is_empty(), system.delivery_timestamp);
    let is_lite = kind == MessageType::Lite || !system.lite_topic().is_empty();
    require(!is_lite, Code::Unsupported, "lite topics are not supported")?;
    require(
        is_ordered || kind != MessageType::Fifo,
        Code::IllegalMessageGroup,
        "a FIFO message needs a message group",
    )?;

    match (kind, due) {
        (MessageType::Transaction, _) if is_ordered || due.is_some() => Err(Failure::new(
            Code::MessagePropertyConflictWithType,
            "a transactional message can have neither a message group nor a delivery time",
        )),
        (MessageType::Transaction, _) => {
            let first_check =
                system.orphaned_transaction_recovery_duration.and_then(time::duration);
            let first_check = first_check.filter(|wait| !wait.is_zero());
            Ok(Visibility::OnCommit { producer_group: String::new(), first_check })
        }
        (_, Some(due)) => {
            let latest_ms = now_ms + limits::DELAY.as_secs() * 1000;
            let due_ms =
                time::epoch_ms(due).filter(|due_ms| *due_ms <= latest_ms).ok_or_else(|| {
                    let days = limits::DELAY.as_secs() / 86_400;
                    Failure::new(
                        Code::IllegalDeliveryTime,
                        format_args!(
                            "the delivery time must be between 1970 and {days} days from now"
                        ),
                    )
                })?;
            Ok(Visibility::At(due_ms))
        }
        (MessageType::Delay, None) => {
            Err(Failure::new(Code::IllegalDeliveryTime, "a delayed message needs a delivery time"))
        }
        (_, None) => Ok(Visibility::Now),
    }
}

fn attributes(system: &SystemProperties, visibility: &Visibility) -> Attributes {
    let born_ms = system.born_timestamp.and_then(time::epoch_ms);
    let known = [
        born_ms.map(|ms| (attributes::BORN_MS, ms.to_string())),
        Some((attributes::BORN_HOST, system.born_host.clone())),
        Some((attributes::TRACE_CONTEXT, system.trace_context().to_owned())),
        match visibility {
            Visibility::At(due_ms) => Some((attributes::DUE_MS, due_ms.to_string())),
            Visibility::OnCommit { .. } => Some((attributes::TRANSACTIONAL, "true".to_owned())),
            Visibility::Now | Visibility::After(_) => None,
        },
    ];
    known.into_iter().flatten().filter(|(_, value)| !value.is_empty()).collect()
}

fn check_text(message: &Message) -> Result<()> {
    let is_plain = |text: &str| !text.contains(char::is_control);
    let is_word = |text: &str| is_plain(text) && !text.trim().is_empty();
    let word = |what: &str, text: &str, code| {
        require(is_word(text), code, format_args!("{what} is blank or has a control character"))
    };
    word("the message id", &message.id, Code::IllegalMessageId)?;
    if !message.tag.is_empty() {
        word("the tag", &message.tag, Code::IllegalMessageTag)?;
        require(!message.tag.contains('|'), Code::IllegalMessageTag, "the tag has a vertical bar")?;
    }
    if !message.order_key.is_empty() {
        word("the message group", &message.order_key, Code::IllegalMessageGroup)?;
    }
    message.keys.iter().try_for_each(|key| word("a key", key, Code::IllegalMessageKey))?;
    for (name, value) in &message.properties {
        let code = Code::IllegalMessagePropertyKey;
        word("a property's name", name, code)?;
        require(is_plain(value), code, "a property's value has a control character")?;
        require(
            !RESERVED_PROPERTIES.contains(&name.as_str()),
            code,
            format_args!("the property name {name} is reserved"),
        )?;
    }
    Ok(())
}

fn check_sizes(message: &Message) -> Result<()> {
    let within = |what: &str, given: usize, limit: usize, code| {
        require(given <= limit, code, format_args!("{what} is {given}; the limit is {limit}"))
    };
    let (body, code) = (message.body.len(), Code::MessagePropertiesTooLarge);
    require(body > 0, Code::MessageBodyEmpty, "the body is empty")?;
    within("the body's size in bytes", body, limits::BODY_BYTES, Code::MessageBodyTooLarge)?;
    within("the number of properties", message.properties.len(), limits::PROPERTIES, code)?;
    within("the number of keys", message.keys.len(), limits::PROPERTIES, code)?;
    within(
        "the size in bytes of all but the body",
        message.size() - body,
        limits::METADATA_BYTES,
        code,
    )
}
