//! The AnalysisRuns that gate a rollout.

use super::{
    Run, Write,
    planner::{Direction, Planner},
    policy::Step,
};
use crate::api::{AnalysisPhase, PauseReason, RunRef};

impl<'a> Planner<'a> {
    /// Names are fixed by the position, so that a repeated create finds the run and does not start a second.
    fn run_name(&self, suffix: &str) -> String {
        let rollout = self.rollout.metadata.name.as_deref().unwrap_or_default();
        format!("{rollout}-{}-{}-{suffix}", self.current(), self.status.attempt)
    }

    /// A rollback does not wait for an analysis that cannot be started. Its revision has been promoted before.
    pub(super) fn skips_analysis(&self) -> bool {
        self.observed.faults.analysis.is_some() && self.is_rollback()
    }

    fn step_run_name(&self) -> Option<String> {
        let is_due =
            self.direction() == Direction::Forward && self.step() == Some(Step::Analysis) && !self.skips_analysis();
        is_due.then(|| self.run_name(&self.status.current_step_index.to_string()))
    }

    fn background_run_name(&self) -> Option<String> {
        let status = &self.status;
        let is_due = self.policy.background_from.is_some_and(|first| first <= status.current_step_index)
            && self.direction() == Direction::Forward
            && !status.promote_full
            && !self.skips_analysis()
            && !status.canary.background_analysis_waived;
        is_due.then(|| self.run_name("background"))
    }

    fn run_named(&self, name: &str) -> Option<&'a Run> {
        self.observed.runs.iter().find(|run| run.name == name)
    }

    pub(super) fn step_run(&self) -> Option<&'a Run> {
        self.run_named(&self.step_run_name()?)
    }

    pub(super) fn background_run(&self) -> Option<&'a Run> {
        self.run_named(&self.background_run_name()?)
    }

    /// Whether the background analysis has yet to measure a success. The update cannot finish until it has.
    pub(super) fn lacks_background_evidence(&self) -> bool {
        self.background_run_name().is_some() && !self.background_run().is_some_and(|run| run.has_evidence)
    }

    pub(super) fn follow_verdicts(&mut self) {
        let runs = [self.step_run(), self.background_run()];
        match runs.into_iter().flatten().max_by_key(|run| run.phase) {
            Some(run) if run.phase >= AnalysisPhase::Error => {
                self.abort(format!("analysis {}: {}", run.name, run.message));
            }
            Some(run) if run.phase == AnalysisPhase::Inconclusive => {
                _ = self.pause(PauseReason::InconclusiveAnalysisRun);
            }
            _ => {}
        }
    }

    pub(super) fn manage_runs(&mut self) {
        let wanted = [(self.step_run_name(), Some(self.status.current_step_index)), (self.background_run_name(), None)];
        let suspend = self.overloaded.is_some();
        for (name, step) in wanted.iter().filter_map(|(name, step)| Some((name.clone()?, *step))) {
            match self.run_named(&name) {
                None if self.established && !self.rollout.spec.paused && !self.is_blocked() => {
                    self.writes.push(Write::StartAnalysis { name, step });
                }
                Some(run) if run.phase == AnalysisPhase::Running && run.suspended != suspend => {
                    self.writes.push(Write::SuspendAnalysis { name, suspend });
                }
                _ => {}
            }
        }

        let history = &self.rollout.spec.analysis;
        let mut budget = [history.unsuccessful_run_history_limit, history.successful_run_history_limit]
            .map(|limit| limit.unwrap_or(5));
        let is_wanted = |run: &Run| wanted.iter().any(|(name, _)| name.as_ref() == Some(&run.name));
        for run in self.observed.runs.iter().rev().filter(|run| !is_wanted(run)) {
            let (name, budget) = (run.name.clone(), &mut budget[usize::from(run.phase == AnalysisPhase::Successful)]);
            match run.phase {
                AnalysisPhase::Running if run.terminated => {}
                // A recovered spec may not name the run that the real one is waiting for.
                AnalysisPhase::Running
                    if self.is_fallback && self.is_blocked() && self.direction() == Direction::Forward => {}
                AnalysisPhase::Running => self.writes.push(Write::StopAnalysis { name }),
                _ if *budget > 0 => *budget -= 1,
                _ => self.writes.push(Write::DeleteAnalysis { name }),
            }
        }

        let summary = |run: &Run| RunRef { name: run.name.clone(), status: run.phase, message: run.message.clone() };
        self.status.canary.current_step_analysis_run_status = self.step_run().map(summary);
        self.status.canary.current_background_analysis_run_status = self.background_run().map(summary);
    }
}
