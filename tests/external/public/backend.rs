//! Stands in for the pods behind every webhook and aggregated API.
//!
//! The API server is given an egress proxy, as in a cluster with Konnectivity, so it dials a Unix socket here and
//! never a Service's address or a webhook's URL. A Service answers only while it selects a ready pod, so a webhook
//! that is registered too early or removed too late fails as it would in a real cluster.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes, extract::DefaultBodyLimit};
use ballast_harness::{Cluster, Sandbox};
use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::object::Lookup;
use http::{StatusCode, Uri, header::CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use itertools::Itertools;
use kube::Client;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
};
use tokio_rustls::TlsAcceptor;

use super::api;

type Authority = CertifiedIssuer<'static, KeyPair>;

const SOCKET: &str = "egress.sock";

pub struct Backend {
    /// Its own, since the API server needs the socket's path before the world has one.
    sandbox: Sandbox,
    authority: Arc<Authority>,
}

impl Backend {
    pub fn new() -> Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "throwaway authority");
        Ok(Self {
            sandbox: Sandbox::new()?,
            authority: Authority::self_signed(parameters, KeyPair::generate()?)?.into(),
        })
    }

    /// The authority of its certificates, as a `caBundle`.
    pub fn ca_bundle(&self) -> String {
        BASE64_STANDARD.encode(self.authority.pem())
    }

    /// The flag that sends the API server here.
    pub fn flag(&self) -> Result<String> {
        let transport = json!({"uds": {"udsName": self.sandbox.folder().join(SOCKET)}});
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": transport});
        let selections = ["cluster", "controlplane"].map(|name| json!({"name": name, "connection": connection}));
        let config = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": selections,
        });
        let file = self.sandbox.write("egress.json", config.to_string())?;
        Ok(format!("--egress-selector-config-file={}", file.display()))
    }

    /// Answers for the Services of a cluster, for as long as that lasts.
    pub fn listen(self, cluster: &Cluster) -> Result<()> {
        let listener = cluster.runtime.block_on(async { UnixListener::bind(self.sandbox.folder().join(SOCKET)) })?;
        let client = cluster.client.clone();
        cluster.runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                // The API server reports a connection that fails.
                tokio::spawn(serve(stream, client.clone(), self.authority.clone()));
            }
            drop(self.sandbox);
        });
        Ok(())
    }
}

/// Answers one request, so that the pods are looked for again before the next.
async fn serve(stream: UnixStream, client: Client, authority: Arc<Authority>) -> Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head).await? > 0, "the CONNECT request is cut short");
    }
    let Ok(host) = ready_service(&client, head.split(' ').nth(1).unwrap_or_default()).await else {
        return Ok(stream.write_all(b"HTTP/1.1 503 No ready pod\r\n\r\n").await?);
    };
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let stream = acceptor(host, &authority)?.accept(stream).await?;
    let routes = TowerToHyperService::new(Router::new().fallback(answer).layer(DefaultBodyLimit::max(16 << 20)));
    Ok(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), routes).await?)
}

/// The DNS name of the Service at an address, if it has a ready pod.
async fn ready_service(client: &Client, address: &str) -> Result<String> {
    let (ip, _) = address.rsplit_once(':').context("the address has no port")?;
    let services = api::get(client, &format!("/api/v1/services?fieldSelector=spec.clusterIP={ip}")).await?;
    let service = services.items("/items").first().context("there is no such Service")?;
    let (namespace, name) = (service.text("/metadata/namespace"), service.text("/metadata/name"));
    let labels = service["spec"]["selector"].as_object().context("the Service has no selector")?;
    let selector = labels.iter().map(|(key, value)| format!("{key}={}", value.text(""))).join(",");
    let pods = api::get(client, &format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")).await?;
    ensure!(pods.items("/items").iter().any(|pod| pod.text("/status/phase") == "Running"), "no pod is ready");
    Ok(format!("{name}.{namespace}.svc"))
}

#[expect(deprecated, reason = "ring is the provider that kube already builds, and this server only faces a test")]
fn acceptor(host: String, authority: &Authority) -> Result<TlsAcceptor> {
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([host])?.signed_by(&key, authority)?;
    let config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    Ok(Arc::new(config).into())
}

/// Admits everything, converts an object by changing its `apiVersion`, and serves an API with one read-only kind.
async fn answer(uri: Uri, body: Bytes) -> Result<([(http::HeaderName, &'static str); 1], String), StatusCode> {
    let review: Value = serde_json::from_slice(&body).unwrap_or_default();
    let request = &review["request"];
    let reply =
        |response: Value| json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response});
    let reply = match (review.text("/kind"), uri.path().strip_prefix("/apis/")) {
        ("AdmissionReview", _) => reply(json!({"uid": request["uid"], "allowed": true})),
        ("ConversionReview", _) => {
            let mut objects = request.items("/objects").to_vec();
            for object in &mut objects {
                object["apiVersion"] = request["desiredAPIVersion"].clone();
            }
            reply(json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects}))
        }
        (_, Some(version)) if version.split('/').count() == 2 => {
            let resource = json!({"name": "samples", "kind": "Sample", "namespaced": true, "verbs": ["get"]});
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": [resource]})
        }
        _ => return Err(StatusCode::NOT_FOUND),
    };
    Ok(([(CONTENT_TYPE, "application/json")], reply.to_string()))
}
