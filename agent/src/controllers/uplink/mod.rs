//! A downstream agent's link to its hub. It only dials out.
//!
//! It keeps a [`mirror`] of the cluster's BundleDeployments, from which the deploy controller works, and
//! relays their statuses back. Without the hub it merely tries again; nothing else notices.

mod context;
mod credential;
mod mirror;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bundle_model::{
    api::RetainingBundle,
    hub::{AGENT, Heartbeat},
};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tracing::{info, warn};

pub use self::context::{Settings, Uplink};
use self::{context::LinkError, credential::Credential, mirror::Mirror};
use crate::runtime::{
    backoff::Backoff,
    client::{ApiError, Key},
    printable,
};

/// How many heartbeats the hub may miss before it counts the cluster as silent.
const MISSED_HEARTBEATS: u32 = 3;
const RETRY_REPLACEMENT: Duration = Duration::from_secs(5);

impl Uplink {
    pub async fn run(self) {
        self.contents.parts.listed_eventually().await;
        self.values_secrets.hashes.listed_eventually().await;
        self.replacements.cache.listed_eventually().await;
        tokio::join!(self.replace_deleted_copies(), self.follow_hub());
    }

    /// Puts back each copy that is deleted by hand. That needs no hub.
    async fn replace_deleted_copies(&self) {
        let changed = Arc::new(Notify::new());
        self.copies.notify(&changed);
        loop {
            match self.replace_copies().await {
                Ok(()) => changed.notified().await,
                Err(error) => {
                    warn!("cannot put back a deleted BundleDeployment: {}", printable(&error));
                    sleep(RETRY_REPLACEMENT).await;
                }
            }
        }
    }

    async fn replace_copies(&self) -> Result<(), ApiError> {
        let _lock = self.copies_lock.lock().await;
        let mut result = self.replacements.finish(&self.copies, |_| true).await;
        for copy in self.copies.select(|_, copy| copy.is_being_replaced()) {
            result = result.and(self.replacements.replace(&self.copies, &copy).await);
        }
        result
    }

    async fn follow_hub(&self) {
        let new_backoff = || Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        let (mut backoff, mut last_error) = (new_backoff(), Some(String::new()));
        loop {
            let on_contact = || {
                backoff = new_backoff();
                if last_error.take().is_some() {
                    info!("connected to the hub");
                }
            };
            if let Err(error) = self.session(on_contact).await {
                let news = printable(&error);
                if last_error.as_ref() != Some(&news) {
                    warn!("carrying on without the hub: {news}");
                }
                last_error = Some(news);
                sleep(backoff.next_delay()).await;
            }
        }
    }

    /// Lasts until the credential changes or a heartbeat fails. The next session starts from a new list.
    async fn session(&self, mut on_contact: impl FnMut()) -> Result<(), LinkError> {
        self.local.ensure_namespace(&self.settings.mirror_namespace).await?;
        let credential = Credential::load(&self.local, &self.settings).await?;
        let mut mirror = Mirror::open(self, &credential.hub, &credential.namespace).await?;
        // Statuses go before the heartbeat, or the hub would trust an old Ready as soon as the cluster is back.
        mirror.report().await?;
        let requests = mirror.heartbeat_requests();
        let reconciles = async {
            loop {
                let _ = tokio::time::timeout(mirror.reconcile_with_backoff().await, self.changed.notified()).await;
            }
        };
        let heartbeats = async {
            let mut removed = self.removed_bundles.clone();
            loop {
                let reported = removed.borrow_and_update().clone();
                self.send_heartbeat(&credential, reported).await?;
                on_contact();
                tokio::select! {
                    () = sleep(self.settings.heartbeat) => {}
                    () = requests.notified() => {}
                    Ok(()) = removed.changed() => {}
                }
                if credential.renew(&self.local, &self.settings).await? {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            ended = reconciles => ended,
            ended = heartbeats => ended,
        }
    }

    async fn send_heartbeat(
        &self,
        credential: &Credential,
        removed_bundles: Option<Vec<RetainingBundle>>,
    ) -> Result<(), ApiError> {
        let spec = json!({
            "holderIdentity": self.settings.agent_namespace,
            "leaseDurationSeconds": (self.settings.heartbeat * MISSED_HEARTBEATS).as_secs().max(1),
            "renewTime": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
        });
        let mut patch = json!({"spec": spec});
        if let Some(removed) = removed_bundles {
            let json = (!removed.is_empty()).then(|| json!(removed).to_string());
            patch["metadata"] = json!({"annotations": {Heartbeat::REMOVED_BUNDLES: json}});
        }
        credential.hub.endpoint::<Lease>().merge_patch(&Key::new(&credential.namespace, AGENT), &patch).await.map(drop)
    }
}
