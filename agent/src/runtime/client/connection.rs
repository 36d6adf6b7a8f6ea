//! A connection to one cluster, and the deadline, bound and leader check that its requests pass through.

use std::{sync::Arc, time::Duration};

use http::{
    Method, StatusCode,
    header::{ACCEPT, RETRY_AFTER},
};
use kube::{Client, Config, client::ClientBuilder};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tower::layer::layer_fn;

use super::{error::ApiError, limiter::RequestLimiter, sign_in::ClusterConfig};
use crate::runtime::{http::USER_AGENT, leadership::Leadership, metrics::Counted};

/// Longer than the 30 s that an admission webhook may take, so that its own error is the one reported.
const DEADLINE: Duration = Duration::from_secs(45);
/// How long one request waits in all when it is told to come back later.
const RETRY_BUDGET: Duration = Duration::from_secs(30);

pub(super) type Request = http::Request<Vec<u8>>;

/// A connection to one cluster.
#[derive(Clone)]
pub struct Kube {
    pub client: Client,
    limiter: Arc<RequestLimiter>,
    leadership: Option<Leadership>,
    deadline: Duration,
    retry_budget: Duration,
    /// The user whose rights its requests have, if not the agent's own.
    impersonated: Option<Arc<str>>,
    /// The media type to ask for, if not the whole object.
    accept: Option<&'static str>,
}

impl Kube {
    pub fn for_leader(config: impl Into<ClusterConfig>, leadership: Leadership) -> Result<Self, kube::Error> {
        Self::new(config, Some(leadership), DEADLINE)
    }

    pub fn for_command(config: impl Into<ClusterConfig>) -> Result<Self, kube::Error> {
        Self::new(config, None, DEADLINE)
    }

    /// For webhooks, and for the lease, which must neither queue behind deployments nor outwait its own term.
    pub fn direct(config: impl Into<ClusterConfig>) -> Result<Self, kube::Error> {
        Ok(Self::new(config, None, Duration::from_secs(5))?.without_retries())
    }

    fn new(
        config: impl Into<ClusterConfig>,
        leadership: Option<Leadership>,
        deadline: Duration,
    ) -> Result<Self, kube::Error> {
        let ClusterConfig { mut config, token } = config.into();
        let user_agent = http::HeaderValue::from_static(USER_AGENT);
        config.headers.push((http::header::USER_AGENT, user_agent));
        // The library would repeat a write without asking whether this agent still leads.
        config.default_retry = false;
        let client = ClientBuilder::try_from(config)?.with_layer(&layer_fn(Counted)).build();
        Ok(Self {
            client: token.into_iter().fold(client, |client, token| token.authorize(client)),
            limiter: Arc::new(RequestLimiter::new()),
            leadership,
            deadline,
            retry_budget: RETRY_BUDGET,
            impersonated: None,
            accept: None,
        })
    }

    /// The same connection with another user's rights. Watches do not go through this, and keep the agent's.
    pub fn acting_as(&self, user: Option<String>) -> Self {
        Self { impersonated: user.map(Into::into), ..self.clone() }
    }

    /// The same connection, on which a list holds only the metadata of its items.
    pub fn for_metadata(&self) -> Self {
        let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        Self { accept: Some(accept), ..self.clone() }
    }

    /// The same connection, on which being told to come back later is an error.
    pub(super) fn without_retries(&self) -> Self {
        Self { retry_budget: Duration::ZERO, ..self.clone() }
    }

    /// A connection that writes under the same lease.
    pub fn to_another_cluster(&self, config: Config) -> Result<Self, kube::Error> {
        Self::new(config, self.leadership.clone(), self.deadline)
    }

    pub fn request(&self, method: Method, path: &str) -> http::request::Builder {
        let request = http::Request::builder().method(method).uri(path);
        let request = self.accept.iter().fold(request, |request, accept| request.header(ACCEPT, *accept));
        self.impersonated.iter().fold(request, |request, user| request.header("impersonate-user", &**user))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.json(http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?).await
    }

    /// The discovery document that lists every API group with its kinds, and says which are down.
    pub async fn aggregated_discovery(&self) -> Result<serde_json::Value, ApiError> {
        // A server before 1.30 sends the plain list of groups.
        let accepted = format!("{},application/json", bundle_model::render::AGGREGATED_DISCOVERY);
        let request = http::Request::get("/apis").header(ACCEPT, accepted);
        self.json(request.body(Vec::new()).map_err(kube::Error::HttpError)?).await
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.send(request).await?)?)
    }

    /// Repeats a request only when the server names a time for that. Any other failure is for the
    /// caller's next reconcile, which plans afresh and holds no worker meanwhile.
    pub(super) async fn send(&self, mut request: Request) -> Result<Vec<u8>, ApiError> {
        // The headers of this connection: whom it acts as, and what it accepts.
        let own = self.request(Method::GET, "/").body(()).map_err(kube::Error::HttpError)?;
        request.headers_mut().extend(own.into_parts().0.headers);
        let mut retry_budget = self.retry_budget;
        loop {
            // On the heap, or it would swell every future that makes a request.
            let reply = self.limiter.hold(Box::pin(self.exchange(request.clone()))).await?;
            if reply.status.is_success() {
                return Ok(reply.body);
            }
            let Some(pause) = reply.retry_after.filter(|pause| *pause <= retry_budget) else {
                return Err(ApiError::refusal(reply.status, &reply.body));
            };
            retry_budget = retry_budget.saturating_sub(pause);
            tokio::time::sleep(pause).await;
        }
    }

    async fn exchange(&self, request: Request) -> Result<Reply, ApiError> {
        if request.method() != Method::GET && self.leadership.as_ref().is_some_and(|leadership| !leadership.is_held()) {
            return Err(ApiError::NotLeader);
        }
        let exchange = async {
            let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
            let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
            let seconds = seconds.or((head.status == StatusCode::TOO_MANY_REQUESTS).then_some(1));
            let retry_after = seconds.map(|seconds| Duration::from_secs(seconds.max(1)));
            Ok(Reply { status: head.status, retry_after, body: body.collect_bytes().await?.into() })
        };
        timeout(self.deadline, exchange).await.map_err(|_| ApiError::Timeout)?
    }
}

struct Reply {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: Vec<u8>,
}
