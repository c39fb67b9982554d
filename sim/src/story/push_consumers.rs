//! The Rust client's push consumers, which join, leave, crash and fail messages. Each message must be handled in the end.

use std::{collections::BTreeSet, future::ready, sync::Arc, time::Duration};

use anyhow::Result;
use holdfast_client::{CancellationToken, Client, Delivery, Message, Mode, proto::PutGroupRequest};
use parking_lot::Mutex;
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{sleep, timeout},
};

use super::{dawdle, number};
use crate::trace;

const NAME: &str = "pushed";
const PATIENCE: Duration = Duration::from_secs(60);

type Numbers = Arc<Mutex<BTreeSet<u64>>>;

pub(super) struct PushConsumers {
    producer: JoinHandle<()>,
    acked: Numbers,
    handled: Numbers,
    /// Ends the coming and going, since each crash keeps queues from the others for seconds.
    calm: CancellationToken,
}

impl PushConsumers {
    pub(super) async fn start(client: &Client) -> Result<Self> {
        client.create_topic(NAME, 2).await?;
        let group = PutGroupRequest {
            name: NAME.into(),
            retry_delays_ms: vec![200],
            max_attempts: Some(u32::MAX),
            ..Default::default()
        };
        client.put_group(group).await?;
        let (acked, handled, calm): (Numbers, Numbers, CancellationToken) = Default::default();
        let mode = if rand::random() { Mode::Concurrent } else { Mode::Ordered };
        for seat in 0..2 {
            spawn_local(keep_seat(client.clone(), (seat, mode), handled.clone(), calm.clone()));
        }
        let producer = spawn_local(produce(client.clone(), acked.clone()));
        Ok(Self { producer, acked, handled, calm })
    }

    pub(super) async fn finish(self) {
        self.producer.abort();
        self.calm.cancel();
        let missing = || self.acked.lock().difference(&self.handled.lock()).next().copied();
        let caught_up = async {
            while missing().is_some() {
                sleep(Duration::from_millis(200)).await;
            }
        };
        _ = timeout(PATIENCE, caught_up).await;
        match missing() {
            Some(lost) => trace::fail("lost", format_args!("message {lost} of {NAME} never came")),
            None => trace::count("pushed messages checked", self.acked.lock().len() as u64),
        }
    }
}

async fn produce(client: Client, acked: Numbers) {
    let producer = client.producer(NAME);
    for number in 0_u64.. {
        if producer.send(Message::new(number.to_string())).await.is_ok() {
            acked.lock().insert(number);
        }
        dawdle(600).await;
    }
}

/// Runs one member after another.
async fn keep_seat(
    client: Client,
    (seat, mode): (u32, Mode),
    handled: Numbers,
    calm: CancellationToken,
) {
    for turn in 0_u64.. {
        let (stop, handled) = (CancellationToken::new(), handled.clone());
        let handle = move |Delivery { message, .. }| {
            if rand::random_bool(0.1) {
                return ready(Err("by chance"));
            }
            handled.lock().extend(number(message.content()));
            ready(Ok(()))
        };
        let member = client.consumer(NAME, NAME).member(format!("{seat}-{turn}")).mode(mode);
        let crash = async {
            dawdle(15_000).await;
            if !calm.is_cancelled() && rand::random_bool(0.3) {
                return;
            }
            if !calm.is_cancelled() {
                stop.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = crash => {}
            ended = member.stop_on(&stop).run(handle) => {
                // A member that was stopped in an outage reports that it could not leave.
                if let (Err(error), false) = (ended, stop.is_cancelled()) {
                    trace::fail("crashed", format_args!("a push consumer gave up: {error}"));
                }
            }
        }
    }
}
