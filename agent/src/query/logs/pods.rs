//! Finds the pods of some bundles, and says what it could not look at.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    api::BundleDeployment,
    explain::{
        Gap, Lineage,
        logs::{ContainerRun, belongs_to, pod_namespaces},
    },
    object::Lookup,
};
use futures::{StreamExt, stream};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::stream::{LogEvent, LogOptions, LogStream};
use crate::{
    query::reader::{MAX_NAMESPACES, Reader},
    runtime::client::{ApiError, Key, Kube},
};

/// How many pods are traced to their owners at once, and how many bundles' hooks are looked for.
const CONCURRENCY: usize = 16;
/// How many notices are remembered, so as not to repeat them.
const MAX_NOTICES: usize = 1000;

/// What is kept of a pod.
#[derive(PartialEq)]
pub(super) struct PodLogs {
    pub key: Key,
    pub uid: String,
    pub created: String,
    pub runs: Vec<ContainerRun>,
    lineage: Lineage,
}

impl PodLogs {
    pub fn of(pod: &Value, previous: bool) -> Self {
        Self {
            key: Key::of_json(pod),
            uid: pod.text("/metadata/uid").into(),
            created: pod.text("/metadata/creationTimestamp").into(),
            runs: ContainerRun::all_of(pod, previous),
            lineage: Lineage::of(pod),
        }
    }
}

pub(super) struct Finder {
    pub reader: Reader,
    /// Something could not be read.
    pub has_gaps: bool,
    reveals: bool,
    hook_namespaces: BTreeSet<String>,
    events: Sender<LogEvent>,
    noticed: BTreeSet<String>,
}

impl Finder {
    pub fn new(kube: &Kube, options: &LogOptions, events: Sender<LogEvent>) -> Self {
        let (hook_namespaces, noticed) = Default::default();
        Self { reader: Reader::new(kube), has_gaps: false, reveals: options.reveal, hook_namespaces, events, noticed }
    }

    /// The bundles whose logs may be shown. Until one has a status, it is not known whether it read a Secret.
    pub async fn showable<'a>(&mut self, deployments: &[&'a BundleDeployment]) -> Vec<&'a BundleDeployment> {
        let mut showable = Vec::new();
        for deployment in deployments {
            match &deployment.status {
                Some(status) if status.sensitive && !self.reveals => {
                    let name = deployment.name_any();
                    self.report(format!(
                        "the bundle {name} read a Secret, which its logs may quote; --reveal shows them"
                    ))
                    .await;
                }
                None if !self.reveals => {}
                _ => showable.push(*deployment),
            }
        }
        showable
    }

    /// Notes the namespaces that have a hook now. A hook may be in one that has nothing else of its bundle.
    pub async fn find_hooks(&mut self, deployments: &[&BundleDeployment]) {
        let searches = deployments.iter().map(|deployment| self.reader.jobs_and_pods_of(deployment)).collect_vec();
        let found: Vec<_> = stream::iter(searches).buffered(CONCURRENCY).collect().await;
        self.hook_namespaces.extend(found.iter().flat_map(|it| &it.items).map(|it| Key::of_json(it).namespace));
    }

    /// Where to look, and whether pods are expected there. Elsewhere, a missing right is not worth a notice.
    pub async fn namespaces(&mut self, deployments: &[&BundleDeployment]) -> Vec<(String, bool)> {
        let of_hooks = self.hook_namespaces.iter().map(|namespace| (namespace.clone(), true));
        let mut namespaces = BTreeMap::<String, bool>::new();
        for (namespace, is_expected) in deployments.iter().copied().flat_map(pod_namespaces).chain(of_hooks) {
            *namespaces.entry(namespace).or_default() |= is_expected;
        }
        if namespaces.len() > MAX_NAMESPACES {
            self.report(format!("only {MAX_NAMESPACES} namespaces are read; name a bundle to see the others")).await;
        }
        let is_any_expected = namespaces.values().any(|is_expected| *is_expected);
        let namespaces = namespaces.into_iter().map(|(name, is_expected)| (name, is_expected || !is_any_expected));
        namespaces.sorted_by_key(|(_, is_expected)| !is_expected).take(MAX_NAMESPACES).collect()
    }

    /// Those of the pods that have a log and belong to one of the bundles.
    pub async fn select(&mut self, deployments: &[&BundleDeployment], pods: Vec<Arc<PodLogs>>) -> Vec<Arc<PodLogs>> {
        let reader = &self.reader;
        let trace = async |pod: Arc<PodLogs>| {
            let owner = pod.lineage.owner.clone().filter(|_| pod.lineage.bundle.is_none());
            (pod, reader.owners(owner).await)
        };
        let traces = pods.into_iter().filter(|pod| !pod.runs.is_empty()).map(trace);
        let mut selected = Vec::new();
        for (pod, owners) in stream::iter(traces).buffered(CONCURRENCY).collect::<Vec<_>>().await {
            let line = [vec![pod.lineage.clone()], owners.lineages].concat();
            if deployments.iter().any(|deployment| belongs_to(deployment, &line)) {
                selected.push(pod);
            } else if let Some(gap) = owners.gap {
                let namespace = &pod.key.namespace;
                self.notice(format!("some pods in {namespace} are left out, since their owner is unknown: {gap}"))
                    .await;
            }
        }
        selected
    }

    pub async fn report_gap(&mut self, namespace: &str, gap: &Gap) {
        self.report(format!("in the namespace {namespace}, {gap}")).await;
    }

    /// A missing right is reported once for the whole namespace.
    pub async fn report_stream(&mut self, stream: &LogStream, error: &ApiError) {
        if error.is_unauthorized() {
            self.report_gap(&stream.pod.namespace, &Gap::Forbidden("logs".into())).await;
        } else {
            self.report(format!("cannot read the log of {stream}: {error}")).await;
        }
    }

    pub async fn report(&mut self, text: String) {
        self.has_gaps = true;
        self.notice(text).await;
    }

    async fn notice(&mut self, text: String) {
        if self.noticed.len() >= MAX_NOTICES {
            self.noticed.clear();
        }
        if self.noticed.insert(text.clone()) {
            // If nobody receives it, the caller stops by itself.
            let _ = self.events.send(LogEvent::Notice(text)).await;
        }
    }
}
