//! Request and reply. A request is a message that names its sender. A reply enters no topic: it goes straight to that
//! client's connection, on whichever node that is.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use holdfast_broker::{Code, MemberId, Need, Outgoing, Result, TopicName, limits};
use tokio::{
    sync::{broadcast::error::RecvError, oneshot},
    time::timeout,
};

use super::{
    Node,
    client::Client,
    directory,
    dispatch::Call,
    send::FIELD_NAMES,
    wire::{self, Command, Language, code::request, properties},
};

pub(super) const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";
const REPLY_TO: &str = "REPLY_TO_CLIENT";
/// For a client to read what was sent to it before.
const PATIENCE: Duration = Duration::from_secs(2);

const CORRELATION_ID: &str = "CORRELATION_ID";
/// Ends an address whose reply only this node may deliver.
const VIA_NODE: &str = " via ";
/// Java 5.3.1 to 5.3.3, and so Spring's starter, stop waiting for a reply once the request's send is answered.
const IMPATIENT_VERSIONS: RangeInclusive<i32> = 475..=479;

/// What a client demands of a reply's header, besides the hosts and the time.
const PASSED_ON: &[&str] = FIELD_NAMES.split_at(8).0;

/// Notes the sender of each request, which may be yet to send a heartbeat here, and completes its address.
pub(super) async fn address_requests(
    call: &Call,
    topic: &TopicName,
    messages: &mut [Outgoing],
) -> Result<()> {
    for message in messages.iter_mut().map(|outgoing| &mut outgoing.message) {
        // A consumer may pass on the request of another.
        let address = message.properties.get_mut(REPLY_TO);
        let Some(address) = address.filter(|it| !directory::names_a_user(it)) else { continue };
        let id = MemberId::new(address)?;
        let known = call.client.identity.lock().clone();
        if known.is_none_or(|own| own.id == id) {
            call.session.authorize(Need::PRODUCE.on(topic)).await?;
            *address = call.client.node.directory.enter(call, id);
        }
    }
    Ok(())
}

/// The answer to an impatient client's send, which is kept back until the client has the reply.
pub(super) struct KeptBack {
    client: Arc<Client>,
    correlation_id: String,
    delivered: oneshot::Receiver<()>,
    patience: Duration,
}

impl KeptBack {
    /// `None` unless this is such a request.
    pub(super) fn of(
        Call { request, client, .. }: &Call,
        messages: &mut [Outgoing],
    ) -> Option<Self> {
        let is_impatient =
            request.language == Language::Java && IMPATIENT_VERSIONS.contains(&request.version);
        let ([Outgoing { message, .. }], true) = (messages, is_impatient) else { return None };
        let correlation_id = message.properties.get(CORRELATION_ID)?.clone();
        let waits = Duration::from_millis(message.properties.get("TTL")?.parse().ok()?);
        let own = client.identity.lock().as_ref()?.address();
        let address = message.properties.get_mut(REPLY_TO).filter(|address| **address == own)?;
        *address = format!("{own}{VIA_NODE}{}", client.node.topologies.current().own_id());
        let (deliverer, delivered) = oneshot::channel();
        client.awaited_replies.lock().insert(correlation_id.clone(), deliverer);
        // An answer in time lets the client report a late reply, and not a failed send.
        let patience = waits.min(limits::LEASE) * 19 / 20;
        Some(Self { client: Arc::clone(client), correlation_id, delivered, patience })
    }

    pub(super) async fn wait(mut self) {
        let delivered = timeout(self.patience, &mut self.delivered);
        self.client.ending.run_until_cancelled(delivered).await;
    }
}

impl Drop for KeptBack {
    fn drop(&mut self) {
        self.client.awaited_replies.lock().remove(&self.correlation_id);
    }
}

pub(super) async fn send(mut call: Call) -> Result<Command> {
    if call.request.code == request::SEND_REPLY_SHORT {
        call.request.fields.spell_out(&FIELD_NAMES);
    }
    let topic = TopicName::new(REPLY_TOPIC)?;
    call.session.authorize(Need::PRODUCE.on(&topic)).await?;
    let push = push_of(&call)?;
    let is_delivered = match addressee(&call.client.node, &push)? {
        Some(client) => deliver(client, push.clone()).await,
        None => false,
    };
    if !is_delivered {
        let mut frame = Vec::new();
        wire::encode(&push, &mut frame);
        frame.extend_from_slice(&push.body);
        call.session.relay(&topic, frame).await?;
    }
    let queue = call.request.fields.number::<i32>("queueId")?;
    Ok(Command::success().with("msgId", 0).with("queueId", queue).with("queueOffset", 0))
}

fn push_of(Call { request, client, .. }: &Call) -> Result<Command> {
    let (peer, now_ms) = (client.connection.peer, client.node.broker.replica().cluster_time_ms());
    let given = request.fields.text("properties")?;
    limits::check_size("the body's size in bytes", request.body.len(), limits::BODY_BYTES)?;
    limits::check_size("the properties' size in bytes", given.len(), properties::SENT_LIMIT_BYTES)?;
    let mut push = Command::notice(request::PUSH_REPLY)
        .with("properties", properties::appended(given, "PUSH_REPLY_TIME", now_ms))
        .with("bornHost", format_args!("{}:{}", peer.ip().to_canonical(), peer.port()))
        .with("storeHost", client.store_host)
        .with("storeTimestamp", now_ms);
    for &name in PASSED_ON {
        let value = request.fields.text(name)?;
        limits::check_size(name, value.len(), limits::LABEL_BYTES)?;
        push = push.with(name, value);
    }
    Ok(push.with_body(request.body.clone()))
}

fn addressee(node: &Node, push: &Command) -> Result<Option<Arc<Client>>> {
    let address = properties::decode(push.fields.text("properties")?).get(REPLY_TO);
    let missing =
        || Code::InvalidArgument.because(format_args!("a reply needs the property {REPLY_TO}"));
    let address = address.ok_or_else(missing)?;
    let own_id = node.topologies.current().own_id();
    // The address for another node keeps its ending, and so is found nowhere.
    Ok(node.directory.find(address.strip_suffix(&format!("{VIA_NODE}{own_id}")).unwrap_or(address)))
}

async fn deliver(client: Arc<Client>, push: Command) -> bool {
    let id =
        properties::decode(push.fields.get("properties").unwrap_or_default()).get(CORRELATION_ID);
    let Some(_kept_back) = id.and_then(|id| client.awaited_replies.lock().remove(id)) else {
        return timeout(PATIENCE, client.line.tell(push)).await == Ok(true);
    };
    // Its answer shows that it has handled the reply, which it does on another thread than the send's answer.
    client.line.ask(push.two_way(), PATIENCE).await.is_some()
}

/// Hands on the replies that other nodes had no client for. Runs for the life of the front end.
pub(super) async fn deliver_relayed(node: Arc<Node>) {
    let mut relayed = node.broker.relayed();
    loop {
        match relayed.recv().await {
            Ok(frame) => {
                if let Ok(push) = wire::decode(&frame)
                    && let Ok(Some(client)) = addressee(&node, &push)
                {
                    tokio::spawn(deliver(client, push));
                }
            }
            // Their requests time out, as after any lost reply.
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return,
        }
    }
}
