//! The task that fills a cache, and starts over when its watch breaks or stalls.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use itertools::Itertools;
use kube::{
    Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Change, Shared};
use crate::runtime::{
    backoff::Backoff,
    client::{ApiError, Key},
    metrics::{ErrorSource, METRICS},
};

/// A kind that has only just been defined may refuse the first list or two.
const TOLERATED_FAILURES: u32 = 3;
/// After a 429. The watcher does not pass on `Retry-After`, and this is what the server first asks for.
const THROTTLED: Duration = Duration::from_secs(1);

/// The watcher gives a list no deadline of its own.
const PAGE_DEADLINE: Duration = Duration::from_secs(45);

/// A list that is being read.
struct Listing<V> {
    objects: BTreeMap<Key, Arc<V>>,
    version: u64,
    asked: Instant,
}

impl<V> Listing<V> {
    fn begin() -> Self {
        Self { objects: BTreeMap::new(), version: 0, asked: Instant::now() }
    }
}

impl<V: PartialEq> Shared<V> {
    pub(super) async fn follow<K: Resource>(
        self: Arc<Self>,
        start: impl Fn() -> BoxStream<'static, watcher::Result<Event<K>>>,
        reduce: impl Fn(K) -> Result<V, ApiError>,
    ) {
        let new_backoff = || Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
        let (mut backoff, mut failures, mut last_failure) = (new_backoff(), 0, Instant::now());
        let (what, mut listing) = (&self.what, Listing::begin());
        let version_of = |object: &K| object.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0);
        let keep = |key: &Key, reduced: Result<V, ApiError>| {
            let value = reduced.inspect_err(|error| warn!(%key, "cannot read one of the {what}: {error}"));
            value.ok().map(Arc::new).or_else(|| self.state.read().objects.get(key).cloned())
        };
        let mut events = start();
        loop {
            let is_listing = self.state.read().last_event.is_none();
            let event = tokio::select! {
                event = events.next() => event,
                () = self.stalled.notified() => None,
                () = tokio::time::sleep(PAGE_DEADLINE), if is_listing => None,
            };
            let Some(event) = event else {
                METRICS.count_error(ErrorSource::Watch);
                warn!("the watch of {what} has stalled, so they are listed again");
                events = start();
                continue;
            };
            match event {
                Ok(Event::Init) => (listing, self.state.write().last_event) = (Listing::begin(), None),
                Ok(Event::InitApply(object)) => {
                    let key = Key::of(&object);
                    listing.version = listing.version.max(version_of(&object));
                    listing.objects.extend(keep(&key, reduce(object)).map(|value| (key, value)));
                }
                Ok(Event::InitDone) => self.replace_all(std::mem::replace(&mut listing, Listing::begin())),
                Ok(Event::Apply(object)) => {
                    let (key, version) = (Key::of(&object), version_of(&object));
                    self.replace(&key, keep(&key, reduce(object)).as_ref(), version);
                }
                Ok(Event::Delete(object)) => self.replace(&Key::of(&object), None, version_of(&object)),
                Err(error) => {
                    // A healthy watch may deliver nothing for hours, so time is the only sign of recovery.
                    if std::mem::replace(&mut last_failure, Instant::now()).elapsed() > Duration::from_mins(1) {
                        (backoff, failures) = (new_backoff(), 0);
                    }
                    failures += 1;
                    let (code, is_of_list) = (code_of(&error), matches!(error, watcher::Error::InitialListFailed(_)));
                    self.note_failure(&describe(error), failures);
                    if matches!(code, Some(403 | 404 | 500 | 503)) && !is_of_list && failures >= TOLERATED_FAILURES {
                        self.invalidate();
                        events = start();
                    }
                    let least = if code == Some(429) { THROTTLED } else { Duration::ZERO };
                    tokio::time::sleep(backoff.next_delay().max(least)).await;
                }
            }
        }
    }

    fn note_failure(&self, cause: &str, failures: u32) {
        let what = &self.what;
        if failures == TOLERATED_FAILURES {
            warn!("cannot watch {what}, and will keep trying: {cause}");
        } else {
            debug!("cannot watch {what}: {cause}");
        }
        if failures >= TOLERATED_FAILURES {
            METRICS.count_error(ErrorSource::Watch);
            self.state.write().failure = Some(cause.into());
            self.changed.notify_waiters();
        }
    }

    /// Marks the cache as unlisted, because the kind itself is gone or broken. Listeners are called for every
    /// object, with the same old and new value.
    fn invalidate(&self) {
        if std::mem::take(&mut self.state.write().listed) {
            let objects = self.state.read().objects.clone();
            for (key, value) in &objects {
                let change = Change { key, old: Some(&**value), new: Some(&**value) };
                self.listeners.read().iter().for_each(|listener| listener(&change));
            }
        }
    }

    fn replace(&self, key: &Key, new: Option<&Arc<V>>, version: u64) {
        let mut state = self.state.write();
        (state.version, state.last_event) = (state.version.max(version), Some(Instant::now()));
        let old = match new {
            Some(value) => state.objects.insert(key.clone(), value.clone()),
            None => state.objects.remove(key),
        };
        state.derived.iter().for_each(|update| update(&[Change { key, old: old.as_ref(), new }]));
        drop(state);
        self.notify_listeners(&Change { key, old: old.as_deref(), new: new.map(AsRef::as_ref) });
        self.changed.notify_waiters();
    }

    fn replace_all(&self, Listing { objects: new, version, asked }: Listing<V>) {
        let mut state = self.state.write();
        (state.version, state.listed, state.failure) = (version, true, None);
        (state.listed_as_of, state.last_event) = (asked, Some(Instant::now()));
        let old = std::mem::replace(&mut state.objects, new.clone());
        let pairs = old.iter().merge_join_by(&new, |(left, _), (right, _)| left.cmp(right));
        let changes = pairs.filter_map(|pair| {
            let (old, new) = pair.left_and_right();
            Some(Change { key: old.or(new)?.0, old: old.map(|(_, value)| value), new: new.map(|(_, value)| value) })
        });
        let changes = changes.collect_vec();
        state.derived.iter().for_each(|update| update(&changes));
        drop(state);
        for Change { key, old, new } in changes {
            self.notify_listeners(&Change { key, old: old.map(AsRef::as_ref), new: new.map(AsRef::as_ref) });
        }
        self.changed.notify_waiters();
    }

    fn notify_listeners(&self, change: &Change<'_, V>) {
        if change.old != change.new {
            self.listeners.read().iter().for_each(|listener| listener(change));
        }
    }
}

fn code_of(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}

fn describe(error: watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => match ApiError::from(cause) {
            cause if cause.is_not_found() => "the cluster does not serve the kind; is its CRD installed?".into(),
            cause => cause.to_string(),
        },
        WatchError(status) => status.message,
        NoResourceVersion => error.to_string(),
    }
}
