//! Which Interventions are in force. They have no order: one that ends another names it.

use itertools::Itertools;
use kube_core::ResourceExt;

use crate::api::{Bundle, Cluster, Intervention, InterventionAction, Source, Time};

/// Those of one namespace, at one time. For gates, also those of the namespaces whose Clusters it may target.
#[derive(Clone, Default)]
pub struct Interventions<'a> {
    /// Oldest first.
    all: Vec<&'a Intervention>,
    pub now: Time,
}

impl<'a> Interventions<'a> {
    pub fn new(all: impl IntoIterator<Item = &'a Intervention>, now: Time) -> Self {
        let by_age = |it: &&'a Intervention| (&it.metadata.creation_timestamp, &it.metadata.name);
        Self { all: all.into_iter().sorted_by_key(by_age).collect(), now }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Intervention> {
        self.all.iter().copied()
    }

    /// Those that have ended another. A rollback does so only once it can be carried out.
    pub fn enders_of(&self, name: &str) -> impl Iterator<Item = &'a Intervention> {
        let takes_effect =
            |it: &&Intervention| it.spec.action != InterventionAction::Rollback || it.snapshot().is_some();
        self.all().filter(takes_effect).filter(move |it| it.spec.ends.iter().any(|ended| ended == name))
    }

    fn unended(&self, action: InterventionAction) -> impl Iterator<Item = &'a Intervention> {
        self.all().filter(move |it| {
            it.spec.action == action && self.enders_of(&it.name_any()).all(|ender| ender.namespace() != it.namespace())
        })
    }

    pub fn pauses(&self) -> impl Iterator<Item = &'a Intervention> {
        self.unended(InterventionAction::Pause).filter(|it| it.spec.until.is_none_or(|end| self.now < end))
    }

    /// The pause of a Bundle in a Cluster that lasts longest. That of a whole namespace also holds for its Clusters.
    pub fn pause_of(&self, bundle: &Bundle, cluster: &Cluster) -> Option<&'a Intervention> {
        let covers = |it: &Intervention| it.covers(bundle) || it.is_for_all() && it.namespace() == cluster.namespace();
        let pauses = self.pauses().filter(|it| covers(it) && (bundle.spec.paused || !it.spec.in_spec));
        pauses.max_by_key(|it| (it.spec.until.is_none(), it.spec.until))
    }

    /// The approvals of a Bundle as it is now.
    pub fn approvals_of(&self, bundle: &Bundle) -> impl Iterator<Item = &'a Intervention> {
        self.unended(InterventionAction::Approve).filter(|it| it.covers(bundle) && it.spec.version == bundle.version())
    }

    /// The rollbacks of a source whose `newest` commit is this. That of the whole source comes before those of bundles.
    pub fn rollbacks_of(&self, source: &dyn Source, newest: &str) -> Vec<&'a Intervention> {
        let holds = |it: &&Intervention| it.concerns(source) && it.spec.from == newest && it.error().is_none();
        self.unended(InterventionAction::Rollback)
            .filter(holds)
            .sorted_by_key(|it| !it.spec.bundle.is_empty())
            .collect()
    }

    /// When the next pause expires.
    pub fn next_change(&self) -> Option<Time> {
        self.pauses().filter_map(|it| it.spec.until).min()
    }
}
