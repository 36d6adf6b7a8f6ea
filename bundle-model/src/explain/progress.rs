//! Whether a commit is ready, in progress or failed. Only the GitRepo is read, so statuses of two commits are
//! never mixed.

use std::time::Duration;

use crate::{
    api::{
        BundleState, ConditionType, GitRepo, GitRepoStatus, ModifiedStatus, NonReadyResource, NonReadyStatus, Outcome,
    },
    cause::Reason,
    text::count,
};

/// Long enough for the agent's first few retries, and for drift correction.
const RETRIES: Duration = Duration::from_secs(5);
/// While other bundles are on their way, one may yet bring the kind or the webhook that a failed one lacks.
const OTHERS: Duration = Duration::from_mins(1);

#[derive(Debug, PartialEq, Eq)]
pub struct CommitProgress {
    /// Where things stand, in one line.
    pub news: String,
    pub ending: Option<Ending>,
    /// The outcome is unknown until the agent fetches again.
    pub needs_fetch: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Result<String, String>,
    /// How long the outcome must last before the wait ends with it.
    pub after: Duration,
}

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// A hash, or the start of one.
    pub commit: &'a str,
    /// The GitRepo's `lastWebhookTime` when the wait began.
    pub since: &'a str,
}

impl CommitProgress {
    /// Without a `wanted` commit, the newest is followed.
    pub fn of(repo: &GitRepo, wanted: Option<Wanted<'_>>) -> Self {
        if repo.metadata.deletion_timestamp.is_some() {
            return Self::failed("the GitRepo is being deleted", Duration::ZERO);
        }
        let Some(status) = answered_status(repo) else { return Self::underway("waiting for the agent to fetch") };
        let is_wanted = |commit: &str| wanted.is_none_or(|wanted| commit.starts_with(wanted.commit));
        let is_whole = status.summary.ready == status.summary.desired_ready;
        let head = status.history.first().filter(|head| is_wanted(&head.commit));
        let has_arrived = wanted.is_some() && is_whole && head.is_some_and(|head| head.outcome == Outcome::Ready);
        match (status.source_fault(), wanted) {
            (Some(_), _) if has_arrived => Self::ready(status),
            (Some(cause), Some(_)) if ConditionType::Accepted.false_message(&status.conditions).is_none() => {
                Self::failed(cause, OTHERS)
            }
            (Some(cause), _) => Self::failed(cause, Duration::ZERO),
            (None, Some(wanted)) if !is_wanted(&status.commit) => Self::elsewhere(repo, status, wanted),
            (None, _) if status.is_ready() => Self::ready(status),
            (None, _) => Self::deploying(repo, status),
        }
    }

    /// The same, as far as the fetch.
    pub fn of_fetch(repo: &GitRepo) -> Self {
        match answered_status(repo) {
            Some(status) if status.source_fault().is_none() && status.polling_commit == status.commit => {
                Self::ending(Ok(format!("fetched commit {:.7}", status.commit)), Duration::ZERO)
            }
            _ => Self::of(repo, None),
        }
    }

    fn ready(status: &GitRepoStatus) -> Self {
        Self::ending(Ok(format!("commit {:.7} is ready", status.commit)), Duration::ZERO)
    }

    /// The progress of a commit other than the agent's current one. The branch may have been reset to it, so its past
    /// outcome counts only after a new fetch has found another commit.
    fn elsewhere(repo: &GitRepo, status: &GitRepoStatus, Wanted { commit: wanted, since }: Wanted<'_>) -> Self {
        let now_at = format!("{:.7}", status.commit);
        let Some(past) = status.history.iter().find(|past| past.commit.starts_with(wanted)) else {
            let hint =
                if repo.spec.disable_polling { ", and does not poll; `ballast sync` makes it fetch" } else { "" };
            return Self::underway(&format!("waiting for commit {wanted:.7}; the agent is at {now_at}{hint}"));
        };
        if status.last_webhook_time == since || status.polling_commit != status.commit {
            let waiting =
                Self::underway(&format!("the agent has moved on to commit {now_at}; waiting for its next fetch"));
            // Where polling is off, a fetch releases new commits, so a wait must not start one.
            return Self { needs_fetch: !repo.spec.disable_polling, ..waiting };
        }
        let outcome = match past.outcome {
            Outcome::Ready => Ok(format!("commit {wanted:.7} was ready, and {now_at} has followed it")),
            Outcome::Failed => {
                Err(format!("commit {wanted:.7} failed, and {now_at} has followed it: {}", past.message))
            }
            _ => Err(format!("commit {now_at} replaced {wanted:.7} before that was ready")),
        };
        Self::ending(outcome, Duration::ZERO)
    }

    fn deploying(repo: &GitRepo, status: &GitRepoStatus) -> Self {
        let (summary, listed) = (&status.summary, &status.summary.non_ready_resources);
        let is_moving = |bundle: &NonReadyResource| match bundle.bundle_state {
            Some(BundleState::NotReady) => bundle.non_ready_status.iter().all(|object| !object.summary.error),
            Some(BundleState::Modified) => bundle.modified_status.iter().all(|object| object.delete),
            _ => false,
        };
        // A bundle that waits for a dependency makes no progress by itself.
        let is_dependent = |bundle: &&NonReadyResource| bundle.reason == Reason::DependencyNotReady.name();
        let is_busy = summary.wait_applied + summary.pending > count(listed.iter().filter(is_dependent).count())
            || listed.iter().any(is_moving)
            || summary.desired_ready - summary.ready > count(listed.len());
        let is_drifted =
            |bundle: &&NonReadyResource| bundle.bundle_state == Some(BundleState::Modified) && !is_moving(bundle);
        let drift = listed.iter().find(is_drifted).filter(|_| !is_busy);
        let trouble = Some(status.failure.clone()).filter(|cause| !cause.is_empty()).or_else(|| drift.map(describe));

        let awaited = listed.iter().min_by_key(is_dependent);
        let detail = match (&trouble, awaited) {
            (Some(trouble), _) => trouble.clone(),
            _ if repo.spec.paused => "the GitRepo is paused".into(),
            (None, Some(bundle)) => describe(bundle),
            (None, None) => status.display.message.clone(),
        };
        let news =
            format!("commit {:.7}: {}/{} ready; {detail}", status.polling_commit, summary.ready, summary.desired_ready);
        let after = if is_busy { OTHERS } else { RETRIES };
        Self { news, needs_fetch: false, ending: trouble.map(|cause| Ending { outcome: Err(cause), after }) }
    }

    fn underway(news: &str) -> Self {
        Self { news: news.into(), ending: None, needs_fetch: false }
    }

    fn failed(cause: &str, after: Duration) -> Self {
        Self::ending(Err(cause.into()), after)
    }

    fn ending(outcome: Result<String, String>, after: Duration) -> Self {
        let (Ok(news) | Err(news)) = outcome.clone();
        Self { news, ending: Some(Ending { outcome, after }), needs_fetch: false }
    }
}

/// The status, once the agent has acted on this spec and on the last call for a fetch.
fn answered_status(repo: &GitRepo) -> Option<&GitRepoStatus> {
    let status = repo.status.as_ref().filter(|status| Some(status.observed_generation) == repo.metadata.generation)?;
    let is_invalid = ConditionType::Accepted.false_message(&status.conditions).is_some();
    (is_invalid || status.tried_webhook_time == status.last_webhook_time).then_some(status)
}

fn describe(bundle: &NonReadyResource) -> String {
    let unready = bundle.non_ready_status.iter().map(NonReadyStatus::plainly);
    let modified = bundle.modified_status.iter().map(ModifiedStatus::plainly);
    let mut causes = [bundle.message.clone()].into_iter().chain(unready).chain(modified);
    match (causes.find(|cause| !cause.is_empty()), bundle.bundle_state) {
        (Some(cause), _) => format!("bundle {}: {cause}", bundle.name),
        (None, Some(BundleState::OutOfSync)) => format!("bundle {} is paused, or waits for its turn", bundle.name),
        (None, _) => format!("bundle {} is being applied", bundle.name),
    }
}
