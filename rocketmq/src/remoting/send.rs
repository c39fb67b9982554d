//! Sends, and recalls of delayed messages.

use base64::prelude::{BASE64_URL_SAFE, Engine};
use bytes::Bytes;
use holdfast_broker::{
    Attributes, Code, Message, Need, Outcome, Outgoing, QueueId, Repeats, Result, SendRequest,
    Sent, TopicName, Visibility, limits,
};

use super::{
    blocks::BROKER_NAME,
    client::Client,
    delay::{self, Sender},
    dispatch::Call,
    replies, retry,
    route::TEMPLATE_QUEUES,
    transactions,
    wire::{
        Command,
        code::request,
        properties::{self, Properties},
        record::{self, Item},
        system::{REGION, TRACED},
    },
};
use crate::{
    attributes,
    compression::{self, Codec},
};

/// What the one-letter fields of a short send stand for.
pub(super) const FIELD_NAMES: [&str; 14] = [
    "producerGroup",
    "topic",
    "defaultTopic",
    "defaultTopicQueueNums",
    "queueId",
    "sysFlag",
    "bornTimestamp",
    "flag",
    "properties",
    "reconsumeTimes",
    "unitMode",
    "maxReconsumeTimes",
    "batch",
    "bname",
];

/// The properties by which a send asks for something that would not happen here.
const UNSUPPORTED: [(&str, &str); 3] = [
    ("INNER_MULTI_DISPATCH", "light message queues"),
    ("__LITE_TOPIC", "a lite topic"),
    ("TIMER_DEL_UNIQKEY", "the deletion of a timer by a send"),
];

/// Gives the send its place in the log, and returns the wait for its reply.
pub(super) async fn submit(
    mut call: Call,
) -> Result<impl Future<Output = Result<Command>> + use<>> {
    if call.request.code != request::SEND {
        call.request.fields.spell_out(&FIELD_NAMES);
    }
    let (topic, fields) = (call.topic()?, &call.request.fields);
    let body = plain_body(&call, &topic).await?;
    let envelope = Envelope::of(&call, &topic).await?;
    // The flag decides, not the code: Python sends a batch as a plain send.
    let mut messages: Vec<_> = if fields.boolean("batch") == Some(true) {
        let items = || record::batch_items(&body).take(limits::REQUEST_MESSAGES + 1);
        call.session.tab().unpack(items().flatten().map(decoded_bytes).sum()).await?;
        let malformed =
            |error| Code::InvalidArgument.because(format_args!("in the batch, {error}"));
        let outgoing = |Item { flag, body, properties }| {
            envelope.outgoing(flag, &String::from_utf8_lossy(&properties), body)
        };
        items().map(|item| outgoing(item.map_err(malformed)?)).collect::<Result<_>>()?
    } else {
        let properties = fields.get("properties").unwrap_or_default();
        vec![envelope.outgoing(fields.optional("flag")?.unwrap_or(0), properties, body)?]
    };
    replies::address_requests(&call, &topic, &mut messages).await?;
    let kept_back = replies::KeptBack::of(&call, &mut messages);
    // Clients keep a message's id on its object, so the same id is no sign of a retry.
    let mut send =
        SendRequest { repeats: Repeats::ByIdIfOptedIn, ..SendRequest::new(topic, messages) };
    if let Some(queues) = fields.optional::<u32>("defaultTopicQueueNums")? {
        send.default_queues = queues.min(TEMPLATE_QUEUES);
    }
    retry::redirect_resend(&call, &mut send).await?;
    // A new producer may send no heartbeat for 30 s.
    if let Some(Visibility::OnCommit { producer_group, .. }) =
        send.messages.first().map(|first| &first.visibility)
    {
        transactions::pass_on_checks(&call, producer_group);
    }
    let (topic, stored, client) = (send.topic.clone(), call.session.send(send), call.client);
    Ok(async move {
        let sent = stored.await?;
        if let Some(kept_back) = kept_back {
            kept_back.wait().await;
        }
        Ok(reply(&client, &topic, &sent))
    })
}

/// About what an item grows by as it becomes a message.
fn decoded_bytes(item: Item) -> usize {
    let values = item.properties.iter().filter(|byte| matches!(byte, 2 | b' ')).count();
    limits::decoded_bytes(1, 4 + values) + item.properties.len()
}

async fn plain_body(call: &Call, topic: &TopicName) -> Result<Bytes> {
    let body = call.request.body.clone();
    let flags: i32 = call.request.fields.optional("sysFlag")?.unwrap_or(0);
    let Some(codec) = Codec::of_system_flags(flags)? else { return Ok(body) };
    call.session.authorize(Need::PRODUCE.on(topic)).await?;
    let expanded = compression::expand_all(call.session.tab(), codec, vec![body]).await?;
    Ok(expanded.map_err(|error| Code::InvalidArgument.because(error))?.remove(0))
}

/// What a send's header says of all its messages.
struct Envelope<'a> {
    sender: Sender<'a>,
    queue: Option<QueueId>,
    born: Attributes,
    properties_limit: usize,
}

impl<'a> Envelope<'a> {
    async fn of(call: &'a Call, topic: &TopicName) -> Result<Self> {
        let fields = &call.request.fields;
        let redeliveries = fields.optional("reconsumeTimes")?.unwrap_or(0);
        let mut born = Attributes::default();
        born.set(attributes::BORN_HOST, &call.client.connection.peer.to_string());
        let born_ms = fields.optional::<u64>("bornTimestamp")?;
        born.extend(born_ms.map(|ms| (attributes::BORN_MS, ms.to_string())));
        Ok(Self {
            sender: Sender { producer_group: fields.get("producerGroup"), redeliveries },
            // A negative queue leaves the choice to the broker.
            queue: match fields.number::<i32>("queueId")? {
                ..0 => None,
                _ => Some(call.queue().await?),
            },
            born,
            properties_limit: match topic.owner() {
                Some(_) => properties::RESENT_LIMIT_BYTES,
                None => properties::SENT_LIMIT_BYTES,
            },
        })
    }

    fn outgoing(&self, flag: i32, properties: &str, body: Bytes) -> Result<Outgoing> {
        let (given, limit) = (properties.len(), self.properties_limit);
        if given > limit {
            return Err(Code::TooLarge
                .because(format_args!("the properties have {given} bytes; the limit is {limit}")));
        }
        let mut properties = properties::decode(properties);
        check_supported(&properties)?;
        let (visibility, kept) = delay::take_visibility(&mut properties, &self.sender)?;
        let priority = properties.take(Message::PRIORITY).and_then(|it| it.parse().ok());
        let mut message = properties.into_message(self.born.clone()).with_priority(priority);
        (message.body, message.redeliveries) = (body, self.sender.redeliveries);
        message.attributes.extend(kept.iter());
        message.attributes.extend((flag != 0).then(|| (attributes::FLAG, flag.to_string())));
        // The client has picked a queue whatever the message, so the priority wins over that.
        let queue = self.queue.filter(|_| priority.is_none() || !message.order_key.is_empty());
        Ok(Outgoing { message, queue, visibility })
    }
}

fn check_supported(properties: &Properties<'_>) -> Result<()> {
    match UNSUPPORTED.iter().find(|(name, _)| properties.get(name).is_some_and(|it| !it.is_empty()))
    {
        Some((name, feature)) => Err(Code::InvalidArgument.because(format_args!(
            "the property {name} asks for {feature}, which Holdfast does not support"
        ))),
        None => Ok(()),
    }
}

fn reply(client: &Client, topic: &TopicName, sent: &[Sent]) -> Command {
    let first = sent.first().expect("the broker refuses an empty send");
    let ids: Vec<_> =
        sent.iter().map(|sent| record::offset_id(client.store_host, sent.locator)).collect();
    let reply = Command::success()
        .with("msgId", ids.join(","))
        .with("queueId", first.queue.0)
        .with(REGION.0, REGION.1)
        .with(TRACED.0, TRACED.1);
    match first.outcome {
        Outcome::Queued(offset) => reply.with("queueOffset", offset.0),
        Outcome::Half(_) => reply.with("queueOffset", 0).with("transactionId", &first.id),
        // Java reads the broker name out of the handle, and leaves the last two parts alone.
        Outcome::Delayed(handle) => reply.with("queueOffset", 0).with(
            "recallHandle",
            BASE64_URL_SAFE.encode(format!("v1 {topic} {BROKER_NAME} 0 {handle}")),
        ),
    }
}

pub(super) async fn recall(call: Call) -> Result<Command> {
    let parts =
        BASE64_URL_SAFE.decode(call.request.fields.text("recallHandle")?).unwrap_or_default();
    let handle = String::from_utf8_lossy(&parts).rsplit(' ').next().unwrap_or_default().parse()?;
    Ok(Command::success().with("msgId", call.session.recall(&call.topic()?, handle).await?))
}
