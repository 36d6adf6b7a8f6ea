//! `/healthz` and `/readyz`.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, extract::State, routing::get};
use http::StatusCode;
use tokio::net::TcpListener;
use tracing::info;

#[derive(Clone, Default)]
pub struct Probes {
    ready: Arc<AtomicBool>,
}

impl Probes {
    pub async fn serve(&self, address: SocketAddr) -> io::Result<()> {
        let listener = TcpListener::bind(address).await?;
        info!(address = %listener.local_addr()?, "serving probes");
        let routes =
            Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).with_state(self.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }

    /// A standby is ready too. Otherwise a rolling update would wait for ever for it to lead.
    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }
}

async fn readiness(State(probes): State<Probes>) -> (StatusCode, &'static str) {
    if probes.ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the API server and the CRDs\n")
    }
}
