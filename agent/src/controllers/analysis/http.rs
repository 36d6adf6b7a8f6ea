//! The requests of analysis. They go only to listed hosts, and a redirect is not followed.

use std::sync::OnceLock;

use axum::body::{Body, Bytes};
use bundle_model::analysis::{HostPattern, HttpRequest, ProbeError};
use http::{Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};

use crate::runtime::root_cause;

const MAX_REPLY: usize = 1 << 20;

pub struct Http {
    hosts: Vec<HostPattern>,
    /// Made on first use, since loading the trusted certificates costs memory.
    client: OnceLock<Result<Client<HttpsConnector<HttpConnector>, Body>, String>>,
}

impl Http {
    pub fn new(hosts: Vec<HostPattern>) -> Self {
        Self { hosts, client: OnceLock::new() }
    }

    /// Why a URL may not be called. One without a host cannot be called at all.
    pub fn forbids(&self, url: &str) -> Option<ProbeError> {
        let uri: Uri = url.parse().ok()?;
        let usual_port = if uri.scheme()?.as_str() == "https" { 443 } else { 80 };
        let (host, port) = (uri.host()?, uri.port_u16().unwrap_or(usual_port));
        let is_listed = self.hosts.iter().any(|pattern| pattern.allows(host, port));
        (!is_listed).then(|| ProbeError::Forbidden(format!("{host}:{port}")))
    }

    #[expect(deprecated, reason = "it takes the process's TLS provider, which is the one that kube uses")]
    pub async fn send(&self, request: &HttpRequest) -> Result<(u16, Bytes), ProbeError> {
        self.forbids(&request.url).map_or(Ok(()), Err)?;
        let builder = Request::builder().method(request.method.as_str()).uri(&request.url);
        let builder =
            request.headers.iter().fold(builder, |builder, header| builder.header(&header.key, &header.value));
        let outgoing =
            builder.body(Body::from(request.body.clone())).ok().filter(|outgoing| outgoing.uri().scheme().is_some());
        let outgoing = outgoing.ok_or(ProbeError::Malformed)?;

        let client = self.client.get_or_init(|| {
            let connector = HttpsConnectorBuilder::new().with_native_roots().map_err(|error| error.to_string())?;
            Ok(Client::builder(TokioExecutor::new()).build(connector.https_or_http().enable_http1().build()))
        });
        let client = client.as_ref().map_err(|cause| ProbeError::Certificates(cause.clone()))?;
        let exchange = async {
            let reply = client.request(outgoing).await.map_err(|error| ProbeError::Request(root_cause(&error)))?;
            let status = reply.status().as_u16();
            Ok((
                status,
                axum::body::to_bytes(Body::new(reply.into_body()), MAX_REPLY).await.map_err(|_| ProbeError::Body)?,
            ))
        };
        tokio::time::timeout(request.timeout, exchange).await.map_err(|_| ProbeError::Timeout)?
    }
}
