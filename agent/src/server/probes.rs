//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{Router, extract::State, routing::get};
use http::{HeaderName, StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use super::listener;
use crate::runtime::metrics::METRICS;

pub async fn serve(listener: TcpListener, is_ready: Arc<AtomicBool>) {
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).route("/metrics", get(metrics));
    listener::serve(listener, routes.with_state(is_ready)).await;
}

async fn readiness(State(is_ready): State<Arc<AtomicBool>>) -> (StatusCode, &'static str) {
    if is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the API server and the CRDs\n")
    }
}

async fn metrics() -> Result<([(HeaderName, &'static str); 1], String), StatusCode> {
    let page = METRICS.to_text().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page))
}
