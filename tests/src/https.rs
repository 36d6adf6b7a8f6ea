//! The sandbox's repositories through the real `git http-backend`, over TLS.

use std::{net::SocketAddr, path::PathBuf, process::Stdio, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, Response, StatusCode, Uri, header::CONTENT_TYPE},
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer},
    server::TlsStream,
};

use crate::{Sandbox, World, pki::Identity};

pub struct HttpsGit {
    /// Append a repository's name.
    pub url: String,
    /// The authority that signed its certificate.
    pub authority: PathBuf,
}

impl HttpsGit {
    #[expect(deprecated, reason = "ring is the provider that kube already builds, and this server only faces a test")]
    pub fn start(world: &World) -> Result<Self> {
        let identity = Identity::generate()?;
        let key = PrivateKeyDer::Pkcs8(identity.key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.certificate.der().clone()], key)?;
        let tcp = world.runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("https://{}/", tcp.local_addr()?);
        let routes = Router::new().fallback(serve).with_state(world.sandbox.clone());
        world.runtime.spawn(axum::serve(TlsListener { tcp, tls: Arc::new(config).into() }, routes).into_future());
        Ok(Self { url, authority: world.sandbox.write("git-authority.crt", identity.authority_pem)? })
    }
}

struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.tcp).await;
            if let Ok(stream) = self.tls.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn serve(
    State(sandbox): State<Arc<Sandbox>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response<Body>, StatusCode> {
    let mut backend = sandbox.command("git");
    backend.arg("http-backend").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    backend.env("GIT_PROJECT_ROOT", sandbox.folder().join("remotes")).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path()),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()),
    ]);
    run_cgi(backend.into(), &body).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn run_cgi(mut program: tokio::process::Command, input: &[u8]) -> Result<Response<Body>> {
    let mut child = program.spawn()?;
    child.stdin.take().context("no input")?.write_all(input).await?;
    let output = child.wait_with_output().await?.stdout;
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").context("no headers")?;
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(&output[..end])?.lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" {
            response.status(value.get(..3).unwrap_or(value))
        } else {
            response.header(name, value)
        };
    }
    Ok(response.body(output[end + 4..].to_vec().into())?)
}
