//! Repositories, their bundles, the clusters of each and their objects, as one tree. A cause is
//! given once, at the node where it arises.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{
    hooks::HookInterest,
    next::{Commands, Next, namespace_flag},
    node::{Node, State},
};
use crate::{
    api::{
        Bundle, BundleDeployment, BundleDeploymentStatus, BundleState, Cluster, Condition, ConditionStatus,
        ConditionType, GateReason, HealthSummary, InterventionAction, ModifiedStatus, ResourceRef, ResourceState,
        RetainingBundle, Source, SourceKind, SourceSpec, keys,
    },
    cause::Reason,
    object::qualified_name,
    source::{chart_of, rollback_target, without_login},
    status::{bundle::bundle_error, resources::states, state_of},
    text::count,
};

/// The sources, Bundles, BundleDeployments and Clusters of one cluster, each sorted by namespace and name.
pub struct ResourceTree<'a> {
    pub sources: Vec<&'a dyn Source>,
    pub bundles: Vec<&'a Bundle>,
    pub deployments: Vec<&'a BundleDeployment>,
    pub clusters: Vec<&'a Cluster>,
}

impl<'a> ResourceTree<'a> {
    /// The sources, and then the bundles that have none here: those made by hand, and those that a hub sent.
    /// Last come the Clusters in which removed bundles retain objects.
    pub fn tree(&self) -> Vec<Node> {
        let mut placed: BTreeMap<(&str, &str), Vec<&BundleDeployment>> = BTreeMap::new();
        for deployment in &self.deployments {
            let bundle = (deployment.label(keys::BUNDLE_NAMESPACE), deployment.label(keys::BUNDLE_NAME));
            placed.entry(bundle).or_default().push(deployment);
        }
        let mut by_source: BTreeMap<_, Vec<Node>> = BTreeMap::new();
        for bundle in &self.bundles {
            let (namespace, name) = identity(*bundle);
            let node = bundle_node(bundle, self.cluster_nodes(&placed.remove(&(namespace, name)).unwrap_or_default()));
            by_source.entry((namespace, SourceKind::of(bundle.labels()))).or_default().push(node);
        }
        let sent = placed.into_iter().map(|((namespace, name), deployments)| Node {
            commit: deployments.first().map(|first| first.label(keys::COMMIT).into()).unwrap_or_default(),
            ..Node::over(self.cluster_nodes(&deployments), reference("Bundle", namespace, name))
        });
        let mut bundles_of = |it: &'a dyn Source| by_source.remove(&(it.namespace(), Some((it.kind(), it.name()))));
        let mut roots =
            self.sources.iter().map(|it| source_node(*it, bundles_of(*it).unwrap_or_default())).collect_vec();
        roots.extend(by_source.into_values().flatten().chain(sent));
        roots.extend(self.clusters.iter().filter(|cluster| !cluster.removed_bundles().is_empty()).map(|cluster| {
            let (namespace, name) = identity(*cluster);
            let (object, retained) = (reference("Cluster", namespace, name), cluster.removed_bundles().to_vec());
            Node { object, retained, is_local: !cluster.is_joined(), ..Node::default() }
        }));
        roots
    }

    pub fn source(&self, kind: SourceKind, namespace: &str, name: &str) -> Option<&'a dyn Source> {
        self.sources.iter().copied().find(|it| (it.kind(), it.namespace(), it.name()) == (kind, namespace, name))
    }

    pub fn bundle(&self, namespace: &str, name: &str) -> Option<&'a Bundle> {
        find(&self.bundles, (namespace, name))
    }

    /// The BundleDeployment that a Cluster node stands for.
    pub fn deployment(&self, node: &Node) -> Option<&'a BundleDeployment> {
        node.deployment.as_ref().and_then(|(namespace, name)| find(&self.deployments, (namespace, name)))
    }

    /// Whether a BundleDeployment's objects are in this cluster. Those that a hub sent name a Cluster that exists
    /// only on the hub, and count as local.
    pub fn is_local(&self, deployment: &BundleDeployment) -> bool {
        match self.cluster_of(deployment) {
            Some(cluster) => !cluster.is_joined(),
            None => deployment.label(keys::JOINED).is_empty() || self.bundle_of(deployment).is_none(),
        }
    }

    fn bundle_of(&self, deployment: &BundleDeployment) -> Option<&Bundle> {
        let wanted = (deployment.label(keys::BUNDLE_NAMESPACE), deployment.label(keys::BUNDLE_NAME));
        find(&self.bundles, wanted)
    }

    /// Why its status is stale. Where the Cluster cannot be read, the Bundle's status tells.
    pub fn silence(&self, deployment: &BundleDeployment) -> Option<&str> {
        if let Some(cluster) = self.cluster_of(deployment) {
            return ConditionType::Connected.false_message(&cluster.status.as_ref()?.conditions);
        }
        let mut unready = self.bundle_of(deployment)?.status.as_ref()?.summary.non_ready_resources.iter();
        let silent =
            unready.find(|it| it.bundle_state == Some(BundleState::Silent) && it.name == deployment.cluster_id());
        silent.map(|it| it.message.as_str())
    }

    /// Writes the commands about a BundleDeployment, as they must be run from this cluster.
    pub fn commands<'d>(&self, deployment: &'d BundleDeployment) -> Commands<'d> {
        let has_source = self.cluster_of(deployment).is_some() || self.bundle_of(deployment).is_some();
        Commands { deployment, is_local: self.is_local(deployment), has_source }
    }

    fn cluster_of(&self, deployment: &BundleDeployment) -> Option<&Cluster> {
        let wanted = (deployment.label(keys::CLUSTER_NAMESPACE), deployment.label(keys::CLUSTER));
        find(&self.clusters, wanted)
    }

    fn cluster_nodes(&self, deployments: &[&BundleDeployment]) -> Vec<Node> {
        let nodes = deployments.iter().map(|deployment| self.cluster_node(deployment));
        nodes.sorted_by(|a, b| a.object.cmp(&b.object)).collect()
    }

    fn cluster_node(&self, deployment: &BundleDeployment) -> Node {
        let object = reference("Cluster", deployment.label(keys::CLUSTER_NAMESPACE), deployment.label(keys::CLUSTER));
        let (commands, (namespace, name)) = (self.commands(deployment), identity(deployment));
        let mut node =
            Node { object, state: state_of(deployment).into(), is_local: commands.is_local, ..Node::default() };
        node.deployment = Some((namespace.into(), name.into()));
        node.gate = deployment.spec.closed_gate();
        node.retained.extend(RetainingBundle::of(deployment));
        if let Some(silence) = self.silence(deployment) {
            return Node { state: State::Silent, causes: vec![silence.into()], ..node };
        }
        let spec = &deployment.spec;
        if spec.deployment_id.is_empty() && !spec.staged_deployment_id.is_empty() && !deployment.is_deleted() {
            let why = node
                .gate
                .as_ref()
                .map_or_else(|| " for this cluster's turn".into(), |gate| format!(", since {}", gate.message));
            let causes = vec![format!("its first version waits{why}")];
            return Node { causes, awaits_first_version: true, ..node };
        }
        let Some(status) = deployment.current_status() else {
            let cause = if deployment.is_deleted() { "it is being removed" } else { UNSEEN };
            return Node { causes: vec![cause.into()], ..node };
        };

        let told = [ConditionType::Deployed, ConditionType::Monitored].map(|kind| message(kind, &status.conditions));
        node.causes = told.into_iter().flatten().dedup().collect();
        node.warnings.extend(message(ConditionType::Exclusive, &status.conditions));
        let since = node.gate.as_ref().map(|gate| format!(", since {}", gate.message)).unwrap_or_default();
        match node.state {
            State::ErrApplied | State::WaitApplied => node.suggest(self.next_for_undeployed(commands, status)),
            State::OutOfSync if deployment.has_removal_staged() => {
                node.causes.push(format!("it no longer targets this cluster, and its removal waits{since}"));
            }
            State::OutOfSync if node.gate.is_some() => node.causes.push(format!("a newer version waits{since}")),
            State::OutOfSync => node.causes.push("a newer version waits for this cluster's turn".into()),
            _ => {}
        }
        if status.modified_status.iter().any(|entry| !entry.delete) && node.state < State::WaitApplied {
            node.next = commands.about_objects("drift");
        }
        if status.incomplete_state {
            let counts = status.resource_counts;
            let unready = counts.desired_ready.saturating_sub(counts.ready).saturating_add(counts.orphaned);
            node.warnings
                .push(format!("{unready} objects are not Ready, and only the first ten of each sort are named"));
        }
        let unapplied: BTreeSet<_> =
            status.resources.iter().filter(|it| it.wait_applied).map(|it| &it.object).collect();
        // No object counts as ready until the version has rendered, since the old objects may differ from Git.
        let counts_some_as_ready = status.resource_counts.ready > 0;
        for (object, (state, health)) in states(status, state_of(deployment)) {
            let modified = status.modified_status.iter().find(|entry| entry.object == *object);
            let is_unaffected = state == ResourceState::WaitApplied && counts_some_as_ready && !status.incomplete_state;
            let state = if is_unaffected { ResourceState::Ready } else { state };
            let mut child = object_node(object, state, health, modified, commands);
            if unapplied.contains(object) {
                child.state = child.state.max(State::WaitApplied);
                // Only configuration that stable pods read is left over once a version counts as applied.
                let is_held = ConditionType::Deployed
                    .find(&status.conditions)
                    .is_some_and(|it| it.status == ConditionStatus::True);
                let cause = if is_held {
                    "it is updated at promotion, since stable pods read it"
                } else {
                    "its new version has not been applied"
                };
                child.awaits_promotion = is_held;
                child.causes.insert(0, cause.into());
            }
            node.children.push(child);
        }
        node.children.sort_by(|a, b| order(&a.object).cmp(&order(&b.object)));
        let has_failed_hook = HookInterest::of(deployment) == Some(HookInterest::MayHaveFailed);
        if !node.is_local && (has_failed_hook || node.children.iter().any(|child| child.needs_evidence)) {
            let command = commands.about_objects("status");
            node.notes.push(format!("its pods, Events and logs are in that cluster; `{command}` shows them"));
        }
        node
    }

    fn next_for_undeployed(&self, commands: Commands<'_>, status: &BundleDeploymentStatus) -> Next {
        let Some(deployed) = ConditionType::Deployed.find(&status.conditions) else { return Next::default() };
        let (namespace, all) = (identity(commands.deployment).0, &self.deployments);
        let beside = all.partition_point(|it| identity(*it).0 < namespace)
            ..all.partition_point(|it| identity(*it).0 <= namespace);
        commands.for_undeployed(deployed.cause().reason, &all[beside])
    }
}

const UNSEEN: &str = "the agent has yet to finish with its latest spec";

fn source_node(source: &dyn Source, bundles: Vec<Node>) -> Node {
    let (namespace, name, settings) = (source.namespace(), source.name(), source.settings());
    let mut node = Node::over(bundles, reference(&source.kind().to_string(), namespace, name));
    node.url = match source.spec() {
        SourceSpec::GitRepo(spec) => without_login(&spec.repo),
        SourceSpec::HelmOp(spec) => chart_of(&spec.options.helm).map(|chart| chart.to_string()).unwrap_or_default(),
    };
    (node.paused, node.revision) = (settings.paused, settings.revision.into());
    if node.paused {
        node.next = format!("ballast resume {} -n {namespace}", source.kind().qualify(name));
    }
    let status = source.status().cloned().unwrap_or_default();
    (node.commit, node.version) = (status.commit.clone(), status.version.clone());
    node.notes.extend(source.note());
    (node.tag, node.signer) = (status.tag.clone(), status.signer.clone());
    let own = match ConditionType::Stalled.find(&status.conditions) {
        _ if source.is_deleted() => Some((State::Removing, "its bundles are being removed".into())),
        _ if Some(status.observed_generation) != source.generation() => Some((State::Pending, UNSEEN.into())),
        Some(stalled) if stalled.status == ConditionStatus::True => Some((State::Stalled, stalled.message.clone())),
        _ if status.rollbacks().next().is_some() => None,
        _ if node.state == State::Ready && !status.is_ready() => Some((State::Pending, status.display.message.clone())),
        _ => None,
    };
    if let Some((state, cause)) = own {
        (node.state, node.causes) = (node.state.max(state), vec![cause]);
    }
    (node.holds, node.rolled_back) = (status.holds.clone(), status.rollbacks().next().is_some());
    let (argument, flag) = (source.kind().qualify(name), namespace_flag(namespace));
    if let Some(rollback) = status.rollbacks().next() {
        let target = if rollback.bundle.is_empty() { argument } else { format!("bundle/{}", rollback.bundle) };
        node.state = node.state.max(State::OutOfSync);
        let advice = "push a fix, which ends the rollback, or deploy the newest commit again with this";
        node.suggest(Next { advice, command: format!("ballast rollback {target} --release{flag}") });
    } else if !status.failure.is_empty() && status.source_fault().is_none() && node.next.is_empty() {
        let earlier = rollback_target(&status.history, None).ok();
        node.notes.extend(earlier.map(|it| format!("`ballast rollback {argument}{flag}` returns to {}", it.title())));
    }
    node.paused |= status.holds.iter().any(|it| it.action == InterventionAction::Pause && it.bundle.is_empty());
    // A Bundle that has left Git looks like any other, so only this tells that resuming removes it.
    let held = ConditionType::Held.find(&status.conditions).filter(|held| held.cause().reason == Reason::Paused);
    let held = held.map(|held| held.message.clone()).filter(|held| !node.causes.contains(held));
    let bases = status.skipped_bases.iter().take(crate::text::MAX_LISTED);
    let on_bases = bases.map(crate::api::SkippedBase::note);
    node.warnings = crate::support::notes_on(source.spec()).chain(held).chain(on_bases).collect();
    node
}

fn bundle_node(bundle: &Bundle, clusters: Vec<Node>) -> Node {
    let (namespace, name) = identity(bundle);
    let mut node = Node::over(clusters, reference("Bundle", namespace, name));
    (node.commit, node.paused) = (bundle.labels().get(keys::COMMIT).cloned().unwrap_or_default(), bundle.spec.paused);
    let status = bundle.status.clone().unwrap_or_default();
    let own = bundle_error(&status).map(|error| error.message);
    node.causes = own.clone().into_iter().chain(message(ConditionType::Held, &status.conditions)).dedup().collect();
    node.warnings.extend(message(ConditionType::Supported, &status.conditions));
    // A gate that closes all of its clusters is the Bundle's.
    let shared = node.children.iter().map(|cluster| &cluster.gate).all_equal_value().ok().cloned().flatten();
    node.gate = status.gates.first().cloned().or(shared);
    node.rolled_back = bundle.rollback().is_some();
    node.paused |= node.gate.as_ref().is_some_and(|gate| gate.reason == GateReason::Paused);
    if status.gates.iter().any(|gate| gate.reason == GateReason::AwaitingApproval) {
        node.next = format!("ballast approve {name} --version {}{}", status.version, namespace_flag(namespace));
    }
    // A caller may be unable to read some of its BundleDeployments, which must not make it look Ready.
    if count(node.children.len()) < status.summary.desired_ready {
        node.state = node.state.max(status.display.state.map(State::from).unwrap_or_default());
    }
    node.state = node.state.max(match own {
        _ if bundle.is_deleted() => State::Removing,
        Some(_) => State::Failed,
        None if !bundle.is_propagated() => State::Pending,
        None => State::Ready,
    });
    node
}

fn object_node(
    object: &ResourceRef,
    state: ResourceState,
    health: Option<&HealthSummary>,
    modified: Option<&ModifiedStatus>,
    commands: Commands<'_>,
) -> Node {
    let state = match state {
        ResourceState::Ready => State::Ready,
        ResourceState::Unknown | ResourceState::WaitApplied => State::Unknown,
        ResourceState::NotReady if health.is_some_and(|health| health.error) => State::Failed,
        ResourceState::NotReady => State::NotReady,
        ResourceState::Orphaned => State::Removing,
        ResourceState::Modified => State::Modified,
        ResourceState::Missing => State::Missing,
    };
    let unready = health.map(|health| health.message.join(", "));
    let mut node = Node { object: object.clone(), state, ..Node::default() };
    node.needs_evidence = health.is_some() || state == State::Removing;
    if let Some(health) = health.filter(|_| object.kind == "Rollout" && object.api_version.starts_with("ballast.dev/"))
    {
        node.suggest(commands.for_rollout(object, health));
        node.awaits_promotion = Reason::named(&health.reason) == Some(Reason::AwaitingPromotion);
    }
    let obstacle = modified.map(|entry| entry.message.clone()).filter(|message| !message.is_empty());
    node.causes = modified.map(ModifiedStatus::difference).into_iter().chain(obstacle).chain(unready).collect();
    node
}

fn message(kind: ConditionType, conditions: &[Condition]) -> Option<String> {
    kind.find(conditions).map(|condition| condition.message.clone()).filter(|message| !message.is_empty())
}

fn identity(object: &impl ResourceExt) -> (&str, &str) {
    let meta = object.meta();
    (meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
}

fn find<'a, K: ResourceExt>(sorted: &[&'a K], wanted: (&str, &str)) -> Option<&'a K> {
    sorted.binary_search_by(|it| identity(*it).cmp(&wanted)).ok().map(|index| sorted[index])
}

fn reference(kind: &str, namespace: &str, name: &str) -> ResourceRef {
    let api_version = "fleet.cattle.io/v1alpha1".into();
    ResourceRef { api_version, kind: kind.into(), namespace: namespace.into(), name: name.into() }
}

fn order(object: &ResourceRef) -> (&str, String) {
    (&object.kind, qualified_name(&object.namespace, &object.name))
}
