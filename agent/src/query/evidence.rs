//! Gathers what pods, Events and logs say of the objects that are not ready. The agent watches none of those, so they
//! are read on demand.

use std::time::Duration;

use bundle_model::{
    api::{BundleDeployment, ResourceRef, keys},
    explain::{
        Commands, Evidence, Gap, HookInterest, Lineage, Link, LogTail, Node, ObjectEvent, PodTrouble, ResourceTree,
        State, claims_of, has_failed, may_have_pods, pod_selector, refusals, troubled_pods,
    },
    object::{Lookup, ObjectId},
};
use futures::{AsyncReadExt, future::join_all};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, api::LogParams};
use serde_json::Value;
use tokio::time::timeout;

use super::reader::{Reader, gap};
use crate::runtime::client::{ApiError, Key, Kube};

/// How many objects are looked into, and how many bundles' hooks are looked for.
const MAX_OBJECTS: usize = 20;
/// How many pods, or refused workloads, are traced to their owners for one object.
const MAX_CANDIDATES: usize = 50;
/// How many claims of one pod are looked at.
const MAX_CLAIMS: usize = 4;
const MAX_LOG_BYTES: u32 = 256 << 10;
/// The time for the search for hooks, and then for the objects. What has been found by then is kept.
const DEADLINE: Duration = Duration::from_secs(10);
/// The API server waits far longer for a node that is down.
const LOG_DEADLINE: Duration = Duration::from_secs(5);

/// Whether to show the messages and logs of a bundle that read a Secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quotes {
    Withheld,
    Revealed,
}

/// Adds to a tree the hooks that hold bundles up, and the evidence for each local object that is not ready.
pub async fn add_evidence(kube: &Kube, resources: &ResourceTree<'_>, roots: &mut [Node], quotes: Quotes) {
    let reader = &Reader::new(kube);
    let nodes = roots.iter_mut().flat_map(Node::local_deployments).filter(|node| node.state != State::Ready);
    let with_commands = nodes.filter_map(|node| {
        let key = node.deployment.clone().map(|(namespace, name)| Key::new(namespace, name))?;
        Some((node, resources.commands(resources.deployments.iter().find(|it| Key::of(**it) == key)?)))
    });
    let mut clusters = with_commands.collect_vec();

    let searches = clusters.iter_mut().filter_map(|(node, it)| Some((HookInterest::of(it.deployment)?, node, *it)));
    let searches = searches.sorted_by_key(|(interest, ..)| *interest != HookInterest::MayHaveFailed).take(MAX_OBJECTS);
    join_all(searches.map(|(interest, node, commands)| add_hook(reader, node, interest, commands))).await;

    let objects = clusters.into_iter().flat_map(|(node, commands)| {
        node.children.iter_mut().filter(|child| child.needs_evidence).map(move |child| (child, commands))
    });
    let mut objects = objects.sorted_by_key(|(node, _)| !node.state.is_failure());
    let inspections = objects.by_ref().take(MAX_OBJECTS).map(async |(node, commands)| {
        let is_sensitive = commands.deployment.status.as_ref().is_some_and(|status| status.sensitive);
        let withholds = is_sensitive && quotes == Quotes::Withheld;
        let inspection = Inspection::new(reader, withholds, node.hook && node.state == State::Failed);
        let evidence = inspection.of(&node.object).await;
        node.add_evidence(evidence, commands);
    });
    join_all(inspections).await;
    for (node, commands) in objects.unique_by(|(_, commands)| &commands.deployment.metadata.name) {
        let command = commands.about_objects("status");
        node.notes.push(format!(
            "only {MAX_OBJECTS} objects are looked into at a time; `{command}` takes this bundle's first"
        ));
    }
}

async fn add_hook(reader: &Reader, node: &mut Node, interest: HookInterest, commands: Commands<'_>) {
    let found = timeout(DEADLINE, Box::pin(reader.jobs_and_pods_of(commands.deployment))).await;
    let (labelled, gap) =
        found.map_or_else(|_| (Vec::new(), Some(gap("hooks", &ApiError::Timeout))), |it| (it.items, it.gap));
    match (interest.choose(commands.deployment, &labelled), gap) {
        (None, Some(gap)) => node.notes.push(format!("its hooks are not shown: {gap}")),
        (hook, _) => node.add_hook(interest, hook),
    }
}

/// Why a workload's pods are not ready, in one line. Returns `None` if nothing that this user may read says why.
/// Messages are left out if its bundle read a Secret, or if this user cannot tell whether it did.
pub async fn trouble_of(kube: &Kube, workload: &ResourceRef) -> Option<String> {
    let reader = &Reader::new(kube);
    let is_sensitive = match reader.get(workload).await.ok()??.label(keys::OWNER) {
        Some(bundle) => {
            let selector = format!("{}={bundle}", keys::BUNDLE_NAME);
            let deployments = kube.endpoint::<BundleDeployment>().list("", &selector).await;
            deployments.map_or(true, |all| all.iter().any(|it| it["status"]["sensitive"] == true))
        }
        None => false,
    };
    let evidence = Inspection::new(reader, is_sensitive, false).of(workload).await;
    let last_line = evidence.log.as_ref().and_then(|log| log.lines.last()).map(|line| format!("its log ends: {line}"));
    Some(evidence.causes().into_iter().chain(last_line).join("; ")).filter(|line| !line.is_empty())
}

/// The reads about one object.
struct Inspection<'a> {
    reader: &'a Reader,
    withholds: bool,
    is_failed_hook: bool,
    evidence: Evidence,
}

impl<'a> Inspection<'a> {
    fn new(reader: &'a Reader, withholds: bool, is_failed_hook: bool) -> Self {
        Self { reader, withholds, is_failed_hook, evidence: Evidence::default() }
    }

    async fn of(mut self, object: &ResourceRef) -> Evidence {
        let late = |_| Err(gap("all of its pods and events", &ApiError::Timeout));
        if let Err(gap) = timeout(DEADLINE, Box::pin(self.inspect(object))).await.unwrap_or_else(late) {
            self.evidence.gaps.push(gap);
        }
        if self.withholds {
            self.evidence.withhold();
        }
        self.evidence
    }

    async fn inspect(&mut self, object: &ResourceRef) -> Result<(), Gap> {
        let Some(live) = self.reader.get(object).await? else { return Ok(()) };
        let id = ObjectId::from(object);
        self.evidence = Evidence::of(&live);
        // What is said of a Secret may quote it.
        if id.is_secret() {
            return Ok(());
        }
        // The Events of an object that has no namespace are kept in this one.
        let namespace = if id.namespace.is_empty() { "default" } else { &id.namespace };
        let warnings = self.reader.list::<Event>(namespace, "", "type=Warning").await;
        self.evidence.gaps.extend(warnings.gap.clone());
        match id.group_kind() {
            ("", "PersistentVolumeClaim") => self.add_claim(&live).await,
            ("", "Pod") => self.add_pod(&live, &warnings.items).await,
            _ => {
                self.evidence.events = ObjectEvent::of_object(&warnings.items, &live);
                if may_have_pods(&id) {
                    self.add_refusal(&live, &warnings.items).await;
                    self.add_pod_of(&live, &warnings.items).await;
                }
            }
        }
        Ok(())
    }

    /// Adds why the object, or a workload that it owns, cannot create its pods.
    async fn add_refusal(&mut self, object: &Value, warnings: &[Value]) {
        for (subject, event) in refusals(warnings).take(MAX_CANDIDATES) {
            let owners = self.reader.owners(Some(Link::new(subject, object.text("/metadata/namespace")))).await;
            if owners.includes(object) && owners.lineages.first().is_some_and(|workload| workload.lacks_pods) {
                self.evidence.events.push(event);
                return;
            }
        }
    }

    async fn add_pod_of(&mut self, workload: &Value, warnings: &[Value]) {
        let selector = pod_selector(workload);
        let (namespace, labels) = (workload.text("/metadata/namespace"), selector.as_deref().unwrap_or_default());
        let pods = self.reader.list::<Pod>(namespace, labels, "").await;
        self.evidence.gaps.extend(pods.gap.clone());
        if pods.gap.is_none() && pods.items.is_empty() && self.evidence.events.is_empty() && has_failed(workload) {
            self.evidence.gaps.push(Gap::PodsGone);
        }
        let troubled = troubled_pods(&pods.items).into_iter();
        // A hook that has run out of time may have a pod with nothing wrong.
        let others = pods.items.iter().filter(|_| self.is_failed_hook);
        for pod in troubled.chain(others).take(MAX_CANDIDATES).collect_vec() {
            let owners = self.reader.owners(Lineage::of(pod).owner).await;
            // If its owners cannot be read, the selector is all there is to go by.
            if owners.includes(workload) || owners.gap.is_some() && selector.is_some() {
                return self.add_pod(pod, warnings).await;
            }
        }
    }

    async fn add_pod(&mut self, pod: &Value, warnings: &[Value]) {
        let (trouble, namespace) = (PodTrouble::of(pod), pod.text("/metadata/namespace"));
        self.evidence.pod.clone_from(&trouble);
        self.evidence.events.extend(trouble.iter().flat_map(|trouble| ObjectEvent::of_pod(warnings, pod, trouble)));
        if trouble.as_ref().is_some_and(|trouble| !trouble.has_started()) {
            for name in claims_of(pod).take(MAX_CLAIMS) {
                let claim = ObjectId::new("", "PersistentVolumeClaim", namespace, &name).reference("v1");
                match self.reader.get(&claim).await {
                    Ok(Some(claim)) => self.add_claim(&claim).await,
                    Ok(None) => {}
                    Err(gap) => self.evidence.gaps.push(gap),
                }
            }
        }
        let of_hook = || LogTail::of_running(pod).filter(|_| self.is_failed_hook);
        match trouble.as_ref().and_then(LogTail::of_crash).or_else(of_hook) {
            Some(_) if self.withholds => self.evidence.gaps.push(Gap::Withheld),
            Some(log) => {
                match timeout(LOG_DEADLINE, self.read_log(namespace, &log)).await.unwrap_or(Err(ApiError::Timeout)) {
                    Ok(text) => self.evidence.log = Some(log.with_text(&text)),
                    Err(error) => self.evidence.gaps.push(gap("logs", &error)),
                }
            }
            None => {}
        }
    }

    async fn add_claim(&mut self, claim: &Value) {
        let fields = "involvedObject.kind=PersistentVolumeClaim";
        let events = self.reader.list::<Event>(claim.text("/metadata/namespace"), "", fields).await;
        self.evidence.events.extend(ObjectEvent::of_claim(&events.items, claim));
    }

    async fn read_log(&self, namespace: &str, log: &LogTail) -> Result<String, ApiError> {
        let params = LogParams {
            container: Some(log.container.clone()),
            previous: log.previous,
            tail_lines: Some(LogTail::LINES.into()),
            limit_bytes: Some(MAX_LOG_BYTES.into()),
            ..LogParams::default()
        };
        let stream =
            Api::<Pod>::namespaced(self.reader.kube.client.clone(), namespace).log_stream(&log.pod, &params).await?;
        let mut bytes = Vec::new();
        let read = Box::pin(stream).take(MAX_LOG_BYTES.into()).read_to_end(&mut bytes).await;
        read.map_err(|error| ApiError::Transport(error.to_string()))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
