//! Takes a recorded revision through its run: hooks, writes, the wait for readiness, and what `atomic`
//! makes of a failure.

use bundle_model::{
    api::keys,
    deploy::{Attempt, Operation, Phase, Progress, Recovery, Run, Verdict, await_dependents, await_readiness},
};
use tracing::warn;

use super::{error::DeployError, pass::Pass};
use crate::runtime::{printable, queue::ReconcileError, time};

impl Pass<'_> {
    pub async fn install(&mut self) -> Result<Progress, DeployError> {
        let mut progress = self.finish_run().await?;
        if progress == Progress::Complete {
            progress = self.apply_pending().await?;
        }
        if progress == Progress::Complete {
            progress = self.prune().await?;
            // Until it is saved, a restart may still need the render that the run could fall back on.
            self.save().await?;
            self.collect_renders(&self.inventory.renders()).await?;
        }
        Ok(match (&self.inventory.undone, progress) {
            (None, progress) => progress,
            (Some(undone), Progress::Complete) => Progress::Failed(undone.clone()),
            (Some(undone), Progress::Waiting(rest) | Progress::Pruning(rest) | Progress::Failed(rest)) => {
                Progress::Failed(format!("being {undone}; {rest}"))
            }
        })
    }

    pub async fn uninstall(&mut self) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let skips_hooks =
            deployment.skips_delete_hooks() || !self.deployer.renders.has(&self.render_key(&self.inventory.render));
        if !skips_hooks && !self.inventory.is_deleting() {
            if let Some(waiting) = self.await_running_hook().await? {
                return Ok(waiting);
            }
            let hold = self.with_prune_context(|context| context.await_siblings(&self.inventory));
            if let Some(hold) = hold.filter(|_| self.inventory.has_delete_hooks) {
                return Ok(Progress::Pruning(hold));
            }
            let dependents = self.with_prune_context(|context| {
                self.inventory.needs_delete_hooks(context).then(|| await_dependents(context)).flatten()
            });
            if let Some(reason) = dependents {
                return Ok(Progress::Pruning(reason));
            }
        }
        self.neighbours = self.deployer.neighbours_of(&self.bundle);
        let mut inventory = std::mem::take(&mut self.inventory);
        self.with_prune_context(|context| inventory.begin_removal(context, skips_hooks, time()));
        self.inventory = inventory;

        let escape =
            |cause| format!("{cause}; to go on without hooks, annotate the BundleDeployment {}=true", keys::SKIP_HOOKS);
        let mut progress = match self.finish_run().await {
            Ok(Progress::Failed(cause)) => Progress::Failed(escape(cause)),
            Err(error) if !error.is_stale() && self.inventory.is_deleting() => {
                return Err(DeployError::of_objects(vec![escape(error.to_string())], !error.is_outage()));
            }
            outcome => outcome?,
        };
        if progress == Progress::Complete {
            progress = self.remove_objects().await?;
        }
        if progress == Progress::Complete && deployment.deletes_namespace() {
            progress = self.delete_namespace().await?;
        }
        Ok(progress)
    }

    async fn remove_objects(&mut self) -> Result<Progress, DeployError> {
        self.inventory.want_nothing();
        self.prune().await
    }

    /// Each round ends a phase. A run has four, and may be followed by one more run, of a rollback.
    pub async fn finish_run(&mut self) -> Result<Progress, DeployError> {
        self.inventory.set_clock(Some(time()));
        while let Some(run) = self.inventory.run.clone() {
            let outcome = match (&run.phase, run.operation) {
                (Phase::Failed(cause), _) => return Ok(Progress::Failed(cause.clone())),
                (Phase::Before(_) | Phase::After(_), _) => self.run_hooks().await,
                (Phase::Write, Operation::Delete) => self.remove_objects().await,
                (Phase::Write, _) => self.apply_pending().await,
                (Phase::Wait, _) => self.await_readiness(&run).await,
            };
            let attempt = match &outcome {
                Ok(Progress::Complete) => Attempt::Done,
                Ok(Progress::Waiting(cause) | Progress::Pruning(cause)) => Attempt::Waiting(cause.clone()),
                Ok(Progress::Failed(cause)) => Attempt::Faulted(cause.clone()),
                Err(error) if error.is_stale() => return outcome,
                Err(DeployError::Final(cause)) => Attempt::Failed(cause.clone()),
                Err(
                    error @ (DeployError::Refused(_) | DeployError::Unserved { .. } | DeployError::Definition { .. }),
                ) => Attempt::Refused(error.to_string()),
                Err(error) => Attempt::Faulted(error.to_string()),
            };
            let Some(run) = self.inventory.run.clone() else { break };
            match run.judge(attempt, time()) {
                Verdict::Advance => self.inventory.run = run.advanced(time()),
                Verdict::Recover(recovery, cause) => self.recover(recovery, cause).await?,
                Verdict::Late(cause) => return Ok(Progress::Failed(cause)),
                Verdict::Stay(deadline) => {
                    if let Some(deadline) = deadline {
                        self.wake_by(deadline);
                    }
                    return outcome;
                }
            }
        }
        Ok(Progress::Complete)
    }

    /// As under Helm, what has left Git goes first, since it may be in the way. With `atomic` it stays
    /// until the end, so that a rollback finds it with its data.
    async fn await_readiness(&mut self, run: &Run) -> Result<Progress, DeployError> {
        if !run.is_atomic() {
            self.prune().await?;
        }
        self.watch(|_, entry| entry.is_wanted()).await?;
        let live = |id: &_| self.live(id, self.inventory.entries.get(id)?);
        match await_readiness(&self.inventory, run.wait_options, &self.ignore_rules, live) {
            Attempt::Done => Ok(Progress::Complete),
            Attempt::Waiting(cause) => Ok(Progress::Waiting(cause)),
            Attempt::Faulted(cause) | Attempt::Refused(cause) | Attempt::Failed(cause) => {
                Err(DeployError::Final(cause))
            }
        }
    }

    async fn recover(&mut self, recovery: Recovery, cause: String) -> Result<(), DeployError> {
        match recovery {
            Recovery::Stop => self.inventory.stop(cause),
            Recovery::Disregard => {
                warn!(bundle = self.bundle, "{}", printable(&cause));
                self.inventory.run = None;
            }
            Recovery::Uninstall => self.inventory.undo_install(&cause),
            Recovery::RollBackTo(render) => {
                let rendered = self.read_render(&render).await?;
                self.inventory.mark_undone();
                self.want(rendered).await;
                self.inventory.roll_back(render, &cause, time());
            }
        }
        self.save().await
    }
}
