//! Reads any bytes as a peer's frames, with each type of message that travels in them.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use holdfast_fuzz::{Check, join, split};
use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, SnapshotResponse, VoteRequest, VoteResponse};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

use super::append::{Append, Appended};
use super::snapshot::Part;
use crate::detector::Pulse;
use crate::error::MembershipError;
use crate::memory::{Mark, Marks};
use crate::peer::{
    Ballot, Callee, Change, Description, Greeting, Hello, Host, Link, Opening, Purpose, Request,
    Trunk, Welcome,
};
use crate::store::SnapshotMeta;
use crate::types::{
    Command, Entry, Group, LogId, Member, MemberId, Membership, Proposal, StoredMembership, Types,
    Vote,
};

const ME: MemberId = MemberId { node: 1, disk: 2 };

thread_local!(static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap());

/// Nothing here waits, since all is in memory.
fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().unwrap()
}

fn link_from(bytes: Vec<u8>) -> Link {
    Link::new(Box::new(tokio::io::join(Cursor::new(bytes), tokio::io::sink())))
}

/// Gives each part of the input its length and checksum.
fn sealed(input: &[u8]) -> Link {
    let frame = |content: &[u8]| {
        let prefix = [content.len().try_into().unwrap(), crc32fast::hash(content)];
        [prefix.map(u32::to_be_bytes).as_flattened(), content].concat()
    };
    link_from(split(input).flat_map(frame).collect())
}

fn written(message: &impl Serialize, payloads: Vec<Bytes>) -> Vec<u8> {
    let (near, mut far) = tokio::io::duplex(usize::MAX);
    let (mut link, mut bytes) = (Link::new(Box::new(near)), Vec::new());
    link.writer.push(message, payloads).unwrap();
    now(link.writer.flush()).unwrap();
    drop(link);
    now(far.read_to_end(&mut bytes)).unwrap();
    bytes
}

fn content(message: &impl Serialize, payloads: Vec<Bytes>) -> Vec<u8> {
    written(message, payloads).split_off(8)
}

/// What is read can be passed on, and is then read alike.
fn frame<M: Serialize + DeserializeOwned>(input: &[u8]) -> Option<()> {
    let (message, payloads) = now(sealed(input).reader.frame::<M>()).ok()?;
    assert!(payloads.iter().map(Bytes::len).sum::<usize>() < input.len());
    let bytes = written(&message, payloads.clone());
    let again = now(link_from(bytes.clone()).reader.frame::<M>()).unwrap();
    assert_eq!(again.1, payloads);
    assert_eq!(written(&again.0, again.1), bytes);
    Some(())
}

/// A stranger's first bytes, as they come.
fn stranger(input: &[u8]) -> Option<()> {
    now(link_from(input.into()).reader.frame::<Hello>()).ok()?;
    let (prefix, rest) = input.split_first_chunk::<8>().unwrap();
    let [length, checksum] = [0, 1].map(|word| u32::from_be_bytes(prefix.as_chunks().0[word]));
    assert_eq!(crc32fast::hash(&rest[..length as usize]), checksum);
    Some(())
}

fn hello(input: &[u8]) -> Option<()> {
    let hello = now(sealed(input).reader.message::<Hello>()).ok()?;
    let host = Host { me: ME, group: Group::ROOT, cluster: Some(7), pinned: None };
    if let Ok(joined) = host.admit(&hello) {
        assert!(joined.is_none() && hello.cluster.is_none_or(|cluster| cluster == 7));
        assert!(hello.to == Callee::Member(ME) || !hello.purpose.is_a_leaders());
    }
    frame::<Hello>(input)
}

/// Its streams get no more than it has brought, and end with it.
fn trunk(input: &[u8]) -> Option<()> {
    let mut streams = Vec::new();
    let accept = |_, _, stream| streams.push(stream);
    let carried = Trunk::new().carry(sealed(input), Duration::from_secs(60), accept);
    RUNTIME.with(|runtime| runtime.block_on(carried)).unwrap_err();
    let mut brought = 0;
    for stream in &mut streams {
        assert!(stream.has_ended());
        while let Ok((_, payloads)) = now(stream.reader.frame::<Request>()) {
            brought += 1 + payloads.iter().map(Bytes::len).sum::<usize>();
        }
    }
    assert!(brought <= input.len());
    (brought > 0).then_some(())
}

fn seeded<M: Serialize + DeserializeOwned>(messages: &[M]) -> (Check, Vec<Vec<u8>>) {
    (frame::<M>, messages.iter().map(|it| content(it, vec!["payload".into()])).collect())
}

#[test]
fn fuzz_peer() {
    let vote = Vote::new_committed(3, ME);
    let id = LogId::new(vote.leader_id, 9);
    let mark = Mark { boot: 1, vote: vote.leader_id, matched: Some(id) };
    let heard = Marks { cluster: Some(7), of: [(ME, mark)].into(), ..Marks::default() };
    let members =
        Membership::new(vec![[ME].into()], BTreeMap::from([(ME, Member::seated(1))])).unwrap();
    let proposal =
        Proposal { origin: ME, boot: 1, seq: 2, floor: 1, pass: 0, payload: Bytes::new() };
    let run = EntryPayload::Normal(Command::Run { proposal: proposal.clone(), time_ms: 5 });
    let entries = [run, EntryPayload::Membership(members.clone())];
    let entries = entries.map(|payload| Entry { log_id: id, payload }).into();
    let request =
        AppendEntriesRequest { vote, prev_log_id: Some(id), entries, leader_commit: Some(id) };
    let (quorum_age, to) = (Some(Duration::from_millis(5)), Callee::Member(ME));
    let last_membership = StoredMembership::new(Some(id), members);
    let meta = SnapshotMeta { last_log_id: Some(id), last_membership };
    let (group, purpose) = (Group::ROOT, Purpose::Appends);
    let first = Hello { protocol: 3, group, cluster: Some(7), from: ME, to, purpose };
    let announce = Change::Announce { id: ME, boot: 1, record: Member::seated(1), joins: true };
    let requests = [
        Request::Change { change: announce, relayed: false },
        Request::Vote(VoteRequest::new(vote, Some(id))),
        Request::Ask("question".into()),
    ];
    // A trunk's signal is its kind and a stream: open, data, close.
    let signal = |kind: u8, message: Vec<u8>| content(&(kind, 1_u64), vec![message.into()]);
    let stream = join(&[
        signal(0, postcard::to_stdvec(&Opening::Shard(first.clone())).unwrap()),
        signal(1, postcard::to_stdvec(&requests[1]).unwrap()),
        signal(2, Vec::new()),
    ]);
    let response = VoteResponse::new(vote, Some(id), true);
    holdfast_fuzz::run(&[
        (stranger, vec![written(&first, Vec::new())]),
        (hello, vec![content(&first, Vec::new())]),
        (trunk, vec![stream]),
        seeded::<Welcome>(&[Ok(Greeting { id: ME, boot: 1, heard: heard.clone(), applied: None })]),
        seeded(&requests),
        seeded(&[Description::default()]),
        seeded(&[Ballot { response, wall_ms: 5, mark: Some(mark) }]),
        seeded(&[Ok::<(), MembershipError>(())]),
        seeded(&[Append { request, quorum_age, disks: Default::default(), heard: Some(heard) }]),
        seeded(&[Appended { result: Ok(Some(id)), wall_ms: 5, disk_low: false, mark: Some(mark) }]),
        seeded(&[vec![proposal]]),
        seeded(&[Part::Chunk, Part::End { format: 2, vote, meta }]),
        seeded(&[SnapshotResponse::<Types>::new(vote)]),
        seeded(&[Pulse { wall_ms: 5, ..Pulse::default() }]),
    ]);
}
