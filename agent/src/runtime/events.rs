//! Writes Kubernetes Events. They are best effort: no reconcile waits for one, and one that cannot be
//! written is counted and dropped.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bundle_model::{names, status::Event};
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};
use tracing::debug;

use super::{
    client::{Endpoint, Key, Kube},
    metrics::METRICS,
};

const MAX_WAITING: usize = 1024;
/// Few, so that Events never crowd out a deployment's requests.
const MAX_IN_FLIGHT: usize = 2;
/// An object that keeps changing its state gets this many Events in a window, besides those that record a removal.
const MAX_PER_OBJECT: u32 = 50;
const WINDOW: Duration = Duration::from_mins(10);

/// For the objects of one kind.
pub struct Recorder {
    events: Endpoint,
    waiting: Arc<Semaphore>,
    in_flight: Arc<Semaphore>,
    window: Mutex<(Instant, BTreeMap<Key, u32>)>,
}

impl Recorder {
    pub fn new(kube: &Kube) -> Self {
        Self {
            events: kube.endpoint::<k8s_openapi::api::core::v1::Event>(),
            waiting: Semaphore::new(MAX_WAITING).into(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT).into(),
            window: (Instant::now(), BTreeMap::new()).into(),
        }
    }

    pub fn record<K: Resource<DynamicType = ()>>(&self, object: &K, event: &Event) {
        METRICS.count_transition(event.reason);
        let key = Key::of(object);
        let is_admitted = event.reason.records_a_removal() || self.admits(&key);
        let Some(permit) = is_admitted.then(|| self.waiting.clone().try_acquire_owned().ok()).flatten() else {
            METRICS.dropped_events.inc();
            return;
        };
        let event = body(object, event);
        let (events, in_flight) = (self.events.clone(), self.in_flight.clone());
        tokio::spawn(async move {
            let _held = (permit, in_flight.acquire().await);
            if let Err(error) = events.create(&event).await {
                METRICS.dropped_events.inc();
                debug!("cannot record an Event for {key}: {error}");
            }
        });
    }

    fn admits(&self, object: &Key) -> bool {
        let mut window = self.window.lock();
        if window.0.elapsed() > WINDOW {
            *window = (Instant::now(), BTreeMap::new());
        }
        let count = window.1.entry(object.clone()).or_default();
        *count = count.saturating_add(1);
        *count <= MAX_PER_OBJECT
    }
}

/// An Event about an object, as the API takes it.
pub fn body<K: Resource<DynamicType = ()>>(object: &K, Event { reason, note }: &Event) -> Value {
    let (key, now) = (Key::of(object), SystemTime::now());
    // As client-go names them, so that Events of one second still list in order.
    let nanoseconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    let time = humantime::format_rfc3339_seconds(now).to_string();
    json!({
        "metadata": {"namespace": key.namespace, "name": format!("{}.{nanoseconds:x}", names::release_name(&key.name))},
        "involvedObject": {
            "apiVersion": K::api_version(&()),
            "kind": K::kind(&()),
            "namespace": key.namespace,
            "name": key.name,
            "uid": object.uid(),
        },
        "type": if reason.is_warning() { "Warning" } else { "Normal" },
        "reason": reason.to_string(),
        "message": note,
        "source": {"component": "ballast"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    })
}
