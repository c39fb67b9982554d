//! Access control, with each client's own signature.

use anyhow::Result;
use holdfast_client::{
    Client,
    proto::{Grant, Right},
};
use serde_json::json;

use super::stage::{LONG_LEASE_MS, Stage, bodies};

const SECRET: &str = "a-secret-of-some-length";

/// Leaves access control on.
pub(super) async fn signatures(stage: &Stage) -> Result<()> {
    let grant = |right: Right, pattern: &str| Grant {
        right: right.into(),
        topics: pattern.into(),
        groups: pattern.into(),
    };
    let admin =
        Client::builder(stage.cluster.servers()).credentials("admin", SECRET).connect().await?;
    admin.create_user("admin", Some(SECRET), vec![grant(Right::Administer, "*")]).await?;
    admin.create_user("writer", Some(SECRET), vec![grant(Right::Produce, "guarded")]).await?;
    admin.create_user("reader", Some(SECRET), vec![grant(Right::Consume, "guarded")]).await?;

    let send_as = async |key, secret| {
        let producer =
            stage.client("producer", "guarded", json!({"key": key, "secret": secret})).await?;
        producer.send(json!({"body": format!("from {key}")})).await
    };
    let consumer = stage.simple("guarded", json!({"key": "reader", "secret": SECRET})).await?;
    // These are refused a route, and not every client passes on why.
    for (key, secret) in [("", ""), ("writer", "the-wrong-secret")] {
        assert!(send_as(key, secret).await.is_err(), "{key:?} was let in");
    }
    let refusal = send_as("reader", SECRET).await.unwrap_err().to_string();
    assert!(refusal.contains("user reader may not produce to topic guarded"), "{refusal}");
    send_as("writer", SECRET).await?;
    let seen = consumer.gather(1, LONG_LEASE_MS).await?;
    assert_eq!(bodies(&seen), ["from writer"]);
    consumer.ack(&seen[0]).await
}
