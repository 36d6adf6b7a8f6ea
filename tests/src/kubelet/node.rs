//! A node whose containers a test runs by hand. The API server proxies `pods/log` to the address of a pod's node, so
//! this registers one on loopback and answers there as the kubelet does.
//!
//! Its pods are in one namespace, name it as their `nodeName`, and have an image that the kubelet holds.

use std::{collections::BTreeMap, convert::Infallible, time::SystemTime};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, Uri},
    routing::get,
};
use bundle_model::{api::Time, object::Lookup};
use futures::stream;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{Cluster, tls::TlsListener};

pub struct Node<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    logs: watch::Sender<Logs>,
}

#[derive(Default)]
struct Logs {
    /// By pod and container, oldest first.
    runs: BTreeMap<(String, String), Vec<Run>>,
    /// Raised to end every open stream.
    connection: usize,
}

#[derive(Default)]
struct Run {
    /// Each with its time.
    lines: Vec<(String, String)>,
    /// Its `terminated` state.
    end: Option<Value>,
}

impl<'a> Node<'a> {
    pub const NAME: &'static str = "stand-in";

    pub fn start(cluster: &'a Cluster) -> Result<Self> {
        Self::start_in(cluster, "default")
    }

    pub fn start_in(cluster: &'a Cluster, namespace: &'a str) -> Result<Self> {
        let listener = cluster.runtime.block_on(TlsListener::bind("127.0.0.1"))?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.address.port()}},
        });
        cluster.create("/api/v1/nodes", &json!({"metadata": {"name": Self::NAME}, "status": status}))?;
        let logs = watch::Sender::new(Logs::default());
        let routes = Router::new()
            .route(&format!("/containerLogs/{namespace}/{{pod}}/{{container}}"), get(serve))
            .with_state(logs.clone());
        cluster.runtime.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { cluster, namespace, logs })
    }

    /// Starts or restarts a container, which writes these lines. It does not become ready.
    pub fn run(&self, pod: &str, container: &str, lines: &[&str]) -> Result<&Self> {
        self.edit(pod, container, |runs| runs.push(Run::default()));
        self.write(pod, container, lines);
        self.report(pod, container).map(|()| self)
    }

    pub fn write(&self, pod: &str, container: &str, lines: &[&str]) {
        let stamped =
            |line: &&str| (humantime::format_rfc3339_nanos(SystemTime::now()).to_string(), (*line).to_owned());
        self.edit(pod, container, |runs| {
            runs.last_mut().into_iter().for_each(|run| run.lines.extend(lines.iter().map(stamped)));
        });
    }

    /// Ends a container. It then waits to be restarted, unless its pod's policy is `Never`.
    pub fn exit(&self, pod: &str, container: &str, code: i32, reason: &str) -> Result<()> {
        let end = json!({"exitCode": code, "reason": reason});
        self.edit(pod, container, |runs| runs.last_mut().into_iter().for_each(|run| run.end = Some(end.clone())));
        self.report(pod, container)
    }

    /// Ends the streams that are open, as a broken connection does.
    pub fn disconnect(&self) {
        self.logs.send_modify(|logs| logs.connection += 1);
    }

    fn edit(&self, pod: &str, container: &str, edit: impl FnOnce(&mut Vec<Run>)) {
        self.logs.send_modify(|logs| edit(logs.runs.entry((pod.into(), container.into())).or_default()));
    }

    /// Makes the pod's status that of this one container.
    fn report(&self, pod: &str, container: &str) -> Result<()> {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}", self.namespace);
        let live: Value = self.cluster.get(&path)?;
        let ends = |runs: &Vec<Run>| runs.iter().map(|run| run.end.clone()).collect::<Vec<_>>();
        let ends = self.logs.borrow().runs.get(&(pod.into(), container.into())).map(ends).unwrap_or_default();
        let (end, earlier) = ends.split_last().context("it has not run")?;
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let is_init = live.items("/spec/initContainers").iter().any(|init| init["name"] == container);
        let phase = if is_init { "Pending" } else { "Running" };
        let (phase, state, last) = match end {
            None => (phase, json!({"running": {"startedAt": now}}), earlier.last().cloned().flatten()),
            Some(end) if live["spec"]["restartPolicy"] == "Never" => {
                (if end["exitCode"] == 0 { "Succeeded" } else { "Failed" }, json!({"terminated": end}), None)
            }
            Some(end) => {
                (phase, json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off"}}), Some(end.clone()))
            }
        };
        let status = json!({"name": container, "state": state, "lastState": {"terminated": last}, "restartCount": earlier.len()});
        let unready =
            json!({"type": "Ready", "status": "False", "reason": "ContainersNotReady", "lastTransitionTime": now});
        let list = if is_init { "initContainerStatuses" } else { "containerStatuses" };
        let patch = json!({"status": {"phase": phase, "conditions": [unready], list: [status]}});
        self.cluster.merge_patch(&format!("{path}/status"), &patch)
    }
}

async fn serve(
    State(logs): State<watch::Sender<Logs>>,
    Path(key): Path<(String, String)>,
    uri: Uri,
) -> Result<Body, StatusCode> {
    let query = uri.query().unwrap_or_default().replace("%3A", ":");
    let option = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let (follows, stamps) = (option("follow").is_some(), option("timestamps").is_some());
    let seconds = option("sinceSeconds").and_then(|seconds| seconds.parse().ok()).map(std::time::Duration::from_secs);
    let since =
        seconds.map(|age| Time::from_system(SystemTime::now() - age)).or(option("sinceTime").and_then(Time::parse));

    let now = logs.borrow();
    let runs = now.runs.get(&key).ok_or(StatusCode::BAD_REQUEST)?;
    let index = runs
        .iter()
        .rposition(|run| option("previous").is_none() || run.end.is_some())
        .ok_or(StatusCode::BAD_REQUEST)?;
    let tail = option("tailLines").and_then(|lines| lines.parse().ok()).unwrap_or(usize::MAX);
    let (first, connection) = (runs[index].lines.len().saturating_sub(tail), now.connection);

    let lines = stream::unfold((logs.subscribe(), first), move |(mut logs, position)| {
        let key = key.clone();
        async move {
            let has_news = |logs: &Logs| {
                let run = &logs.runs[&key][index];
                !follows || logs.connection != connection || run.end.is_some() || run.lines.len() > position
            };
            let (time, text) = {
                let now = logs.wait_for(has_news).await.ok().filter(|logs| logs.connection == connection)?;
                now.runs[&key][index].lines.get(position)?.clone()
            };
            let line = if stamps { format!("{time} {text}\n") } else { format!("{text}\n") };
            let line = if Time::parse(&time) >= since { line } else { String::new() };
            Some((Ok::<_, Infallible>(line), (logs, position + 1)))
        }
    });
    Ok(Body::from_stream(lines))
}
