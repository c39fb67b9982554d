//! A metadata group and its shards, with the test carrying what passes between them, early, late and twice.

use holdfast_meta::Decree;
use holdfast_model::{
    Fence, Filter, FilterText, GroupChange, Member, MemberId, Protocol, Settlement, ShardId,
};

use super::{leases::next, *};
use crate::{
    command::{Arrival, Mirroring, Requeue, Update},
    crossing::Destination,
    mirroring::{GroupCopy, Start},
    tables::{Departures, Origins},
};

fn metadata(shards: u16) -> Rig {
    let mut root = Rig::new();
    root.run(Command::Govern(Decree::Found { shards, replicas: None }));
    root
}

fn shard(id: u16) -> Rig {
    Rig { index: ShardId(id).first_index(), payer: None, ..Rig::new() }
}

impl Rig {
    fn id(&self) -> ShardId {
        ShardId::of_index(self.index)
    }

    fn place(&mut self, topic: &TopicName, change: TopicChange, avoided: &[u16]) -> Vec<u16> {
        let avoided = avoided.iter().copied().map(ShardId).collect();
        self.run(Command::PutTopic { topic: topic.clone(), change, avoided });
        self.view.catalog[topic].shards().iter().map(|it| it.0).collect()
    }

    /// What a node with this metadata would propose.
    fn adoption(&self, root: &Self, topic: &TopicName) -> Command {
        let mut updates = root.view.updates_of_topic(topic, (self.id(), &self.view));
        updates.extend(root.view.update_of_group(&group(), &self.view));
        Command::Adopt { as_of: root.view.totals.last_id, updates }
    }

    fn adopt(&mut self, root: &Self, topic: &TopicName) {
        self.run(self.adoption(root, topic));
    }

    /// All that is kept for `to`, and the last ticket of it.
    fn load(&self, to: &Destination) -> (Draft, u64) {
        let rows =
            self.store.read().scan::<Departures>((to.clone(), 0)..=(to.clone(), u64::MAX), 99);
        let crossings: Vec<_> =
            rows.unwrap().into_iter().map(|((_, ticket), it)| (ticket, it)).collect();
        let (last, arrival) =
            (crossings.last().unwrap().0, Arrival { from: self.id(), to: to.clone(), crossings });
        let messages = vec![Message::default(); arrival.messages()];
        (Draft { topic: Some(topic()), commands: vec![Command::Arrive(arrival)], messages }, last)
    }
}

#[test]
fn topics_go_to_the_shards_with_the_fewest_and_last_to_those_avoided() {
    let mut root = metadata(3);
    let mut place = |name, shards, avoided: &[u16]| {
        root.place(
            &TopicName::new(name).unwrap(),
            TopicChange { shards, ..TopicChange::default() },
            avoided,
        )
    };
    assert_eq!(place("a", None, &[]), [0]);
    assert_eq!(place("b", None, &[1]), [2]);
    assert_eq!(place("c", Some(2), &[0]), [1, 2]);
    assert_eq!(place("d", None, &[0, 1, 2]), [0]);
    assert_eq!(place("a", None, &[0]), [0], "a topic stays where it is");
    for (name, shards, code) in [("e", 4, Code::InvalidArgument), ("a", 2, Code::Conflict)] {
        let change = TopicChange { shards: Some(shards), ..TopicChange::default() };
        let put =
            Command::PutTopic { topic: TopicName::new(name).unwrap(), change, avoided: Vec::new() };
        assert_eq!(root.try_run(put), Err(code), "{name}");
    }
}

#[test]
fn a_spread_topic_shares_out_its_size_and_refuses_priorities_and_copies() {
    let (mut root, mut shard) = (metadata(2), shard(0));
    let spread =
        TopicChange { shards: Some(2), retention_bytes: Some(1000), ..TopicChange::default() };
    root.place(&topic(), spread, &[]);
    shard.adopt(&root, &topic());
    assert_eq!(shard.view.topics[&topic()].retention_bytes, 500);

    let change = TopicChange { priorities: Some(true), ..TopicChange::default() };
    let put = Command::PutTopic { topic: topic(), change, avoided: Vec::new() };
    assert_eq!(root.try_run(put), Err(Code::Conflict));
    let (change, lanes) = Default::default();
    let import = Start { topic: topic(), incarnation: 0, is_import: true, change, lanes };
    assert_eq!(
        shard.try_run(Command::Mirror("file".into(), Mirroring::Start(import))),
        Err(Code::Conflict)
    );
}

#[test]
fn dead_letters_stay_with_their_group_also_on_a_shard_that_is_avoided() {
    let mut root = metadata(3);
    assert_eq!(root.place(&topic(), TopicChange::default(), &[]), [0]);
    root.run(Command::Enrol { of: of(), is_use: true });
    assert_eq!(root.place(&group().dead_letter_topic(), TopicChange::default(), &[0]), [0]);
}

#[test]
fn old_metadata_neither_undoes_a_change_nor_brings_back_what_was_deleted() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    let queues = |queues| TopicChange { queues: Some(queues), ..TopicChange::default() };
    root.place(&topic(), queues(1), &[]);
    root.run(Command::Enrol { of: of(), is_use: true });
    let first = shard.adoption(&root, &topic());
    root.place(&topic(), queues(2), &[]);
    root.run(Command::PutGroup {
        group: group(),
        change: GroupChange { fifo: Some(true), ..GroupChange::default() },
    });
    shard.adopt(&root, &topic());
    shard.run(first.clone());
    assert_eq!((shard.view.topics[&topic()].queues, shard.view.groups[&group()].fifo), (2, true));

    shard.send(vec![parcel()]);
    root.run(Command::DeleteTopic { topic: topic() });
    root.run(Command::DeleteGroup { group: group() });
    let removal = shard.adoption(&root, &topic());
    shard.run(removal.clone());
    shard.run(first);
    assert!(shard.view.topics.is_empty() && shard.view.groups.is_empty());
    assert_eq!(shard.send_merged(vec![send_of(vec![parcel()])]), [Err(Code::Unavailable)]);

    root.place(&topic(), queues(1), &[]);
    root.run(Command::Enrol { of: of(), is_use: true });
    shard.adopt(&root, &topic());
    shard.send(vec![parcel()]);
    shard.run(removal);
    assert_eq!(shard.bounds(&topic(), 0), 0..1, "a late removal spares what was made since");
    assert!(shard.view.groups.contains_key(&group()));
}

#[test]
fn a_commit_that_its_groups_deletion_has_overtaken_is_refused() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    root.place(&topic(), TopicChange::default(), &[]);
    root.run(Command::Enrol { of: of(), is_use: true });
    shard.adopt(&root, &topic());
    let commit =
        Command::Commit { of: of(), queue: QueueId(0), offset: Offset(0), fence: Fence::None };
    shard.run(commit.clone());
    root.run(Command::DeleteGroup { group: group() });
    shard.adopt(&root, &topic());
    assert_eq!(shard.try_run(commit), Err(Code::GroupNotFound));
    assert!(shard.view.groups.is_empty());
}

#[test]
fn a_shard_charges_a_user_for_its_filters_and_nothing_else() {
    let (mut root, mut shard, user) = (metadata(1), shard(0), UserId::of("shop"));
    root.place(&topic(), TopicChange::default(), &[]);
    root.run(Command::Enrol { of: of(), is_use: true });
    shard.adopt(&root, &topic());
    shard.payer = Some(Payer { user, has_share: true, ..Payer::default() });
    let mut subscribe = |bytes| {
        let filter = Some(FilterText { sql: false, text: "x".repeat(bytes) });
        shard.try_run(Command::Subscribe { of: of(), filter, start: Vec::new() }).map(drop)
    };
    assert_eq!(subscribe(640), Ok(()));
    assert_eq!(subscribe(64 * 200_000), Err(Code::LimitReached));
    assert_eq!(shard.view.usage(user).footprint.rows, 10);
    root.run(Command::DeleteGroup { group: group() });
    shard.adopt(&root, &topic());
    assert_eq!(shard.view.usage(user).footprint.rows, 0);
}

#[test]
fn a_topic_that_is_made_anew_replaces_its_copy_though_the_shard_missed_the_deletion() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    root.place(&topic(), TopicChange::default(), &[]);
    shard.adopt(&root, &topic());
    shard.send(vec![parcel()]);
    root.run(Command::DeleteTopic { topic: topic() });
    root.place(&topic(), TopicChange::default(), &[]);
    let updates: Vec<Update> = root.view.updates((shard.id(), &shard.view)).collect();
    shard.run(Command::Adopt { as_of: root.view.totals.last_id, updates });
    assert_eq!(shard.bounds(&topic(), 0), 0..0);
    assert_eq!(root.view.updates((shard.id(), &shard.view)).count(), 0);
}

#[test]
fn a_dead_letter_crosses_once_each_way_however_often_it_is_carried() {
    let (mut root, mut source, mut target) = (metadata(3), shard(1), shard(2));
    let letters = group().dead_letter_topic();
    assert_eq!(root.place(&topic(), TopicChange::default(), &[0]), [1]);
    assert_eq!(root.place(&letters, TopicChange::default(), &[0]), [2]);
    source.adopt(&root, &topic());
    root.run(Command::Enrol { of: of(), is_use: true });
    source.adopt(&root, &topic());
    target.adopt(&root, &letters);
    source.send(vec![parcel()]);
    source.run(Command::Subscribe { of: of(), filter: None, start: Vec::new() });
    let granted = source.receive(1, next())[0];
    source.settle(granted, Settlement::DeadLetter).unwrap();

    let there = Destination::Queue(letters.clone(), QueueId(0));
    let (letter, through) = source.load(&there);
    assert_eq!(target.apply(&letter), [Ok(Reply::Done)]);
    source.run(Command::Delivered { to: there.clone(), through, keep: true });
    assert_eq!(source.load(&there).1, through, "a backup needs it");
    for _ in 0..2 {
        source.run(Command::Delivered { to: there.clone(), through, keep: false });
    }
    assert!(source.view.passages.is_empty());

    let origin = Requeue { topic: topic(), queue: QueueId(0), offset: Offset(0), key: None };
    target.run(Command::Replay { group: group(), letters: vec![(Offset(0), Some(origin))] });
    // No waiting letter tells of it any more.
    target.apply(&letter);
    assert_eq!(target.bounds(&letters, 0), 0..1);

    let (replay, _) = target.load(&Destination::Queue(topic(), QueueId(0)));
    source.apply(&replay);
    let again = source.receive(9, next());
    assert_eq!(
        again.iter().map(|it| it.message.locator).collect::<Vec<_>>(),
        [granted.message.locator]
    );
    source.settle(again[0], Settlement::Ack).unwrap();
    source.apply(&replay);
    assert_eq!(source.receive(9, next()), []);
}

#[test]
fn a_dead_letter_does_not_overtake_one_that_left_before_their_topic_was_made() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    let letters = group().dead_letter_topic();
    root.place(&topic(), TopicChange { queues: Some(1), ..TopicChange::default() }, &[]);
    root.run(Command::Enrol { of: of(), is_use: true });
    shard.adopt(&root, &topic());
    shard.send(vec![parcel(); 2]);
    shard.run(Command::Subscribe { of: of(), filter: None, start: Vec::new() });
    let granted = shard.receive(2, next());
    shard.settle(granted[0], Settlement::DeadLetter).unwrap();
    root.place(&letters, TopicChange::default(), &[]);
    shard.adopt(&root, &letters);
    shard.settle(granted[1], Settlement::DeadLetter).unwrap();
    let there = Destination::Queue(letters.clone(), QueueId(0));
    let (late, through) = shard.load(&there);
    shard.apply(&late);
    shard.run(Command::Delivered { to: there, through, keep: false });

    assert_eq!(shard.bounds(&letters, 0), 0..2);
    let id = shard.view.topics[&letters].id;
    let origins = [0, 1].map(|it| shard.store.read().get::<Origins>(&(id, Offset(it))).unwrap());
    assert_eq!(origins.map(|it| it.unwrap().value.offset), [Offset(0), Offset(1)]);
}

#[test]
fn adoptions_of_new_topics_may_overtake_each_other() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    let later = TopicName::new("later").unwrap();
    root.place(&topic(), TopicChange::default(), &[]);
    let first = shard.adoption(&root, &topic());
    root.place(&later, TopicChange::default(), &[]);
    shard.adopt(&root, &later);
    shard.run(first);
    assert_eq!(shard.view.topics.len(), 2);
}

#[test]
fn a_shard_refuses_what_belongs_in_the_queues_of_another() {
    let (mut root, mut shard) = (metadata(2), shard(0));
    let spread = TopicChange { queues: Some(4), shards: Some(2), ..TopicChange::default() };
    root.place(&topic(), spread, &[]);
    shard.adopt(&root, &topic());
    for (route, want) in [
        (Route::Queue(QueueId(2)), Ok(2)),
        (Route::Queue(QueueId(3)), Err(Code::Unavailable)),
        (Route::Queue(QueueId(5)), Err(Code::QueueNotFound)),
        (Route::KeyHash(6), Ok(2)),
        (Route::KeyHash(5), Err(Code::Unavailable)),
        (Route::NextInTurn, Ok(0)),
    ] {
        let sent = shard.send_merged(vec![send_of(vec![Parcel { route, ..parcel() }])]).remove(0);
        assert_eq!(sent.map(|placed| placed[0].queue.0), want, "{route:?}");
    }
}

#[test]
fn nothing_is_sent_between_the_check_of_fewer_queues_and_their_adoption() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    let send =
        |shard: &mut Rig| shard.send_merged(vec![send_of(vec![parcel()])]).remove(0).map(drop);
    let narrow = |count| TopicChange {
        read_queues: Some(count),
        write_queues: Some(count),
        ..TopicChange::default()
    };
    root.place(&topic(), TopicChange { queues: Some(4), ..TopicChange::default() }, &[]);
    shard.adopt(&root, &topic());

    shard.run(Command::CheckTopic { topic: topic(), change: narrow(3) });
    assert_eq!(send(&mut shard), Err(Code::Unavailable));
    root.place(&topic(), narrow(3), &[]);
    shard.adopt(&root, &topic());
    assert_eq!(send(&mut shard), Ok(()));

    // The node that asked dies before the change is made.
    shard.run(Command::CheckTopic { topic: topic(), change: narrow(2) });
    shard.now_ms += 5000;
    assert_eq!(send(&mut shard), Ok(()));
}

#[test]
fn nothing_is_sent_to_a_topic_that_is_about_to_be_deleted() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    let send =
        |shard: &mut Rig| shard.send_merged(vec![send_of(vec![parcel()])]).remove(0).map(drop);
    root.place(&topic(), TopicChange::default(), &[]);
    shard.adopt(&root, &topic());

    // The node that asked dies before the deletion.
    shard.run(Command::PauseTopic { topic: topic() });
    assert_eq!(send(&mut shard), Err(Code::Unavailable));
    shard.now_ms += 5000;
    assert_eq!(send(&mut shard), Ok(()));

    // It dies after it, and a node that lags vouches for the topic once more.
    shard.run(Command::PauseTopic { topic: topic() });
    shard.adopt(&root, &topic());
    root.run(Command::DeleteTopic { topic: topic() });
    assert_eq!(send(&mut shard), Err(Code::Unavailable));

    root.place(&topic(), TopicChange::default(), &[]);
    shard.adopt(&root, &topic());
    assert_eq!(send(&mut shard), Ok(()));
}

#[test]
fn a_member_gets_the_queues_of_a_topic_that_is_made_anew() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    let member = Member {
        id: MemberId::new("worker").unwrap(),
        protocol: Protocol::Native,
        address: String::new(),
        subscriptions: [(topic(), FilterText::from(&Filter::default()))].into(),
        attributes: Default::default(),
    };
    for round in 0..2 {
        root.place(&topic(), TopicChange::default(), &[]);
        root.run(Command::Enrol { of: of(), is_use: true });
        if round == 0 {
            root.run(Command::Join { group: group(), member: member.clone() });
        }
        shard.adopt(&root, &topic());
        let subscription = shard.view.subscription(&group(), shard.view.topics[&topic()].id);
        let queues = &shard.view.assignments[&subscription.unwrap().id].queues;
        assert_eq!(queues[0].0.as_ref(), Some(&member.id), "round {round}");
        root.run(Command::DeleteTopic { topic: topic() });
    }
}

#[test]
fn the_root_remembers_when_a_group_began_though_its_members_come_and_go() {
    let mut root = metadata(2);
    root.place(&topic(), TopicChange { shards: Some(2), ..TopicChange::default() }, &[]);
    root.run(Command::Enrol { of: of(), is_use: true });
    let began = |root: &Rig| root.view.contact(&group(), &topic()).unwrap().seen_ms;
    let (first, id) = (began(&root), MemberId::new("m").unwrap());
    let member = Member {
        id: id.clone(),
        protocol: Protocol::Classic,
        address: String::new(),
        subscriptions: [(topic(), FilterText::from(&Filter::default()))].into(),
        attributes: Default::default(),
    };
    root.run(Command::Join { group: group(), member });
    root.now_ms += 600_000;
    root.run(Command::Leave { members: vec![(group(), id)] });
    assert_eq!(began(&root), first);
}

#[test]
fn a_mirrored_group_without_topics_reaches_the_shard_of_its_dead_letters() {
    let (mut root, mut shard) = (metadata(1), shard(0));
    let copy = GroupCopy {
        group: group(),
        change: GroupChange::default(),
        leased_topics: Default::default(),
        topics: Vec::new(),
        taken_letters: Vec::new(),
        only_enters: false,
    };
    let follow = Command::Mirror("source".into(), Mirroring::FollowGroup(copy));
    root.place(&group().dead_letter_topic(), TopicChange::default(), &[]);
    root.run(follow.clone());
    shard.adopt(&root, &group().dead_letter_topic());
    assert!(shard.try_run(follow).is_ok() && shard.view.rosters.contains_key(&group()));
}
