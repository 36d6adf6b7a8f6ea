//! Leader election on a Lease.
//!
//! Clocks are never compared across machines: a standby takes over once it has itself seen the Lease
//! unchanged for a whole term, and the leader starts no write later than [`TRUSTED`] after it last
//! asked to renew.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bundle_model::object::{Lookup, set};
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::api::{ApiError, BOOKKEEPER, Endpoint, Key, Kube};

pub const TERM: Duration = Duration::from_secs(30);
const TRUSTED: Duration = Duration::from_secs(25);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Until when this agent may start writes.
#[derive(Clone, Default)]
pub struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

pub struct Election {
    leases: Endpoint,
    key: Key,
    identity: String,
    leadership: Leadership,
    /// The Lease as we last wrote it, which saves a read before each renewal.
    written: Mutex<Option<Value>>,
}

impl Election {
    pub fn new(kube: &Kube, namespace: &str, name: &str, identity: String, leadership: Leadership) -> Self {
        Self {
            leases: kube.endpoint::<Lease>(),
            key: Key::new(namespace, name),
            identity,
            leadership,
            written: Mutex::default(),
        }
    }

    /// Returns once this agent leads.
    pub async fn win(&self) {
        let mut last_change = (String::new(), Instant::now());
        let mut last_said = String::new();
        loop {
            let news = match self.try_to_win(&mut last_change).await {
                Ok(None) => return,
                Ok(Some(leader)) => format!("{leader} holds the lease"),
                Err(error) => format!("cannot take the lease: {error}"),
            };
            if news != last_said {
                info!("standing by: {}", super::printable(&news));
                last_said = news;
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Returns the other agent that leads, if one does.
    async fn try_to_win(&self, last_change: &mut (String, Instant)) -> Result<Option<String>, ApiError> {
        let lease = self.leases.get(&self.key).await?;
        if let Some(lease) = &lease {
            let (holder, version) = (lease.text("/spec/holderIdentity"), lease.text("/metadata/resourceVersion"));
            if version != last_change.0 {
                *last_change = (version.into(), Instant::now());
            }
            if !holder.is_empty() && holder != self.identity && last_change.1.elapsed() < TERM {
                return Ok(Some(holder.into()));
            }
        } else {
            self.leases.kube.ensure_namespace(&self.key.namespace).await?;
        }
        self.claim(lease).await.map(|()| None)
    }

    /// Renews the Lease, and returns once it is lost.
    pub async fn hold(&self) {
        let mut pause = RENEW_EVERY;
        loop {
            let Some(until) = *self.leadership.0.lock() else { return };
            let renewal = async {
                sleep(pause).await;
                self.renew().await
            };
            pause = match timeout_at(until, renewal).await {
                Ok(Ok(true)) => RENEW_EVERY,
                Ok(Err(error)) => {
                    warn!("cannot renew the lease: {error}");
                    RETRY_EVERY
                }
                Ok(Ok(false)) | Err(_) => return *self.leadership.0.lock() = None,
            };
        }
    }

    /// Returns whether the Lease is still ours.
    async fn renew(&self) -> Result<bool, ApiError> {
        let written = self.written.lock().take();
        let lease = if written.is_some() { written } else { self.leases.get(&self.key).await? };
        let is_ours = lease.as_ref().is_none_or(|lease| lease.text("/spec/holderIdentity") == self.identity);
        if is_ours && self.leadership.is_held() { self.claim(lease).await.map(|()| true) } else { Ok(false) }
    }

    async fn claim(&self, current: Option<Value>) -> Result<(), ApiError> {
        let asked = Instant::now();
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": TERM.as_secs(), "renewTime": now});
        let reply = if let Some(mut lease) = current {
            set(&mut lease, &["spec"], spec);
            self.leases.replace(&lease, BOOKKEEPER).await?
        } else {
            self.leases
                .create(&json!({"metadata": {"namespace": self.key.namespace, "name": self.key.name}, "spec": spec}))
                .await?
        };
        *self.written.lock() = Some(reply);
        *self.leadership.0.lock() = Some(asked + TRUSTED);
        Ok(())
    }

    /// Stops all writing, and spares the next agent the wait for the term to run out.
    pub async fn resign(&self) {
        let release = async {
            let lease =
                self.leases.get(&self.key).await?.filter(|lease| lease.text("/spec/holderIdentity") == self.identity);
            let Some(mut lease) = lease else { return Ok(()) };
            lease.remove("/spec", "holderIdentity");
            self.leases.replace(&lease, BOOKKEEPER).await.map(drop)
        };
        let led = self.leadership.0.lock().take().is_some();
        if led && let Err(error) = release.await {
            warn!("cannot release the lease: {error}");
        }
    }
}
