//! A large group of push consumers that all join at once, and are then restarted in turn.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use holdfast_client::{CancellationToken, Delivery};
use tokio::time::sleep;

use super::{Clients, Crowd, groups, payload};
use crate::history::{Call, Outcome, Reply, Topic};

const MEMBERS: u32 = 200;
const BETWEEN_RESTARTS: Duration = Duration::from_millis(100);

pub(super) fn start(clients: &Arc<Clients>, crowd: &mut Crowd) {
    crowd.writers.spawn(groups::producer(clients.clone(), Topic::Members));
    for number in 1..=MEMBERS {
        crowd.readers.spawn(member(clients.clone(), number));
    }
}

/// Most lives end with a goodbye. Some just end, as in a crash.
async fn member(clients: Arc<Clients>, number: u32) {
    let (name, mut life) = (Topic::Members.name(), BETWEEN_RESTARTS * number);
    loop {
        let (stop, recording) = (CancellationToken::new(), clients.clone());
        let handler = move |delivery: Delivery| {
            let op = recording.recorder.invoke(
                &format!("member-{number}"),
                None,
                Call::Handle { topic: Topic::Members },
            );
            recording.recorder.complete(
                op,
                Outcome::Ok(Reply::Messages(vec![payload::as_read(&delivery.message)])),
            );
            async { Ok::<_, Infallible>(()) }
        };
        let end_of_life = async {
            sleep(life).await;
            if !clients.is_draining() {
                if rand::random_bool(0.1) {
                    return;
                }
                stop.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = clients.failover.consumer(name, name).stop_on(&stop).run(handler) => clients.pace(50).await,
            () = end_of_life => {}
        }
        life = BETWEEN_RESTARTS * MEMBERS;
    }
}
