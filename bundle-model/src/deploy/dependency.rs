//! `dependsOn`: the bundles of the same cluster that a new version waits for, and that a removal waits for in turn.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{BundleContext, Entry, EntryState, Inventory, Progress};
use crate::{
    api::{BundleDeployment, BundleRef, BundleState, keys},
    cause::{Cause, Reason},
    index::Index,
    status::running_state,
    text::some_of,
};

/// Whether a new version may be rendered.
pub fn await_dependencies(context: &BundleContext<'_>) -> Progress {
    let (own, all) = (context.deployment, context.others);
    // Until the whole commit is here, a dependency may still show its old version as Ready.
    let may_need = |name: &str| own.spec.depends_on.iter().any(|wanted| wanted.name.is_empty() || wanted.name == name);
    let has_arrived = |index: &Index| {
        let is_staged = |name: &str, id: &str| context.other(name).is_some_and(|it| it.spec.staged_deployment_id == id);
        index.is_current_for(own) && index.bundles.iter().all(|(name, it)| !may_need(name) || is_staged(name, &it.id))
    };
    let has_index = !own.label(keys::REPO_NAME).is_empty() && own.annotations().contains_key(keys::STAGED_AT);
    if has_index && !context.index.is_some_and(has_arrived) {
        return Progress::waiting("waiting for the commit's index, and for the bundles in it that dependsOn names");
    }
    if let Some(absent) = own.spec.depends_on.iter().find(|wanted| matching(own, wanted, all).next().is_none()) {
        return Progress::Failed(Cause::new(Reason::InvalidSpec, describe_absent(own, absent)));
    }
    let unready = own.unready_dependencies(all);
    if unready.is_empty() {
        return Progress::Complete;
    }
    if let Some(cycle) = dependency_cycle(own, all) {
        return Progress::Failed(Cause::new(Reason::InvalidSpec, cycle));
    }
    let states = some_of(unready.into_iter().map(describe_unready), ", ");
    Progress::Waiting(Cause::new(Reason::DependencyNotReady, format!("waiting for dependsOn: {states}")))
}

impl BundleDeployment {
    /// The bundles that its `dependsOn` names and does not accept as they are, by name. `all` are those of its cluster.
    pub fn unready_dependencies<'a>(&'a self, all: &'a [&'a Self]) -> Vec<&'a Self> {
        let unready_of = |wanted| matching(self, wanted, all).filter(move |other| !is_accepted(wanted, other));
        let unready = self.spec.depends_on.iter().flat_map(unready_of);
        unready
            .sorted_by_key(|other| &other.metadata.name)
            .dedup_by(|a, b| a.metadata.name == b.metadata.name)
            .collect()
    }
}

/// By default a dependency may have drifted, since it still serves, as long as none of its objects is missing.
fn is_accepted(wanted: &BundleRef, other: &BundleDeployment) -> bool {
    match state_of_dependency(other) {
        state if !wanted.accepted_states.is_empty() => wanted.accepted_states.contains(&state),
        BundleState::Modified => !lacks_objects(other),
        state => state == BundleState::Ready,
    }
}

fn lacks_objects(deployment: &BundleDeployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| status.resource_counts.missing > 0)
}

fn describe_unready(other: &BundleDeployment) -> String {
    match state_of_dependency(other) {
        BundleState::Modified if lacks_objects(other) => format!("{} has missing objects", other.name_any()),
        state => format!("{} is {state}", other.name_any()),
    }
}

/// What the removal of a bundle waits for: those that depend on it go first, since they may need its operator to finish.
///
/// A bundle of another source is waited for only if it is being removed too, so that no team can hold up another's removal.
pub fn await_dependents(context: &BundleContext<'_>) -> Option<Cause> {
    let (own, all) = (context.deployment, context.others);
    let is_going = BundleDeployment::is_being_removed;
    if !is_going(own) || dependency_cycle(own, all).is_some() {
        return None;
    }
    let needs_it = |other: &BundleDeployment, wanted: &BundleRef| {
        let has_another = || !is_going(other) && matching(other, wanted, all).any(|it| !is_going(it));
        matching(other, wanted, all).any(|it| it.metadata.name == own.metadata.name) && !has_another()
    };
    // Namespaces do not count: a bundle may be waiting for this one to leave them.
    let has_objects = |inventory: &Inventory| {
        let is_deployed = |entry: &Entry| {
            entry.used_by.is_some() || !matches!(entry.state, EntryState::Retained | EntryState::Borrowed)
        };
        inventory.entries.iter().any(|(id, entry)| !id.is_namespace() && is_deployed(entry))
            || inventory.run.as_ref().is_some_and(|run| run.cursor().is_some())
    };
    let dependents = all.iter().filter(|other| {
        let (neighbours, name) = (context.neighbours, &other.name_any());
        (is_going(other) || other.source() == own.source())
            && other.spec.depends_on.iter().any(|wanted| needs_it(other, wanted))
            && neighbours.includes(name)
            && neighbours.get(name).is_none_or(has_objects)
    });
    let names = some_of(dependents.map(|other| other.name_any()), ", ");
    let message = format!("removal waits for the bundles that name it in dependsOn: {names}");
    (!names.is_empty()).then(|| Cause::new(Reason::Pruning, message))
}

impl BundleContext<'_> {
    /// The siblings whose new version waits for this bundle. They cannot give up an object until it is Ready, so it
    /// takes from them what it wants.
    pub fn waiting_dependents(&self) -> Vec<String> {
        let waits = |it: &BundleDeployment| dependency_chain(it, self.deployment, self.others).is_some();
        let dependents = self.others.iter().filter(|it| !it.spec.depends_on.is_empty() && self.is_sibling(it));
        dependents.filter(|it| self.may_change(&it.name_any()) && waits(it)).map(|it| it.name_any()).collect()
    }

    /// What the bundle waits for before it deletes anything.
    pub fn await_others(&self, inventory: &Inventory) -> Option<Cause> {
        self.await_siblings(inventory).or_else(|| await_dependents(self))
    }
}

/// The state of a dependency. It counts as OutOfSync until it has been given its newest version.
fn state_of_dependency(other: &BundleDeployment) -> BundleState {
    match running_state(other) {
        BundleState::Ready | BundleState::Modified if other.spec.deployment_id != other.spec.staged_deployment_id => {
            BundleState::OutOfSync
        }
        state => state,
    }
}

/// Why a new version would wait for ever: an entry matches no bundle, or there is a cycle.
pub fn dependency_fault(own: &BundleDeployment, all: &[&BundleDeployment]) -> Option<String> {
    let absent = own.spec.depends_on.iter().find(|wanted| matching(own, wanted, all).next().is_none());
    absent.map(|wanted| describe_absent(own, wanted)).or_else(|| dependency_cycle(own, all))
}

/// Describes the shortest `dependsOn` cycle through a bundle, if there is one.
pub fn dependency_cycle(own: &BundleDeployment, all: &[&BundleDeployment]) -> Option<String> {
    dependency_chain(own, own, all).map(|chain| format!("dependsOn forms a cycle: {chain}"))
}

/// Describes the shortest way in which one bundle depends on another, if it does.
fn dependency_chain(own: &BundleDeployment, needed: &BundleDeployment, all: &[&BundleDeployment]) -> Option<String> {
    let mut reached_from: BTreeMap<String, String> = BTreeMap::new();
    let mut open = VecDeque::from([own]);
    while let Some(current) = open.pop_front() {
        for next in current.spec.depends_on.iter().flat_map(|wanted| matching(current, wanted, all)) {
            if next.metadata.name == needed.metadata.name {
                let back = std::iter::successors(Some(current.name_any()), |name| reached_from.get(name).cloned());
                return Some(back.collect_vec().into_iter().rev().chain([needed.name_any()]).join(" -> "));
            }
            if next.metadata.name != own.metadata.name && !reached_from.contains_key(&next.name_any()) {
                reached_from.insert(next.name_any(), current.name_any());
                open.push_back(next);
            }
        }
    }
    None
}

/// The bundles that one `dependsOn` entry names. A selector never matches the bundle itself.
fn matching<'a>(
    own: &'a BundleDeployment,
    wanted: &'a BundleRef,
    all: &'a [&'a BundleDeployment],
) -> impl Iterator<Item = &'a BundleDeployment> {
    all.iter().copied().filter(move |other| {
        let is_chosen = match wanted.name.as_str() {
            "" => wanted.selector.is_some() && other.metadata.name != own.metadata.name,
            name => other.metadata.name.as_deref() == Some(name),
        };
        is_chosen && wanted.selector.as_ref().is_none_or(|selector| selector.matches(other.labels()))
    })
}

fn describe_absent(own: &BundleDeployment, wanted: &BundleRef) -> String {
    let name = (!wanted.name.is_empty()).then(|| format!("{}={}", keys::BUNDLE_NAME, wanted.name));
    match name.into_iter().chain(wanted.selector.iter().map(ToString::to_string)).join(",") {
        labels if labels.is_empty() => "dependsOn: an entry needs a name or a selector".into(),
        labels => {
            format!("dependsOn: no bundles matching labels {labels} in namespace {}", own.label(keys::BUNDLE_NAMESPACE))
        }
    }
}
