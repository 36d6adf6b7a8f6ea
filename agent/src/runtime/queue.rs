//! A work queue. It holds each key at most once, so it is bounded by the number of objects, and no
//! key is worked on twice at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use tracing::{Instrument, debug, error, error_span, warn};

use super::{
    backoff::Backoff,
    client::ApiError,
    metrics::{ErrorSource, METRICS},
};

/// When to look at a key again if nothing changes before then.
pub type RequeueAfter = Option<Duration>;

/// For a queue whose reconciles wait for [`super::fair::Workers`] themselves.
pub const EVERY_KEY: usize = usize::MAX;

/// An error that ends a reconcile.
pub trait ReconcileError: Display {
    /// The reconcile planned from an old state. That is routine, and not worth a warning.
    fn is_stale(&self) -> bool;
}

impl ReconcileError for ApiError {
    fn is_stale(&self) -> bool {
        self.is_conflict()
    }
}

pub struct Queue<K> {
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
}

struct Schedule<K> {
    due: BTreeMap<K, Instant>,
    /// Those of `due` that are not running.
    order: BTreeSet<(Instant, K)>,
    running: BTreeSet<K>,
}

impl<K: Ord + Clone + Display + Send + Sync + 'static> Queue<K> {
    pub fn new() -> Arc<Self> {
        let schedule = Schedule { due: BTreeMap::new(), order: BTreeSet::new(), running: BTreeSet::new() };
        Arc::new(Self { schedule: schedule.into(), changed: Notify::new() })
    }

    pub fn add(&self, key: K) {
        self.add_after(key, Duration::ZERO);
    }

    /// A key that is queued twice keeps the earlier time, so a reconcile must ask again for any later one that it needs.
    pub fn add_after(&self, key: K, delay: Duration) {
        let time = Instant::now() + delay;
        let mut schedule = self.schedule.lock();
        if schedule.due.get(&key).is_some_and(|earlier| *earlier <= time) {
            return;
        }
        if let Some(later) = schedule.due.insert(key.clone(), time) {
            schedule.order.remove(&(later, key.clone()));
        }
        if !schedule.running.contains(&key) {
            schedule.order.insert((time, key));
            self.changed.notify_one();
        }
    }

    /// Reconciles keys, at most `workers` at once, until it is dropped. Each reconcile runs in a span with the
    /// `controller` and the key. One that fails is repeated after 50 ms, doubling to a minute.
    pub async fn run<F, E>(&self, controller: &'static str, workers: usize, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = Result<RequeueAfter, E>> + Send + 'static,
        E: ReconcileError + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        let mut backoffs: BTreeMap<K, Backoff> = BTreeMap::new();
        loop {
            let next = (tasks.len() < workers).then(|| self.take_due());
            let alarm = match next {
                Some(Ok(key)) => {
                    // At this level the span shows whichever level is logged.
                    let span = error_span!("reconcile", controller, %key);
                    let task = log_failure(reconcile(key.clone())).instrument(span);
                    tasks.spawn(task.map(|outcome| (key, outcome)));
                    continue;
                }
                Some(Err(alarm)) => alarm,
                None => None,
            };
            let (key, outcome) = tokio::select! {
                Some(Ok(finished)) = tasks.join_next() => finished,
                () = self.changed.notified() => continue,
                () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => continue,
            };
            self.finish(&key);
            let requeue_after = if let Ok(requeue_after) = outcome {
                backoffs.remove(&key);
                requeue_after
            } else {
                let new_backoff = || Backoff::new(Duration::from_millis(50), Duration::from_mins(1));
                Some(backoffs.entry(key.clone()).or_insert_with(new_backoff).next_delay())
            };
            if let Some(delay) = requeue_after {
                self.add_after(key, delay);
            }
        }
    }

    /// Marks a key that is due and idle as running, or else says when the next one will be due.
    fn take_due(&self) -> Result<K, Option<Instant>> {
        let mut schedule = self.schedule.lock();
        let entry = schedule.order.first().cloned().ok_or(None)?;
        if entry.0 > Instant::now() {
            return Err(Some(entry.0));
        }
        schedule.order.remove(&entry);
        schedule.due.remove(&entry.1);
        schedule.running.insert(entry.1.clone());
        Ok(entry.1)
    }

    fn finish(&self, key: &K) {
        let mut schedule = self.schedule.lock();
        schedule.running.remove(key);
        if let Some(time) = schedule.due.get(key).copied() {
            schedule.order.insert((time, key.clone()));
        }
    }
}

/// A reconcile returned an error or panicked, and that has been logged.
struct Failed;

async fn log_failure<E: ReconcileError>(
    reconcile: impl Future<Output = Result<RequeueAfter, E>>,
) -> Result<RequeueAfter, Failed> {
    match AssertUnwindSafe(reconcile).catch_unwind().await {
        Ok(Ok(requeue_after)) => return Ok(requeue_after),
        Ok(Err(error)) if error.is_stale() => {
            debug!("planning again: {error}");
            return Err(Failed);
        }
        Ok(Err(error)) => warn!("{}", super::printable(&error)),
        Err(_) => error!("the reconcile panicked; this is a bug"),
    }
    METRICS.count_error(ErrorSource::Pass);
    Err(Failed)
}

/// For a wait until a time of day. Timers do not follow the wall clock when that is set, or when the machine sleeps.
pub const LONGEST_SLEEP: Duration = Duration::from_mins(5);
#[cfg(test)]
mod tests;
