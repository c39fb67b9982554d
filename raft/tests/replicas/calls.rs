//! Calls between nodes.

use bytes::Bytes;
use futures::future::join_all;
use holdfast_raft::CallError;

use crate::fleet::Fleet;
use crate::rig::eventually;

async fn in_touch(fleet: &Fleet) {
    eventually("pulses", || fleet.root(1).is_alive(2).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_arrive_in_order_and_are_answered_in_any() {
    let fleet = Fleet::start(2).await;
    in_touch(&fleet).await;
    for callee in [1, 2] {
        let mut calls = fleet.root(callee).take_calls();
        let request = |n: u8| Bytes::from(vec![n; if n == 7 { 17 << 20 } else { n.into() }]);
        let replies: Vec<_> = (0..200).map(|n| fleet.root(1).call(callee, request(n))).collect();
        let mut taken = Vec::new();
        for n in 0..200 {
            let call = calls.recv().await.unwrap();
            assert!(call.from == 1 && call.request == request(n), "call {n}");
            taken.push(call);
        }
        taken.into_iter().rev().for_each(|call| call.reply.send(call.request).unwrap());
        assert!(join_all(replies).await.into_iter().eq((0..200).map(request).map(Ok)));
    }
    let too_large = fleet.root(1).call(2, vec![0; 40 << 20].into());
    assert_eq!(too_large.await, Err(CallError::NotSent));
}

#[tokio::test(flavor = "multi_thread")]
async fn either_side_can_give_a_call_up() {
    let fleet = Fleet::start(2).await;
    in_touch(&fleet).await;
    for callee in [1, 2] {
        let mut calls = fleet.root(callee).take_calls();
        let cancelled = fleet.root(1).call(callee, "cancelled".into());
        let mut call = calls.recv().await.unwrap();
        assert!(!call.reply.is_closed());
        drop(cancelled);
        call.reply.closed().await;

        let dropped = fleet.root(1).call(callee, "dropped".into());
        drop(calls.recv().await);
        assert_eq!(dropped.await, Err(CallError::Lost));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_fail_when_a_node_is_taken_for_dead_and_are_never_repeated() {
    let mut fleet = Fleet::start(2).await;
    in_touch(&fleet).await;
    assert_eq!(fleet.root(1).call(9, "no such node".into()).await, Err(CallError::NotSent));
    let mut calls = fleet.root(2).take_calls();
    let held = fleet.root(1).call(2, "frozen".into());
    let mut call = calls.recv().await.unwrap();
    let frozen = fleet.freeze(2);
    assert_eq!(held.await, Err(CallError::Lost));
    assert_eq!(fleet.root(1).call(2, "while frozen".into()).await, Err(CallError::NotSent));
    drop(frozen);
    call.reply.closed().await;

    in_touch(&fleet).await;
    let held = fleet.root(1).call(2, "killed".into());
    let call = calls.recv().await.unwrap();
    assert_eq!(call.request, "killed");
    fleet.kill(2).await;
    assert_eq!(held.await, Err(CallError::Lost));
    eventually("the verdict", || (!fleet.root(1).is_alive(2)).then_some(())).await;

    fleet.run(2).await;
    in_touch(&fleet).await;
    let _held = fleet.root(1).call(2, "restarted".into());
    assert_eq!(fleet.root(2).take_calls().recv().await.unwrap().request, "restarted");
}
