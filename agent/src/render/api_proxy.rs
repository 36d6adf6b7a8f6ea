//! Helm's view of the cluster: a read-only proxy on loopback that lasts for one render.
//!
//! Helm then needs no credential of ours, whatever way the agent signs in, cannot write, and
//! reads with the rights of the bundle's account. The proxy answers only
//! below a random path, which is all that keeps other local users out.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, body::Body, extract::State};
use bundle_model::render::{AGGREGATED_DISCOVERY, AddedKinds, ApiUse, version_document};
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::runtime::{
    client::{Kube, found},
    random_token,
};

/// What is behind the proxy.
#[derive(Clone)]
pub enum Upstream {
    Cluster(Kube),
    /// A cluster of this version that has no objects, and only the added kinds.
    Empty {
        version: String,
    },
}

pub struct Proxied {
    pub upstream: Upstream,
    pub added: AddedKinds,
    pub api_use: Arc<ApiUse>,
    /// Gains the API versions that the chart names, and that were down.
    pub outages: Arc<Mutex<BTreeSet<String>>>,
    pub secret_reads: SecretReads,
    /// Whether the chart may be calling `lookup`. Until then, a request for an object is only Helm asking whether it
    /// exists already. That is answered here, since a render has no use for it.
    pub looks_up: AtomicBool,
}

/// Whether a render has read a Secret so far.
#[derive(Clone, Default)]
pub struct SecretReads(Arc<AtomicBool>);

impl SecretReads {
    pub(super) fn note(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn any(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

pub struct ReadOnlyApiProxy {
    pub kubeconfig: PathBuf,
    address: String,
    prefix: String,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl ReadOnlyApiProxy {
    pub async fn open(proxied: Proxied, folder: &Path) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, prefix) = (listener.local_addr()?.to_string(), format!("/{}", random_token()?));
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "render",
            "clusters": [{"name": "render", "cluster": {"server": format!("http://{address}{prefix}")}}],
            "contexts": [{"name": "render", "context": {"cluster": "render"}}],
        });
        let kubeconfig = folder.join("kubeconfig");
        tokio::fs::write(&kubeconfig, config.to_string()).await?;
        let routes = Router::new().fallback(forward).with_state((Arc::new(proxied), prefix.clone()));
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self { kubeconfig, address, prefix, _server: server })
    }

    /// A message without the proxy's address, which differs on every run.
    pub fn conceal(&self, message: &str) -> String {
        message.replace(&self.prefix, "").replace(&self.address, "cluster")
    }
}

async fn forward(
    State((proxied, prefix)): State<(Arc<Proxied>, String)>,
    request: Request<Body>,
) -> Result<Response<Body>, StatusCode> {
    let target = request.uri().path_and_query().and_then(|target| target.as_str().strip_prefix(&prefix));
    let target = target.filter(|_| request.method() == Method::GET).ok_or(StatusCode::FORBIDDEN)?;
    let (Proxied { upstream, added, api_use, outages, secret_reads, looks_up }, path) =
        (&*proxied, target.split('?').next().unwrap_or_default());
    match PathKind::of(path) {
        // `lookup` begins with this, also where a chart hides the word. Helm itself reads the list of all groups.
        PathKind::ApiVersion => looks_up.store(true, Ordering::SeqCst),
        PathKind::Objects if !looks_up.load(Ordering::SeqCst) => return Err(StatusCode::NOT_FOUND),
        PathKind::Objects | PathKind::Other => {}
    }
    let kube = match upstream {
        Upstream::Cluster(kube) if path == "/apis" => {
            let mut served = kube.aggregated_discovery().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
            outages.lock().extend(api_use.presume_up(&mut served));
            return reply(&added.add_to(path, &served));
        }
        // No kind is added to the core group.
        Upstream::Cluster(kube) if path != "/api" && added.are_listed_at(path) => {
            let served = found(kube.get::<Value>(path).await).map_err(|_| StatusCode::BAD_GATEWAY)?;
            return reply(&added.add_to(path, &served.unwrap_or_default()));
        }
        Upstream::Cluster(kube) if !added.have_objects_at(path) && !ApiUse::is_presumed_at(path) => kube,
        Upstream::Empty { .. } if added.are_listed_at(path) => return reply(&added.add_to(path, &Value::Null)),
        Upstream::Empty { version } if path == "/version" => return reply(&version_document(version)),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    let mut upstream = kube.request(Method::GET, target);
    if let Some(accept) = request.headers().get(ACCEPT) {
        upstream = upstream.header(ACCEPT, accept);
    }
    let upstream = upstream.body(kube::client::Body::empty()).map_err(|_| StatusCode::BAD_REQUEST)?;
    let response = kube.client.send(upstream).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    // A chart that misses a Secret may generate it.
    if (response.status().is_success() || response.status() == StatusCode::NOT_FOUND) && is_of_secrets(path) {
        secret_reads.note();
    }
    Ok(response.map(Body::new))
}

/// What a path asks for.
enum PathKind {
    /// The kinds of one API version.
    ApiVersion,
    Objects,
    Other,
}

impl PathKind {
    fn of(path: &str) -> Self {
        match path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>()[..] {
            ["api", _] | ["apis", _, _] => Self::ApiVersion,
            ["api", _, _, ..] | ["apis", _, _, _, ..] => Self::Objects,
            _ => Self::Other,
        }
    }
}

fn is_of_secrets(path: &str) -> bool {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    matches!(parts[..], ["api", _, "secrets", ..] | ["api", _, "namespaces", _, "secrets", ..])
}

fn reply(document: &Value) -> Result<Response<Body>, StatusCode> {
    let media_type =
        if document["kind"] == "APIGroupDiscoveryList" { AGGREGATED_DISCOVERY } else { "application/json" };
    let response = Response::builder().header(CONTENT_TYPE, media_type).body(document.to_string().into());
    response.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
