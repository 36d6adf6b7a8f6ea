//! Fleet's resources, and what becomes of each. They are read as JSON, since they have fields that our types lack.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    api::{SourceKind, is_our_crd, keys},
    names,
    object::{Lookup, set},
};

/// The values of the label `app` on Fleet's own pods.
const COMPONENTS: [&str; 4] = ["fleet-controller", "gitjob", "helmops", "fleet-agent"];
/// How Fleet reaches and installs a cluster's agent.
const AGENT_FIELDS: [&str; 3] = ["clientID", "kubeConfigSecret", "agentNamespace"];

#[derive(Default)]
pub struct Fleet {
    /// Every definition in Fleet's group, whether or not it has been replaced yet.
    pub crds: Vec<Value>,
    /// By kind.
    pub resources: BTreeMap<String, Vec<Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    CarriedOver,
    /// Fleet made it, and it is deleted with no effect on any workload.
    Generated,
    /// Ballast has no such kind, so it stays and has no effect.
    Left,
}

impl Fleet {
    /// The definitions that are still Fleet's, each with ours. That of GitRepos is last.
    pub fn definitions_to_replace(&self) -> Vec<(&Value, Value)> {
        let ours = crate::api::crds().into_iter().rev().map(|crd| json!(crd));
        let pair =
            |ours: Value| Some((self.crds.iter().find(|it| it["metadata"]["name"] == ours["metadata"]["name"])?, ours));
        ours.filter_map(pair).filter(|(theirs, _)| !is_our_crd(theirs)).collect()
    }

    pub fn of_kind(&self, kind: &str) -> &[Value] {
        self.resources.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (Fate, &Value)> {
        self.resources.values().flatten().map(|object| (fate(object), object))
    }

    /// The Clusters other than the one that Fleet's controllers run in.
    pub fn downstream_clusters(&self) -> impl Iterator<Item = &Value> {
        let is_local = |it: &&Value| it["metadata"]["namespace"] == "fleet-local" && it["metadata"]["name"] == "local";
        self.of_kind("Cluster").iter().filter(move |it| !is_local(it))
    }

    /// The BundleDeployments of one Cluster, without that of Fleet's own agent.
    pub fn deployments_in(&self, workspace: &str, cluster: &str) -> impl Iterator<Item = &Value> + use<'_> {
        let namespace = names::cluster_namespace(workspace, cluster);
        let all = self.of_kind("BundleDeployment").iter();
        all.filter(move |it| it["metadata"]["namespace"] == namespace && !is_agents_own(it))
    }
}

fn has_source(object: &Value) -> bool {
    SourceKind::ALL.iter().any(|kind| object.label(kind.label()).is_some())
}

fn is_agents_own(object: &Value) -> bool {
    !has_source(object) && object.text("/metadata/name").starts_with("fleet-agent-")
}

fn fate(object: &Value) -> Fate {
    match object.text("/kind") {
        "BundleDeployment" => Fate::Generated,
        "Bundle" if has_source(object) || is_agents_own(object) => Fate::Generated,
        "GitRepo"
        | "HelmOp"
        | "Bundle"
        | "Cluster"
        | "ClusterGroup"
        | "Schedule"
        | "Policy"
        | "GitRepoRestriction"
        | "BundleNamespaceMapping" => Fate::CarriedOver,
        _ => Fate::Left,
    }
}

/// Whether a Deployment or StatefulSet is one of Fleet's controllers or its agent.
pub fn is_component(workload: &Value) -> bool {
    COMPONENTS.contains(&workload.text("/spec/selector/matchLabels/app"))
        && workload.text("/metadata/namespace").contains("fleet")
}

impl Fleet {
    /// The commits that a GitRepo has deployed, the most common first. Its status has the newest, even if that has failed.
    pub(super) fn deployed_commits(&self, repo: &Value) -> Vec<&str> {
        let is_own = |it: &&Value| {
            it.label(keys::REPO_NAME) == Some(repo.text("/metadata/name"))
                && it.label(keys::BUNDLE_NAMESPACE) == Some(repo.text("/metadata/namespace"))
        };
        let commits = self.of_kind("BundleDeployment").iter().filter(is_own).filter_map(|it| it.label(keys::COMMIT));
        commits.sorted().dedup_with_count().sorted().rev().map(|(_, commit)| commit).collect()
    }

    /// A resource with the same meaning under Ballast, and without Fleet's finalizers. Doing this twice changes nothing more.
    pub fn carried_over(&self, object: &Value) -> Value {
        let mut next = object.clone();
        let is_others =
            |it: &&Value| !it.text("").contains("fleet.cattle.io") && !it.text("").starts_with("wrangler.cattle.io/");
        next["metadata"]["finalizers"] =
            object.items("/metadata/finalizers").iter().filter(is_others).cloned().collect();
        let deployed = match object.text("/kind") {
            "GitRepo" => {
                // Ballast would follow the remote's default branch.
                if object.text("/spec/branch").is_empty() && object.text("/spec/revision").is_empty() {
                    set(&mut next, &["spec", "branch"], "master");
                }
                self.deployed_commits(object).first().copied().unwrap_or_default()
            }
            "HelmOp" => object.text("/status/version"),
            "Cluster" => {
                for field in AGENT_FIELDS {
                    next.remove("/spec", field);
                }
                ""
            }
            _ => "",
        };
        if !deployed.is_empty() {
            set(
                &mut next,
                &["metadata", "annotations", keys::MIGRATED_AT],
                format!("{}/{deployed}", object.text("/metadata/uid")),
            );
        }
        next
    }
}
