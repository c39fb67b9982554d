//! The directory and the backup that release 0.2 wrote: shard 0 in the root, and two more.

use holdfast_raft::{BackupReader, offline};

use super::*;

#[test]
fn format_2_decodes_whole_and_serves() {
    let dir = decoded_whole(2);
    serve(dir.path(), has_everything);
}

#[test]
fn a_backup_of_format_2_is_restored_and_serves() {
    let dir = tempfile::tempdir().unwrap();
    let backup =
        BackupReader::new(fs::File::open(fixture(2).with_extension("backup")).unwrap()).unwrap();
    let fill = |store: &_| offline::restore(store, backup, &Default::default(), offline_machine);
    DataDir::lock(dir.path()).unwrap().create_filled(1, &Options::default(), fill).unwrap();
    serve(dir.path(), has_everything);
}

/// Timers, leases, members and locks lapse with the date, so the listing alone vouches for those.
async fn has_everything(broker: &Broker, session: Session) {
    let stranger = broker.session(Credentials::Anonymous).topics().await;
    assert_eq!(stranger.unwrap_err().code, Code::Unauthenticated);
    let users = session.users().await.unwrap();
    assert_eq!(users[1].quota.stored_bytes, 1 << 30);

    for (name, shard, want) in [
        ("orders", 0, Vec::from([0, 1, 2, 3].map(order))),
        ("left", 1, Vec::from([0, 1, 2].map(order))),
        ("right", 2, Vec::from([3, 4, 5].map(order))),
    ] {
        let pulled = session
            .pull(PullRequest::new(topic(name), QueueId(0), Offset(0)))
            .await
            .unwrap()
            .messages;
        assert_eq!(pulled[0].locator.shard(), ShardId(shard));
        assert_eq!(messages(pulled), want);
    }
    assert_eq!(
        messages(session.find_by_id(&topic("wide"), "order-0", 9).await.unwrap()),
        [large()]
    );
    assert_eq!(
        session.offset(&group("audit"), &topic("orders"), QueueId(0)).await.unwrap(),
        Some(Offset(3))
    );

    // The letters that crossed are carried once more now, ahead of this one, and must not arrive twice.
    let (shipping, right) = (group("shipping"), topic("right"));
    let delivery =
        session.receive(ReceiveRequest::new(shipping.clone(), right)).await.unwrap().remove(0);
    session.settle(&shipping, vec![delivery.receipt], Settlement::DeadLetter).await.unwrap();
    let from = PullRequest::new(shipping.dead_letter_topic(), QueueId(0), Offset(3));
    assert_eq!(messages(session.pull(from).await.unwrap().messages), [delivery.stored.message]);

    assert_eq!(session.lanes("east", &topic("copy")).await.unwrap()[0].next, 1);
    assert_eq!(session.held_keys("east", &topic("copy"), 0).await.unwrap().items, [7]);
}
