//! Stands between the agent and the real API server, and spoils what a test tells it to.
//!
//! It answers nothing itself but the errors that it injects, and it adds no credentials.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    future::pending,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{Method, Request, Response, StatusCode, header},
};
use bundle_model::object::Lookup;
use futures::{StreamExt, stream};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{Cluster, Sandbox};

/// A request, or the next part of a watch's reply.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub uri: String,
    pub at: Instant,
    pub is_event: bool,
}

impl Call {
    pub fn path(&self) -> &str {
        self.uri.split('?').next().unwrap_or_default()
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.uri.contains("dryRun")
    }

    pub fn is_watch(&self) -> bool {
        self.uri.contains("watch=true")
    }

    /// The lease and the heartbeat, which every start of the agent writes.
    pub fn is_upkeep(&self) -> bool {
        self.path().contains("/leases") || self.path().contains("/clusters/") && self.path().ends_with("/status")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server never sees the request. A watch ends with this error.
    Refuse(u16),
    /// 429, with `Retry-After` in seconds.
    Throttle(u32),
    /// The server carries the request out, and the connection breaks.
    LoseReply,
    Delay(Duration),
    /// The connection stays open, and nothing more comes.
    Stall,
    /// The server gets the `Accept` header with a version that it does not know, as an older server would see it.
    UnknownMediaType,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

#[derive(Default)]
struct Script {
    rule: Option<Rule>,
    requests: Vec<Call>,
    faults: Vec<Fault>,
    /// How many more changes may be made. `None` is any number.
    ration: Option<usize>,
    /// From the replies to writes. A write that repeats one has changed nothing.
    versions: BTreeSet<String>,
}

struct Relay {
    upstream: Client,
    script: Mutex<Script>,
    /// Rationed writes go one at a time.
    turn: Arc<tokio::sync::Mutex<()>>,
}

pub struct Proxy {
    pub(crate) kubeconfig: PathBuf,
    relay: Arc<Relay>,
}

impl Proxy {
    pub(crate) fn start(sandbox: &Sandbox, cluster: &Cluster, kubeconfig: &Path) -> Result<Self> {
        let (upstream, listener) = cluster.runtime.block_on(async {
            let options = KubeConfigOptions::default();
            let mut config = Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &options).await?;
            (config.auth_info.token, config.default_retry) = (None, false);
            anyhow::Ok((Client::try_from(config)?, TcpListener::bind("127.0.0.1:0").await?))
        })?;
        let mut config: Value = serde_json::from_slice(&std::fs::read(kubeconfig)?)?;
        config["clusters"][0]["cluster"] = json!({"server": format!("http://{}", listener.local_addr()?)});
        let relay = Arc::new(Relay { upstream, script: Mutex::default(), turn: Arc::default() });
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        cluster
            .runtime
            .spawn(axum::serve(listener, Router::new().fallback(serve).with_state(relay.clone())).into_future());
        Ok(Self { kubeconfig: sandbox.write("proxy.kubeconfig", config.to_string())?, relay })
    }

    /// Replaces the rule that says which calls go wrong, and how.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        self.relay.script().rule = Some(Box::new(rule));
    }

    /// What has stalled stays so.
    pub fn heal(&self) {
        let mut script = self.relay.script();
        (script.rule, script.ration) = (None, None);
    }

    /// Lets this many more changes through. The last gets no reply, and later ones go nowhere.
    /// Upkeep and Events do not count.
    pub fn ration(&self, changes: usize) {
        self.relay.script().ration = Some(changes);
    }

    pub fn is_spent(&self) -> bool {
        self.relay.script().ration == Some(0)
    }

    pub fn requests(&self) -> Vec<Call> {
        self.relay.script().requests.clone()
    }

    /// Those injected so far.
    pub fn faults(&self) -> Vec<Fault> {
        self.relay.script().faults.clone()
    }
}

async fn serve(State(relay): State<Arc<Relay>>, mut request: Request<Body>) -> Response<Body> {
    let (method, uri) = (request.method().clone(), request.uri().to_string());
    let call = Call { method, uri, at: Instant::now(), is_event: false };
    relay.script().requests.push(call.clone());
    let fault = relay.fault_for(&call);
    match fault {
        Some(Fault::Refuse(code)) => return refusal(code),
        Some(Fault::Throttle(seconds)) => {
            let mut reply = refusal(429);
            reply.headers_mut().insert(header::RETRY_AFTER, seconds.into());
            return reply;
        }
        Some(Fault::Delay(time)) => tokio::time::sleep(time).await,
        Some(Fault::Stall) => pending().await,
        Some(Fault::UnknownMediaType) => {
            let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
            let unknown = accepted.and_then(|accepted| accepted.replace(";v=v", ";v=v99").parse().ok());
            if let Some(unknown) = unknown {
                request.headers_mut().insert(header::ACCEPT, unknown);
            }
        }
        Some(Fault::LoseReply) | None => {}
    }
    match relay.forward(call, request).await {
        Ok(reply) if fault != Some(Fault::LoseReply) => reply,
        _ => Response::new(Body::from_stream(stream::iter([Err::<Bytes, _>("the connection broke")]))),
    }
}

impl Relay {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fault_for(&self, call: &Call) -> Option<Fault> {
        let mut script = self.script();
        let fault = script.rule.as_mut()?(call)?;
        script.faults.push(fault);
        Some(fault)
    }

    async fn forward(self: Arc<Self>, call: Call, request: Request<Body>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        let request = Request::from_parts(head, axum::body::to_bytes(body, usize::MAX).await?.into());
        if call.is_watch() {
            let reply = self.upstream.send(request).await?;
            return Ok(reply.map(|events| self.pass_events(call, Body::new(events))));
        }
        let is_rationed =
            call.is_write() && !call.is_upkeep() && !call.path().contains("/events") && self.script().ration.is_some();
        let turn = if is_rationed { Some(self.turn.clone().lock_owned().await) } else { None };
        let is_spent = move |relay: &Self| is_rationed && relay.script().ration == Some(0);
        // A task of its own outlives a killed agent. Were the request cancelled, the server could
        // carry it out all the same, and log it as failed.
        let exchange = tokio::spawn(async move {
            let _turn = turn;
            if is_spent(&self) {
                return Ok(None);
            }
            let (mut head, body) = self.upstream.send(request).await?.into_parts();
            head.headers.remove(header::TRANSFER_ENCODING);
            let body = body.collect_bytes().await?;
            if is_rationed && head.status.is_success() {
                self.spend(&call, &body)?;
            }
            anyhow::Ok((!is_spent(&self)).then(|| Response::from_parts(head, body.into())))
        });
        match exchange.await?? {
            Some(reply) => Ok(reply),
            None => pending().await,
        }
    }

    fn spend(&self, call: &Call, reply: &[u8]) -> Result<()> {
        let reply: Value = serde_json::from_slice(reply).context("the reply is not JSON")?;
        let mut script = self.script();
        if script.versions.insert(reply.text("/metadata/resourceVersion").into()) || call.method == Method::DELETE {
            script.ration = script.ration.map(|left| left.saturating_sub(1));
        }
        Ok(())
    }

    /// Faults fall between events, each of which is a line.
    fn pass_events(self: Arc<Self>, call: Call, events: Body) -> Body {
        let watch = (self, Call { is_event: true, ..call }, events.into_data_stream(), Vec::new());
        Body::from_stream(stream::unfold(Some(watch), |watch| async {
            let (relay, call, mut events, mut unsent) = watch?;
            while !unsent.ends_with(b"\n") {
                unsent.extend(events.next().await?.ok()?);
            }
            match relay.fault_for(&call) {
                Some(Fault::Refuse(code)) => {
                    let error = format!("{}\n", json!({"type": "ERROR", "object": failure(code)}));
                    return Some((Ok::<_, Infallible>(error.into_bytes()), None));
                }
                Some(Fault::LoseReply | Fault::Throttle(_)) => return None,
                Some(Fault::Delay(time)) => tokio::time::sleep(time).await,
                Some(Fault::Stall) => pending().await,
                Some(Fault::UnknownMediaType) | None => {}
            }
            Some((Ok(unsent), Some((relay, call, events, Vec::new()))))
        }))
    }
}

fn failure(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": format!("injected {code}")})
}

fn refusal(code: u16) -> Response<Body> {
    let mut reply = Response::new(failure(code).to_string().into());
    *reply.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    reply
}
