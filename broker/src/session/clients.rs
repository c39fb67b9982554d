//! Listing the connections of all nodes, and closing one.

use std::time::Duration;

use futures::future::join_all;
use holdfast_model::{Code, Need, Result, limits};
use holdfast_queue::Change;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Session;
use crate::clients::{Answer, ClientId, ClientInfo, Question, keep_busiest};

/// The most in one list.
const CLIENTS: usize = 4096;
/// With a node that has only just fallen silent.
const PATIENCE: Duration = Duration::from_secs(2);

/// The connections that make the most work.
#[derive(Clone, Debug, Default)]
pub struct ClientList {
    /// The busiest first.
    pub clients: Vec<ClientInfo>,
    /// How many there are in all.
    pub total: u64,
    /// The nodes that did not answer, whose clients are missing.
    pub silent_nodes: Vec<u32>,
}

impl Session {
    /// Everyone's for an administrator of everything, and else the caller's own. Needs no leader.
    pub async fn clients(&self, max: usize) -> Result<ClientList> {
        limits::check_size("the number of clients to list", max, CLIENTS)?;
        let nodes: Vec<_> = self.cluster().await?.nodes.iter().map(|node| node.id).collect();
        let sees_all = self.has_right(&self.root().view(), Need::ADMINISTER).is_ok();
        let user = match self.user_name() {
            _ if sees_all => None,
            Some(own) => Some(own.clone()),
            None => {
                return Err(Code::Unauthenticated.because("access control has just been turned on"));
            }
        };
        let question = Question::List { user, max };
        let ask = |node: &u32| timeout(PATIENCE, self.ask(*node, &question));
        let answers = join_all(nodes.iter().map(ask)).await.into_iter().map(|it| it.ok().flatten());
        let mut list = ClientList::default();
        for (node, answer) in nodes.into_iter().zip(answers) {
            list.silent_nodes.extend(answer.is_none().then_some(node));
            let (clients, count) = answer.unwrap_or_default();
            list.clients.extend(clients);
            list.total += count;
        }
        keep_busiest(&mut list.clients, max);
        // A proxy's connection may have carried other users' requests.
        let view = self.root().view();
        for topics in list.clients.iter_mut().flat_map(|it| [&mut it.sends_to, &mut it.reads]) {
            topics.retain(|topic| self.has_right(&view, Need::ANY.on(topic)).is_ok());
        }
        Ok(list)
    }

    /// Closes a connection, with its held pulls. Nothing keeps its client from connecting again.
    pub async fn disconnect(&self, id: ClientId) -> Result<()> {
        self.current(|view| self.permit(view, Need::ADMINISTER)).await?;
        let missing = || Code::NotFound.because(format_args!("there is no client {id}"));
        self.root().nodes().iter().find(|node| node.id == id.node).ok_or_else(missing)?;
        // A task of its own, since the connection may be the caller's.
        let session = self.clone();
        let closing = tokio::spawn(async move {
            let answer = session.ask(id.node, &Question::Disconnect(id)).await;
            let (mut closed, _) = answer.ok_or_else(|| {
                Code::Unavailable.because(format_args!("node {} does not answer", id.node))
            })?;
            let Some(ClientInfo { address, user, introduction, .. }) = closed.pop() else {
                return Ok(false);
            };
            let old = json!({"address": address, "user": user, "protocol": introduction.protocol});
            session.note(Change::new("client.disconnect", id, &old, &Value::Null)).await;
            Result::<_>::Ok(true)
        });
        closing.await.map_err(|_| crate::error::no_leader())??.then_some(()).ok_or_else(missing)
    }

    async fn ask(&self, node: u32, question: &Question) -> Option<Answer> {
        let question = postcard::to_stdvec(question).expect("a question is plain data");
        postcard::from_bytes(&self.root().replica.ask(node, question.into()).await?).ok()
    }
}
