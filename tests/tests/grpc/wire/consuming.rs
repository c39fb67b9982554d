use futures::future::try_join_all;
use holdfast_client::Client;
use holdfast_tests::Cluster;
use serde_json::json;

use super::*;
use crate::observe::{self, catches_up, put_group};

fn handle(message: &Message) -> String {
    message.system_properties.as_ref().map(|it| it.receipt_handle().to_owned()).unwrap_or_default()
}

/// The status at the top, and then each entry's.
async fn ack(stub: &mut Stub, handles: &[&str]) -> Result<Vec<Code>> {
    let entries = handles
        .iter()
        .map(|handle| AckMessageEntry { receipt_handle: (*handle).into(), ..Default::default() });
    let request = AckMessageRequest {
        group: resource("g"),
        topic: resource("t"),
        entries: entries.collect(),
    };
    let reply = stub.ack_message(request).await?.into_inner();
    Ok([reply.status]
        .into_iter()
        .chain(reply.entries.into_iter().map(|entry| entry.status))
        .map(code)
        .collect())
}

async fn hide(stub: &mut Stub, handle: &str, for_seconds: i64, suspend: bool) -> Result<Code> {
    let request = ChangeInvisibleDurationRequest {
        group: resource("g"),
        receipt_handle: handle.into(),
        invisible_duration: seconds(for_seconds),
        suspend: Some(suspend),
        ..Default::default()
    };
    let reply = stub.change_invisible_duration(request).await?.into_inner();
    assert_eq!(reply.receipt_handle, handle, "clients adopt it whatever the status");
    Ok(code(reply.status))
}

#[tokio::test]
async fn a_bad_receive_gets_its_own_code() -> Result<()> {
    fn filter(r#type: i32, expression: &str) -> Option<FilterExpression> {
        Some(FilterExpression { r#type, expression: expression.into() })
    }
    type Spoil = fn(&mut ReceiveMessageRequest);
    let cases: [(Code, Spoil); 9] = [
        (Code::IllegalConsumerGroup, |it| it.group = None),
        (Code::IllegalTopic, |it| it.message_queue = None),
        (Code::TopicNotFound, |it| {
            it.message_queue.get_or_insert_default().topic = resource("missing")
        }),
        (Code::IllegalFilterExpression, |it| {
            it.filter_expression = filter(FilterType::Sql.into(), "a =")
        }),
        (Code::IllegalFilterExpression, |it| it.filter_expression = filter(9, "*")),
        (Code::IllegalInvisibleTime, |it| it.invisible_duration = None),
        (Code::IllegalInvisibleTime, |it| it.invisible_duration = seconds(12 * 3600 + 1)),
        (Code::IllegalPollingTime, |it| it.long_polling_timeout = seconds(-1)),
        (Code::BadRequest, |it| it.batch_size = -1),
    ];
    let cluster = Cluster::start(1).await?;
    let stub = &mut connect(cluster.node(1)).await?;
    subscribe(stub).await?;
    for (row, (want, spoil)) in cases.into_iter().enumerate() {
        let mut request = receive_request(0);
        spoil(&mut request);
        assert_eq!(receive(stub, request).await?, (want, vec![]), "row {row}");
    }
    Ok(())
}

#[tokio::test]
async fn an_ack_of_countless_entries_is_refused() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let stub = &mut connect(cluster.node(1)).await?;
    let empty = |count: usize| vec![""; count];
    let codes = ack(stub, &empty(20_000)).await?;
    assert_eq!((codes[0], codes.len()), (Code::PayloadTooLarge, 1 + 16_384));
    let unread = ack(stub, &empty(600_000)).await?;
    assert_eq!(unread, [Code::PayloadTooLarge], "more than 1 MiB was decoded");
    Ok(())
}

#[tokio::test]
async fn a_handle_works_on_every_node_until_the_message_is_delivered_again() -> Result<()> {
    use Code::{InvalidReceiptHandle as Invalid, Ok as Done};
    let cluster = Cluster::start(3).await?;
    let [one, two, three] = &mut try_join_all(cluster.nodes().iter().map(connect)).await?[..]
    else {
        unreachable!()
    };
    subscribe(one).await?;
    send(one, vec![message("m")]).await?;
    let mut handles = Vec::new();
    for (attempt, suspend) in [(1, true), (1, false), (2, false)] {
        let mut message = receive(two, receive_request(60)).await?.1.remove(0);
        assert_eq!(system(&mut message).delivery_attempt, Some(attempt));
        assert_eq!(hide(three, &handle(&message), -1, false).await?, Code::IllegalInvisibleTime);
        assert_eq!(
            hide(three, &handle(&message), if attempt == 1 { 0 } else { 300 }, suspend).await?,
            Done
        );
        handles.push(handle(&message));
    }
    let (stale, current) = (handles[1].as_str(), handles[2].as_str());
    assert_eq!(hide(one, stale, 1, false).await?, Invalid);
    let forward = ForwardMessageToDeadLetterQueueRequest {
        group: resource("g"),
        receipt_handle: stale.into(),
        ..Default::default()
    };
    assert_eq!(
        code(one.forward_message_to_dead_letter_queue(forward).await?.into_inner().status),
        Done
    );
    assert_eq!(ack(one, &["nonsense", stale, current]).await?, [Invalid, Invalid, Invalid, Done]);
    assert_eq!(ack(three, &[current]).await?, [Done, Done]);
    assert_eq!(observe::group(&cluster.node(1).http(), "g").await?["dead_letters"], 0);
    catches_up(&cluster.node(1).http(), "g").await
}

#[tokio::test]
async fn a_push_consumer_gets_a_lost_reply_again_and_gives_it_up_when_it_leaves() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let (one, two) = (&mut connect(cluster.node(1)).await?, &mut connect(cluster.node(2)).await?);
    put_group(&cluster.node(1).http(), "g", json!({"fifo": true})).await?;
    subscribe(one).await?;
    send(one, vec![message("m")]).await?;
    let push = ReceiveMessageRequest {
        auto_renew: true,
        attempt_id: Some("attempt".into()),
        ..receive_request(30)
    };
    let (_, lost) = receive(one, push.clone()).await?;
    let (_, again) = receive(two, push).await?;
    assert_eq!((lost.len(), &again), (1, &lost));

    let members = async || {
        Ok::<_, anyhow::Error>(
            observe::group(&cluster.node(3).http(), "g").await?["members"].take(),
        )
    };
    assert_eq!(members().await?[0]["id"], "client@1");
    two.notify_client_termination(from_java(NotifyClientTerminationRequest {
        group: resource("g"),
    }))
    .await?;
    assert_eq!(members().await?, json!([]));
    assert_eq!(receive(two, receive_request(60)).await?.1[0].body, "m");
    Ok(())
}

#[tokio::test]
async fn long_polls_do_not_starve_the_other_calls_of_their_connection() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let stub = &mut connect(cluster.node(1)).await?;
    subscribe(stub).await?;
    let polls = try_join_all((0..300).map(|_| {
        let (mut stub, request) =
            (stub.clone(), ReceiveMessageRequest { batch_size: 1, ..receive_request(60) });
        async move { receive(&mut stub, request).await }
    }));
    let sending = async {
        cluster.node(1).holds(300).await?;
        send(stub, (0..300).map(|n| message(&n.to_string())).collect()).await
    };
    let (polls, _) = tokio::try_join!(polls, sending)?;
    assert!(polls.iter().all(|(code, messages)| (*code, messages.len()) == (Code::Ok, 1)));
    Ok(())
}

#[tokio::test]
async fn any_bytes_cross_to_the_native_api_and_back() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (stub, native) =
        (&mut connect(cluster.node(1)).await?, Client::connect(cluster.servers()).await?);
    native.create_topic("t", 1).await?;
    subscribe(stub).await?;
    let mut sent = Message { body: (0..=255).collect(), ..message("m") };
    system(&mut sent).born_host = "sender".into();
    system(&mut sent).trace_context = Some("trace".into());
    send(stub, vec![sent.clone()]).await?;
    let pulled = native.pull("t", 0, 0).await?.messages.remove(0);
    native.producer("t").send(holdfast_client::Message::new(pulled.body().clone())).await?;

    let (_, mut received) = receive(stub, receive_request(0)).await?;
    assert_eq!(received.iter().map(|it| &it.body).collect::<Vec<_>>(), [&sent.body; 2]);
    let first = system(&mut received[0]);
    assert_eq!((first.born_host.as_str(), first.trace_context()), ("sender", "trace"));
    let md5 = Digest {
        r#type: DigestType::Md5.into(),
        checksum: "E2C865DB4162BED963BFAA9EF6AC18F0".into(),
    };
    assert_eq!(
        (first.body_digest.as_ref(), first.body_encoding()),
        (Some(&md5), Encoding::Identity)
    );
    Ok(())
}
