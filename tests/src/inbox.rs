//! A receiver of notifications, which keeps every request and answers as it is told to.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    http::{HeaderMap, HeaderValue, StatusCode, header::RETRY_AFTER},
};
use serde_json::Value;

use crate::World;

pub struct Inbox {
    pub url: String,
    state: Arc<Shared>,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub at: Instant,
    pub headers: HeaderMap,
    pub body: String,
    /// The status that it was answered with.
    pub answer: u16,
}

#[derive(Default)]
struct Shared(Mutex<Log>);

#[derive(Default)]
struct Log {
    deliveries: Vec<Delivery>,
    /// Statuses for the next requests, each with its Retry-After. Later ones get 200.
    answers: VecDeque<(u16, Option<u32>)>,
}

impl Inbox {
    pub fn start(world: &World) -> Result<Self> {
        let listener = world.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let (url, state) = (format!("http://{}/hook", listener.local_addr()?), Arc::<Shared>::default());
        world
            .runtime
            .spawn(axum::serve(listener, Router::new().fallback(receive).with_state(state.clone())).into_future());
        Ok(Self { url, state })
    }

    pub fn answer_next(&self, status: u16, retry_after: Option<u32>) {
        self.state.log().answers.push_back((status, retry_after));
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.state.log().deliveries.clone()
    }

    /// The bodies of the requests that it has accepted.
    pub fn accepted(&self) -> Vec<Value> {
        self.deliveries().iter().filter(|it| it.answer == 200).map(Delivery::json).collect()
    }
}

impl Delivery {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn receive(State(state): State<Arc<Shared>>, headers: HeaderMap, body: String) -> (StatusCode, HeaderMap) {
    let mut log = state.log();
    let (answer, retry_after) = log.answers.pop_front().unwrap_or((200, None));
    log.deliveries.push(Delivery { at: Instant::now(), headers, body, answer });
    let headers = retry_after.map(|seconds| (RETRY_AFTER, HeaderValue::from(seconds))).into_iter().collect();
    (StatusCode::from_u16(answer).unwrap_or_default(), headers)
}
