//! What a watch has seen. Nothing else writes a cache: a writer that needs to see its own write waits for it.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use bundle_model::object::Lookup;
use futures::{StreamExt, stream::BoxStream};
use itertools::Itertools;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::Notify,
    task::AbortHandle,
    time::{Instant, timeout},
};
use tracing::{debug, warn};

use super::{
    api::{ApiError, Key},
    backoff::Backoff,
    metrics::{METRICS, Stage},
};

/// Objects in one page of a list. Each may be a megabyte.
const PAGE: u32 = 100;
/// How long a writer waits for the watch. Past that, preconditions keep a stale plan from doing harm.
const MAX_LAG: Duration = Duration::from_secs(5);
const FIRST_LIST: Duration = Duration::from_secs(30);
/// A kind that has only just been defined may refuse the first list or two.
const TOLERATED_FAILURES: u32 = 3;

/// One object appeared, changed or went.
pub struct Change<'a, V> {
    pub key: &'a Key,
    pub old: Option<&'a V>,
    pub new: Option<&'a V>,
}

impl<'a, V> Change<'a, V> {
    /// The old and the new value, of those that exist.
    pub fn sides(&self) -> impl Iterator<Item = &'a V> + use<'a, V> {
        self.old.into_iter().chain(self.new)
    }

    /// Whether some part differs. It does when the object appears or goes.
    pub fn alters<T: PartialEq>(&self, part: impl Fn(&'a V) -> T) -> bool {
        self.old.map(&part) != self.new.map(&part)
    }
}

type Listener<V> = Box<dyn Fn(&Change<'_, V>) + Send + Sync>;

/// Holds a value for each watched object. The watch ends when this is dropped.
pub struct Cache<V> {
    shared: Arc<Shared<V>>,
    watch: AbortHandle,
}

struct Shared<V> {
    state: RwLock<State<V>>,
    listeners: RwLock<Vec<Listener<V>>>,
    changed: Notify,
}

struct State<V> {
    objects: BTreeMap<Key, Arc<V>>,
    /// The newest resourceVersion seen. A watch delivers in order, so every older write has been seen too.
    version: u64,
    listed: bool,
    /// Why the first list keeps failing.
    trouble: Option<String>,
}

impl<V: PartialEq + Send + Sync + 'static> Cache<V> {
    /// `reduce` says what to keep of an object. If it fails, what was kept before stays.
    pub fn watch<K>(
        what: &str,
        api: Api<K>,
        label_selector: &str,
        reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static,
    ) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let mut config = watcher::Config::default().page_size(PAGE);
        config.label_selector = Some(label_selector.to_owned()).filter(|selector| !selector.is_empty());
        Self::start(what.into(), api, config, reduce)
    }

    /// Watches the object of one name.
    pub fn watch_one<K>(key: &Key, api: Api<K>, reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let name = key.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self::start(
            super::printable(key),
            api,
            watcher::Config::default().fields(&format!("metadata.name={name}")),
            reduce,
        )
    }

    fn start<K>(
        what: String,
        api: Api<K>,
        config: watcher::Config,
        reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static,
    ) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let state = State { objects: BTreeMap::new(), version: 0, listed: false, trouble: None };
        let shared = Arc::new(Shared { state: state.into(), listeners: RwLock::default(), changed: Notify::new() });
        let events = move || watcher::watcher(api.clone(), config.clone()).boxed();
        Self { watch: tokio::spawn(shared.clone().follow(what, events, reduce)).abort_handle(), shared }
    }

    /// The listener runs on the watch's task, after the cache has changed. It should only queue work.
    pub fn on_change(&self, listener: impl Fn(&Change<'_, V>) + Send + Sync + 'static) {
        self.shared.listeners.write().push(Box::new(listener));
    }

    pub fn notify(&self, changed: &Arc<Notify>) {
        let changed = changed.clone();
        self.on_change(move |_| changed.notify_one());
    }

    pub fn get(&self, key: &Key) -> Option<Arc<V>> {
        self.shared.state.read().objects.get(key).cloned()
    }

    /// Every entry, in key order.
    pub fn entries(&self) -> Vec<(Key, Arc<V>)> {
        self.shared.state.read().objects.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        self.select(|_, _| true)
    }

    /// The values that pass a test, in key order.
    pub fn select(&self, test: impl Fn(&Key, &V) -> bool) -> Vec<Arc<V>> {
        let state = self.shared.state.read();
        state.objects.iter().filter(|(key, value)| test(key, value)).map(|(_, value)| value.clone()).collect()
    }

    pub fn any(&self, test: impl Fn(&Key, &V) -> bool) -> bool {
        self.shared.state.read().objects.iter().any(|(key, value)| test(key, value))
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<V>> {
        let state = self.shared.state.read();
        let within = state.objects.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        within.map(|(_, value)| value.clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.shared.state.read().objects.len()
    }

    /// Waits for the first complete list. Until then an absent key means nothing.
    pub async fn listed(&self) -> Result<(), String> {
        let _ = timeout(FIRST_LIST, self.until(|state| state.listed || state.trouble.is_some())).await;
        let state = self.shared.state.read();
        if state.listed {
            Ok(())
        } else {
            Err(state.trouble.clone().unwrap_or_else(|| "the list is taking too long".into()))
        }
    }

    pub fn is_broken(&self) -> bool {
        let state = self.shared.state.read();
        !state.listed && state.trouble.is_some()
    }

    /// Waits for the first complete list, however long that takes. The watch logs why it does not come.
    pub async fn listed_eventually(&self) {
        self.until(|state| state.listed).await;
    }

    /// Waits, within a bound, until the write that gave this reply has been seen.
    pub async fn catch_up(&self, reply: &Value) {
        self.catch_up_to(reply.text("/metadata/resourceVersion")).await;
    }

    pub async fn catch_up_to(&self, resource_version: &str) {
        let written = resource_version.parse().unwrap_or(0);
        self.within_lag(self.until(|state| state.version >= written)).await;
    }

    /// Waits, within a bound, until an entry is gone or passes a test. For writes that return no version.
    pub async fn catch_up_entry(&self, key: &Key, shows_it: impl Fn(&V) -> bool) {
        self.within_lag(self.until_entry(key, |value| value.is_none_or(&shows_it))).await;
    }

    /// Waits without a bound.
    pub async fn until_entry(&self, key: &Key, test: impl Fn(Option<&V>) -> bool) {
        self.until(|state| test(state.objects.get(key).map(AsRef::as_ref))).await;
    }

    async fn within_lag(&self, wait: impl Future<Output = ()>) {
        if timeout(MAX_LAG, wait).await.is_err() {
            warn!("a watch is more than {MAX_LAG:?} behind a write");
        }
    }

    async fn until(&self, test: impl Fn(&State<V>) -> bool) {
        loop {
            let mut changed = pin!(self.shared.changed.notified());
            changed.as_mut().enable();
            if test(&self.shared.state.read()) {
                return;
            }
            changed.await;
        }
    }
}

impl<V> Drop for Cache<V> {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

impl<V: PartialEq> Shared<V> {
    async fn follow<K: Resource>(
        self: Arc<Self>,
        what: String,
        start: impl Fn() -> BoxStream<'static, watcher::Result<Event<K>>>,
        reduce: impl Fn(K) -> Result<V, ApiError>,
    ) {
        let new_backoff = || Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
        let (mut backoff, mut failures, mut last_failure) = (new_backoff(), 0, Instant::now());
        let (mut listing, mut listed_version) = (BTreeMap::new(), 0);
        let version_of = |object: &K| object.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0);
        let keep = |key: &Key, reduced: Result<V, ApiError>| {
            let value = reduced.inspect_err(|error| warn!(%key, "cannot read one of the {what}: {error}"));
            value.ok().map(Arc::new).or_else(|| self.state.read().objects.get(key).cloned())
        };
        let mut events = start();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => (listing, listed_version) = (BTreeMap::new(), 0),
                Ok(Event::InitApply(object)) => {
                    let key = Key::of(&object);
                    listed_version = listed_version.max(version_of(&object));
                    listing.extend(keep(&key, reduce(object)).map(|value| (key, value)));
                }
                Ok(Event::InitDone) => self.replace_all(std::mem::take(&mut listing), listed_version),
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
                    let is_refused = matches!(&error, watcher::Error::WatchStartFailed(kube::Error::Api(status)) | watcher::Error::WatchError(status) if matches!(status.code, 404 | 500));
                    self.note_failure(&what, &describe(error), failures);
                    if is_refused && failures >= TOLERATED_FAILURES {
                        self.break_off();
                        events = start();
                    }
                    tokio::time::sleep(backoff.next_delay()).await;
                }
            }
        }
    }

    fn note_failure(&self, what: &str, cause: &str, failures: u32) {
        if failures == TOLERATED_FAILURES {
            warn!("cannot watch {what}, and will keep trying: {cause}");
        } else {
            debug!("cannot watch {what}: {cause}");
        }
        if failures >= TOLERATED_FAILURES {
            METRICS.count_error(Stage::Watch);
            self.state.write().trouble = Some(cause.into());
            self.changed.notify_waiters();
        }
    }

    /// The kind itself is gone or broken, so what is held can no longer be trusted until a new list.
    /// Listeners hear of every object, with nothing altered.
    fn break_off(&self) {
        if std::mem::take(&mut self.state.write().listed) {
            let objects = self.state.read().objects.clone();
            for (key, value) in &objects {
                self.listeners
                    .read()
                    .iter()
                    .for_each(|listener| listener(&Change { key, old: Some(value), new: Some(value) }));
            }
        }
    }

    fn replace(&self, key: &Key, new: Option<&Arc<V>>, version: u64) {
        let mut state = self.state.write();
        state.version = state.version.max(version);
        let old = match new {
            Some(value) => state.objects.insert(key.clone(), value.clone()),
            None => state.objects.remove(key),
        };
        drop(state);
        self.announce(&Change { key, old: old.as_deref(), new: new.map(AsRef::as_ref) });
        self.changed.notify_waiters();
    }

    fn replace_all(&self, new: BTreeMap<Key, Arc<V>>, version: u64) {
        let mut state = self.state.write();
        (state.version, state.listed, state.trouble) = (version, true, None);
        let old = std::mem::replace(&mut state.objects, new.clone());
        drop(state);
        for pair in old.iter().merge_join_by(new, |(left, _), (right, _)| (*left).cmp(right)) {
            let (old, new) = pair.left_and_right();
            let Some(key) = old.map(|(key, _)| key).or(new.as_ref().map(|(key, _)| key)) else { continue };
            self.announce(&Change {
                key,
                old: old.map(|(_, value)| &**value),
                new: new.as_ref().map(|(_, value)| &**value),
            });
        }
        self.changed.notify_waiters();
    }

    fn announce(&self, change: &Change<'_, V>) {
        if change.old != change.new {
            self.listeners.read().iter().for_each(|listener| listener(change));
        }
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
