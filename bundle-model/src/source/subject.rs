//! What a source's spec asks the agent to follow.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{FleetYaml, Scope, helm_op};
use crate::{
    api::{Source, SourceKind, SourceSpec, keys},
    names,
    remote::{Remote, SpecError, Tip},
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_hours(24 * 365);

/// What to fetch, and what to look for there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub remote: Remote,
    pub scope: Scope,
    /// Of a HelmOp: the options of its one bundle, which name the chart.
    pub chart: Option<FleetYaml>,
}

impl Subject {
    /// The version that a HelmOp which does not poll stays at, until its range changes or a sync is asked for. An edit of
    /// its values must not upgrade it, since a revert would not go back.
    pub fn kept_version(&self, source: &dyn Source) -> Option<String> {
        if let Some(version) = migrated_at(source) {
            return self.chart.is_some().then(|| version.into());
        }
        let status =
            source.status().filter(|it| !source.settings().polls && it.polled_webhook_time == it.last_webhook_time)?;
        (status.range_digest == self.chart.as_ref()?.range_digest()).then(|| status.version.clone())
    }

    pub fn is_git(&self) -> bool {
        self.chart.is_none() && self.remote.repository().is_none()
    }
}

/// What an agent's flags demand of every source.
#[derive(Clone, Copy)]
pub struct Demands {
    pub allow_local: bool,
    pub requires_account: bool,
}

impl Demands {
    /// Returns what to poll, and how often.
    pub fn accept(self, source: &dyn Source) -> Result<(Subject, Duration), SpecError> {
        let settings = source.settings();
        // If fleet.yaml could set the account, whoever can push could choose any account.
        if self.requires_account && settings.service_account.is_empty() {
            return Err(SpecError::NoAccount);
        }
        if settings.verify.is_some_and(|verify| verify.secret_name.is_empty()) {
            return Err(SpecError::NoTrustedKeys);
        }
        if !names::is_short_name(source.name()) {
            return Err(SpecError::LongName);
        }
        let subject = match source.spec() {
            SourceSpec::GitRepo(spec) => Subject {
                remote: Remote::of(spec, self.allow_local)?,
                scope: Scope::new(source.name(), spec),
                chart: None,
            },
            SourceSpec::HelmOp(spec) => helm_op::subject(source.name(), spec)?,
        };
        Ok((subject, polling_interval(settings.polling_interval)?))
    }
}

/// How long to wait between polls, or between attempts. As in Fleet, zero means the default.
pub fn polling_interval(text: &str) -> Result<Duration, SpecError> {
    match humantime::parse_duration(text) {
        _ if text.is_empty() => Ok(DEFAULT_INTERVAL),
        Ok(Duration::ZERO) => Ok(DEFAULT_INTERVAL),
        Ok(interval) => Ok(interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)),
        Err(_) => Err(SpecError::BadInterval(text.into())),
    }
}

/// What Fleet had deployed, until that has been synced once. A bundle that a later commit leaves alone then keeps the
/// objects that Fleet rendered. The UID keeps a copy of the source, as from a backup, from going back there.
fn migrated_at(source: &dyn Source) -> Option<&str> {
    let is_new = source.status().is_none_or(|status| status.commit.is_empty());
    let (uid, version) = source.metadata().annotations.as_ref()?.get(keys::MIGRATED_AT)?.split_once('/')?;
    (is_new && source.metadata().uid.as_deref() == Some(uid)).then_some(version)
}

/// The commit that a source stays at, if polling is off and its spec and last webhook have been acted on.
pub fn frozen_tip(source: &dyn Source) -> Option<Tip> {
    if let Some(commit) = migrated_at(source).filter(|_| source.kind() == SourceKind::GitRepo) {
        return Some(Tip::new(commit, ""));
    }
    let status = source.status().filter(|_| !source.settings().polls)?;
    let is_settled =
        Some(status.polled_generation) == source.generation() && status.polled_webhook_time == status.last_webhook_time;
    let tag = if source.kind() == SourceKind::HelmOp { &status.version } else { &status.tag };
    (is_settled && !status.polling_commit.is_empty()).then(|| Tip::new(&status.polling_commit, tag))
}
