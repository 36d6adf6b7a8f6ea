//! `ballast rollback`.

use std::collections::BTreeSet;

use bundle_model::{
    api::{Bundle, Hold, InterventionAction, InterventionSpec, Source, SourceStatus, TransitionKind},
    explain::namespace_flag,
    source::rollback_target,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;

use super::{
    CliError,
    checkout::Checkout,
    connection::Session,
    follow::Timeout,
    intervention::{Reason, Target},
    terminal::{self, GOOD, PLAIN},
};
use crate::{
    flags::{self, TargetName},
    query::SourceKey,
};

#[derive(Args)]
pub struct Arguments {
    /// A GitRepo, a HelmOp or a bundle. If the name is shared, write helmop/NAME or bundle/NAME
    #[arg(value_parser = flags::target)]
    name: TargetName,
    /// 7 or more digits of a hash, a name that Git knows here, or a HelmOp's version [default: the last that was Ready]
    #[arg(long, value_name = "COMMIT")]
    to: Option<String>,
    /// End the rollback, so that the newest commit is deployed again through its gates and canaries
    #[arg(long, conflicts_with_all = ["to", "no_wait"])]
    release: bool,
    /// Return once the rollback has begun, and not once it is Ready
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let target = Target::find(session, &self.name).await?;
        let Some(source) = target.source.as_deref() else {
            return Err(CliError::failed(
                "that Bundle was written by hand, and has no commits",
                "Apply its earlier form again.",
            ));
        };
        let (status, bundle) = (source.status().cloned().unwrap_or_default(), target.spec().bundle);
        let in_force = status.rollbacks().filter(|it| bundle.is_empty() || it.bundle == bundle).collect_vec();
        let ends = in_force.iter().map(|hold| hold.name.clone()).collect_vec();
        if self.release {
            return self.release(session, &target, &status, ends).await;
        }
        let before = bundle_names(session, source).await?;
        let to = self.to.as_deref().map(|named| full_hash(named, &status)).transpose()?;
        let is_the_same = |hold: &&Hold| {
            (hold.bundle == bundle || hold.bundle.is_empty() && ends.is_empty())
                && to.as_ref().is_none_or(|to| *to == hold.commit)
        };
        // A second person who asks for the same must not go back one commit further.
        let name = if let Some(hold) = status.rollbacks().find(is_the_same) {
            terminal::progress(&format!("Already, {}. --to chooses another commit.", hold.sentence()));
            session.require_agent("the rollback", self.limit.timeout).await?;
            hold.name.clone()
        } else {
            let (from, to) = (status.polling_commit.clone(), choose(to, &target, &status)?);
            let spec = InterventionSpec { action: InterventionAction::Rollback, from, to, ends, ..target.spec() };
            session.intervene(&target.namespace, spec, &self.reason).await?
        };
        let hold = self.follow(session, source, &status.polling_commit, &name).await?;
        for removed in before.difference(&bundle_names(session, source).await?) {
            terminal::warn(&format!("the bundle {removed} is removed, since that commit does not have it"));
        }
        let release = format!("ballast rollback {} --release{}", target.argument(), namespace_flag(&target.namespace));
        Ok(terminal::say(
            GOOD,
            &format!("{}: {}. That holds until a new commit arrives, or `{release}`.", source.name(), hold.effect()),
        )?)
    }

    async fn release(
        &self,
        session: &Session,
        target: &Target,
        status: &SourceStatus,
        ends: Vec<String>,
    ) -> Result<(), CliError> {
        if ends.is_empty() {
            let cause = format!("{} has no rollback of its own", target.argument());
            let wider = status.rollbacks().any(|hold| hold.bundle.is_empty());
            return Err(CliError::failed(
                cause,
                if wider { "Release that of its source." } else { "Nothing was changed." },
            ));
        }
        let spec = InterventionSpec { action: InterventionAction::Resume, ends: ends.clone(), ..target.spec() };
        session.intervene(&target.namespace, spec, &self.reason).await?;
        target
            .confirm(session, "the release", self.limit, |it| it.rollbacks().all(|hold| !ends.contains(&hold.name)))
            .await?;
        Ok(terminal::say(PLAIN, &format!("{} is released, and follows {} again.", target.argument(), status.title()))?)
    }

    /// Waits until the rollback of this name, which left the commit `from`, has begun or is Ready.
    async fn follow(&self, session: &Session, source: &dyn Source, from: &str, name: &str) -> Result<Hold, CliError> {
        let (key, mut said) = (SourceKey::of(source), String::new());
        let next =
            format!("`ballast history {}{}` shows what has happened.", key.argument(), namespace_flag(&key.namespace));
        let has_arrived = async |_| {
            let status = session.read_source(&key).await?.and_then(|it| it.status().cloned()).unwrap_or_default();
            let last = status.transitions.iter().rfind(|it| it.intervention == name);
            match (status.holds.iter().find(|hold| hold.name == name), last) {
                (Some(hold), _) if hold.ready || self.no_wait => Ok(Some(hold.clone())),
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
                        terminal::progress(said.trim_end());
                    }
                    Ok(None)
                }
                (None, Some(last)) if last.kind == TransitionKind::RollbackFailed => {
                    Err(CliError::failed(&last.message, &next))
                }
                (None, _) if status.polling_commit != from => Err(CliError::failed(
                    format!("commit {:.7} has arrived, which ends the rollback", status.polling_commit),
                    &next,
                )),
                (None, Some(_)) => Err(CliError::failed("someone has ended the rollback", &next)),
                (None, None) => Ok(None),
            }
        };
        session.confirm("that the rollback is Ready; it stays in force", self.limit.timeout, has_arrived).await
    }
}

async fn bundle_names(session: &Session, source: &dyn Source) -> Result<BTreeSet<String>, CliError> {
    let bundles: Vec<Bundle> = session.list(source.namespace(), &SourceKey::of(source).selector()).await?;
    Ok(bundles.iter().filter(|it| !it.is_deleted()).map(ResourceExt::name_any).collect())
}

fn choose(named: Option<String>, target: &Target, status: &SourceStatus) -> Result<String, CliError> {
    let next = "`ballast history` lists the commits. Name one with --to.";
    match named {
        Some(commit) if commit == status.polling_commit => {
            Err(CliError::failed(format!("{commit:.7} is the newest commit"), next))
        }
        Some(commit) => Ok(commit),
        None => {
            let past = rollback_target(&status.history, target.bundle.as_ref());
            let past = past.map_err(|why| {
                CliError::failed(format!("there is nothing to return {} to: {why}", target.argument()), next)
            })?;
            terminal::progress(format!("Returning to {} {}", past.title(), past.subject).trim_end());
            Ok(past.commit.clone())
        }
    }
}

/// A Git server finds a commit only by its whole hash.
fn full_hash(named: &str, status: &SourceStatus) -> Result<String, CliError> {
    if let Some(past) = status.history.iter().find(|it| it.version == named && !named.is_empty()) {
        return Ok(past.commit.clone());
    }
    let named = &*flags::commit(named)
        .map_err(|hint| CliError::failed(format!("--to {named:?} names no commit"), format!("Please {hint}.")))?;
    let known = status.history.iter().map(|past| past.commit.clone()).find(|commit| commit.starts_with(named));
    let in_checkout =
        || Some(Checkout::around(".".as_ref())?.repository.find_commit_by_prefix(named).ok()?.id().to_string());
    known.or_else(|| (named.len() >= 40).then(|| named.into())).or_else(in_checkout).ok_or_else(|| {
        CliError::failed(
            format!("commit {named} is neither in the history nor in a checkout here"),
            "Give its whole hash.",
        )
    })
}
