//! The budget's promises, on a clock that moves only when everything waits.

use std::{future::pending, pin::pin};

use futures::{FutureExt, future::join_all};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::{Instant, sleep};

use super::*;

const MIB: usize = 1 << 20;
const LARGE: usize = 4 * MIB;

/// Has room for three large uploads.
fn budget() -> Budget {
    Budget::new(128 * MIB, 0)
}

fn tab_of(budget: &Budget, user: Option<&str>) -> OpenTab {
    let tab = budget.account().open_tab(1024);
    user.inspect(|user| tab.belongs_to(user));
    tab
}

/// Uploads that have their room, taken until one would have to wait.
fn fill(mut next: impl FnMut() -> OpenTab, bytes: usize) -> Vec<OpenTab> {
    let taken = || Some(next()).filter(|tab| tab.upload(bytes, 0).now_or_never().is_some());
    std::iter::from_fn(taken).collect()
}

fn is_empty(budget: &Budget) -> bool {
    Lane::ALL.into_iter().all(|lane| budget.usage(lane).used == 0)
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_room_and_is_refused_only_after_that() {
    let budget = budget();
    let mut taken = fill(|| tab_of(&budget, None), LARGE);
    let (first, second, began) = (tab_of(&budget, None), tab_of(&budget, None), Instant::now());
    let free_one = async {
        sleep(PATIENCE / 2).await;
        taken.pop();
    };
    let outcomes = tokio::join!(biased; first.upload(LARGE, 0), second.upload(LARGE, 0), free_one);
    assert_eq!((outcomes.0, outcomes.1.unwrap_err().lane), (Ok(()), Lane::Uploads));
    assert_eq!((began.elapsed(), budget.usage(Lane::Uploads).refusals), (PATIENCE, 1));
    drop((taken, first, second));
    assert!(is_empty(&budget));
}

#[tokio::test(start_paused = true)]
async fn the_smaller_never_wait_behind_the_larger() {
    let budget = budget();
    let _large = fill(|| tab_of(&budget, None), LARGE);
    let waiting = tab_of(&budget, None);
    let mut upload = pin!(waiting.upload(LARGE, 0));
    assert!(upload.as_mut().now_or_never().is_none());
    let medium = fill(|| tab_of(&budget, None), SIZES[1]);
    let small = fill(|| tab_of(&budget, None), SIZES[0]);
    assert_eq!((medium.len(), small.len()), (5, 160));
}

#[tokio::test(start_paused = true)]
async fn no_connection_or_user_takes_all() {
    let budget = budget();
    let connection = budget.account();
    assert_eq!(fill(|| connection.open_tab(0), LARGE).len(), 1);
    let greedy = fill(|| tab_of(&budget, Some("greedy")), LARGE);
    let in_line = tab_of(&budget, Some("greedy"));
    let mut upload = pin!(in_line.upload(LARGE, 0));
    assert!(upload.as_mut().now_or_never().is_none());
    assert_eq!((greedy.len(), fill(|| tab_of(&budget, Some("other")), LARGE).len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_body_beyond_its_lane_gets_in_but_not_beside_its_like() {
    let budget = budget();
    let huge = fill(|| tab_of(&budget, None), 24 * MIB);
    assert_eq!((huge.len(), fill(|| tab_of(&budget, None), LARGE).len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn those_who_wait_are_bounded_too() {
    let budget = budget();
    let _taken = fill(|| tab_of(&budget, None), LARGE);
    let tabs: Vec<_> = (0..20).map(|_| tab_of(&budget, None)).collect();
    let outcomes = join_all(tabs.iter().map(|tab| tab.upload(LARGE, MIB))).await;
    let refused_at_once = outcomes.iter().filter(|it| it.unwrap_err().lane == Lane::Waiting);
    assert_eq!(refused_at_once.count(), 9);
}

#[test]
fn holds_pay_for_their_connections_and_leave_room_for_new_ones() {
    let budget = budget();
    let mut held = Vec::new();
    let refusal = loop {
        let account = budget.account();
        let room = account.connect(31 << 10).expect("holds have taken all the room");
        let tab = account.open_tab(1 << 10);
        match tab.hold(0) {
            Ok(()) => held.push((room, tab)),
            Err(full) => break full,
        }
    };
    assert_eq!((refusal.lane, held.len(), budget.crowding()), (Lane::Holds, 1280, 0));
    drop(held);
    assert!(is_empty(&budget));
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_is_given_up_early_only_if_it_is_in_the_way() {
    let budget = budget();
    let (taken, began) = (fill(|| tab_of(&budget, None), LARGE), Instant::now());
    assert_eq!(Arrival::begin(&taken[0]).next(pending::<()>()).await, Err(TooSlow::Late));
    assert!(began.elapsed() > PATIENCE);

    let (waiting, mut arrival) = (tab_of(&budget, None), Arrival::begin(&taken[0]));
    let steady_then_slow = async {
        for bytes in [STEP_BYTES, STEP_BYTES, 1] {
            assert_eq!(arrival.next(sleep(STEP_TIME * 3 / 4)).await, Ok(()));
            arrival.count(bytes);
        }
        arrival.next(sleep(STEP_TIME * 3 / 4)).await
    };
    assert_eq!(tokio::join!(waiting.upload(LARGE, 0), steady_then_slow).1, Err(TooSlow::InTheWay));
}

#[tokio::test(start_paused = true)]
async fn requests_of_all_sizes_get_through_and_give_everything_back() {
    let (budget, mut random) = (Budget::new(32 * MIB, 0), StdRng::seed_from_u64(15));
    let accounts = [(); 5].map(|()| budget.account());
    let requests = (0..300).map(|n| {
        let [body, growth, reply] = [(); 3].map(|()| 1 << random.random_range(6..25));
        let (tab, is_cancelled) = (accounts[n % 5].open_tab(64), random.random_ratio(1, 8));
        tab.belongs_to(["a", "b", "c"][n % 3]);
        let step = || sleep(Duration::from_millis(1));
        let request = async move {
            tab.upload(body, 0).await?;
            step().await;
            tab.unpack(growth).await?;
            let written = tab.hand_over();
            step().await;
            drop(written);
            tab.uploaded(0);
            tab.refund(growth);
            drop(tab.scratch_to_read().await?);
            tab.reply(reply).await?;
            let _unread = tab.cover(reply / 2);
            step().await;
            Ok::<_, Full>(())
        };
        let patience = if is_cancelled { Duration::from_millis(20) } else { PATIENCE };
        timeout(patience, request).map(move |outcome| outcome == Ok(Ok(())) || is_cancelled)
    });
    assert!(join_all(requests).await.into_iter().all(|got_through| got_through));
    assert!(is_empty(&budget) && budget.usage(Lane::Replies).waits > 0);
}
