//! What this node knows of the clients that have a Telemetry stream to it.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use holdfast_proto::rocketmq::Resource;
use tokio::sync::broadcast;

/// Notes that may wait for a stream. One that is lost is made up for by the next transaction.
const NOTES: usize = 16;

/// By client id.
#[derive(Clone, Default)]
pub(super) struct Streams(Arc<DashMap<String, Known>>);

struct Known {
    /// A producer's settings list its topics up to 5 minutes late, so its streams are also told of each topic that it
    /// begins a transaction in.
    notes: broadcast::Sender<Resource>,
    request_timeout: Option<Duration>,
}

impl Streams {
    /// The client is known until [`leave`](Self::leave) finds all of its notes dropped.
    pub(super) fn enter(&self, client_id: &str) -> broadcast::Receiver<Resource> {
        let new = || Known { notes: broadcast::Sender::new(NOTES), request_timeout: None };
        self.0.entry(client_id.to_owned()).or_insert_with(new).notes.subscribe()
    }

    pub(super) fn leave(&self, client_id: &str) {
        self.0.remove_if(client_id, |_, known| known.notes.receiver_count() == 0);
    }

    pub(super) fn note_transaction(&self, client_id: &str, topic: &Resource) {
        if let Some(known) = self.0.get(client_id) {
            _ = known.notes.send(topic.clone());
        }
    }

    pub(super) fn note_request_timeout(&self, client_id: &str, timeout: Option<Duration>) {
        if let Some(mut known) = self.0.get_mut(client_id) {
            known.request_timeout = timeout;
        }
    }

    pub(super) fn request_timeout(&self, client_id: &str) -> Option<Duration> {
        self.0.get(client_id)?.request_timeout
    }
}
