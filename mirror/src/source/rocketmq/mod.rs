//! A RocketMQ cluster, as a source.

mod broker;
mod names;
mod remarks;
mod translate;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use anyhow::{Result, anyhow, bail};
use futures::future::join_all;
use holdfast_client::proto::{WholeMessage, whole_message::Origin};
use holdfast_model::{Message, Secret};
use holdfast_rocketmq::remote::{Broker, Record, Remote};
use parking_lot::Mutex;

use self::broker::Catalog;
use crate::{
    selection::Selection,
    survey::{SourceLane, Stretch, Survey, whole_of},
};

pub(super) struct Cluster {
    name_servers: Vec<String>,
    remote: Remote,
    /// A name server forgets a broker that is down, and a copy must not.
    brokers: Mutex<BTreeMap<String, KnownBroker>>,
}

/// With its catalog, once that has been read.
type KnownBroker = (Broker, Option<Arc<Catalog>>);

impl Cluster {
    pub(super) fn new(name_servers: Vec<String>, user: Option<(String, Secret)>) -> Self {
        Self { name_servers, remote: Remote::new(user), brokers: Mutex::default() }
    }

    /// Goes on with the brokers that it knows while no name server answers.
    async fn find_brokers(&self) -> Result<()> {
        let mut fault = None;
        for name_server in &self.name_servers {
            match self.remote.brokers(name_server).await {
                Err(error) => fault = Some(error),
                Ok(found) => {
                    let mut brokers = self.brokers.lock();
                    for (name, broker) in found {
                        let catalog = brokers.remove(&name).and_then(|(_, catalog)| catalog);
                        brokers.insert(name, (broker, catalog));
                    }
                    if !brokers.is_empty() {
                        return Ok(());
                    }
                }
            }
        }
        match fault {
            _ if !self.brokers.lock().is_empty() => Ok(()),
            Some(error) => bail!("{}", error.message),
            None => bail!("its name servers know no broker"),
        }
    }

    pub(super) async fn survey(&self, selection: &Selection) -> Result<Survey> {
        self.find_brokers().await?;
        let brokers = self.brokers.lock().clone();
        let read = async |(name, (Broker { cluster, master }, known)): (String, (Broker, _))| {
            let Some(address) = master else { return Err(format!("broker {name} has no master")) };
            match broker::read(&self.remote, (&name, &cluster, &address), known, selection).await {
                Ok(reading) => Ok((name, reading)),
                Err(error) => Err(format!("broker {name}: {}", error.message)),
            }
        };
        let (mut readings, mut faults) = (BTreeMap::new(), Vec::new());
        for answer in join_all(brokers.into_iter().map(read)).await {
            match answer {
                Ok((name, reading)) => {
                    self.brokers
                        .lock()
                        .entry(name.clone())
                        .and_modify(|it| it.1 = Some(reading.catalog.clone()));
                    readings.insert(name, reading);
                }
                Err(fault) => faults.push(fault),
            }
        }
        if readings.is_empty() {
            return Err(anyhow!(faults.join("; ")));
        }
        let mut survey = translate::survey(&readings);
        (survey.needs, survey.notes) = (remarks::needs(&readings), remarks::notes(&readings));
        Ok(Survey { faults, reached: readings.into_keys().collect(), ..survey })
    }

    pub(super) async fn read(&self, lane: &SourceLane, offsets: Range<u64>) -> Result<Stretch> {
        let pulled =
            self.remote.pull(&lane.address, (&lane.topic, lane.queue), offsets.clone()).await?;
        let (mut messages, mut next) = (Vec::new(), pulled.next_offset);
        for Record { offset, stored_ms, message, .. } in pulled.records {
            match message {
                Ok(message) => messages.push(whole(message, lane, offset, stored_ms)),
                Err(error) if offset == offsets.start => {
                    return Ok(Stretch::Lost { until: offset + 1, unfit: Some(error.message) });
                }
                Err(_) => {
                    next = offset;
                    break;
                }
            }
        }
        Ok(Stretch::of(offsets.start, messages, next))
    }

    pub(super) async fn has_direct(
        &self,
        lane: &SourceLane,
        mut offsets: Range<u64>,
    ) -> Result<bool> {
        while !offsets.is_empty() {
            let pulled =
                self.remote.pull(&lane.address, (&lane.topic, lane.queue), offsets.clone()).await?;
            if pulled.next_offset <= offsets.start
                || pulled.records.iter().any(|it| !it.was_pending)
            {
                return Ok(true);
            }
            offsets.start = pulled.next_offset;
        }
        Ok(false)
    }
}

fn whole(mut message: Message, lane: &SourceLane, offset: u64, stored_at_ms: u64) -> WholeMessage {
    if lane.group.is_some() {
        // A broker adds it to the retry of a popped message.
        message.properties.remove("ORIGIN_GROUP");
    }
    let whole = WholeMessage { offset, stored_at_ms, ..whole_of(message) };
    match lane.group {
        // A lease counts the attempts, and its message is as it was sent.
        Some(_) => WholeMessage {
            redeliveries: 0,
            origin: Some(Origin { attempts: whole.redeliveries, ..Origin::default() }),
            ..whole
        },
        None => whole,
    }
}
