//! The web view. It runs in a process of its own, on one thread, and keeps nothing but logins.
//!
//! ```text
//! request ─▶ access ─▶ viewer ─▶ feed ─▶ pages ─▶ HTML, once or as a stream
//!                         └────▶ action ─▶ operations
//! ```
//!
//! - `access` says who is asking: the holder of the link, or someone who has signed in.
//! - A `viewer` has a connection with that person's rights. Nothing that one has read is shown to another.
//! - Their `feed` watches what their open pages show, so that drawing a page again costs no request.
//! - `pages` turns that into HTML, and `stream` sends it whenever it differs.
//! - `action` asks, and then does what the command of the same name does.

mod access;
mod action;
mod feed;
mod kept;
mod pages;
mod reply;
mod routes;
mod stream;
mod viewer;

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use axum::{body::Body, serve::Listener};
use bundle_model::view::User;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    task::{LocalSet, spawn_local},
    time::sleep,
};

pub use self::access::{Access, LocalAccess, OidcSettings, Provider, TeamAccess};
use self::{kept::Kept, viewer::Viewer};
use crate::{
    query::{Query, Scope},
    runtime::client::ClusterConfig,
};

/// More wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 900;
/// Fewer, so that pages and probes always find a connection.
const MAX_STREAMS: usize = 700;
/// How long a connection may wait with no whole request.
const IDLE_CONNECTION: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// Past this many, the one who has been away longest must wait for their watches to start again.
const MAX_VIEWERS: usize = 200;
/// How long a viewer's watches outlast their last page.
const IDLE_VIEWER: Duration = Duration::from_mins(5);
const SWEEP: Duration = Duration::from_secs(5);

/// The cluster that is shown, as this process itself may read it.
pub struct Cluster {
    pub config: ClusterConfig,
    pub query: Query,
    pub scope: Scope,
    pub agent_namespace: String,
}

struct App {
    cluster: Rc<Cluster>,
    access: Access,
    /// The key is `None` for the holder of the link.
    viewers: Kept<Option<User>, Viewer>,
    streams: Arc<Semaphore>,
}

impl App {
    fn viewer(&self, user: Option<&User>) -> Rc<Viewer> {
        self.viewers.get(user.cloned(), || Viewer::new(self.cluster.clone(), user.cloned()))
    }
}

/// Serves until it is dropped.
pub async fn serve(mut listener: TcpListener, cluster: Cluster, access: Access) {
    let app = Rc::new(App {
        cluster: cluster.into(),
        access,
        viewers: Kept::new(MAX_VIEWERS, IDLE_VIEWER),
        streams: Semaphore::new(MAX_STREAMS).into(),
    });
    let sweep = async {
        loop {
            sleep(SWEEP).await;
            app.viewers.sweep();
            app.viewers.values().iter().for_each(|viewer| viewer.sweep());
        }
    };
    let accept = async {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let ((stream, _), app) = (Listener::accept(&mut listener).await, app.clone());
            // It only makes updates arrive sooner.
            let _ = stream.set_nodelay(true);
            let service = service_fn(move |request: http::Request<_>| {
                let app = app.clone();
                async move { Ok::<_, Infallible>(routes::answer(&app, request.map(Body::new)).await) }
            });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(IDLE_CONNECTION).max_buf_size(MAX_HEADER_BYTES);
            let connection = builder.serve_connection(TokioIo::new(stream), service);
            spawn_local(async move {
                // A failed connection concerns only its client.
                let _ = connection.await;
                drop(permit);
            });
        }
    };
    LocalSet::new().run_until(async { tokio::join!(sweep, accept).1 }).await;
}
