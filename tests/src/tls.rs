//! A listener for the harness's own HTTPS servers.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer},
    server::TlsStream,
};

use crate::pki::Identity;

pub(crate) struct TlsListener {
    pub address: SocketAddr,
    /// The new authority that signed its certificate.
    pub authority_pem: String,
    tcp: TcpListener,
    tls: TlsAcceptor,
}

impl TlsListener {
    /// Listens on a free port. `host` is an address of loopback.
    #[expect(deprecated, reason = "ring is the provider that kube already builds, and this server only faces a test")]
    pub async fn bind(host: &str) -> Result<Self> {
        let Identity { authority_pem, certificate, key } = Identity::generate()?;
        let config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        let tcp = TcpListener::bind((host, 0)).await?;
        Ok(Self { address: tcp.local_addr()?, authority_pem, tcp, tls: Arc::new(config).into() })
    }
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
