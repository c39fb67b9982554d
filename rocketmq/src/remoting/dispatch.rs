//! Takes each request to its handler, and makes a reply of the outcome.

use std::{future::ready, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use holdfast_broker::{
    Code, Error, GroupName, Introduction, Locator, Protocol, QueueId, Result, Session, Tab,
    TopicName,
};

use super::{
    admin, assignment,
    blocks::Block,
    client::Client,
    failure::{self, Response},
    lookup, members, offsets, pop, pull, replies, retry, route, send, transactions,
    wire::{Command, Language, code::request, signature},
};

/// How long a request waits out an election. Java has 3 s for all its tries of a send, and would spend them
/// within milliseconds on quick refusals.
const PATIENCE: Duration = Duration::from_millis(2500);
/// Java gives a queue lock 1 s, and then closes the connection, with all its held pulls. After an error it
/// keeps the locks that it has, and asks again.
const JAVA_LOCK_PATIENCE: Duration = Duration::from_millis(800);

/// How many times its size a JSON body takes once it is parsed.
const JSON_GROWTH: usize = 8;
/// What a pull costs beyond any other request.
const PULL_BYTES: usize = 4 << 10;

/// A request, with who sent it.
pub(super) struct Call {
    pub(super) request: Command,
    pub(super) client: Arc<Client>,
    pub(super) session: Session,
}

impl Call {
    pub(super) fn topic(&self) -> Result<TopicName> {
        TopicName::new(self.request.fields.text("topic")?)
    }

    pub(super) fn group(&self, field: &str) -> Result<GroupName> {
        GroupName::new(self.request.fields.text(field)?)
    }

    pub(super) async fn queue(&self) -> Result<QueueId> {
        let id = QueueId(self.request.fields.number("queueId")?);
        Ok(self.block(&self.topic()?).await?.map_or(id, |(block, of)| block.queue(id, of)))
    }

    /// The block that the request's queue ids count within, and the queues of which it is one.
    pub(super) async fn block(&self, topic: &TopicName) -> Result<Option<(Block, u32)>> {
        let block = self.request.fields.get("bname").and_then(Block::named);
        let Some(block) = block.filter(|_| route::has_blocks(topic)) else { return Ok(None) };
        match self.session.layout(topic).await {
            Err(error) if error.code == Code::TopicNotFound => Ok(None),
            layout => Ok(Some((block, layout?.write_queues))),
        }
    }

    /// Makes a refusal known that the client will not show. A missing topic shows with its group anyway.
    pub(super) fn report(
        &self,
        group: Option<&GroupName>,
        topic: Option<&TopicName>,
        error: &Error,
    ) {
        if !error.code.is_passing() && error.code != Code::TopicNotFound {
            self.session.report_refusal(group, topic, &error.message);
        }
    }

    /// Runs a request that a client makes in the background, and whose failure it keeps to itself.
    async fn unattended(
        self,
        handler: impl AsyncFnOnce(&Self) -> Result<Command>,
    ) -> Result<Command> {
        handler(&self).await.inspect_err(|error| {
            let group = self.group("consumerGroup").or_else(|_| self.group("group")).ok();
            self.report(group.as_ref(), self.topic().ok().as_ref(), error);
        })
    }

    /// What clients call the commit log offset.
    pub(super) fn locator(&self, field: &str) -> Result<Locator> {
        let number = self.request.fields.number(field)?;
        let missing = || Code::NotFound.because(format_args!("there is no message at {number}"));
        Locator::from_i64(number).ok_or_else(missing)
    }
}

/// A successful reply with a JSON body.
pub(super) fn found(body: impl ToString) -> Result<Command> {
    Ok(Command::success().with_body(Bytes::from(body.to_string())))
}

/// Does what must happen before the connection's next request begins, and returns the rest. `whole` fails
/// for a request whose body was passed over.
pub(super) async fn begin(
    client: &Arc<Client>,
    request: Command,
    tab: &Tab,
    whole: Result<()>,
) -> impl Future<Output = Option<Command>> + Send + use<> {
    let broker = &client.node.broker;
    client.connection.count_request(|| Introduction {
        protocol: Protocol::Classic.to_string(),
        version: request.client_version(),
        name: None,
    });
    let session = client.session(tab, signature::credentials(&request));
    let session = session.with_timeout(PATIENCE.max(broker.replica().heartbeat() * 20));
    let Command { code, language, encoding, opaque, .. } = request;
    let (one_way, client) = (request.is_one_way(), Arc::clone(client));
    let call = Call { request, client: Arc::clone(&client), session };
    let admitted = async {
        whole?;
        call.session.identify();
        let growth = match code {
            request::SEND | request::SEND_SHORT | request::SEND_BATCH => 0,
            // It is copied once if another node has the client.
            request::SEND_REPLY | request::SEND_REPLY_SHORT => call.request.body.len(),
            request::PULL | request::LITE_PULL | request::POP => PULL_BYTES,
            _ => JSON_GROWTH * call.request.body.len(),
        };
        Ok(tab.unpack(growth).await?)
    };
    let admitted: Result<()> = admitted.await;
    let outcome = match code {
        _ if let Err(refusal) = admitted => ready(Err(refusal)).boxed(),
        // Even on a connection that is closing, a pull has a better answer than an error.
        request::PULL | request::LITE_PULL => call.unattended(pull::pull).boxed(),
        _ if client.ending.is_cancelled() => {
            ready(Err(Code::Unavailable.because("this node is not serving; try another node")))
                .boxed()
        }
        request::SEND | request::SEND_SHORT | request::SEND_BATCH => {
            let unheard = one_way.then(|| call.session.clone());
            let submitted = send::submit(call).await;
            async {
                let sent = async { submitted?.await }.await;
                if let (Some(session), Err(error)) = (unheard, &sent) {
                    session.report_refusal(None, None, &format!("a one-way send failed: {error}"));
                }
                sent
            }
            .boxed()
        }
        request::LOCK_QUEUES | request::UNLOCK_QUEUES if language == Language::Java && !one_way => {
            let late = || Code::Unavailable.because("the queue locks were not settled in time");
            tokio::time::timeout(JAVA_LOCK_PATIENCE, handle(call))
                .map(move |outcome| outcome.unwrap_or_else(|_| Err(late())))
                .boxed()
        }
        _ => handle(call),
    };
    let tab = tab.clone();
    async move {
        // Of the replies with a body, only that to a lock tells of a change.
        let outcome = outcome.await.and_then(|reply| match code {
            request::LOCK_QUEUES => Ok(reply),
            _ => Ok(tab.listing(reply.body.len()).map(|()| reply)?),
        });
        let reply = match outcome {
            Ok(reply) => reply,
            Err(error) => {
                tracing::debug!(peer = %client.connection.peer, code, %error, "refused a RocketMQ request");
                let is_in_vain = client.node.broker.tells_of_lost_shard(&error);
                match failure::response(code, language, error.code, is_in_vain) {
                    Response::Reply(code) => Command::reply(code).with_remark(error.message),
                    Response::Silence => return None,
                    Response::HangUp => {
                        client.ending.cancel();
                        return None;
                    }
                }
            }
        };
        (!one_way).then_some(Command { encoding, opaque, ..reply })
    }
}

/// Each handler is boxed by itself, so that a held pull does not carry room for the largest of them.
fn handle(call: Call) -> BoxFuture<'static, Result<Command>> {
    match call.request.code {
        request::ROUTE => route::of_topic(call).boxed(),
        request::CLUSTER_INFO => route::of_cluster(call).boxed(),

        request::RECALL => send::recall(call).boxed(),
        request::SEND_REPLY | request::SEND_REPLY_SHORT => replies::send(call).boxed(),
        request::END_TRANSACTION => call.unattended(transactions::end).boxed(),

        request::HEARTBEAT => members::heartbeat(call).boxed(),
        request::UNREGISTER => members::unregister(call).boxed(),
        request::CONSUMER_LIST => call.unattended(members::list).boxed(),
        request::CHECK_FILTER => members::check_filter(call).boxed(),
        request::LOCK_QUEUES | request::UNLOCK_QUEUES => members::lock_or_unlock(call).boxed(),
        request::SEND_BACK => call.unattended(retry::send_back).boxed(),
        request::QUERY_ASSIGNMENT => assignment::query(call).boxed(),
        request::POP => call.unattended(pop::pop).boxed(),
        request::ACK | request::CHANGE_INVISIBLE_TIME => pop::settle(call).boxed(),

        request::QUERY_OFFSET => call.unattended(offsets::query).boxed(),
        request::UPDATE_OFFSET => call.unattended(offsets::update).boxed(),
        request::MIN_OFFSET | request::MAX_OFFSET | request::SEARCH_OFFSET => {
            offsets::find(call).boxed()
        }
        request::EARLIEST_STORE_TIME => offsets::earliest_store_time(call).boxed(),
        request::RESET_OFFSET => offsets::reset(call).boxed(),
        request::VIEW_MESSAGE => lookup::view(call).boxed(),
        request::QUERY_MESSAGES => lookup::query(call).boxed(),

        _ => admin::handle(call),
    }
}
