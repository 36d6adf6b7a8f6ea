//! Gives the real registry what hosted ones have and it lacks, as the OCI distribution specification describes that:
//! a token service, lists in pages, blobs behind a redirect, and the referrers API. It is read-only.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, Method, Request, Response, StatusCode, Uri, header},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::{object::Lookup, oci::MANIFEST_TYPES};
use kube::{Client, Config};
use serde_json::{Value, json};

use crate::{Registry, World, tls::TlsListener};

const TOKEN: &str = "pull-token";

pub struct HostedRegistry {
    /// With its port.
    pub host: String,
    pub authority_pem: String,
    front: Arc<Front>,
}

struct Front {
    host: String,
    /// The host of its blobs.
    storage: String,
    upstream: Client,
    tampers: AtomicBool,
}

impl HostedRegistry {
    pub fn before(world: &World, registry: &Registry) -> Result<Self> {
        let mut config = Config::new(format!("https://{}", registry.host).parse()?);
        config.accept_invalid_certs = true;
        let (listener, storage, upstream) = world.runtime.block_on(async {
            let bind = || TlsListener::bind("127.0.0.1");
            anyhow::Ok((bind().await?, bind().await?, Client::try_from(config)?))
        })?;
        let (host, authority_pem) =
            (listener.address.to_string(), listener.authority_pem.clone() + &storage.authority_pem);
        let front = Arc::new(Front {
            host: host.clone(),
            storage: storage.address.to_string(),
            upstream,
            tampers: AtomicBool::new(false),
        });
        for listener in [listener, storage] {
            world
                .runtime
                .spawn(axum::serve(listener, Router::new().fallback(serve).with_state(front.clone())).into_future());
        }
        Ok(Self { host, authority_pem, front })
    }

    /// Whether it adds a byte to each blob.
    pub fn tamper(&self, tampers: bool) {
        self.front.tampers.store(tampers, Ordering::Relaxed);
    }
}

fn login() -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD)))
}

async fn serve(
    State(front): State<Arc<Front>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response<Body>, StatusCode> {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    front.answer(method, &uri, authorization).await.map_err(|_| StatusCode::BAD_GATEWAY)
}

impl Front {
    async fn answer(&self, method: Method, uri: &Uri, authorization: Option<&str>) -> Result<Response<Body>> {
        let (path, query) = (uri.path(), uri.query().unwrap_or_default());
        let status = |code: u16| Response::builder().status(code);
        if path == "/token" {
            let is_granted =
                authorization == Some(&login()) && query.contains("service=hosted") && query.contains("%3Apull");
            return Ok(status(if is_granted { 200 } else { 401 }).body(json!({"token": TOKEN}).to_string().into())?);
        }
        if let Some(blob) = path.strip_prefix("/storage") {
            let mut bytes = self.forward(Method::GET, blob).await?.into_body();
            bytes.extend(self.tampers.load(Ordering::Relaxed).then_some(b' '));
            // Object storage refuses a second form of authorization.
            return Ok(status(if authorization.is_some() { 400 } else { 200 }).body(bytes.into())?);
        }
        if authorization != Some(&format!("Bearer {TOKEN}")) {
            let challenge = format!(r#"Bearer realm="https://{}/token",service="hosted""#, self.host);
            return Ok(status(401).header(header::WWW_AUTHENTICATE, challenge).body(Body::empty())?);
        }
        if path.contains("/blobs/") {
            return Ok(status(307)
                .header(header::LOCATION, format!("https://{}/storage{path}", self.storage))
                .body(Body::empty())?);
        }
        if path.ends_with("/tags/list") {
            let all: Value = serde_json::from_slice(self.forward(Method::GET, path).await?.body())?;
            let last = query.strip_prefix("last=").unwrap_or_default();
            let next = all.items("/tags").iter().map(|tag| tag.text("")).filter(|tag| *tag > last).min();
            let link = next.map(|tag| format!(r#"<{path}?last={tag}>; rel="next""#));
            let reply = link.into_iter().fold(status(200), |reply, link| reply.header(header::LINK, link));
            return Ok(reply.body(json!({"tags": next.as_slice()}).to_string().into())?);
        }
        // The real registry keeps the referrers under a tag.
        if path.contains("/manifests/sha256-") && !path.contains(".sig") {
            return Ok(status(404).body(Body::empty())?);
        }
        Ok(self.forward(method, &path.replace("/referrers/sha256:", "/manifests/sha256-")).await?.map(Into::into))
    }

    async fn forward(&self, method: Method, path: &str) -> Result<Response<Vec<u8>>> {
        let request = Request::builder().method(method).uri(path).header(header::ACCEPT, MANIFEST_TYPES);
        let request = request.header(header::AUTHORIZATION, login()).body(Vec::new().into())?;
        let (mut head, body) = self.upstream.send(request).await?.into_parts();
        head.headers.remove(header::TRANSFER_ENCODING);
        Ok(Response::from_parts(head, body.collect_bytes().await?.into()))
    }
}
