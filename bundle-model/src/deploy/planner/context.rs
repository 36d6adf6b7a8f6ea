//! What every step of the planner works with, and how a step asks for something.
//!
//! A request returns its result if that is recorded. Otherwise it returns [`Stop::Act`], which `?` carries up to
//! [`super::plan`], and the next call gets this far again and finds the result.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    action::{Action, Rights},
    observed::Observed,
    state::State,
};
use crate::{
    api::{BundleDeployment, ResourceRef, Time},
    cause::Cause,
    deploy::{BundleContext, Claimant, Entry, EntryState, IgnoreRules, Live},
    object::{Kind, ObjectId},
    readiness::Health,
    render::{HelmRelease, Rendered},
};

/// How often to look for what no watch of ours would show: a kind being installed, a foreign object going.
pub const RECHECK: Duration = Duration::from_secs(30);
/// Discovery lists a kind a moment after its definition is established, and no watch tells when.
pub const DISCOVERY_LAG: Duration = Duration::from_millis(250);

pub type Step<T> = Result<T, Stop>;

pub enum Stop {
    /// Planning cannot go on until these have been carried out.
    Act(Vec<Action>),
    Fail(Cause),
}

impl From<Cause> for Stop {
    fn from(cause: Cause) -> Self {
        Self::Fail(cause)
    }
}

/// Hands a step's failure to the caller to deal with. Its actions still stop the planning.
pub fn attempt<T>(step: Step<T>) -> Step<Result<T, Cause>> {
    match step {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Fail(cause)) => Ok(Err(cause)),
        Err(act) => Err(act),
    }
}

pub struct Planner<'a> {
    pub context: &'a BundleContext<'a>,
    pub deployment: &'a BundleDeployment,
    pub observed: &'a Observed,
    pub state: &'a mut State,
    pub now: Time,
    pub release: HelmRelease,
    pub ignore_rules: IgnoreRules,
}

impl<'a> Planner<'a> {
    pub fn new(context: &'a BundleContext<'a>, observed: &'a Observed, state: &'a mut State, now: Time) -> Self {
        let (deployment, options) = (context.deployment, &context.deployment.spec.options);
        let (release, ignore_rules) =
            (HelmRelease::of(context.bundle, options), IgnoreRules::new(&options.diff.compare_patches));
        Self { context, deployment, observed, state, now, release, ignore_rules }
    }

    /// Asks for an action, unless it has failed in this reconcile.
    pub fn request(&self, action: Action) -> Stop {
        self.state.failure_of(&action).map_or_else(|| Stop::Act(vec![action]), Stop::Fail)
    }

    /// Has an action carried out once in this reconcile.
    pub fn perform(&self, action: Action) -> Step<()> {
        Ok(self.state.result_of(&action).ok_or_else(|| Stop::Act(vec![action]))??)
    }

    pub fn save(&self) -> Step<()> {
        if *self.state.stored == self.state.inventory { Ok(()) } else { Err(self.request(Action::SaveInventory)) }
    }

    /// Makes sure that the kinds of the chosen entries are watched, as far as they are served.
    pub fn watch(&self, chosen: impl Fn(&ObjectId, &Entry) -> bool) -> Step<()> {
        let entries = self.state.inventory.entries.iter();
        let entries = entries.filter(|(id, entry)| entry.state != EntryState::Borrowed && chosen(id, entry));
        self.watch_kinds(entries.map(|(id, entry)| id.kind_in(&entry.api_version)))
    }

    pub fn watch_kinds(&self, kinds: impl IntoIterator<Item = Kind>) -> Step<()> {
        let missing: BTreeSet<Kind> =
            kinds.into_iter().filter(|kind| !self.observed.kinds.contains_key(kind)).collect();
        if missing.is_empty() { Ok(()) } else { self.perform(Action::Watch(missing)) }
    }

    /// Whether an entry's kind is served in any version. Its watch must have been asked for.
    pub fn is_watched(&self, id: &ObjectId, entry: &Entry) -> bool {
        self.observed.kinds.contains_key(&id.kind_in(&entry.api_version))
    }

    /// A claim that waits for its first pod is at rest, which only its StorageClass can tell.
    pub fn live(&self, id: &ObjectId) -> Option<Arc<Live>> {
        let live = self.observed.live.get(id)?;
        if live.idle_claim_class.as_ref().is_some_and(|class| self.observed.late_binding_classes.contains(class)) {
            return Some(Live { health: Health::Ready, ..(**live).clone() }.into());
        }
        Some(live.clone().masked(self.state.inventory.is_sensitive()))
    }

    /// Has objects read together, so that [`Self::read`] then finds each.
    pub fn prefetch(&self, rights: Rights, objects: impl IntoIterator<Item = ResourceRef>) -> Step<()> {
        let is_unread = |object: &ResourceRef| !self.state.reads.contains_key(&(rights, object.into()));
        let unread: Vec<ResourceRef> = objects.into_iter().filter(is_unread).collect();
        if unread.is_empty() { Ok(()) } else { Err(self.request(Action::Read(rights, unread))) }
    }

    pub fn read(&self, rights: Rights, id: &ObjectId, api_version: &str) -> Step<Option<Arc<Value>>> {
        let read = self.state.reads.get(&(rights, id.clone())).cloned();
        Ok(read.ok_or_else(|| self.request(Action::Read(rights, vec![id.reference(api_version)])))??)
    }

    pub fn stored_render(&self, name: &str) -> Step<Arc<Rendered>> {
        self.state.renders.get(name).cloned().ok_or_else(|| self.request(Action::ReadRender(name.into())))
    }

    /// The render that the inventory names. It is not kept between reconciles, so ask only when it is needed.
    pub fn render(&self) -> Step<Arc<Rendered>> {
        self.stored_render(&self.state.inventory.render)
    }

    /// As much of that render as it takes to compare or write some objects, and to prepare their namespace.
    pub fn excerpt<'i>(&self, objects: impl IntoIterator<Item = &'i ObjectId>) -> Step<Arc<Rendered>> {
        let name = &self.state.inventory.render;
        let namespace = ObjectId::namespace(&self.release.namespace);
        let earlier = self.state.excerpts.get(name);
        // With what was read before, since the steps that asked for that will ask again.
        let wanted = objects.into_iter().cloned().chain(earlier.into_iter().flat_map(|(read, _)| read.clone()));
        let wanted: BTreeSet<ObjectId> = wanted.chain([namespace]).collect();
        let excerpt = earlier.filter(|(read, _)| *read == wanted);
        let known = self.state.renders.get(name).or(excerpt.map(|(_, excerpt)| excerpt));
        known.cloned().ok_or_else(|| self.request(Action::ReadExcerpt(name.clone(), wanted)))
    }

    pub fn prepare_namespace(&self, rendered: &Rendered) -> Step<()> {
        let is_declared = rendered.get(&ObjectId::namespace(&self.release.namespace)).is_some();
        self.perform(Action::PrepareNamespace { is_declared })
    }

    pub fn claimant(&self) -> Claimant<'_> {
        Claimant::new(self.context.bundle, &self.deployment.spec.options, self.context.neighbours)
    }

    pub fn requeue_at(&mut self, time: Time) {
        self.state.requeue_at = Some(self.state.requeue_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn requeue_after(&mut self, delay: Duration) {
        self.requeue_at(self.now + delay);
    }
}
