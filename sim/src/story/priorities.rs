//! One short-lived topic after another: its messages must come by priority, and its counts and permission must hold.

use std::time::Duration;

use holdfast_client::{Client, Code, Message, Result, proto::PutTopicRequest};

use super::{dawdle, refused};
use crate::trace;

const LAST_QUEUE: u32 = 3;

pub(super) async fn keep_trying(client: Client) {
    for round in 0_u64.. {
        // A round that a fault has cut short shows nothing.
        if try_topic(&client, &format!("urgent-{round}")).await.is_ok() {
            trace::count("topics checked for priorities and permission", 1);
        }
        dawdle(3000).await;
    }
}

async fn try_topic(client: &Client, topic: &str) -> Result<()> {
    let producer = client.producer(topic);
    let priorities: [u32; 8] = std::array::from_fn(|_| rand::random_range(0..6));
    producer.send_all(priorities.map(|it| Message::new("m").priority(it))).await?;
    let narrower = PutTopicRequest {
        name: topic.into(),
        read_queues: Some(1),
        write_queues: Some(1),
        ..Default::default()
    };
    if priorities.iter().any(|it| *it > 0) {
        refused(Code::Conflict, client.put_topic(narrower).await, "hiding unread messages")?;
    }
    let leases = client.receive(topic, topic).wait(Duration::ZERO).await?;
    let got: Vec<_> =
        leases.iter().filter_map(|it| it.message.message.as_ref()?.priority).collect();
    let mut want = priorities.to_vec();
    want.sort_by_key(|priority| std::cmp::Reverse(*priority.min(&LAST_QUEUE)));
    // All may have gone to a try whose reply was lost.
    if !got.is_empty() && got != want {
        trace::fail("out-of-order", format_args!("{topic} gave {got:?} for {want:?}"));
    }

    let (name, permission) = (topic.into(), Some("closed".into()));
    client.put_topic(PutTopicRequest { name, permission, ..Default::default() }).await?;
    refused(Code::TopicClosed, producer.send(Message::new("late")).await, "a send")?;
    let received = client.receive("late", topic).wait(Duration::ZERO).await;
    refused(Code::TopicClosed, received, "a receive")
}
