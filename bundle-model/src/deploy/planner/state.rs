//! The state of one reconcile: the inventory as it is being changed, and the results of the actions so far.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    action::{Action, Batch, Purpose, Render, Reply, Rights, Written},
    memory::Memory,
};
use crate::{
    api::Time,
    cause::Cause,
    deploy::{Decision, DeletionCause, EntryState, Inventory, Live, Progress},
    object::{Kind, ObjectId},
    render::Rendered,
    values::Inputs,
};

/// What a read found.
type Read<T> = Result<Option<Arc<T>>, Cause>;

/// Planning starts from the top at each step. These fields keep it from repeating what must happen once, and hold the
/// results that it has asked for.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one reconcile")]
pub struct State {
    pub inventory: Inventory,
    /// The inventory as it was last read or saved.
    pub stored: Arc<Inventory>,
    pub memory: Memory,
    pub inputs: Option<Inputs>,
    /// An attempt to deploy has failed in this reconcile.
    pub has_failed: bool,
    /// Why a post-delete hook failed. That stops nothing, so it is only logged.
    pub disregarded: Option<String>,
    /// Set once deploying has gone as far as it can.
    pub progress: Option<Progress>,
    pub(super) unreadable: Option<Cause>,
    /// Why the watches do not show the last apply. Nothing more may be judged from them.
    pub(super) lag: Option<Cause>,
    /// Why the new version cannot be recorded, once the run of the one before has been taken up.
    pub(super) held_up: Option<Result<Progress, Cause>>,
    pub(super) requeue_at: Option<Time>,
    /// The last action applied or deleted an object.
    pub(super) has_written: bool,
    /// An object has been written since an apply failed, or at the same time, so that one may succeed now.
    pub(super) may_retry: bool,
    pub(super) has_reclaimed: bool,
    pub(super) has_reconsidered: bool,
    /// The objects whose drift has had its one correction.
    pub(super) corrected: BTreeSet<ObjectId>,

    /// Every action so far. An apply drops those that start watches, and any write the dry runs.
    finished: Vec<(Action, Result<(), Cause>)>,
    /// Objects as they were read. A write of one replaces or drops what the bundle read.
    pub(super) reads: BTreeMap<(Rights, ObjectId), Read<Value>>,
    pub(super) hook_pods: Option<Vec<Value>>,
    pub(super) new_render: Option<Render>,
    /// The name of the render that is to take the place of the inventory's.
    pub(super) scoped_render: Option<String>,
    pub(super) renders: BTreeMap<String, Arc<Rendered>>,
    /// By the name of the render: the objects that were asked for, and their manifests.
    pub(super) excerpts: BTreeMap<String, (BTreeSet<ObjectId>, Arc<Rendered>)>,
    /// The applies that did not succeed. They are dropped when the inventory takes another render.
    pub(super) unapplied: BTreeMap<ObjectId, Written>,
    /// Any apply or deletion drops them all, since it may change what uses what.
    pub(super) decisions: BTreeMap<(DeletionCause, ObjectId), Decision>,
    /// The deletions that failed.
    pub(super) undeleted: BTreeMap<ObjectId, Cause>,
    /// Each compared object as the watch showed it then, which is what the server's answer describes. An apply drops it.
    pub(super) compared: BTreeMap<ObjectId, Read<Live>>,
}

impl State {
    /// `stored` is the bundle's inventory, or why it cannot be read.
    pub fn new(stored: Result<Arc<Inventory>, Cause>, memory: Memory) -> Self {
        let (unreadable, stored) = (stored.clone().err(), stored.unwrap_or_default());
        Self { inventory: (*stored).clone(), stored, unreadable, memory, ..Self::default() }
    }

    /// The objects that the planner needs to see, each with its kind.
    pub fn objects(&self) -> impl Iterator<Item = (&ObjectId, Kind)> {
        let entries = self.inventory.entries.iter().map(|(id, entry)| (id, &entry.api_version));
        let hook = self.inventory.started_hook().map(|hook| (&hook.id, &hook.api_version));
        entries.chain(hook).map(|(id, api_version)| (id, id.kind_in(api_version)))
    }

    /// Takes in the result of an action. Returns whether it succeeded.
    pub fn record(&mut self, action: Action, result: Result<Reply, Cause>) -> bool {
        let result = result.map(|reply| self.record_reply(&action, reply));
        let has_succeeded = result.is_ok();
        match action {
            Action::SaveInventory if has_succeeded => self.stored = self.inventory.clone().into(),
            // Nothing may be done on the strength of an inventory that is not stored.
            Action::SaveInventory => self.inventory = (*self.stored).clone(),
            // A CustomResourceDefinition may have added a kind, and any write may change what the server accepts.
            Action::Apply(_) => {
                self.finished.retain(|(action, _)| !matches!(action, Action::Watch(_) | Action::DryRun(_)));
            }
            Action::Delete { .. } => self.finished.retain(|(action, _)| !matches!(action, Action::DryRun(_))),
            _ => {}
        }
        self.finished.push((action, result));
        has_succeeded
    }

    fn record_reply(&mut self, action: &Action, reply: Reply) {
        match (action, reply) {
            (Action::Read(rights, objects), Reply::Objects(found)) => {
                for (object, found) in objects.iter().zip(found) {
                    self.reads.insert((*rights, object.into()), found.map(|found| found.map(Arc::new)));
                }
            }
            (Action::ApplyHook { manifest, .. }, Reply::Hook(object)) => {
                self.reads.insert((Rights::Bundle, manifest.id.clone()), Ok(Some(object.into())));
            }
            (Action::ReadRender(name), Reply::StoredRender(rendered)) => {
                self.renders.insert(name.clone(), rendered);
            }
            (Action::ReadExcerpt(name, objects), Reply::StoredRender(excerpt)) => {
                self.excerpts.insert(name.clone(), (objects.clone(), excerpt));
            }
            (Action::Apply(batch), Reply::Written { results, lag }) => {
                let has_written =
                    batch.purpose == Purpose::Deploy && results.iter().any(|it| matches!(it, Written::Applied(_)));
                self.record_writes(batch, results);
                self.note_write(has_written);
                self.lag = lag;
            }
            (Action::ReadImpact { candidates, cause, .. }, Reply::Impact(impact)) => {
                let decisions =
                    candidates.iter().map(|it| ((*cause, it.id.clone()), it.deletion(*cause).decide(&impact)));
                self.decisions.extend(decisions);
            }
            (Action::Delete { permits, .. }, Reply::Deleted(results)) => {
                self.decisions.clear();
                self.note_write(results.iter().any(Result::is_ok));
                for ((permit, _), result) in permits.iter().zip(results) {
                    match result {
                        Ok(()) => drop(self.reads.insert((Rights::Bundle, permit.id.clone()), Ok(None))),
                        Err(cause) => drop(self.undeleted.insert(permit.id.clone(), cause)),
                    }
                }
            }
            (Action::Compare { subjects, .. }, Reply::Compared(answers)) => {
                for (subject, answer) in subjects.iter().zip(answers) {
                    let noted = answer.map(|answer| self.memory.answers.insert(subject.id.clone(), answer));
                    self.compared.insert(subject.id.clone(), noted.map(|_| subject.live.clone()));
                }
            }
            (_, Reply::NewRender(render)) => {
                match &render {
                    Render::Objects { rendered, name, .. } => drop(self.renders.insert(name.clone(), rendered.clone())),
                    Render::NeedsDefinitions(definitions) => self.inventory.want_also(definitions),
                }
                self.new_render = Some(render);
            }
            (_, Reply::ScopedRender(rendered, name)) => {
                self.renders.insert(name.clone(), rendered);
                self.scoped_render = Some(name);
            }
            (_, Reply::HookPods(pods)) => self.hook_pods = Some(pods),
            (_, Reply::Inputs(inputs)) => self.inputs = inputs,
            _ => {}
        }
    }

    fn note_write(&mut self, has_written: bool) {
        self.has_written |= has_written;
        self.may_retry |= has_written && self.unapplied.values().any(|it| matches!(it, Written::Failed(_)));
    }

    fn record_writes(&mut self, batch: &Batch, results: Vec<Written>) {
        self.decisions.clear();
        for ((manifest, kept), written) in batch.writes().zip(results) {
            let id = &manifest.id;
            let Some(entry) = self.inventory.entries.get_mut(id) else { continue };
            self.memory.foreign.remove(id);
            self.compared.remove(id);
            self.reads.remove(&(Rights::Bundle, id.clone()));
            let obstacle = match &written {
                Written::Applied(reply) => {
                    entry.applied(reply, kept, batch.autoscalers.of(id).is_some());
                    continue;
                }
                Written::Repaired(_) => continue,
                Written::Skipped(Some(_)) => {
                    entry.skipped();
                    continue;
                }
                Written::Skipped(None) => {
                    entry.state = EntryState::Borrowed;
                    continue;
                }
                Written::Denied(_) if manifest.chart_crd => {
                    entry.state = EntryState::Borrowed;
                    continue;
                }
                Written::Denied(denial) => {
                    self.memory.foreign.insert(id.clone(), denial.to_string());
                    denial.to_string()
                }
                Written::Terminating => "its predecessor is still being deleted".into(),
                Written::Failed(cause) => cause.message.clone(),
            };
            match self.memory.corrections.get_mut(id).filter(|_| batch.purpose == Purpose::CorrectDrift) {
                Some(correction) => correction.obstacle = Some(obstacle),
                None => drop(self.unapplied.insert(id.clone(), written)),
            }
        }
    }

    pub(super) fn is_first_step(&self) -> bool {
        self.finished.is_empty()
    }

    /// The latest result of the same action in this reconcile.
    pub(super) fn result_of(&self, action: &Action) -> Option<Result<(), Cause>> {
        self.finished.iter().rfind(|(finished, _)| finished == action).map(|(_, result)| result.clone())
    }

    pub(super) fn failure_of(&self, action: &Action) -> Option<Cause> {
        self.result_of(action)?.err()
    }
}
