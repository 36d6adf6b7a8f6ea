//! Returns a source or a bundle to an earlier commit, and releases it again.

use std::collections::BTreeSet;

use bundle_model::{
    api::{Bundle, Hold, InterventionAction, InterventionSpec, Source, SourceStatus, TransitionKind},
    explain::namespace_flag,
    source::rollback_target,
};
use kube::ResourceExt;

use super::{Caller, OperationError, Request, Target, Tone};
use crate::query::SourceKey;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    UntilBegun,
    UntilReady,
}

impl Target {
    pub fn source_of_commits(&self) -> Result<&dyn Source, OperationError> {
        let cause = "that Bundle was written by hand, and has no commits";
        self.source.as_deref().ok_or_else(|| OperationError::failed(cause, "Apply its earlier form again."))
    }

    /// The names of the rollbacks that are its own, or of its bundles.
    fn rollbacks(&self, status: &SourceStatus) -> Vec<String> {
        let bundle = self.spec().bundle;
        status.rollbacks().filter(|it| bundle.is_empty() || it.bundle == bundle).map(|hold| hold.name.clone()).collect()
    }
}

impl Request<'_> {
    /// `to` is a whole hash. Without one, it is the last commit that was Ready.
    pub async fn roll_back(&self, target: &Target, to: Option<String>, wait: Wait) -> Result<(), OperationError> {
        let source = target.source_of_commits()?;
        let (status, bundle) = (source.status().cloned().unwrap_or_default(), target.spec().bundle);
        let (ends, before) = (target.rollbacks(&status), bundle_names(self, source).await?);
        let is_the_same = |hold: &&Hold| {
            (hold.bundle == bundle || hold.bundle.is_empty() && ends.is_empty())
                && to.as_ref().is_none_or(|to| *to == hold.commit)
        };
        // A second person who asks for the same must not go back one commit further.
        let name = if let Some(hold) = status.rollbacks().find(is_the_same) {
            self.console.progress(&format!("Already, {}. --to chooses another commit.", hold.sentence()));
            self.require_agent("the rollback", self.timeout).await?;
            hold.name.clone()
        } else {
            let (from, to) = (status.polling_commit.clone(), choose(self, to, target, &status)?);
            let spec = InterventionSpec { action: InterventionAction::Rollback, from, to, ends, ..target.spec() };
            self.intervene(&target.namespace, spec).await?
        };
        let hold = self.await_rollback(source, &status.polling_commit, &name, wait).await?;
        for removed in before.difference(&bundle_names(self, source).await?) {
            self.console.warn(&format!("the bundle {removed} is removed, since that commit does not have it"));
        }
        let release = format!("ballast rollback {} --release{}", target.argument(), namespace_flag(&target.namespace));
        Ok(self.console.say(
            Tone::Good,
            &format!("{}: {}. That holds until a new commit arrives, or `{release}`.", source.name(), hold.effect()),
        )?)
    }

    pub async fn release_rollback(&self, target: &Target) -> Result<(), OperationError> {
        let status = target.source_of_commits()?.status().cloned().unwrap_or_default();
        let ends = target.rollbacks(&status);
        if ends.is_empty() {
            let cause = format!("{} has no rollback of its own", target.argument());
            let wider = status.rollbacks().any(|hold| hold.bundle.is_empty());
            return Err(OperationError::failed(
                cause,
                if wider { "Release that of its source." } else { "Nothing was changed." },
            ));
        }
        let spec = InterventionSpec { action: InterventionAction::Resume, ends: ends.clone(), ..target.spec() };
        self.intervene(&target.namespace, spec).await?;
        self.await_statuses(target, "the release", |it| it.rollbacks().all(|hold| !ends.contains(&hold.name))).await?;
        Ok(self
            .console
            .say(Tone::Plain, &format!("{} is released, and follows {} again.", target.argument(), status.title()))?)
    }

    /// Waits until the rollback of this name, which left the commit `from`, has begun or is Ready.
    async fn await_rollback(
        &self,
        source: &dyn Source,
        from: &str,
        name: &str,
        wait: Wait,
    ) -> Result<Hold, OperationError> {
        let (key, mut said) = (SourceKey::of(source), String::new());
        let next =
            format!("`ballast history {}{}` shows what has happened.", key.argument(), namespace_flag(&key.namespace));
        let has_arrived = async |_| {
            let status = self.read_source(&key).await?.and_then(|it| it.status().cloned()).unwrap_or_default();
            let last = status.transitions.iter().rfind(|it| it.intervention == name);
            match (status.holds.iter().find(|hold| hold.name == name), last) {
                (Some(hold), _) if hold.ready || wait == Wait::UntilBegun => Ok(Some(hold.clone())),
                (Some(hold), _) => {
                    let awaited = status
                        .summary
                        .non_ready_resources
                        .first()
                        .map(|it| format!("; bundle {} {}", it.name, it.message));
                    let news = format!(
                        "{}: {}/{} ready{}",
                        hold.effect(),
                        status.summary.ready,
                        status.summary.desired_ready,
                        awaited.unwrap_or_default()
                    );
                    if std::mem::replace(&mut said, news) != said {
                        self.console.progress(said.trim_end());
                    }
                    Ok(None)
                }
                (None, Some(last)) if last.kind == TransitionKind::RollbackFailed => {
                    Err(OperationError::failed(&last.message, &next))
                }
                (None, _) if status.polling_commit != from => Err(OperationError::failed(
                    format!("commit {:.7} has arrived, which ends the rollback", status.polling_commit),
                    &next,
                )),
                (None, Some(_)) => Err(OperationError::failed("someone has ended the rollback", &next)),
                (None, None) => Ok(None),
            }
        };
        self.confirm("that the rollback is Ready; it stays in force", self.timeout, has_arrived).await
    }
}

async fn bundle_names(caller: &Caller, source: &dyn Source) -> Result<BTreeSet<String>, OperationError> {
    let bundles: Vec<Bundle> = caller.list(source.namespace(), &SourceKey::of(source).selector()).await?;
    Ok(bundles.iter().filter(|it| !it.is_deleted()).map(ResourceExt::name_any).collect())
}

fn choose(
    caller: &Caller,
    named: Option<String>,
    target: &Target,
    status: &SourceStatus,
) -> Result<String, OperationError> {
    let next = "`ballast history` lists the commits. Name one with --to.";
    match named {
        Some(commit) if commit == status.polling_commit => {
            Err(OperationError::failed(format!("{commit:.7} is the newest commit"), next))
        }
        Some(commit) => Ok(commit),
        None => {
            let past = rollback_target(&status.history, target.bundle.as_ref());
            let past = past.map_err(|why| {
                OperationError::failed(format!("there is nothing to return {} to: {why}", target.argument()), next)
            })?;
            caller.console.progress(format!("Returning to {} {}", past.title(), past.subject).trim_end());
            Ok(past.commit.clone())
        }
    }
}
