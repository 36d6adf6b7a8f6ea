//! Takes a recorded revision through its run: hooks, writes, the wait for readiness, and what `atomic`
//! makes of a failure.

use bundle_model::{
    api::keys,
    deploy::{Operation, Phase, Recovery, Run, first_unready, prune_hold, readiness_timeout},
    status::Progress,
};
use kube::ResourceExt;
use tracing::warn;

use super::{error::DeployError, pass::Pass};
use crate::shared::{printable, queue::Setback, time};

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
        Ok(self.inventory.undone.clone().filter(|_| self.inventory.run.is_none()).map_or(progress, Progress::Failed))
    }

    pub async fn uninstall(&mut self) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let skips_hooks = deployment.keeps_resources()
            || deployment.annotations().contains_key(keys::SKIP_HOOKS)
            || !self.deployer.renders.has(&self.render_key(&self.inventory.render));
        if !skips_hooks && !self.inventory.is_deleting() {
            if let Some(waiting) = self.await_running_hook().await? {
                return Ok(waiting);
            }
            let hold = prune_hold(&deployment, &self.inventory.heirs, &self.siblings());
            if let Some(hold) = hold.filter(|_| self.inventory.has_delete_hooks) {
                self.inventory.heirs = hold.heirs;
                return Ok(Progress::Pruning(hold.reason));
            }
        }
        self.neighbours = self.deployer.neighbours_of(&self.bundle);
        self.inventory.begin_removal(skips_hooks, &self.neighbours, &deployment.uid().unwrap_or_default(), time());

        let escape =
            |cause| format!("{cause}; to go on without hooks, annotate the BundleDeployment {}=true", keys::SKIP_HOOKS);
        let mut progress = match self.finish_run().await {
            Ok(Progress::Failed(cause)) => Progress::Failed(escape(cause)),
            Err(error @ DeployError::Refused(_)) => return Err(DeployError::Objects(vec![escape(error.to_string())])),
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
    async fn finish_run(&mut self) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let helm = &deployment.spec.options.helm;
        while let Some(run) = self.inventory.run.clone() {
            let outcome = match (&run.phase, run.operation) {
                (Phase::Failed(cause), _) => return Ok(Progress::Failed(cause.clone())),
                (Phase::Before(_) | Phase::After(_), _) => self.run_hooks().await,
                (Phase::Write, Operation::Delete) => self.remove_objects().await,
                (Phase::Write, _) => self.apply_pending().await,
                (Phase::Wait, _) => self.await_readiness(&run).await,
            };
            let is_overdue = run.deadline(helm).is_some_and(|deadline| deadline <= time());
            let cause = match outcome {
                Ok(Progress::Complete) => {
                    self.inventory.run = self.inventory.run.take().and_then(|run| run.advanced(helm, time()));
                    continue;
                }
                Err(error) if error.is_stale() => return Err(error),
                Err(DeployError::Final(cause)) => cause,
                Err(error @ DeployError::Refused(_)) if run.is_atomic(helm) || run.is_dispensable() => {
                    error.to_string()
                }
                Ok(Progress::Waiting(cause) | Progress::Failed(cause)) if is_overdue => {
                    let waited = humantime::format_duration(readiness_timeout(helm).unwrap_or_default());
                    let cause = format!("timed out after {waited}: {cause}");
                    // Without `atomic` nothing is undone, so the run goes on if readiness comes after all.
                    if !run.is_atomic(helm) {
                        return Ok(Progress::Failed(cause));
                    }
                    cause
                }
                unfinished => {
                    run.deadline(helm).filter(|_| !is_overdue).into_iter().for_each(|deadline| self.wake_by(deadline));
                    return unfinished;
                }
            };
            self.recover(&run, cause).await?;
        }
        Ok(Progress::Complete)
    }

    /// As under Helm, what has left Git goes first, since it may be in the way. With `atomic` it stays
    /// until the end, so that a rollback finds it with its data.
    async fn await_readiness(&mut self, run: &Run) -> Result<Progress, DeployError> {
        let deployment = self.deployment.clone();
        let helm = &deployment.spec.options.helm;
        if !run.is_atomic(helm) {
            self.prune().await?;
        }
        self.watch(|_, entry| entry.is_wanted()).await?;
        match first_unready(&self.inventory, helm, |id| self.live(id, self.inventory.entries.get(id)?)) {
            None => Ok(Progress::Complete),
            Some(unready) if unready.is_final => Err(DeployError::Final(unready.cause)),
            Some(unready) => Ok(Progress::Waiting(format!("waiting for {}", unready.cause))),
        }
    }

    async fn recover(&mut self, run: &Run, cause: String) -> Result<(), DeployError> {
        match run.recovery(&self.deployment.spec.options.helm) {
            Recovery::Stop => self.inventory.stop(cause),
            Recovery::Disregard => {
                warn!(bundle = self.bundle, "{}", printable(&cause));
                self.inventory.run = None;
            }
            Recovery::Uninstall => self.inventory.undo_install(&cause),
            Recovery::RollBackTo(render) => {
                let rendered = self.read_render(&render).await?;
                self.want(rendered).await;
                self.inventory.roll_back(render, &cause, time());
            }
        }
        self.save().await
    }
}
