//! Which actions a source or a bundle has a use for now, and what binds them.

use kube_core::ResourceExt;

use crate::{
    api::{
        Bundle, BundleDeployment, ConditionType, InterventionAction, PastCommit, RetainingBundle, Source, Time, keys,
    },
    cause::Reason,
    explain::{Node, ResourceTree, State},
    source::rollback_target,
    status::bundle::bundle_error,
};

pub struct Offers<'a> {
    /// It has a pause of its own. A wider one is not ended from here.
    pub resume: bool,
    /// It has a rollback of its own.
    pub release: bool,
    pub roll_back_to: Option<&'a PastCommit>,
    pub prune: bool,
}

impl<'a> Offers<'a> {
    /// `bundle` is `None` for a source as a whole.
    pub fn of(node: &Node, source: Option<&'a dyn Source>, bundle: Option<&Bundle>, tree: &ResourceTree<'_>) -> Self {
        let (status, name) = (source.and_then(Source::status), bundle.map(ResourceExt::name_any).unwrap_or_default());
        let holds = || status.into_iter().flat_map(|it| &it.holds).filter(|hold| hold.bundle == name && !hold.all);
        let has_own = |action| holds().any(|hold| hold.action == action);
        let is_paused_in_spec = bundle.is_none() && source.is_some_and(|it| it.settings().paused);
        Self {
            resume: has_own(InterventionAction::Pause) || is_paused_in_spec || source.is_none() && node.paused,
            release: has_own(InterventionAction::Rollback),
            roll_back_to: status.filter(|_| !node.rolled_back).and_then(|status| {
                let past = rollback_target(&status.history, bundle).ok()?;
                bundle.is_none_or(|it| Since::of(it, &status.history, &past.commit) != Since::Added).then_some(past)
            }),
            prune: has_something_to_prune(node, tree),
        }
    }
}

/// What has become of a bundle since an earlier commit. Whether that commit has it cannot be read with every role, so
/// this goes by the bundle's age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Since {
    Unchanged,
    Changed,
    Added,
}

impl Since {
    /// `history` is newest first.
    pub fn of(bundle: &Bundle, history: &[PastCommit], commit: &str) -> Self {
        let later = &history[..history.iter().position(|it| it.commit == commit).unwrap_or(0)];
        let label = bundle.labels().get(keys::COMMIT).filter(|label| !label.is_empty());
        let created = bundle.creation_timestamp().map(|it| Time::from(it.0));
        match later.last() {
            _ if !later.iter().any(|it| label.is_some_and(|label| it.commit.starts_with(label))) => Self::Unchanged,
            Some(next) if created >= Time::parse(&next.started_at) => Self::Added,
            _ => Self::Changed,
        }
    }
}

fn has_something_to_prune(node: &Node, tree: &ResourceTree<'_>) -> bool {
    if let Some(deployment) = tree.deployment(node) {
        return deployment.awaits_prune() || node.is_local && node.retained.iter().any(RetainingBundle::has_data);
    }
    let bundle = tree.bundle(&node.object.namespace, &node.object.name).filter(|_| node.source_kind().is_none());
    bundle.is_some_and(may_be_held_as_slip) || node.children.iter().any(|child| has_something_to_prune(child, tree))
}

/// A partition or a customization that has lost its clusters is an error like any other, so that can only be suspected.
fn may_be_held_as_slip(bundle: &Bundle) -> bool {
    let Some(status) = &bundle.status else { return false };
    let names_clusters =
        !bundle.partitions().is_empty() || bundle.spec.targets.iter().any(|it| !it.clusters.cluster_group.is_empty());
    ConditionType::Held.find(&status.conditions).is_some_and(|held| held.cause().reason == Reason::RemovalUnconfirmed)
        || names_clusters && bundle_error(status).is_some()
}

impl BundleDeployment {
    /// Whether its prune waits for a sibling or for the index.
    pub fn awaits_prune(&self) -> bool {
        let deployed = self.current_status().and_then(|status| ConditionType::Deployed.find(&status.conditions));
        deployed.is_some_and(|it| matches!(it.cause().reason, Reason::PruneWaiting | Reason::PruneBlocked))
    }
}

impl Node {
    /// Of a Cluster: how many objects a repair would write. One that is missing while its version is applied has not drifted.
    pub fn drifted(&self) -> usize {
        let is_drifted =
            |it: &&Self| self.state < State::WaitApplied && matches!(it.state, State::Modified | State::Missing);
        self.children.iter().filter(is_drifted).count()
    }
}

/// The newest commit of a source, which is also what binds an action on one of its bundles. A Bundle that has no source
/// has its version.
pub fn revision_of(source: Option<&dyn Source>, bundle: Option<&Bundle>) -> String {
    let newest = |source: &dyn Source| source.status().map(|it| it.polling_commit.clone()).unwrap_or_default();
    source.map(newest).or_else(|| bundle.map(Bundle::version)).unwrap_or_default()
}
