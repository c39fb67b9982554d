//! Clients of topics that lose messages on purpose: to retention, and by being deleted.

use std::sync::Arc;

use anyhow::{Context, Result};
use holdfast_client::Position;
use holdfast_client::proto::{
    DeleteGroupRequest, DeleteTopicRequest, GetGroupRequest, GetTopicRequest, Message,
    OutgoingMessage, PutTopicRequest, ReceiveRequest, SendRequest, SendResult,
};

use super::clients::as_stored;
use super::endpoint::{Answer, Endpoint, from_grpc};
use super::{Clients, Crowd};
use crate::check::RETENTION_MS;
use crate::history::{Call, Reply, Topic};

pub(super) async fn start_ageing(clients: &Arc<Clients>, crowd: &mut Crowd) -> Result<()> {
    let name = Topic::Ageing.name();
    let settings = PutTopicRequest {
        name: name.into(),
        retention_ms: Some(RETENTION_MS),
        ..Default::default()
    };
    clients.failover.put_topic(settings).await.context("cannot set a retention")?;
    clients.failover.commit_offset(name, name, 0, 0).await.context("cannot create a group")?;
    for node in &clients.nodes {
        crowd.writers.spawn(watch_ageing(clients.clone(), node.clone()));
    }
    Ok(())
}

async fn watch_ageing(clients: Arc<Clients>, node: Endpoint) {
    let (process, name) = (format!("ageing-{}", node.id), Topic::Ageing.name());
    let who = (process.as_str(), Some(node.id));
    loop {
        clients.perform(who, Call::SendAgeing, send(&node, name), |sent| as_stored(&sent[0])).await;
        let topic = async {
            from_grpc(node.admin().get_topic(GetTopicRequest { name: name.into() }).await)
        };
        clients
            .perform(who, Call::GetOldest, topic, |it| Reply::Offset(Some(it.queues[0].min_offset)))
            .await;
        let group = async {
            let request = GetGroupRequest { name: name.into(), partial: false };
            from_grpc(node.groups().get_group(request).await)
        };
        clients.perform(who, Call::GetMissed, group, |it| Reply::Offset(Some(it.missed))).await;
        clients.pace(500).await;
    }
}

pub(super) fn start_anew(clients: &Arc<Clients>, crowd: &mut Crowd) {
    let clients = clients.clone();
    crowd.writers.spawn(async move {
        loop {
            // A name of its own for each round, since a request that failed may yet take effect.
            let name = format!("anew-{}", clients.next_value());
            if make_anew(&clients, &name).await.is_ok() {
                let node = clients.any_node();
                let first = |found: &Option<u64>| Reply::Offset(*found);
                clients
                    .perform(
                        ("anew", Some(node.id)),
                        Call::ReceiveAnew,
                        receive(node, &name),
                        first,
                    )
                    .await;
                _ = node.admin().delete_topic(DeleteTopicRequest { name: name.clone() }).await;
                _ = node.groups().delete_group(DeleteGroupRequest { name }).await;
            }
            clients.pace(300).await;
        }
    });
}

async fn make_anew(clients: &Clients, name: &str) -> Answer<()> {
    send(clients.any_node(), name).await?;
    receive(clients.any_node(), name).await?;
    from_grpc(
        clients.any_node().admin().delete_topic(DeleteTopicRequest { name: name.into() }).await,
    )?;
    send(clients.any_node(), name).await.map(drop)
}

async fn send(node: &Endpoint, topic: &str) -> Answer<Vec<SendResult>> {
    let request = SendRequest {
        topic: topic.into(),
        messages: vec![OutgoingMessage { message: Some(Message::default()), ..Default::default() }],
        sequence: None,
    };
    Ok(from_grpc(node.messaging().send(request).await)?.results)
}

/// The offset of the first message that the topic's group gets.
async fn receive(node: &Endpoint, name: &str) -> Answer<Option<u64>> {
    let (group, topic, start) = (name.into(), name.into(), Some(Position::LATEST));
    // Without an id, the lease would be lost with the reply of a replica that the node has asked.
    let request_id = format!("{:x}", rand::random::<u64>());
    let request =
        ReceiveRequest { group, topic, start, request_id, wait_ms: Some(0), ..Default::default() };
    let deliveries = from_grpc(node.groups().receive(request).await)?.deliveries;
    Ok(deliveries.first().and_then(|delivery| Some(delivery.message.as_ref()?.offset)))
}
