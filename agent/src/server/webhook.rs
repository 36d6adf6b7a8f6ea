//! Serves webhooks. A call that is proven only stamps the status of the GitRepos that it names, so a
//! standby can take it as well as the leader, which fetches when it sees the stamp.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{Router, body::Body, extract::State, routing::post};
use bundle_model::{
    api::GitRepo,
    source::{Call, DEFAULT_WEBHOOK_SECRET, Entries},
};
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, sync::Semaphore};
use tracing::debug;

use super::listener;
use crate::runtime::{
    client::{ApiError, Endpoint, Key, Kube, found},
    named::{Followed, Named},
    queue::{Queue, RequeueAfter},
    store::Store,
};

const MAX_BODY: usize = 5 << 20;
const MAX_CALLS: usize = 16;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two stamps on one GitRepo, however many calls come.
const SPACING: Duration = Duration::from_secs(1);

type Reply = (StatusCode, String);

pub struct Webhooks {
    repos: Arc<Store<GitRepo>>,
    endpoint: Endpoint,
    agent_namespace: String,
    secrets: Named<Entries, ()>,
    /// The Secret of each GitRepo that has been called for. Watched, so that calls from anyone cause no requests.
    held: Mutex<BTreeMap<Key, Arc<Followed<Entries, ()>>>>,
    /// The commit last claimed for each GitRepo that is yet to be stamped.
    claims: Mutex<BTreeMap<Key, String>>,
    stamps: Arc<Queue<Key>>,
    permits: Semaphore,
}

impl Webhooks {
    /// `kube` must be able to write without the lease.
    pub fn new(kube: &Kube, repos: Arc<Store<GitRepo>>, agent_namespace: String) -> Arc<Self> {
        Arc::new(Self {
            repos,
            endpoint: kube.endpoint::<GitRepo>(),
            agent_namespace,
            secrets: Named::entries(kube.endpoint::<Secret>(), |()| {}),
            held: Mutex::default(),
            claims: Mutex::default(),
            stamps: Queue::new(),
            permits: Semaphore::new(MAX_CALLS),
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let routes = Router::new().fallback_service(post(answer).with_state(self.clone()));
        let stamping = self.stamps.run("webhook", 64, |repo| self.clone().stamp(repo));
        tokio::join!(listener::serve(listener, routes), stamping);
    }

    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<(), Reply> {
        let refuse = |status: StatusCode, why: &str| (status, format!("{why}\n"));
        let _permit =
            self.permits.try_acquire().map_err(|_| refuse(StatusCode::TOO_MANY_REQUESTS, "too many calls at once"))?;
        let body = tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, MAX_BODY)).await;
        let body = body.map_err(|_| refuse(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?;
        let body =
            body.map_err(|_| refuse(StatusCode::PAYLOAD_TOO_LARGE, "the body is cut short, or larger than 5 MiB"))?;
        let headers =
            headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into()))).collect();
        let call = Call::read(&headers, &body).map_err(|error| refuse(StatusCode::BAD_REQUEST, &error.to_string()))?;

        let named = self.repos.select(|_, repo| call.is_about(&repo.spec));
        let mut is_accepted = named.is_empty();
        for repo in named {
            let secret = self.secret_of(&repo).current().await;
            let is_proven =
                match secret.map_err(|_| refuse(StatusCode::SERVICE_UNAVAILABLE, "the secret cannot be read"))? {
                    Some(secret) => call.is_proven_by(&secret),
                    None => repo.spec.webhook_secret.is_empty(),
                };
            is_accepted |= is_proven;
            if is_proven && call.may_move(&repo.spec) {
                self.claims.lock().insert(Key::of(&*repo), call.commit.clone());
                self.stamps.add(Key::of(&*repo));
            }
        }
        if is_accepted { Ok(()) } else { Err(refuse(StatusCode::UNAUTHORIZED, "the signature or token is not valid")) }
    }

    fn secret_of(&self, repo: &GitRepo) -> Arc<Followed<Entries, ()>> {
        let key = Key::of(repo);
        let secret = match repo.spec.webhook_secret.as_str() {
            "" => Key::new(&self.agent_namespace, DEFAULT_WEBHOOK_SECRET),
            name => Key::new(&key.namespace, name),
        };
        let (followed, mut held) = (self.secrets.follow(secret, ()), self.held.lock());
        held.retain(|repo, _| self.repos.get(repo).is_some());
        held.insert(key, followed.clone());
        followed
    }

    async fn stamp(self: Arc<Self>, repo: Key) -> Result<RequeueAfter, ApiError> {
        let Some(commit) = self.claims.lock().remove(&repo) else { return Ok(None) };
        let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let stamped = self.endpoint.patch_status(&repo, json!({"lastWebhookTime": now, "webhookCommit": commit})).await;
        found(stamped).inspect_err(|_| _ = self.claims.lock().entry(repo).or_insert(commit))?;
        tokio::time::sleep(SPACING).await;
        Ok(None)
    }
}

async fn answer(State(webhooks): State<Arc<Webhooks>>, headers: HeaderMap, body: Body) -> Reply {
    let outcome =
        webhooks.take(&headers, body).await.inspect_err(|(_, why)| debug!("refused a webhook: {}", why.trim()));
    outcome.err().unwrap_or((StatusCode::OK, "succeeded".into()))
}
