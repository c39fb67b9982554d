//! The directories that release 0.1 wrote.

use holdfast_storage::Read;

use super::*;

#[test]
fn format_1_decodes_whole_and_serves() {
    let dir = decoded_whole(1);

    // Timers, members and locks lapse with the date, so the listing alone vouches for those.
    serve(dir.path(), async |broker, session| {
        let (orders, billing) = (topic("orders"), group("billing"));
        let stranger = broker.session(Credentials::Anonymous).topics().await;
        assert_eq!(stranger.unwrap_err().code, Code::Unauthenticated);
        let pull = async |name| {
            session.pull(PullRequest::new(topic(name), QueueId(0), Offset(0))).await.unwrap()
        };
        assert_eq!(messages(pull("orders").await.messages), [0, 1, 2, 3].map(order));
        assert_eq!(messages(pull("later").await.messages)[..2], [8, 4].map(order));
        let by_key = Lookup::new(By::Key("ada".into()), 9);
        assert_eq!(
            messages(session.find(&orders, &by_key).await.unwrap().items),
            [0, 1, 2, 3].map(order)
        );
        assert_eq!(messages(session.find_by_id(&orders, "order-2", 9).await.unwrap()), [order(2)]);
        let letters = session.dead_letters(&billing, Offset(0), 9).await.unwrap();
        assert_eq!(messages(letters.into_iter().map(|it| it.stored)), [order(1)]);
        // The tables of format 2 are built by its first entry, which this is at the latest.
        session.put_group(&billing, GroupChange::default()).await.unwrap();
        assert!(broker.shards.root.view().contact(&billing, &orders).is_some());
        let later = session.topic(&topic("later")).await.unwrap();
        let state = broker.shards.root.store.read();
        let rows = [
            state.scan::<tables::Timers>(.., 9).unwrap().len(),
            state.scan::<tables::Halves>(.., 9).unwrap().len(),
        ];
        drop(state);
        assert_eq!([later.pending.delayed, later.pending.half], rows.map(|rows| rows as u64));
        assert_eq!(later.pending.half, 1, "a half does not age while nothing runs");
        assert_eq!(
            session.offset(&group("audit"), &orders, QueueId(0)).await.unwrap(),
            Some(Offset(3))
        );
        for (number, attempt) in [(2, 2), (3, 1), (0, 1)] {
            let delivery = session
                .receive(ReceiveRequest::new(billing.clone(), orders.clone()))
                .await
                .unwrap()
                .remove(0);
            assert_eq!((delivery.stored.message, delivery.attempt), (order(number), attempt));
            session.settle(&billing, vec![delivery.receipt], Settlement::Ack).await.unwrap();
        }
    });
}

/// Release 0.1 wrote `format-1-decisions` under the requests that are decided otherwise today: a start at the end
/// of a topic made anew, hand-overs made twice, a seek in one queue, a replay into a deleted topic, one producer
/// on two topics, and retention of what was not read.
#[test]
fn entries_of_format_1_give_what_they_gave_then() {
    for name in ["format-1", "format-1-decisions"] {
        let dir = tempfile::tempdir().unwrap();
        copy(&fixture(1).with_file_name(name), dir.path());
        let store = open(dir.path());
        let as_released = tables::dump(&store.read());
        store.install(store.stage().unwrap().finish().unwrap(), &[]).unwrap();
        assert_ne!(tables::dump(&store.read()), as_released);

        // The replica alone, since a broker would go on to write entries of its own.
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let machine = crate::offline_machine(&store);
            let (replica, _) =
                holdfast_raft::start(Default::default(), store.clone(), machine).await.unwrap();
            replica.serving().wait_for(|serving| *serving).await.unwrap();
            replica.shutdown().await;
        });
        assert_eq!(tables::dump(&store.read()), as_released, "{name}");
    }
}
