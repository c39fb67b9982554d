//! This node's clients, by the ids that they give themselves.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use holdfast_broker::{AccessKey, MemberId};
use parking_lot::Mutex;

use super::{client::Client, dispatch::Call, wire::Language};

const OF_USER: &str = " of ";

/// Who is on a connection.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) id: MemberId,
    pub(super) user: Option<AccessKey>,
    pub(super) language: Language,
    pub(super) version: i32,
    pub(super) seen_ms: u64,
}

impl Identity {
    /// Any client can claim any id, so the user is part of where its replies go. That ending also tells a request
    /// that is passed on from a new one.
    pub(super) fn address(&self) -> String {
        match &self.user {
            Some(user) => format!("{}{OF_USER}{user}", self.id),
            None => format!("{}{OF_USER}*", self.id),
        }
    }
}

pub(super) fn names_a_user(address: &str) -> bool {
    address.contains(OF_USER)
}

/// Has at most one entry for each connection.
#[derive(Default)]
pub(super) struct Directory(Mutex<HashMap<String, Weak<Client>>>);

impl Directory {
    /// Notes who the caller, whose rights have been checked, says that it is. Returns its address.
    pub(super) fn enter(&self, call: &Call, id: MemberId) -> String {
        let (client, request) = (&call.client, &call.request);
        let identity = Identity {
            id,
            user: call.session.user_name().cloned(),
            language: request.language,
            version: request.version,
            seen_ms: client.node.broker.replica().cluster_time_ms(),
        };
        let (address, mut clients) = (identity.address(), self.0.lock());
        Self::remove(&mut clients, client);
        if !client.ending.is_cancelled() {
            *client.identity.lock() = Some(identity);
            clients.insert(address.clone(), Arc::downgrade(client));
        }
        address
    }

    pub(super) fn part(&self, client: &Client) {
        Self::remove(&mut self.0.lock(), client);
    }

    fn remove(clients: &mut HashMap<String, Weak<Client>>, client: &Client) {
        let Some(address) = client.identity.lock().take().map(|it| it.address()) else { return };
        // The client may have moved to another connection.
        if clients.get(&address).is_some_and(|listed| std::ptr::eq(listed.as_ptr(), client)) {
            clients.remove(&address);
        }
    }

    pub(super) fn find(&self, address: &str) -> Option<Arc<Client>> {
        self.0.lock().get(address)?.upgrade()
    }

    pub(super) fn all(&self) -> Vec<Arc<Client>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
