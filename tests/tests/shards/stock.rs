//! RocketMQ 5's Java client through a rebalance. The classic one's turn is in `classic/failover.rs`.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::FutureExt;
use holdfast_tests::{
    in_own_network,
    stock::{self, Language, Listener, Sender},
};
use serde_json::json;

use super::*;

#[test]
fn a_rocketmq_5_client_carries_on_while_its_shards_move() -> Result<()> {
    Language::Java.install()?;
    in_own_network(module_path!(), "a_rocketmq_5_client_carries_on_while_its_shards_move", async {
        let cluster = cluster_of(5, 5).founders(3).start().await?;
        healthy(cluster.node(1)).await?;
        let http = cluster.node(1).http();
        http.put("/v1/topics/load", &json!({"queues": 5, "shards": 5})).await?.ok()?;
        http.post("/v1/groups/load/seek", &json!({"topic": "load", "to": "earliest"}))
            .await?
            .ok()?;
        let driver = Language::Java.driver()?;
        let options = json!({"endpoints": cluster.node(1).address().to_string()});
        let producer = stock::Client::start(&driver, "producer", "load", options.clone()).await?;
        let consumer = stock::Client::start(&driver, "push", "load", options).await?;

        let (sender, listener) = (Sender::default(), Listener::default());
        let rebalance = async {
            for node in &cluster.nodes()[3..] {
                cluster.add(node).await?;
            }
            cluster.balanced(&[1, 2, 3, 4, 5]).await
        };
        let working = async {
            let rebalance = rebalance.inspect(|_| sender.stop.set(true));
            let message = |number: usize| (number.to_string(), String::new());
            tokio::join!(rebalance, sender.run(&producer, Duration::from_millis(20), message)).0?;
            assert_eq!(sender.failed.take(), [""; 0]);
            let acked = BTreeSet::from_iter(sender.acked.take().into_iter().map(|(_, body)| body));
            assert!(!acked.is_empty());
            eventually("all is consumed", || async {
                let consumed = BTreeSet::from_iter(
                    listener.consumed.borrow().iter().map(|(_, it)| it.body.clone()),
                );
                ensure!(consumed == acked, "{} of {}", consumed.len(), acked.len());
                Ok(())
            })
            .await
        };
        tokio::select! {
            worked = working => worked,
            ended = listener.run(&consumer) => ended,
        }
    })
}
