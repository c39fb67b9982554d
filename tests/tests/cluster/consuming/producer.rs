//! The producer's batches, and the stream over a whole topic.

use futures::{StreamExt, TryStreamExt, future::join_all};
use holdfast_client::{Filter, Position};

use super::*;

#[tokio::test]
async fn a_bad_message_fails_alone_and_the_rest_keep_their_order() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    let producer = client.producer("t");
    let is_bad = |number: u32| number % 97 == 13;
    let mut pending = Vec::new();
    for number in 0..500 {
        pending.push(
            producer.enqueue(numbered(number).queue(if is_bad(number) { 9 } else { 0 })).await,
        );
    }
    producer.flush().await;
    let mut offsets = 0..;
    for (number, result) in (0..).zip(join_all(pending).await) {
        match is_bad(number) {
            true => assert_refused(result, Code::QueueNotFound),
            false => assert_eq!(result?.offset(), offsets.next(), "message {number}"),
        }
    }

    assert_refused(
        producer.send_all([numbered(0), numbered(1).queue(9)]).await,
        Code::QueueNotFound,
    );
    assert_refused(producer.send(Message::new(vec![0; (4 << 20) + 1])).await, Code::TooLarge);
    assert_refused(producer.send(Message::new(vec![0; 20 << 20])).await, Code::TooLarge);
    assert_eq!(producer.send(Message::new(vec![0; 4 << 20])).await?.offset(), offsets.next());
    Ok(())
}

#[tokio::test]
async fn a_producer_outlives_the_deletion_of_its_topic() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    let producer = client.producer("t");
    producer.send(numbered(0)).await?;
    client.delete_topic("t").await?;
    client.create_topic("t", 1).await?;
    assert_eq!(producer.send(numbered(1)).await?.offset(), Some(0));
    Ok(())
}

#[tokio::test]
async fn a_stream_takes_in_new_queues_and_ends_with_its_topic() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    let producer = client.producer("t");
    producer.send(numbered(0)).await?;
    let mut stream = client.follow("t", Position::LATEST, Filter::ALL).await?;
    client.create_topic("t", 3).await?;
    producer.send_all([1, 2, 3].map(|number| numbered(number).queue(number - 1))).await?;
    let read: Vec<_> =
        in_time("three messages come", stream.by_ref().take(3).try_collect()).await??;
    assert_eq!(sorted(read.iter().map(number)), [1, 2, 3]);

    client.delete_topic("t").await?;
    assert_refused(in_time("the stream ends", stream.try_next()).await?, Code::TopicNotFound);
    assert!(stream.next().await.is_none());
    Ok(())
}

#[tokio::test]
async fn a_backlog_of_uneven_messages_is_read_ahead_whole_and_in_order() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    // Replies of the large ones end short of what the small ones led to expect.
    let size = |number: u64| if number % 100 < 50 { 2 << 10 } else { 100 << 10 };
    client
        .producer("t")
        .send_all((0..300).map(|number| Message::new(vec![0; size(number)])))
        .await?;
    let offsets =
        |messages: Vec<StoredMessage>| messages.iter().map(|it| it.offset).collect::<Vec<_>>();

    let replies = client.pull("t", 0, 7).max(40).through(290).map_ok(|reply| reply.messages);
    assert_eq!(offsets(replies.try_concat().await?), Vec::from_iter(7..290));
    let span = (Position::EARLIEST, Position::offset(290));
    let followed = client.follow_until("t", span, Filter::default()).await?;
    assert_eq!(offsets(followed.try_collect().await?), Vec::from_iter(0..290));
    Ok(())
}
