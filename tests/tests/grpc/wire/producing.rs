use futures::{StreamExt, stream};
use holdfast_proto::rocketmq::{settings::PubSub, telemetry_command::Command};
use holdfast_tests::{Cluster, in_time};
use prost_types::Timestamp;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::observe::{self, now_ms};

#[tokio::test]
async fn one_bad_message_refuses_the_request_at_the_top_with_its_own_code() -> Result<()> {
    type Spoil = fn(&mut Message);
    let cases: [(Code, Spoil); 18] = [
        (Code::MessageCorrupted, |it| it.topic = resource("other")),
        (Code::MessageCorrupted, |it| system(it).set_body_encoding(Encoding::Gzip)),
        (Code::MessageBodyEmpty, |it| it.body.clear()),
        (Code::MessageBodyTooLarge, |it| it.body = vec![0; (4 << 20) + 1].into()),
        (Code::IllegalMessageId, |it| it.system_properties = None),
        (Code::IllegalMessageTag, |it| system(it).tag = Some("A|B".into())),
        (Code::IllegalMessageKey, |it| system(it).keys = vec![" ".into()]),
        (Code::IllegalMessageGroup, |it| system(it).message_group = Some("\n".into())),
        (Code::IllegalMessageGroup, |it| system(it).set_message_type(MessageType::Fifo)),
        (Code::IllegalMessagePropertyKey, |it| {
            it.user_properties = [("TAGS".into(), "A".into())].into()
        }),
        (Code::IllegalMessagePropertyKey, |it| {
            it.user_properties = [("a".into(), "\u{2}".into())].into()
        }),
        (Code::MessagePropertiesTooLarge, |it| {
            it.user_properties = [("a".into(), "x".repeat(32 << 10))].into()
        }),
        (Code::MessagePropertiesTooLarge, |it| system(it).keys = vec!["k".into(); 129]),
        (Code::IllegalDeliveryTime, |it| system(it).set_message_type(MessageType::Delay)),
        (Code::IllegalDeliveryTime, |it| {
            system(it).delivery_timestamp = Some(Timestamp { seconds: i64::MAX, nanos: 0 })
        }),
        (Code::MessagePropertyConflictWithType, |it| {
            system(it).set_message_type(MessageType::Transaction);
            system(it).message_group = Some("key".into());
        }),
        (Code::Unsupported, |it| system(it).lite_topic = Some("lite".into())),
        (Code::BadRequest, |it| system(it).priority = Some(-1)),
    ];
    let cluster = Cluster::start(1).await?;
    let stub = &mut connect(cluster.node(1)).await?;
    for (row, (want, spoil)) in cases.into_iter().enumerate() {
        let mut bad = message("bad");
        spoil(&mut bad);
        assert_eq!(code(send(stub, vec![message("good"), bad]).await?.status), want, "row {row}");
    }
    assert_eq!(code(send(stub, vec![]).await?.status), Code::MessageCorrupted);
    let misnamed = Message { topic: resource("a b"), ..message("bad") };
    assert_eq!(code(send(stub, vec![misnamed]).await?.status), Code::IllegalTopic);
    let empty =
        SendMessageRequest { messages: vec![Message { body: vec![].into(), ..message("bad") }] };
    let for_rust = stub.send_message(with_header(empty, "x-mq-language", "RUST")).await?;
    assert_eq!(code(for_rust.into_inner().status), Code::BadRequest);
    let lite = stub.sync_lite_subscription(SyncLiteSubscriptionRequest {}).await?;
    assert_eq!(code(lite.into_inner().status), Code::NotImplemented);

    let mut packed = message("packed");
    packed.body = b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\x4b\x04\0\x43\xbe\xb7\xe8\x01\0\0\0"[..].into();
    system(&mut packed).set_body_encoding(Encoding::Gzip);
    assert_eq!(send(stub, vec![packed, message("b")]).await?.entries.len(), 2);
    assert_eq!(observe::bodies(&cluster.node(1).http(), "t").await?, ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn a_namespace_is_part_of_the_name_and_an_unknown_topic_has_no_route() -> Result<()> {
    let cluster = Cluster::builder(1).args(["--auto-create-topics=false"]).start().await?;
    let (stub, http) = (&mut connect(cluster.node(1)).await?, cluster.node(1).http());
    http.put("/v1/topics/eu%25t", &json!({})).await?.ok()?;
    for (namespace, want) in [("", Code::TopicNotFound), ("eu", Code::Ok)] {
        let route = QueryRouteRequest { topic: resource("t"), endpoints: None };
        let route = stub.query_route(with_header(route, "x-mq-namespace", namespace)).await?;
        let send = SendMessageRequest { messages: vec![message("one")] };
        let sent = stub.send_message(with_header(send, "x-mq-namespace", namespace)).await?;
        assert_eq!([code(route.into_inner().status), code(sent.into_inner().status)], [want; 2]);
    }
    assert_eq!(observe::bodies(&http, "eu%t").await?, ["one"]);
    Ok(())
}

#[tokio::test]
async fn a_send_waits_out_an_election_and_its_repeat_is_stored_once() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let (leader, follower) = (cluster.leader().await?, cluster.followers().await?[0]);
    let first = send(&mut connect(leader).await?, vec![message("one")]).await?;
    let stub = &mut connect(follower).await?;
    leader.kill();
    let repeat = SendMessageRequest { messages: vec![message("one")] };
    let repeat = stub.send_message(with_header(repeat, "grpc-timeout", "60S")).await?.into_inner();
    assert_eq!((code(repeat.status), repeat.entries), (Code::Ok, first.entries));
    assert_eq!(observe::bodies(&follower.http(), "t").await?, ["one"]);
    Ok(())
}

#[tokio::test]
async fn a_node_without_a_quorum_drops_its_clients_and_takes_no_new_ones() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let mut commands =
        connect(cluster.node(1)).await?.telemetry(stream::pending()).await?.into_inner();
    cluster.others(cluster.node(1)).into_iter().for_each(Node::kill);
    assert!(in_time("the connection closes", commands.message()).await?.is_err());

    // As a gRPC library opens: the preface and empty settings, and then it waits for the server's.
    let mut idle = TcpStream::connect(cluster.node(1).address()).await?;
    idle.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await?;
    assert_eq!(in_time("the connection closes", idle.read(&mut [0; 9])).await??, 0);
    let status = cluster.cli(&["cluster", "status"]).output().await?;
    assert!(String::from_utf8_lossy(&status.stdout).contains("unreachable"), "{status:?}");
    Ok(())
}

#[tokio::test]
async fn a_recalled_message_is_never_delivered() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let stub = &mut connect(cluster.node(1)).await?;
    subscribe(stub).await?;
    let due = Timestamp { seconds: (now_ms() / 1000 + 4).cast_signed(), nanos: 0 };
    let mut messages = vec![message("recalled"), message("kept")];
    messages.iter_mut().for_each(|message| system(message).delivery_timestamp = Some(due));
    let recall_handle = send(stub, messages).await?.entries.remove(0).recall_handle;
    for (recall_handle, want, id) in
        [(recall_handle, Code::Ok, "recalled"), ("?".into(), Code::BadRequest, "")]
    {
        let reply = stub
            .recall_message(RecallMessageRequest { topic: resource("t"), recall_handle })
            .await?
            .into_inner();
        assert_eq!((code(reply.status), reply.message_id.as_str()), (want, id));
    }
    let mut kept = receive(stub, receive_request(60)).await?.1.remove(0);
    assert_eq!(
        (system(&mut kept).message_type(), system(&mut kept).delivery_timestamp),
        (MessageType::Delay, Some(due))
    );
    assert_eq!(observe::bodies(&cluster.node(1).http(), "t").await?, ["kept"]);
    Ok(())
}

#[tokio::test]
async fn a_producer_is_asked_about_a_topic_that_its_settings_do_not_name() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let stub = &mut connect(cluster.node(1)).await?;
    let settings = [ClientType::LitePushConsumer, ClientType::Producer].map(|kind| {
        let pub_sub = Some(PubSub::Publishing(Publishing::default()));
        let settings = Settings { client_type: Some(kind.into()), pub_sub, ..Settings::default() };
        TelemetryCommand { status: None, command: Some(Command::Settings(settings)) }
    });
    let mut commands = stub
        .telemetry(from_java(stream::iter(settings).chain(stream::pending())))
        .await?
        .into_inner();
    let mut next =
        async || in_time("a command comes", commands.message()).await??.context("the stream ended");
    assert_eq!(
        [code(next().await?.status), code(next().await?.status)],
        [Code::Unsupported, Code::Ok]
    );

    let mut half = message("half");
    system(&mut half).set_message_type(MessageType::Transaction);
    system(&mut half).orphaned_transaction_recovery_duration = seconds(1);
    let id = send(stub, vec![half]).await?.entries.remove(0).transaction_id;
    let Some(Command::RecoverOrphanedTransactionCommand(check)) = next().await?.command else {
        panic!("no check")
    };
    assert_eq!(
        (&check.transaction_id, &check.message.unwrap_or_default().body[..]),
        (&id, &b"half"[..])
    );

    use TransactionResolution::{Commit, Rollback, Unspecified};
    for (id, resolution, want, stored) in [
        ("", Commit, Code::InvalidTransactionId, 0),
        (&id, Unspecified, Code::Ok, 0),
        (&id, Commit, Code::Ok, 1),
        (&id, Commit, Code::Ok, 1),
        (&id, Rollback, Code::PreconditionFailed, 1),
    ] {
        let end = EndTransactionRequest {
            transaction_id: id.into(),
            resolution: resolution.into(),
            ..Default::default()
        };
        let ended = code(stub.end_transaction(end).await?.into_inner().status);
        assert_eq!(
            (ended, observe::stored(&cluster.node(1).http(), "t").await?.len()),
            (want, stored),
            "{resolution:?}"
        );
    }
    Ok(())
}
