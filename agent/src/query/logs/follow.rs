//! Follows logs. Watches show the bundles and their pods, and each container that has an unread log gets a stream.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bundle_model::{
    api::{BundleDeployment, keys},
    explain::logs::ContainerRun,
};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::DynamicObject};
use tokio::{
    sync::{Notify, mpsc::Sender},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    pods::{Finder, PodLogs},
    stream::{LogEvent, LogOptions, LogStream, Start},
};
use crate::{
    query::Query,
    runtime::{
        backoff::Backoff,
        cache::Cache,
        client::{ApiError, Key, Kube, to_json},
        refs,
        store::Store,
    },
};

/// The delays before a stream that has ended is opened again, while its container still counts as running.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// How often the log of a run that is over is tried.
const MAX_ATTEMPTS: u32 = 3;
/// How often streams that are due are looked for, if nothing changes.
const TICK: Duration = Duration::from_secs(1);

/// A pod's UID and a container's name.
type ContainerId = (String, String);

impl Query {
    /// Sends lines as they are written, until the receiver is dropped. It takes up pods that start, containers that
    /// restart and, if the user may watch them, new bundles of the GitRepo `name`. It fails if there are no pods that it may watch.
    pub async fn follow_logs(
        &self,
        (name, known): (Option<&str>, &[&BundleDeployment]),
        options: &LogOptions,
        max_streams: usize,
        events: Sender<LogEvent>,
    ) -> Result<(), String> {
        let changed = Arc::new(Notify::new());
        let may_watch =
            async || self.kube.endpoint::<BundleDeployment>().may("watch", &Key::new("", "")).await.unwrap_or(true);
        let store =
            if name.is_some() && may_watch().await { Some(Store::<BundleDeployment>::watch(&self.kube)) } else { None };
        if let Some(store) = &store {
            store.listed().await?;
            store.notify(&changed);
        }
        let clusters: BTreeSet<_> = known.iter().map(|deployment| Key::of(*deployment).namespace).collect();
        let is_named = |key: &Key, it: &BundleDeployment| {
            clusters.contains(&key.namespace)
                && name.is_some_and(|name| it.name_any() == name || it.label(keys::REPO_NAME) == name)
        };
        let mut finder = Finder::new(&self.kube, options, events.clone());
        finder.find_hooks(known).await;
        let mut streams = Streams::new(&self.kube, options, max_streams, events.clone());
        let (mut watches, mut pods, mut is_first) = (BTreeMap::new(), Vec::new(), true);
        let mut has_changed = true;
        loop {
            if has_changed {
                let named = store.as_ref().map(|store| store.select(is_named));
                let deployments = finder.showable(&named.as_deref().map_or_else(|| known.to_vec(), refs)).await;
                let namespaces = finder.namespaces(&deployments).await;
                watch_pods(&self.kube, &mut watches, namespaces, &mut finder, &changed).await;
                if is_first && finder.has_gaps && watches.values().flatten().all(Cache::is_broken) {
                    return Err("there are no logs to follow".into());
                }
                pods = finder.select(&deployments, watches.values().flatten().flat_map(Cache::all).collect()).await;
            }
            let start = if std::mem::take(&mut is_first) { Start::AsAsked } else { Start::Beginning };
            if !streams.open_due(&pods, start) {
                let logs = if max_streams == 1 { "log is" } else { "logs are" };
                finder
                    .report(format!("only {max_streams} {logs} followed at once; --max-log-requests raises that"))
                    .await;
            }
            has_changed = tokio::select! {
                () = events.closed() => return Ok(()),
                () = changed.notified() => true,
                () = sleep(TICK) => false,
                Some(Ok(end)) = streams.open.join_next() => {
                    if let Some((stream, error)) = streams.close(end) {
                        finder.report_stream(&stream, &error).await;
                    }
                    false
                }
            };
        }
    }
}

/// Makes the watches those of these namespaces. One in which the user may not watch has none, and is not asked again.
async fn watch_pods(
    kube: &Kube,
    watches: &mut BTreeMap<String, Option<Cache<PodLogs>>>,
    namespaces: Vec<(String, bool)>,
    finder: &mut Finder,
    changed: &Arc<Notify>,
) {
    watches.retain(|watched, _| namespaces.iter().any(|(namespace, _)| namespace == watched));
    let (pods, reduce) = (kube.endpoint::<Pod>(), |pod: DynamicObject| Ok(PodLogs::of(&to_json(pod)?, false)));
    for (namespace, _) in &namespaces {
        if !watches.contains_key(namespace) {
            let is_allowed = pods.may("watch", &Key::new(namespace, "")).await.unwrap_or(true);
            let cache = is_allowed.then(|| Cache::watch("pods", pods.api(Some(namespace)), "", reduce));
            watches.insert(namespace.clone(), cache.inspect(|cache| cache.notify(changed)));
        }
    }
    for (namespace, is_expected) in namespaces {
        let listed = match &watches[&namespace] {
            Some(cache) => cache.listed().await,
            None => Err("you may not watch pods there".into()),
        };
        if let Err(cause) = listed
            && is_expected
        {
            finder.report(format!("cannot watch the pods in {namespace}: {cause}")).await;
        }
    }
}

/// How far one container's logs have been read.
struct Container {
    stream: LogStream,
    /// The run that the last stream was opened for.
    run: ContainerRun,
    state: StreamState,
    backoff: Backoff,
    failures: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StreamState {
    Open,
    /// It is to be opened at this time, or as soon as the container changes.
    Due(Instant),
    /// That run has nothing more to give.
    Finished,
}

struct StreamEnd {
    id: ContainerId,
    stream: LogStream,
    result: Result<(), ApiError>,
}

struct Streams {
    kube: Kube,
    options: LogOptions,
    max_open: usize,
    events: Sender<LogEvent>,
    containers: BTreeMap<ContainerId, Container>,
    open: JoinSet<StreamEnd>,
}

impl Streams {
    fn new(kube: &Kube, options: &LogOptions, max_open: usize, events: Sender<LogEvent>) -> Self {
        let (kube, options) = (kube.clone(), options.clone());
        Self { kube, options, max_open, events, containers: BTreeMap::new(), open: JoinSet::new() }
    }

    /// Opens the streams that are due: first those that will end, then those of the newest pods. A container that is
    /// seen for the first time is read from `start`. Returns whether there was room for all.
    fn open_due(&mut self, pods: &[Arc<PodLogs>], start: Start) -> bool {
        let living: BTreeSet<&String> = pods.iter().map(|pod| &pod.uid).collect();
        self.containers.retain(|(uid, _), it| living.contains(uid) || it.state == StreamState::Open);
        let runs = pods.iter().flat_map(|pod| pod.runs.iter().map(move |run| (pod, run)));
        let runs = runs.filter(|(_, run)| self.options.wants(run));
        let mut has_room = true;
        for (pod, run) in runs.sorted_by_key(|(pod, run)| (run.is_running, Reverse(&pod.created))) {
            let id = (pod.uid.clone(), run.container.clone());
            let container = self.containers.entry(id.clone()).or_insert_with(|| Container {
                stream: LogStream::new(&pod.key, &run.container, start),
                run: run.clone(),
                state: StreamState::Due(Instant::now()),
                backoff: Backoff::new(FIRST_RETRY, LAST_RETRY),
                failures: 0,
            });
            if !container.is_due(run) {
                continue;
            }
            if self.open.len() >= self.max_open {
                has_room = false;
                continue;
            }
            let (mut stream, follow) = (container.open(run), run.is_running);
            let (kube, options, events) = (self.kube.clone(), self.options.clone(), self.events.clone());
            self.open.spawn(async move {
                let result = stream.copy(&kube, &options, follow, &events).await;
                StreamEnd { id, stream, result }
            });
        }
        has_room
    }

    /// Notes the end of a stream. Returns its error, if that is worth a notice.
    fn close(&mut self, StreamEnd { id, stream, result }: StreamEnd) -> Option<(LogStream, ApiError)> {
        let container = self.containers.get_mut(&id)?;
        container.failures = if result.is_ok() { 0 } else { container.failures.saturating_add(1) };
        let is_refused = result.as_ref().is_err_and(ApiError::is_unauthorized);
        let is_over = !container.run.is_running && (result.is_ok() || container.failures >= MAX_ATTEMPTS);
        // The log of a running container ends when the connection breaks, and when it exits before its pod says so.
        container.state = if is_refused || is_over {
            StreamState::Finished
        } else {
            StreamState::Due(Instant::now() + container.backoff.next_delay())
        };
        container.stream = stream.clone();
        let error = result.err().filter(|error| !error.is_not_found())?;
        (is_refused || container.failures == MAX_ATTEMPTS).then_some((stream, error))
    }
}

impl Container {
    fn is_due(&self, run: &ContainerRun) -> bool {
        match self.state {
            StreamState::Open => false,
            StreamState::Due(time) => *run != self.run || time <= Instant::now(),
            StreamState::Finished => *run != self.run,
        }
    }

    fn open(&mut self, run: &ContainerRun) -> LogStream {
        if run.restarts != self.run.restarts {
            (self.backoff, self.failures) = (Backoff::new(FIRST_RETRY, LAST_RETRY), 0);
            if matches!(self.stream.start, Start::AsAsked) {
                self.stream.start = Start::Beginning;
            }
        }
        (self.run, self.state) = (run.clone(), StreamState::Open);
        self.stream.clone()
    }
}
