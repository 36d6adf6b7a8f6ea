//! Who gets the next permit, on paused time.

use std::{future::pending, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::{FairSemaphore, Limit, Share, Workers};

const SECOND: Duration = Duration::from_secs(1);

fn share(name: &str) -> Share {
    Share(Some(name.into()))
}

/// Starts reconciles that never end.
async fn hang(workers: &Arc<Workers>, source: &str, count: usize) {
    for _ in 0..count {
        let (workers, share) = (workers.clone(), share(source));
        tokio::spawn(async move { workers.run(share, pending::<()>).await });
    }
    tokio::task::yield_now().await;
}

/// `None` if it gets no worker in an hour.
async fn seconds_until_it_starts(workers: &Workers, source: &str) -> Option<u64> {
    let asked = Instant::now();
    timeout(Duration::from_hours(1), workers.run(share(source), async || asked.elapsed().as_secs())).await.ok()
}

fn workers() -> Arc<Workers> {
    Workers::new(Limit { total: 4, per_source: 3 }, Limit { total: 12, per_source: 5 }).into()
}

#[tokio::test(start_paused = true)]
async fn a_free_permit_goes_to_the_source_that_holds_the_fewest() {
    let (semaphore, origin) = (&FairSemaphore::new(Limit::of(2)), Instant::now());
    let starts = [("a", 3), ("a", 1), ("a", 1), ("a", 1), ("b", 1)].map(|(source, seconds)| {
        share(source).scope(async move {
            let (_permit, start) = (semaphore.acquire().await, origin.elapsed().as_secs());
            sleep(SECOND * seconds).await;
            start
        })
    });
    assert_eq!(futures::future::join_all(starts).await, [0, 0, 2, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn sources_that_hold_equally_many_take_turns() {
    let (semaphore, origin) = (&FairSemaphore::new(Limit::of(1)), Instant::now());
    let starts = ["a", "a", "a", "b", "b", "c"].map(|source| {
        share(source).scope(async move {
            let (_permit, start) = (semaphore.acquire().await, origin.elapsed().as_secs());
            sleep(SECOND).await;
            start
        })
    });
    assert_eq!(futures::future::join_all(starts).await, [0, 1, 4, 2, 5, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_given_up_loses_no_permit() {
    let semaphore = FairSemaphore::new(Limit::of(1));
    let held = semaphore.acquire().await;
    assert!(semaphore.acquire().now_or_never().is_none());
    let mut granted_but_dropped = Box::pin(semaphore.acquire());
    assert!(granted_but_dropped.as_mut().now_or_never().is_none());
    drop((held, granted_but_dropped));
    assert!(semaphore.acquire().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_source_that_hangs_holds_up_no_other() {
    let workers = workers();
    hang(&workers, "a", 100).await;
    for _ in 0..10 {
        assert_eq!(seconds_until_it_starts(&workers, "b").await, Some(0));
        sleep(SECOND).await;
    }
    assert_eq!(seconds_until_it_starts(&workers, "a").await, None, "its own bound holds");
}

#[tokio::test(start_paused = true)]
async fn reconciles_that_hang_make_room_for_their_siblings() {
    let workers = workers();
    hang(&workers, "a", 5).await;
    assert_eq!(seconds_until_it_starts(&workers, "a").await, Some(2));
}
