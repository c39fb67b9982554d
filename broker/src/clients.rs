//! Who is connected to this node, and what each connection has done lately. Other nodes ask for it when they need it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::SocketAddr,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use holdfast_model::{
    AccessKey, Code, Error, MemberId, Result, TopicName, abridged, limits::millis, quoted,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Rates are over the last one to two of these.
const STEP: Duration = Duration::from_secs(5);
/// Of those that a connection sends to, and likewise of those that it reads.
const TOPICS_NOTED: usize = 16;
const VERSION_BYTES: usize = 100;

/// Names a connection in the whole cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClientId {
    /// The node that has it.
    pub node: u32,
    number: u32,
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:08x}", self.node, self.number)
    }
}

impl FromStr for ClientId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.trim().split_once('-').and_then(|(node, number)| {
            Some(Self { node: node.parse().ok()?, number: u32::from_str_radix(number, 16).ok()? })
        });
        id.ok_or_else(|| {
            Code::InvalidArgument
                .because(format_args!("{} is not a client's id, such as 2-5c01a7e3", quoted(text)))
        })
    }
}

/// What a client says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Introduction {
    /// `native`, `http`, `classic` or `grpc`.
    pub protocol: String,
    /// Its library and release.
    pub version: String,
    /// Its RocketMQ client id.
    pub name: Option<MemberId>,
}

/// Amounts, or amounts in a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "named in full")]
pub struct Rates {
    pub requests: f64,
    pub messages_sent: f64,
    pub bytes_sent: f64,
    pub messages_received: f64,
    pub bytes_received: f64,
}

impl Rates {
    fn plus(self, other: Self, over_seconds: f64) -> Self {
        let mean = |part: fn(Self) -> f64| (part(self) + part(other)) / over_seconds;
        Self {
            requests: mean(|it| it.requests),
            messages_sent: mean(|it| it.messages_sent),
            bytes_sent: mean(|it| it.bytes_sent),
            messages_received: mean(|it| it.messages_received),
            bytes_received: mean(|it| it.bytes_received),
        }
    }

    /// Roughly the work that it makes, with a KiB counted as a message.
    fn load(self) -> f64 {
        let bytes = self.bytes_sent + self.bytes_received;
        self.requests + self.messages_sent + self.messages_received + bytes / 1024.0
    }
}

/// One open connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientInfo {
    /// What disconnects it.
    pub id: ClientId,
    /// Where it comes from.
    pub address: SocketAddr,
    /// What it is.
    pub introduction: Introduction,
    /// Whose its last request was.
    pub user: Option<AccessKey>,
    /// How long it has been open.
    pub age_ms: u64,
    /// The first few topics that it has sent to.
    pub sends_to: BTreeSet<TopicName>,
    /// The first few that it has asked for messages of.
    pub reads: BTreeSet<TopicName>,
    /// Over the last 5 to 10 s.
    pub rates: Rates,
}

/// Keeps the `max` that make the most work, in that order.
pub(crate) fn keep_busiest(clients: &mut Vec<ClientInfo>, max: usize) {
    clients.sort_by(|a, b| b.rates.load().total_cmp(&a.rates.load()).then(a.id.cmp(&b.id)));
    clients.truncate(max);
}

pub(crate) struct Activity {
    opened: Instant,
    notes: Mutex<Notes>,
    pub(crate) dismissed: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Notes {
    /// `None` for a connection that has only been pinged or probed.
    pub(crate) introduction: Option<Introduction>,
    pub(crate) user: Option<AccessKey>,
    sends_to: BTreeSet<TopicName>,
    reads: BTreeSet<TopicName>,
    /// The number of the present step since the connection opened, its amounts, and those of the step before.
    step: u64,
    amounts: [Rates; 2],
}

fn note_topic(topics: &mut BTreeSet<TopicName>, topic: &TopicName) {
    if topics.len() < TOPICS_NOTED && !topics.contains(topic) {
        topics.insert(topic.clone());
    }
}

impl Notes {
    pub(crate) fn count_request(&mut self, introduce: impl FnOnce() -> Introduction) {
        self.amounts[0].requests += 1.0;
        self.introduction.get_or_insert_with(|| {
            let said = introduce();
            Introduction { version: abridged(&said.version, VERSION_BYTES), ..said }
        });
    }

    pub(crate) fn count_sent(&mut self, topic: &TopicName, messages: usize, bytes: u64) {
        note_topic(&mut self.sends_to, topic);
        self.amounts[0].messages_sent += messages as f64;
        self.amounts[0].bytes_sent += bytes as f64;
    }

    pub(crate) fn count_received(&mut self, topic: &TopicName, messages: usize, bytes: u64) {
        note_topic(&mut self.reads, topic);
        self.amounts[0].messages_received += messages as f64;
        self.amounts[0].bytes_received += bytes as f64;
    }
}

impl Activity {
    pub(crate) fn new() -> Self {
        Self {
            opened: Instant::now(),
            notes: Mutex::default(),
            dismissed: CancellationToken::new(),
        }
    }

    pub(crate) fn notes(&self) -> parking_lot::MutexGuard<'_, Notes> {
        let step = self.opened.elapsed().as_secs() / STEP.as_secs();
        let mut notes = self.notes.lock();
        if step > notes.step {
            let last = if step == notes.step + 1 { notes.amounts[0] } else { Rates::default() };
            (notes.step, notes.amounts) = (step, [Rates::default(), last]);
        }
        notes
    }

    fn describe(&self, id: ClientId, address: SocketAddr) -> Option<ClientInfo> {
        let (notes, age) = (self.notes(), self.opened.elapsed());
        let uncounted = STEP.as_secs_f64() * notes.step.saturating_sub(1) as f64;
        let [now, before] = notes.amounts;
        Some(ClientInfo {
            id,
            address,
            introduction: notes.introduction.clone()?,
            user: notes.user.clone(),
            age_ms: millis(age),
            sends_to: notes.sends_to.clone(),
            reads: notes.reads.clone(),
            rates: now.plus(before, (age.as_secs_f64() - uncounted).max(1.0)),
        })
    }
}

/// What one node asks another. Either answer is an [`Answer`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    List { user: Option<AccessKey>, max: usize },
    Disconnect(ClientId),
}

/// The busiest of the connections that were meant, and how many those are in all.
pub(crate) type Answer = (Vec<ClientInfo>, u64);

pub(crate) struct Clients {
    node: u32,
    open: Mutex<Open>,
}

struct Open {
    last_number: u32,
    by_number: BTreeMap<u32, (SocketAddr, Arc<Activity>)>,
}

/// Keeps a connection in the list of clients until it is dropped.
pub struct Listed {
    clients: Arc<Clients>,
    number: u32,
    dismissed: CancellationToken,
}

impl Listed {
    /// Resolves when an operator wants the connection closed.
    pub async fn dismissed(&self) {
        self.dismissed.cancelled().await;
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.clients.open.lock().by_number.remove(&self.number);
    }
}

impl Clients {
    pub(crate) fn new(node: u32) -> Self {
        // So that an id from before a restart names nobody.
        let open = Open { last_number: rand::random(), by_number: BTreeMap::new() };
        Self { node, open: Mutex::new(open) }
    }

    pub(crate) fn enter(self: &Arc<Self>, address: SocketAddr, activity: Arc<Activity>) -> Listed {
        let (mut open, dismissed) = (self.open.lock(), activity.dismissed.clone());
        let mut numbers = (1..).map(|step| open.last_number.wrapping_add(step));
        let number = numbers.find(|it| !open.by_number.contains_key(it)).expect("few are in use");
        open.last_number = number;
        open.by_number.insert(number, (address, activity));
        Listed { clients: Arc::clone(self), number, dismissed }
    }

    pub(crate) fn answer(&self, question: &[u8]) -> Option<Bytes> {
        let open = self.open.lock().by_number.clone();
        let mut all: Vec<_> = open
            .iter()
            .filter_map(|(&number, (address, activity))| {
                activity.describe(ClientId { node: self.node, number }, *address)
            })
            .collect();
        let max = match postcard::from_bytes(question).ok()? {
            Question::List { user, max } => {
                all.retain(|client| user.is_none() || client.user == user);
                max
            }
            Question::Disconnect(id) => {
                all.retain(|client| client.id == id);
                open.get(&id.number).inspect(|(_, activity)| activity.dismissed.cancel());
                1
            }
        };
        let count = all.len() as u64;
        keep_busiest(&mut all, max);
        Some(postcard::to_stdvec::<Answer>(&(all, count)).ok()?.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rate_follows_the_last_seconds_and_then_falls_to_nothing() {
        let (activity, topic) = (Activity::new(), TopicName::new("t").unwrap());
        activity.notes().count_request(Introduction::default);
        let id = "1-2".parse().unwrap();
        let rate =
            || activity.describe(id, ([127, 0, 0, 1], 1).into()).unwrap().rates.messages_sent;
        for (per_second, seconds) in [(100, 3), (100, 9), (7, 11), (0, 10)] {
            for _ in 0..seconds {
                activity.notes().count_sent(&topic, per_second, 0);
                tokio::time::advance(Duration::from_secs(1)).await;
            }
            assert_eq!(rate(), per_second as f64);
        }
    }
}
