//! `ballast wait`, and the same wait for `add`, `sync` and `resume`.

use std::{path::Path, sync::Arc, time::Duration};

use bundle_model::{
    api::{ConditionType, Source, SourceKind, SourceSpec},
    explain::{Ancestry, CommitProgress, Ending, LeaseState, State, Wanted},
    text::some_of,
};
use clap::Args;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    OperationError,
    agent_status::WithAgent,
    checkout::Checkout,
    connection::Session,
    status::{self, Detail},
    terminal::{self, GOOD, Output},
};
use crate::{
    flags::{self, SourceName},
    operations::liveness::{AGENT_CHECK_AFTER, AgentWatch, silent_clusters},
    query::{AnySource, SourceKey},
    runtime::client::Key,
};

/// The least time between two lines of progress.
const SPACING: Duration = Duration::from_millis(500);

/// Why a wait did not succeed.
enum Failure {
    Failed(String),
    TimedOut(String),
    /// The status says that it did, but no agent was seen alive.
    Unconfirmed {
        news: String,
        why: String,
    },
}

#[derive(Args)]
pub struct Arguments {
    /// The GitRepo or HelmOp. If both have this name, helmop/NAME is the latter
    #[arg(value_parser = flags::source)]
    name: SourceName,
    /// The commit: at least 7 digits of its hash or of an artifact's digest, or a name such as HEAD [default: the newest that the agent knows]
    #[arg(long, value_name = "SHA", value_parser = flags::commit)]
    commit: Option<String>,
    #[command(flatten)]
    limit: Timeout,
    #[command(flatten)]
    output: Output,
}

#[derive(Args, Clone, Copy)]
pub struct Timeout {
    /// Give up after this long
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = flags::duration)]
    pub timeout: Duration,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let found = session.source(&self.name).await?;
        let (key, since) = (SourceKey::of(&*found), found.status().cloned().unwrap_or_default().last_webhook_time);
        let wanted = self.commit.as_deref().map(|commit| Wanted { commit, since: &since, ancestry: Ancestry::Unknown });
        let follower = Follower { session, source: &key, limit: self.limit, output: self.output };
        follower.until_ready(wanted).await
    }
}

pub struct Follower<'a> {
    pub session: &'a Session,
    pub source: &'a SourceKey,
    pub limit: Timeout,
    pub output: Output,
}

impl Follower<'_> {
    pub async fn until_fetched(&self) -> Result<(), OperationError> {
        self.report(self.watch(async |source| CommitProgress::of_fetch(&**source)).await).await
    }

    pub async fn until_ready(&self, wanted: Option<Wanted<'_>>) -> Result<(), OperationError> {
        let start = Instant::now();
        let mut history = History { checkout: wanted.and_then(|_| Checkout::around(Path::new("."))), last: None };
        let judge = async |source: &AnySource| {
            let Some(wanted) = wanted else { return CommitProgress::of(&**source, None) };
            let ancestry = history.ancestry(&**source, wanted.commit, start + self.limit.timeout).await;
            CommitProgress::of(&**source, Some(Wanted { ancestry, ..wanted }))
        };
        let mut outcome = self.watch(judge).await;
        if let Ok(news) = &outcome {
            let left = self.limit.timeout.saturating_sub(start.elapsed());
            let silent = silent_clusters(self.session, self.source, left).await?;
            if !silent.is_empty() {
                let why = format!("There was no heartbeat from {}; see the agent there.", some_of(silent, ", "));
                outcome = Err(Failure::Unconfirmed { news: news.clone(), why });
            }
        }
        self.report(outcome).await
    }

    async fn report(&self, outcome: Result<String, Failure>) -> Result<(), OperationError> {
        let needs_tree = outcome.is_err() || self.output.format.is_some();
        let tree = if needs_tree { self.session.tree_of(self.source).await } else { None };
        if self.output.format.is_some() {
            let agent = self.session.agent().await;
            self.output.print(&tree.as_ref().map(|data| WithAgent { data, agent: &agent }), |_| {})?;
        }
        let (Key { namespace, name }, argument) = (&self.source.key, self.source.argument());
        match outcome {
            Ok(news) if self.output.format.is_none() => Ok(terminal::say(GOOD, &format!("{name}: {news}"))?),
            Ok(_) => Ok(()),
            Err(Failure::Unconfirmed { news, why }) => {
                Err(OperationError::failed(format!("no agent has confirmed the last report: {news}"), why))
            }
            Err(ref failure @ (Failure::Failed(ref cause) | Failure::TimedOut(ref cause))) => {
                let is_late = matches!(failure, Failure::TimedOut(_));
                let is_stalled = tree.as_ref().is_some_and(|tree| tree.state == State::Stalled);
                let is_paused = tree.as_ref().is_some_and(|tree| tree.paused);
                let is_pinned = tree.as_ref().is_some_and(|tree| !tree.revision.is_empty());
                let has_no_commit = tree.as_ref().is_some_and(|tree| is_stalled && tree.children.is_empty());
                if let Some(tree) = tree.filter(|tree| tree.state != State::Ready && !is_stalled) {
                    terminal::aside(|page| status::draw(page, &[tree], Detail::Troubles));
                }
                let no_agent = if is_late { self.session.why_no_agent().await } else { self.agent_warning().await };
                let next = match no_agent {
                    Some(why) => why,
                    None if is_late && is_paused => {
                        format!("Nothing is deployed until `ballast resume {argument} -n {namespace}`.")
                    }
                    None if is_late => "The agent carries on. Wait longer with `ballast wait` and --timeout.".into(),
                    None if has_no_commit && self.source.kind == SourceKind::GitRepo => {
                        format!("Fix it with `ballast add` again, or `ballast remove {name} -n {namespace}`.")
                    }
                    None if is_pinned => format!(
                        "Change its spec.revision, or follow its branch with `kubectl patch gitrepo {name} -n {namespace} --type=merge -p '{{\"spec\":{{\"revision\":null}}}}'`."
                    ),
                    None => format!("Fix the cause; `ballast status {name} -n {namespace}` shows whether it stands."),
                };
                Err(OperationError::failed(cause, next))
            }
        }
    }

    async fn agent_warning(&self) -> Option<String> {
        Some(self.session.agent().await.warning).filter(|it| !it.is_empty()).map(|it| format!("Also, {it}."))
    }

    /// A success counts if it arrives during the wait, since only an agent can have written it. One
    /// that was there from the start counts once an agent has been seen alive.
    async fn watch(&self, mut judge: impl AsyncFnMut(&AnySource) -> CommitProgress) -> Result<String, Failure> {
        let cache = self.session.watch_source(self.source);
        let (changed, start) = (Arc::new(Notify::new()), Instant::now());
        cache.notify(&changed);
        cache.listed().await.map_err(Failure::Failed)?;
        // The outcome that the status has shown without a break, and since when.
        let mut ending_since: Option<(Result<String, String>, Instant)> = None;
        let (mut last_printed, mut has_asked) = (String::new(), false);
        let (mut has_called, mut has_seen_other, mut first_call) = (false, false, None);
        let mut agent = AgentWatch::new(self.session);
        loop {
            let source = cache
                .get(self.source)
                .ok_or_else(|| Failure::Failed(format!("the {} has been deleted", self.source.kind)))?;
            let CommitProgress { news, ending, needs_fetch } = judge(&source).await;
            if needs_fetch
                && !std::mem::replace(&mut has_called, true)
                && self.session.call_for_fetch(self.source).await.is_err()
            {
                terminal::warn("you may not ask for a fetch, so this waits for a webhook or `ballast sync`");
            }
            ending_since
                .take_if(|(outcome, _)| ending.as_ref().is_none_or(|ending| ending.outcome.is_ok() != outcome.is_ok()));
            let is_late = start.elapsed() >= self.limit.timeout;
            let is_success = ending.as_ref().is_some_and(|ending| ending.outcome.is_ok());
            let answered_call = source.status().map(|status| status.tried_webhook_time.clone());
            has_seen_other |= !is_success || *first_call.get_or_insert_with(|| answered_call.clone()) != answered_call;
            if is_success && !has_seen_other {
                agent.refresh().await;
            }

            if is_success && !has_seen_other && !agent.liveness.is_alive() {
                if agent.gives_up(is_late) {
                    return Err(Failure::Unconfirmed { news, why: agent.explain() });
                }
                // With no Lease to read, an answered fetch shows life. Where polling is off, a fetch is a release.
                let has_no_lease = matches!(agent.liveness.latest.lease, LeaseState::Missing | LeaseState::Unknown);
                if has_no_lease && source.settings().polls && !std::mem::replace(&mut has_called, true) {
                    // A refusal leaves the wait unconfirmed, and that error names the right that is missing.
                    let _ = self.session.call_for_fetch(self.source).await;
                }
            } else if let Some(Ending { outcome, after }) = ending
                && (ending_since.get_or_insert_with(|| (outcome.clone(), Instant::now())).1.elapsed() >= after
                    || is_late)
            {
                let notes =
                    source.status().and_then(|status| ConditionType::Supported.false_message(&status.conditions));
                notes.filter(|_| outcome.is_ok()).iter().for_each(|notes| terminal::warn(notes));
                return outcome.map_err(Failure::Failed);
            } else if is_late {
                let waited = humantime::format_duration(self.limit.timeout);
                return Err(Failure::TimedOut(format!("timed out after {waited}: {news}")));
            } else if news != last_printed {
                terminal::progress(&news);
                last_printed = news;
                sleep(SPACING).await;
            }
            if start.elapsed() > AGENT_CHECK_AFTER && !std::mem::replace(&mut has_asked, true) {
                self.session.warn_of_no_agent().await;
            }
            let _ = timeout(SPACING, changed.notified()).await;
        }
    }
}

/// Tells from the caller's checkout whether the agent's commit contains the wanted one.
struct History {
    checkout: Option<Checkout>,
    /// The answer for the commit that was last asked about.
    last: Option<(String, Ancestry)>,
}

impl History {
    async fn ancestry(&mut self, source: &dyn Source, wanted: &str, deadline: Instant) -> Ancestry {
        let SourceSpec::GitRepo(spec) = source.spec() else { return Ancestry::Unknown };
        let commit = source.status().map_or("", |status| &status.commit);
        match (&mut self.checkout, &self.last) {
            (_, Some((known, ancestry))) if known == commit => *ancestry,
            (Some(checkout), _) if !commit.is_empty() && !commit.starts_with(wanted) && !spec.is_oci() => {
                let ancestry = timeout_at(deadline, checkout.ancestry(&spec.repo, commit, wanted)).await;
                self.last.insert((commit.into(), ancestry.unwrap_or_default())).1
            }
            _ => Ancestry::Unknown,
        }
    }
}
