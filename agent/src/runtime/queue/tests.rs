//! The queue's rules, on paused time.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Queue, RequeueAfter};
use crate::runtime::client::ApiError;

type Outcome = Result<RequeueAfter, ApiError>;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A running queue, and a record of the reconciles that it has started.
struct Fixture {
    queue: Arc<Queue<&'static str>>,
    /// Each reconcile's key, and when it started in milliseconds.
    starts: Arc<Mutex<Vec<(&'static str, u128)>>>,
}

impl Fixture {
    /// Each reconcile takes `duration`. `outcome` is given the number of reconciles that started before it.
    fn start(workers: usize, duration: Duration, outcome: fn(usize) -> Outcome) -> Self {
        let fixture = Self { queue: Queue::new(), starts: Arc::default() };
        let (queue, starts, origin) = (fixture.queue.clone(), fixture.starts.clone(), Instant::now());
        let reconcile = move |key| {
            let earlier = starts.lock().len();
            starts.lock().push((key, origin.elapsed().as_millis()));
            async move {
                sleep(duration).await;
                outcome(earlier)
            }
        };
        tokio::spawn(async move { queue.run("test", workers, reconcile).await });
        fixture
    }

    /// Lets an hour pass, and returns the record.
    async fn finish(self) -> Vec<(&'static str, u128)> {
        sleep(Duration::from_hours(1)).await;
        self.starts.lock().clone()
    }

    /// Adds one key, and returns the milliseconds between its reconciles.
    async fn delays(self) -> Vec<u128> {
        self.queue.add("a");
        self.finish().await.windows(2).map(|pair| pair[1].1 - pair[0].1).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_added_several_times_runs_once_at_the_earliest_time() {
    let fixture = Fixture::start(2, ms(0), |_| Ok(None));
    for delay in [300, 100, 200] {
        fixture.queue.add_after("a", ms(delay));
    }
    assert_eq!(fixture.finish().await, [("a", 100)]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_added_while_it_runs_waits_for_that_run_and_holds_up_no_other() {
    let fixture = Fixture::start(3, ms(100), |_| Ok(None));
    fixture.queue.add("a");
    sleep(ms(10)).await;
    for key in ["a", "a", "b"] {
        fixture.queue.add(key);
    }
    assert_eq!(fixture.finish().await, [("a", 0), ("b", 10), ("a", 100)]);
}

#[tokio::test(start_paused = true)]
async fn keys_wait_for_a_free_worker_in_the_order_that_they_fell_due() {
    let fixture = Fixture::start(2, ms(100), |_| Ok(None));
    for (key, delay) in [("d", 1), ("c", 2), ("b", 3), ("a", 4)] {
        fixture.queue.add_after(key, ms(delay));
    }
    assert_eq!(fixture.finish().await, [("d", 1), ("c", 2), ("b", 101), ("a", 102)]);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_is_repeated_when_it_asks_to_be() {
    let fixture = Fixture::start(1, ms(0), |earlier| Ok((earlier == 0).then_some(ms(700))));
    assert_eq!(fixture.delays().await, [700]);
}

#[tokio::test(start_paused = true)]
async fn the_delay_after_a_failure_doubles_up_to_a_minute() {
    let fixture = Fixture::start(1, ms(0), |earlier| if earlier < 13 { Err(ApiError::Timeout) } else { Ok(None) });
    // The delays are computed in floating point, so each may be a millisecond longer.
    let delays: Vec<u128> = fixture.delays().await.iter().map(|delay| delay / 10 * 10).collect();
    assert_eq!(delays, [50, 100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 51_200, 60_000, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn a_success_resets_the_delay() {
    let fixture = Fixture::start(1, ms(0), |earlier| match earlier {
        0 | 1 | 3 => Err(ApiError::Timeout),
        2 => Ok(Some(ms(1000))),
        _ => Ok(None),
    });
    assert_eq!(fixture.delays().await.last(), Some(&50));
}

#[tokio::test(start_paused = true)]
async fn a_panic_frees_its_worker_and_counts_as_a_failure() {
    let fixture = Fixture::start(1, ms(0), |earlier| if earlier == 0 { panic!("on purpose") } else { Ok(None) });
    assert_eq!(fixture.delays().await, [50]);
}
