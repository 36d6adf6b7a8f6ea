//! Leader election on a Lease.
//!
//! Clocks are never compared across machines: a standby takes over once it has itself seen the Lease
//! unchanged for the whole term that it states, and the leader starts no write later than five sixths
//! of a term after it last asked to renew.
//!
//! The Lease also says what its holder runs as. An agent that sees one of another [`Identity`] renew it gives up.
//! To be found from other namespaces, the leader names its own in a second Lease, [`directory`].

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use bundle_model::{
    api::Time,
    explain::Term,
    hub::Identity,
    object::{Lookup, set},
};
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::AGENT_NAME;
use crate::runtime::{
    client::{ApiError, BOOKKEEPER, Endpoint, Key, Kube},
    leadership::Leadership,
};

const RETRY_EVERY: Duration = Duration::from_secs(1);
/// A rival's Lease that is older than this by our own clock is not watched for a term.
const LONG_ABANDONED: Duration = Duration::from_mins(10);

/// The Lease whose holder is the namespace of the cluster's agent. Only administrators can write there, whereas
/// anyone with a namespace could make a Lease that looks like an agent's.
pub fn directory() -> Key {
    Key::new("kube-public", "ballast-agent")
}

#[derive(Debug, thiserror::Error)]
#[error(
    "another agent runs in this cluster: {rival}. This one has {own}, and a cluster can have only one. \
     Stop the other first, or change it with `ballast install`"
)]
pub struct SecondAgent {
    rival: String,
    own: Identity,
}

#[derive(Debug, thiserror::Error)]
enum AttemptError {
    #[error(transparent)]
    SecondAgent(Box<SecondAgent>),
    #[error("cannot take the lease: {0}")]
    Api(#[from] ApiError),
}

/// A Lease's resourceVersion, and since when this agent has seen that.
struct Observation {
    version: String,
    since: Instant,
    /// An agent of another identity held it then.
    was_rivals: bool,
}

pub struct Election {
    leases: Endpoint,
    key: Key,
    holder: String,
    identity: Identity,
    term: Term,
    observed: Mutex<BTreeMap<Key, Observation>>,
    leadership: Leadership,
    /// The Lease as we last wrote it, which saves a read before each renewal.
    written: Mutex<Option<Value>>,
}

impl Election {
    pub fn new(kube: &Kube, holder: String, identity: Identity, term: Term, leadership: Leadership) -> Self {
        Self {
            leases: kube.endpoint::<Lease>(),
            key: Key::new(&identity.namespace, AGENT_NAME),
            holder,
            identity,
            term,
            observed: Mutex::default(),
            leadership,
            written: Mutex::default(),
        }
    }

    /// Returns once no agent of another identity runs in the cluster. It writes nothing.
    pub async fn rule_out_rivals(&self) -> Result<(), Box<SecondAgent>> {
        Self::repeat(|| async {
            let (_, elsewhere) = self.read_directory().await?;
            Ok(elsewhere.or(self.watch_for_rival(&self.key).await?))
        })
        .await
    }

    /// Returns once this agent leads in its namespace.
    pub async fn win(&self) -> Result<(), Box<SecondAgent>> {
        Self::repeat(|| self.try_to_win()).await
    }

    /// Returns once the directory names this agent's namespace. Of two that started together, one fails here.
    pub async fn enter_directory(&self) -> Result<(), Box<SecondAgent>> {
        Self::repeat(|| async {
            let (spec, Key { namespace, name }) = (json!({"holderIdentity": self.key.namespace}), directory());
            let written = match self.read_directory().await? {
                (_, Some(obstacle)) => return Ok(Some(obstacle)),
                (Some(entry), None) if entry.text("/spec/holderIdentity") == self.key.namespace => return Ok(None),
                (Some(mut entry), None) => {
                    set(&mut entry, &["spec"], spec);
                    self.leases.replace(&entry, BOOKKEEPER).await
                }
                (None, None) => {
                    self.leases.create(&json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})).await
                }
            };
            match written {
                Err(error) if error.is_refusal() => {
                    warn!("an agent in another namespace will not see this one: {error}");
                }
                other => drop(other?),
            }
            Ok(None)
        })
        .await
    }

    /// Repeats `attempt` until it returns `None`. Any other result is a reason to wait, and is logged.
    async fn repeat<F>(attempt: impl Fn() -> F) -> Result<(), Box<SecondAgent>>
    where
        F: Future<Output = Result<Option<String>, AttemptError>>,
    {
        let mut last_said = String::new();
        loop {
            let news = match attempt().await {
                Ok(None) => return Ok(()),
                Ok(Some(obstacle)) => obstacle,
                Err(AttemptError::SecondAgent(refusal)) => return Err(refusal),
                Err(error) => error.to_string(),
            };
            if news != last_said {
                info!("standing by: {}", crate::runtime::printable(&news));
                last_said = news;
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// The directory, and what to wait for in the namespace that it names.
    async fn read_directory(&self) -> Result<(Option<Value>, Option<String>), AttemptError> {
        let entry = match self.leases.get(&directory()).await {
            Err(error) if error.is_unauthorized() => None,
            entry => entry?,
        };
        let named = entry.as_ref().map(|entry| Key::new(entry.text("/spec/holderIdentity"), &self.key.name));
        match named.filter(|key| *key != self.key && bundle_model::names::is_dns_label(&key.namespace)) {
            Some(key) => Ok((entry, self.watch_for_rival(&key).await?)),
            None => Ok((entry, None)),
        }
    }

    async fn watch_for_rival(&self, key: &Key) -> Result<Option<String>, AttemptError> {
        let Some(lease) = self.leases.get(key).await? else { return Ok(None) };
        let is_fresh = self.observe(&lease)?;
        let renewed = Time::parse(lease.text("/spec/renewTime")).unwrap_or_default();
        let may_run = is_fresh && renewed.until(crate::runtime::time()) < LONG_ABANDONED;
        let rival = self.identity.rival(&self.holder, &lease).filter(|_| may_run);
        Ok(rival.map(|rival| format!("waiting to see whether another agent still runs: {rival}")))
    }

    /// Returns whether the Lease may have been renewed within a term. Fails if a rival is seen to renew it.
    fn observe(&self, lease: &Value) -> Result<bool, AttemptError> {
        let (version, rival) = (lease.text("/metadata/resourceVersion"), self.identity.rival(&self.holder, lease));
        let now = Observation { version: version.into(), since: Instant::now(), was_rivals: rival.is_some() };
        let (key, mut observed) = (Key::of_json(lease), self.observed.lock());
        match (observed.get(&key), rival) {
            (Some(before), _) if before.version == version => Ok(before.since.elapsed() < Term::of(lease).0),
            (Some(before), Some(rival)) if before.was_rivals => {
                Err(AttemptError::SecondAgent(SecondAgent { rival, own: self.identity.clone() }.into()))
            }
            _ => {
                observed.insert(key, now);
                Ok(true)
            }
        }
    }

    /// Claims the Lease if it is free. Otherwise returns a message that names its holder.
    async fn try_to_win(&self) -> Result<Option<String>, AttemptError> {
        let lease = self.leases.get(&self.key).await?;
        if let Some(lease) = &lease {
            let (holder, is_fresh) = (lease.text("/spec/holderIdentity"), self.observe(lease)?);
            if !holder.is_empty() && holder != self.holder && is_fresh {
                return Ok(Some(format!("{holder} holds the lease")));
            }
        } else {
            self.leases.kube.ensure_namespace(&self.key.namespace).await?;
        }
        Ok(self.claim(lease).await.map(|()| None)?)
    }

    /// Renews the Lease, and returns once it is lost.
    pub async fn hold(&self) {
        let mut pause = self.term.renewal();
        loop {
            let Some(until) = *self.leadership.until.lock() else { return };
            let renewal = async {
                sleep(pause).await;
                self.renew().await
            };
            pause = match timeout_at(until, renewal).await {
                Ok(Ok(true)) => self.term.renewal(),
                Ok(Err(error)) => {
                    warn!("cannot renew the lease: {error}");
                    RETRY_EVERY
                }
                Ok(Ok(false)) | Err(_) => return *self.leadership.until.lock() = None,
            };
        }
    }

    /// Returns whether the Lease is still ours.
    async fn renew(&self) -> Result<bool, ApiError> {
        let written = self.written.lock().take();
        let lease = if written.is_some() { written } else { self.leases.get(&self.key).await? };
        let is_ours = lease.as_ref().is_none_or(|lease| lease.text("/spec/holderIdentity") == self.holder);
        if is_ours && self.leadership.is_held() { self.claim(lease).await.map(|()| true) } else { Ok(false) }
    }

    async fn claim(&self, current: Option<Value>) -> Result<(), ApiError> {
        let asked = Instant::now();
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let spec =
            json!({"holderIdentity": self.holder, "leaseDurationSeconds": self.term.0.as_secs(), "renewTime": now});
        let exists = current.is_some();
        let mut lease =
            current.unwrap_or_else(|| json!({"metadata": {"namespace": self.key.namespace, "name": self.key.name}}));
        set(&mut lease, &["spec"], spec);
        set(&mut lease, &["metadata", "annotations", Identity::ANNOTATION], json!(self.identity).to_string());
        let reply =
            if exists { self.leases.replace(&lease, BOOKKEEPER).await? } else { self.leases.create(&lease).await? };
        *self.written.lock() = Some(reply);
        *self.leadership.until.lock() = Some(asked + self.term.renewal() * 5);
        Ok(())
    }

    /// Stops all writing, and spares the next agent the wait for the term to run out.
    pub async fn resign(&self) {
        let release = async {
            let lease =
                self.leases.get(&self.key).await?.filter(|lease| lease.text("/spec/holderIdentity") == self.holder);
            let Some(mut lease) = lease else { return Ok(()) };
            lease.remove("/spec", "holderIdentity");
            self.leases.replace(&lease, BOOKKEEPER).await.map(drop)
        };
        let led = self.leadership.until.lock().take().is_some();
        if led && let Err(error) = release.await {
            warn!("cannot release the lease: {error}");
        }
    }
}

#[cfg(test)]
mod tests;
