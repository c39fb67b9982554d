//! A large group of push consumers that all join at once, and are then restarted in turn.

use std::convert::Infallible;
use std::sync::Arc;

use holdfast_client::{CancellationToken, Delivery};
use tokio::sync::Mutex;

use super::{Clients, Crowd, groups, payload};
use crate::history::{Call, Outcome, Reply, Topic};

const MEMBERS: u32 = 200;

pub(super) fn start(clients: &Arc<Clients>, crowd: &mut Crowd) {
    crowd.writers.spawn(groups::producer(clients.clone(), Topic::Members));
    let turns = Arc::new(Mutex::new(()));
    for number in 1..=MEMBERS {
        crowd.readers.spawn(member(clients.clone(), number, turns.clone()));
    }
}

/// Most lives end with a goodbye, and some as in a crash. A member keeps its turn until it has stopped, so
/// the restarts go no faster than the cluster does.
async fn member(clients: Arc<Clients>, number: u32, turns: Arc<Mutex<()>>) {
    let name = Topic::Members.name();
    loop {
        let (stop, recording) = (CancellationToken::new(), clients.clone());
        let handler = move |delivery: Delivery| {
            let Clients { recorder, .. } = &*recording;
            let op = recorder.invoke(
                &format!("member-{number}"),
                None,
                Call::Handle { topic: Topic::Members },
            );
            recorder.complete(
                op,
                Outcome::Ok(Reply::Messages(vec![payload::as_read(&delivery.message)])),
            );
            async { Ok::<_, Infallible>(()) }
        };
        let end_of_life = async {
            let _turn = turns.lock().await;
            clients.pace(50).await;
            if !clients.is_draining() {
                if rand::random_bool(0.05) {
                    return;
                }
                stop.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = clients.failover.consumer(name, name).stop_on(&stop).run(handler) => clients.pace(5).await,
            () = end_of_life => {}
        }
    }
}
