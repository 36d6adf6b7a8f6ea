//! How an inventory moves from one revision to the next, and back.

use std::collections::BTreeSet;

use super::{
    BundleContext, EntryState, FailureHooks, Inventory, Operation, Phase, Progress, Run, Started, WaitOptions,
};
use crate::{
    api::{BundleDeploymentSpec, HelmOptions, Time},
    digest::Digest,
    object::ObjectId,
    render::{HelmRelease, HookEvent, Rendered},
};

/// A render, and what it was made from.
pub struct Revision<'a> {
    pub deployment_id: &'a str,
    pub inputs: Option<Digest>,
    /// The name under which it is stored.
    pub render: String,
    pub release: &'a HelmRelease,
    pub is_upgrade: bool,
    /// The BundleDeployment's UID, so that a bundle that returns does not take old hooks for its own.
    pub uid: &'a str,
}

impl Inventory {
    /// If the spec allows no work, stops the clock of any run and says how the bundle stands.
    pub fn stand_still(&mut self, spec: &BundleDeploymentSpec) -> Option<Progress> {
        let has_version = !spec.deployment_id.is_empty();
        if has_version && !spec.paused {
            return None;
        }
        self.set_clock(None);
        Some(match spec.closed_gate() {
            _ if has_version && self.records(&spec.deployment_id) && self.is_settled() => Progress::Complete,
            Some(gate) => Progress::Waiting(gate.cause()),
            None => Progress::waiting("waiting for its turn in the staged release"),
        })
    }

    /// Whether some revision has been installed successfully.
    fn is_installed(&self) -> bool {
        let is_installing = self.run.as_ref().is_some_and(|run| run.operation == Operation::Install);
        let was_uninstalled = self.undone.is_some() && !self.entries.values().any(super::Entry::is_wanted);
        self.revision > 0 && !is_installing && !was_uninstalled
    }

    /// Whether this is an upgrade. Under another name or namespace it is a new release, which needs its install hooks.
    pub fn is_upgraded_by(&self, release: &HelmRelease) -> bool {
        self.is_installed() && self.release == release.to_string()
    }

    pub fn is_deleting(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.operation == Operation::Delete)
    }

    pub fn started_hook(&self) -> Option<&Started> {
        self.run.as_ref()?.cursor()?.started.as_ref()
    }

    /// Whether the stored render was made from these.
    pub fn is_of(&self, deployment_id: &str, inputs: Option<Digest>) -> bool {
        self.deployment_id == deployment_id && self.inputs == inputs
    }

    /// Names a revision, before [`Self::want`] takes its objects. Naming the current one again runs no hook again.
    pub fn begin(&mut self, revision: Revision<'_>, rendered: &Rendered, helm: &HelmOptions, now: Time) {
        let Revision { deployment_id, inputs, render, release, is_upgrade, uid } = revision;
        if !self.is_of(deployment_id, inputs) || self.undone.is_some() || self.is_deleting() {
            self.revision += 1;
            let operation = if is_upgrade { Operation::Upgrade } else { Operation::Install };
            let mut run = Run::new(operation, WaitOptions::of(helm), self.token(uid), now);
            if !rendered.hooks_for(HookEvent::PostSync).is_empty() {
                run.wait_options = run.wait_options.with_health();
            }
            run.on_failure = rendered.hooks_for(HookEvent::SyncFail).first().map(|_| FailureHooks::Waiting);
            if helm.atomic {
                run.fallback = self.last_good();
                run.adopted = match self.run.take() {
                    Some(unfinished) if unfinished.is_atomic() => unfinished.adopted,
                    // What an unfinished revision has put in service without `atomic` is not for a later one to take back.
                    _ if run.fallback.is_none() => {
                        let deployed = self.entries.iter().filter(|(_, entry)| entry.state != EntryState::Retained);
                        deployed.map(|(id, _)| id.clone()).collect()
                    }
                    _ => BTreeSet::new(),
                };
            }
            self.run = Some(run).filter(|run| run.is_needed(rendered));
        }
        (self.deployment_id, self.inputs, self.render) = (deployment_id.into(), inputs, render);
        self.release = release.to_string();
        (self.provisional, self.undone) = (false, None);
    }

    fn token(&self, uid: &str) -> String {
        format!("{uid:.8}-{}", self.revision)
    }

    fn last_good(&self) -> Option<String> {
        let is_whole = self.in_state(EntryState::Pending).all(|(_, entry)| entry.is_repair || entry.chart_crd);
        match &self.run {
            Some(run) if run.operation != Operation::Rollback => run.fallback.clone(),
            Some(_) => Some(self.render.clone()),
            None => Some(self.render.clone()).filter(|render| !render.is_empty() && is_whole && self.is_installed()),
        }
    }

    /// The stored renders that must stay.
    pub fn renders(&self) -> Vec<String> {
        self.run.iter().flat_map(|run| &run.fallback).chain([&self.render]).cloned().collect()
    }

    /// A pause stops the run's clock, and its end starts it afresh.
    pub fn set_clock(&mut self, now: Option<Time>) {
        if let Some(run) = &mut self.run {
            run.since = now.map(|now| run.since.unwrap_or(now));
        }
    }

    /// Ends the run where it is.
    pub fn stop(&mut self, cause: String) {
        self.run = self.run.take().map(|run| Run { phase: Phase::Failed(cause), ..run });
    }

    /// Marks the objects of the version that `atomic` is about to undo.
    pub fn mark_undone(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.is_undone = entry.is_wanted());
    }

    /// Goes back to an earlier render, whose objects [`Self::want`] has taken. The version stays that
    /// of the failure, so that it is not tried again.
    pub fn roll_back(&mut self, render: String, cause: &str, now: Time) {
        let Some(failed) = self.run.take() else { return };
        self.spare(&failed.adopted);
        self.render = render;
        self.undone = Some(format!("rolled back, since helm.atomic is set: {cause}"));
        self.run = Some(Run::new(Operation::Rollback, failed.wait_options, failed.token, now));
    }

    /// Removes what a first revision has created.
    pub fn undo_install(&mut self, cause: &str) {
        let Some(failed) = self.run.take() else { return };
        self.mark_undone();
        self.mark_all_leaving();
        self.spare(&failed.adopted);
        self.has_delete_hooks = false;
        self.undone = Some(format!("uninstalled, since helm.atomic is set: {cause}"));
    }

    fn spare(&mut self, adopted: &BTreeSet<ObjectId>) {
        self.entries.retain(|id, entry| entry.state != EntryState::Leaving || !adopted.contains(id));
    }

    /// Delete hooks clean up after a release, so they do not run if another bundle carries on with its
    /// objects, or if it never had any.
    pub fn needs_delete_hooks(&self, context: &BundleContext<'_>) -> bool {
        let deployed = || self.entries.iter().filter(|(_, entry)| entry.state != EntryState::Retained);
        let own = || deployed().filter(|(id, entry)| !id.is_namespace() && !entry.chart_crd);
        self.has_delete_hooks
            && own().all(|(id, _)| context.next_owner_of(id).is_none())
            && own().any(|(_, entry)| entry.state != EntryState::Pending || self.is_installed())
    }

    pub fn begin_removal(&mut self, context: &BundleContext<'_>, skips_hooks: bool, now: Time) {
        let (helm, uid) =
            (&context.deployment.spec.options.helm, context.deployment.metadata.uid.as_deref().unwrap_or_default());
        if self.is_deleting() && !skips_hooks {
            return;
        }
        let runs_hooks = !skips_hooks && self.needs_delete_hooks(context);
        self.run = runs_hooks.then(|| Run::new(Operation::Delete, WaitOptions::of(helm), self.token(uid), now));
        self.provisional |= runs_hooks;
        (self.has_delete_hooks, self.undone) = (false, None);
    }
}
