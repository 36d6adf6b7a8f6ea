//! Serves HTTP to untrusted clients. Connections that they leave open must not use up the agent's files.

use std::{sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

/// More wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
/// Of a connection, which carries one request.
const LIFETIME: Duration = Duration::from_secs(20);

pub async fn serve(mut listener: TcpListener, routes: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, _) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A failed connection concerns only its client, so it is not logged.
            let _ = timeout(LIFETIME, connection).await;
            drop(permit);
        });
    }
}
