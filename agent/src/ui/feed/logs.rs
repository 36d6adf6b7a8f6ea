//! The last lines of a bundle's logs, for as long as a page shows them.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use bundle_model::{
    api::{BundleDeployment, Time},
    explain::logs::pod_namespaces,
    view::Filter,
};
use k8s_openapi::api::core::v1::Pod;
use tokio::{sync::mpsc, task::spawn_local, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::Feed;
use crate::{
    query::{LogEvent, LogLine, LogOptions},
    runtime::client::{Endpoint, Key},
};

const MAX_LINES: u16 = 500;
const MAX_LINE_BYTES: usize = 2000;
const MAX_STREAMS: usize = 20;
const MAX_NOTICES: usize = 10;
const RIGHTS_LAST: Duration = Duration::from_secs(10);
/// How many lines may wait to be taken in.
const BACKLOG: usize = 256;

/// If any of this changes, the logs are read anew.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogKey {
    deployment: Key,
    container: String,
    previous: bool,
    namespaces: BTreeMap<String, bool>,
    is_sensitive: bool,
    /// For the previous runs, which are read once.
    restarts: i64,
}

pub struct LogBuffer {
    pub content: Rc<RefCell<LogContent>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct LogContent {
    /// By their time, and then by a number that counts them as they arrive.
    pub lines: BTreeMap<(Option<Time>, u64), LogLine>,
    /// What is not shown, and why.
    pub notices: Vec<String>,
    received: u64,
}

impl LogContent {
    fn add(&mut self, event: LogEvent) {
        match event {
            LogEvent::Notice(text) if self.notices.len() < MAX_NOTICES => self.notices.push(text),
            LogEvent::Notice(_) => {}
            LogEvent::Line(mut line) => {
                if line.text.len() > MAX_LINE_BYTES {
                    line.text = format!("{}...", &line.text[..line.text.floor_char_boundary(MAX_LINE_BYTES)]);
                }
                self.received += 1;
                self.lines.insert((line.time, self.received), line);
                if self.lines.len() > MAX_LINES.into() {
                    self.lines.pop_first();
                }
            }
        }
    }
}

/// Kubernetes authorizes a log only when it is opened, and a page may stay open for days.
struct LogRights {
    pods: Endpoint,
    /// When each namespace was last asked about. A log that is silent causes no request.
    checked: BTreeMap<String, Instant>,
}

impl LogRights {
    async fn last_in(&mut self, namespace: &str) -> bool {
        let checked = self.checked.entry(namespace.into()).or_insert_with(Instant::now);
        if checked.elapsed() < RIGHTS_LAST {
            return true;
        }
        *checked = Instant::now();
        self.pods.may("get/log", &Key::new(namespace, "")).await.unwrap_or(false)
    }
}

impl Feed {
    /// `restarts` counts those of all its containers.
    pub fn logs(&self, deployment: &BundleDeployment, filter: &Filter, restarts: i64) -> Rc<LogBuffer> {
        let key = LogKey {
            deployment: Key::of(deployment),
            container: filter.container.clone(),
            previous: filter.previous,
            namespaces: pod_namespaces(deployment),
            is_sensitive: deployment.may_be_sensitive(),
            restarts: if filter.previous { restarts } else { 0 },
        };
        self.logs.get(key, || {
            let container = Some(filter.container.clone()).filter(|name| !name.is_empty());
            let options = LogOptions {
                container,
                previous: filter.previous,
                tail: Some(MAX_LINES.into()),
                ..LogOptions::default()
            };
            let (query, deployment, on_change) =
                (self.caller.query.clone(), deployment.clone(), self.on_change.clone());
            let (content, (sender, mut receiver)) = (Rc::<RefCell<LogContent>>::default(), mpsc::channel(BACKLOG));
            let (shared, pods) = (content.clone(), query.kube.endpoint::<Pod>());
            let read = async move {
                if options.previous {
                    query.read_logs(&[&deployment], &options, sender).await;
                } else {
                    // Its notices have said why.
                    let _ = query.follow_logs((None, &[&deployment]), &options, MAX_STREAMS, sender).await;
                }
            };
            let take_in = async move {
                let mut rights = LogRights { pods, checked: BTreeMap::new() };
                while let Some(event) = receiver.recv().await {
                    if let LogEvent::Line(line) = &event
                        && !rights.last_in(&line.namespace).await
                    {
                        let notice = format!(
                            "you may no longer read the logs in {}; load the page again if that changes",
                            line.namespace
                        );
                        shared.replace(LogContent { notices: vec![notice], ..LogContent::default() });
                        return on_change();
                    }
                    shared.borrow_mut().add(event);
                    on_change();
                }
            };
            LogBuffer {
                content,
                _task: AbortOnDropHandle::new(spawn_local(async { tokio::join!(Box::pin(read), take_in).1 })),
            }
        })
    }
}
