//! Whether a commit is ready, in progress or failed. Only the source is read, so statuses of two commits are
//! never mixed.

use std::time::Duration;

use crate::{
    api::{
        BundleState, ConditionType, ModifiedStatus, NonReadyResource, NonReadyStatus, Outcome, PastCommit, Source,
        SourceStatus,
    },
    cause::Reason,
    source::Reference,
    text::count,
};

/// Long enough for the agent's first few retries, and for drift correction.
const RETRIES: Duration = Duration::from_secs(5);
/// While other bundles are on their way, one may yet bring the kind or the webhook that a failed one lacks.
const OTHERS: Duration = Duration::from_mins(1);

const UNFETCHED: &str = "waiting for the agent to fetch";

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
    /// The source's `lastWebhookTime` when the wait began.
    pub since: &'a str,
    /// Whether the source's `status.commit` contains it.
    pub ancestry: Ancestry,
}

/// Whether one commit has another in its history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ancestry {
    Contains,
    Lacks,
    /// No history with both commits is at hand.
    #[default]
    Unknown,
}

impl CommitProgress {
    /// Without a `wanted` commit, the newest is followed.
    pub fn of(source: &dyn Source, wanted: Option<Wanted<'_>>) -> Self {
        if source.is_deleted() {
            return Self::failed(&format!("the {} is being deleted", source.kind()), Duration::ZERO);
        }
        let Some(status) = answered_status(source) else { return Self::underway(UNFETCHED) };
        let is_wanted = |commit: &str| wanted.is_none_or(|wanted| commit.starts_with(wanted.commit));
        let is_whole = status.summary.ready == status.summary.desired_ready;
        let is_contained = wanted.is_some_and(|wanted| wanted.ancestry == Ancestry::Contains);
        let head = status.history.first().filter(|head| is_contained || is_wanted(&head.commit));
        let has_arrived = wanted.is_some() && is_whole && head.is_some_and(|head| head.outcome == Outcome::Ready);
        let rollback = status.rollbacks().next().filter(|_| is_contained || is_wanted(&status.commit));
        if let Some(rollback) = rollback {
            // A commit that has just been pushed ends the rollback, once it is fetched.
            let cause = format!("{} is not deployed, since {}", status.title(), rollback.sentence());
            return Self { needs_fetch: wanted.is_none() && source.settings().polls, ..Self::failed(&cause, RETRIES) };
        }
        match (status.source_fault(), wanted) {
            (Some(_), _) if has_arrived => Self::ready(source, status),
            (Some(cause), Some(_)) if ConditionType::Accepted.false_message(&status.conditions).is_none() => {
                Self::failed(cause, OTHERS)
            }
            (Some(cause), _) => Self::failed(cause, Duration::ZERO),
            (None, _) if status.commit.is_empty() => Self::before_first_commit(status),
            (None, Some(wanted)) if !is_wanted(&status.commit) => Self::elsewhere(source, status, wanted),
            (None, _) if status.is_ready() => Self::ready(source, status),
            (None, _) => Self::deploying(source, status),
        }
    }

    /// The same, as far as the fetch.
    pub fn of_fetch(source: &dyn Source) -> Self {
        match answered_status(source).filter(|status| !status.commit.is_empty()) {
            Some(status) if status.source_fault().is_none() && status.polling_commit == status.commit => {
                Self::ending(Ok(format!("fetched {}", status.title())), Duration::ZERO)
            }
            _ => Self::of(source, None),
        }
    }

    fn before_first_commit(status: &SourceStatus) -> Self {
        match status.polling_commit.as_str() {
            "" => Self::underway(UNFETCHED),
            commit => Self::underway(&format!("waiting for the agent to read commit {commit:.7}")),
        }
    }

    fn ready(source: &dyn Source, status: &SourceStatus) -> Self {
        let note = source.note().map(|note| format!("; {note}")).unwrap_or_default();
        Self::ending(Ok(format!("{} is ready{note}", status.title())), Duration::ZERO)
    }

    /// The progress of a commit other than the agent's current one. The branch may have been reset to it, or the tag
    /// moved, so an outcome is sure only after a new fetch has found another commit.
    fn elsewhere(source: &dyn Source, status: &SourceStatus, wanted: Wanted<'_>) -> Self {
        let is_fresh = status.last_webhook_time != wanted.since && status.polling_commit == status.commit;
        let past = status.history.iter().find(|past| past.commit.starts_with(wanted.commit));
        let is_contained = wanted.ancestry == Ancestry::Contains;
        // That fetch may never come, and a branch is seldom reset to a commit that the agent has not seen.
        let patience = match past {
            _ if is_fresh => Duration::ZERO,
            Some(_) => OTHERS,
            None => RETRIES,
        };
        let progress = match past {
            Some(past) if is_contained && past.outcome == Outcome::Ready => Self::superseded(status, past, patience),
            _ if is_contained => Self::contained(source, status, wanted, patience),
            _ if !source.settings().revision.is_empty() => return Self::pinned(source, status, wanted, is_fresh),
            Some(past) if is_fresh => Self::superseded(status, past, Duration::ZERO),
            Some(_) => Self::underway(&format!(
                "the agent has moved on to commit {:.7}; waiting for its next fetch",
                status.commit
            )),
            None => return Self::unseen(source, status, wanted),
        };
        // Where polling is off, a fetch releases new commits, so a wait must not start one.
        Self { needs_fetch: !is_fresh && source.settings().polls, ..progress }
    }

    /// The agent's commit contains the wanted one, and so stands for it. An outcome must last for at least `patience`.
    fn contained(source: &dyn Source, status: &SourceStatus, wanted: Wanted<'_>, patience: Duration) -> Self {
        if status.is_ready() {
            let news = format!("commit {:.7} is ready, and contains {:.7}", status.commit, wanted.commit);
            return Self::ending(Ok(news), patience);
        }
        let progress = Self::deploying(source, status);
        let blame = |cause| format!("commit {:.7}, which contains {:.7}: {cause}", status.commit, wanted.commit);
        let ending =
            progress.ending.map(|it| Ending { outcome: it.outcome.map_err(blame), after: it.after.max(patience) });
        Self { ending, ..progress }
    }

    fn pinned(source: &dyn Source, status: &SourceStatus, wanted: Wanted<'_>, is_fresh: bool) -> Self {
        let revision = source.settings().revision;
        let is_hash = revision.starts_with("sha256:")
            || Reference::Revision(revision.into()).hash().is_some_and(|hash| status.commit.starts_with(&hash));
        let pin = if is_hash { String::new() } else { format!("{revision}, which is ") };
        let cause = format!(
            "the GitRepo is pinned to {pin}commit {:.7}, so it does not deploy {:.7}",
            status.commit, wanted.commit
        );
        let needs_fetch = !is_hash && !is_fresh && source.settings().polls;
        Self { needs_fetch, ..Self::failed(&cause, if needs_fetch { OTHERS } else { Duration::ZERO }) }
    }

    fn unseen(source: &dyn Source, status: &SourceStatus, wanted: Wanted<'_>) -> Self {
        let hint = match wanted.ancestry {
            _ if !source.settings().polls => ", and does not poll; `ballast sync` makes it fetch",
            Ancestry::Unknown => "; only a checkout with both commits can tell whether that contains it",
            _ => "",
        };
        Self::underway(&format!("waiting for commit {:.7}; the agent is at {:.7}{hint}", wanted.commit, status.commit))
    }

    /// The outcome of a commit that the agent has moved on from.
    fn superseded(status: &SourceStatus, past: &PastCommit, patience: Duration) -> Self {
        let (wanted, now_at) = (&past.commit, format!("{:.7}", status.commit));
        let outcome = match past.outcome {
            Outcome::Ready => Ok(format!("commit {wanted:.7} was ready, and {now_at} has followed it")),
            Outcome::Failed => {
                Err(format!("commit {wanted:.7} failed, and {now_at} has followed it: {}", past.message))
            }
            _ => Err(format!("commit {now_at} replaced {wanted:.7} before that was ready")),
        };
        Self::ending(outcome, patience)
    }

    fn deploying(source: &dyn Source, status: &SourceStatus) -> Self {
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

        let is_gated = ConditionType::Ready.find(&status.conditions).is_some_and(|it| it.cause().reason.is_of_gate());
        let awaited = listed.iter().min_by_key(is_dependent);
        let detail = match (&trouble, awaited) {
            (Some(trouble), _) => trouble.clone(),
            _ if source.settings().paused => format!("the {} is paused", source.kind()),
            _ if is_gated => status.display.message.clone(),
            (None, Some(bundle)) => describe(bundle),
            (None, None) => status.display.message.clone(),
        };
        let is_current = status.polling_commit.is_empty() || status.polling_commit == status.commit;
        let title = if is_current { status.title() } else { format!("commit {:.7}", status.polling_commit) };
        let news = format!("{title}: {}/{} ready; {detail}", summary.ready, summary.desired_ready);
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
fn answered_status(source: &dyn Source) -> Option<&SourceStatus> {
    let status = source.status().filter(|status| Some(status.observed_generation) == source.generation())?;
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
