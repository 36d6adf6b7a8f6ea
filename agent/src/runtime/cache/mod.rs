//! A cache of objects that only its watch fills. A writer that needs to see its own write waits for the watch.

mod derived;
mod follow;

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use bundle_model::object::Lookup;
use futures::{StreamExt, stream::BoxStream};
use kube::{Api, Resource, runtime::watcher};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

pub use self::derived::{Derived, Grouping, Tally};
use super::client::{ApiError, Key};

/// Objects in one page of a list. Each may be a megabyte.
const PAGE: u32 = 100;
/// The server ends each watch after this long, and the client gives up on it 5 s later. Nothing
/// else tells a connection that has silently died from a kind that is quiet.
const WATCH_SECONDS: u32 = 45;
/// A watch has stalled if it delivers no event for this long while a writer waits for one.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// How many such silences a writer waits before it fails.
const MAX_SILENCES: usize = 4;
const FIRST_LIST: Duration = Duration::from_secs(30);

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

/// Differs after any change to a cache.
#[derive(PartialEq, Eq)]
pub struct Stamp(u64, Instant);

type Listener<V> = Box<dyn Fn(&Change<'_, V>) + Send + Sync>;

/// Takes the changes that happen at once, as those of a new list do.
type DerivedUpdate<V> = Box<dyn Fn(&[Change<'_, Arc<V>>]) + Send + Sync>;

/// An object as a watch delivers it: whole, or only its metadata.
pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

/// Holds a value for each watched object. The watch ends when this is dropped.
pub struct Cache<V> {
    shared: Arc<Shared<V>>,
    _watch: AbortOnDropHandle<()>,
}

struct Shared<V> {
    /// What is watched, for messages.
    what: String,
    state: RwLock<State<V>>,
    listeners: RwLock<Vec<Listener<V>>>,
    changed: Notify,
    stalled: Notify,
}

struct State<V> {
    objects: BTreeMap<Key, Arc<V>>,
    derived: Vec<DerivedUpdate<V>>,
    /// The newest resourceVersion seen. A watch delivers in order, so every older write has been seen too.
    version: u64,
    listed: bool,
    /// When the last whole list was asked for. It showed every write before then.
    listed_as_of: Instant,
    /// When the watch last delivered an event. `None` during a list.
    last_event: Option<Instant>,
    /// Why the first list keeps failing.
    failure: Option<String>,
}

impl<V: PartialEq + Send + Sync + 'static> Cache<V> {
    /// `reduce` says what to keep of an object. If it fails, what was kept before stays.
    pub fn watch<K: Watchable>(
        what: &str,
        api: Api<K>,
        label_selector: &str,
        reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static,
    ) -> Self {
        let mut config = watcher::Config::default().page_size(PAGE);
        config.label_selector = Some(label_selector.to_owned()).filter(|selector| !selector.is_empty());
        Self::start(what.into(), api, config, reduce)
    }

    /// Watches the object of one name.
    pub fn watch_one<K: Watchable>(
        key: &Key,
        api: Api<K>,
        reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static,
    ) -> Self {
        let name = key.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        Self::start(super::printable(key), api, config, reduce)
    }

    fn start<K: Watchable>(
        what: String,
        api: Api<K>,
        config: watcher::Config,
        reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static,
    ) -> Self {
        let events = move || watcher::watcher(api.clone(), config.clone().timeout(WATCH_SECONDS)).boxed();
        Self::from_events(what, events, reduce)
    }

    /// `events` starts a new watch each time that it is called.
    fn from_events<K: Resource + Send + 'static>(
        what: String,
        events: impl Fn() -> BoxStream<'static, watcher::Result<watcher::Event<K>>> + Send + 'static,
        reduce: impl Fn(K) -> Result<V, ApiError> + Send + 'static,
    ) -> Self {
        let state = State {
            objects: BTreeMap::new(),
            derived: Vec::new(),
            version: 0,
            listed: false,
            listed_as_of: Instant::now(),
            last_event: None,
            failure: None,
        };
        let shared = Arc::new(Shared {
            what,
            state: state.into(),
            listeners: RwLock::default(),
            changed: Notify::new(),
            stalled: Notify::new(),
        });
        Self { _watch: AbortOnDropHandle::new(tokio::spawn(shared.clone().follow(events, reduce))), shared }
    }

    /// The listener runs on the watch's task, after the cache has changed. It should only queue work.
    pub fn on_change(&self, listener: impl Fn(&Change<'_, V>) + Send + Sync + 'static) {
        self.shared.listeners.write().push(Box::new(listener));
    }

    fn add_derived(&self, update: DerivedUpdate<V>) {
        let mut state = self.shared.state.write();
        update(
            &state.objects.iter().map(|(key, value)| Change { key, old: None, new: Some(value) }).collect::<Vec<_>>(),
        );
        state.derived.push(update);
    }

    /// Notifies `changed` of every change.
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

    pub fn stamp(&self) -> Stamp {
        let state = self.shared.state.read();
        Stamp(state.version, state.listed_as_of)
    }

    pub fn count(&self) -> usize {
        self.shared.state.read().objects.len()
    }

    /// Waits for the first complete list. Until then an absent key means nothing.
    pub async fn listed(&self) -> Result<(), String> {
        let _ = timeout(FIRST_LIST, self.until(|state| state.listed || state.failure.is_some())).await;
        let state = self.shared.state.read();
        let failure = state.failure.as_deref().unwrap_or("the list is taking too long");
        if state.listed { Ok(()) } else { Err(failure.into()) }
    }

    pub fn is_broken(&self) -> bool {
        let state = self.shared.state.read();
        !state.listed && state.failure.is_some()
    }

    /// Why the watch has failed several times in a row since its last list. What is cached may then be out of date.
    pub fn failure(&self) -> Option<String> {
        self.shared.state.read().failure.clone()
    }

    /// Waits for the first complete list, however long that takes. The watch logs why it does not come.
    pub async fn listed_eventually(&self) {
        self.until(|state| state.listed).await;
    }

    /// Waits until the write that gave this reply has been seen. After an error the cache is older
    /// than our own write, and the reconcile must end.
    pub async fn catch_up(&self, reply: &Value) -> Result<(), ApiError> {
        self.catch_up_to(reply.text("/metadata/resourceVersion")).await
    }

    pub async fn catch_up_to(&self, resource_version: &str) -> Result<(), ApiError> {
        let written = resource_version.parse().unwrap_or(0);
        self.catch_up_until(|state| state.version >= written).await
    }

    /// The same for a write that returns no version: until an entry is gone or passes a test.
    pub async fn catch_up_entry(&self, key: &Key, shows_it: impl Fn(&V) -> bool) -> Result<(), ApiError> {
        self.catch_up_until(|state| state.objects.get(key).is_none_or(|value| shows_it(value))).await
    }

    /// Waits without a bound.
    pub async fn until_entry(&self, key: &Key, test: impl Fn(Option<&V>) -> bool) {
        self.until(|state| test(state.objects.get(key).map(AsRef::as_ref))).await;
    }

    async fn catch_up_until(&self, shows_it: impl Fn(&State<V>) -> bool) -> Result<(), ApiError> {
        let written = Instant::now();
        for _ in 0..MAX_SILENCES {
            if timeout(MAX_SILENCE, self.until(|state| shows_it(state) || state.listed_as_of > written)).await.is_ok() {
                return Ok(());
            }
            if self.shared.state.read().last_event.is_some_and(|last_event| last_event.elapsed() >= MAX_SILENCE) {
                self.shared.stalled.notify_waiters();
            }
        }
        Err(ApiError::Lagging(self.shared.what.clone()))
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

#[cfg(test)]
mod tests;
