//! Adds to a source's `transitions` what is new since its last status.
//!
//! They are written with that status, over exactly the one before. So each is recorded once, whatever becomes of the agent.

use std::collections::BTreeSet;

use itertools::Itertools;
use kube_core::ResourceExt;

use super::state_of;
use crate::{
    api::{
        Bundle, BundleDeployment, BundleState, Gate, GateReason, Hold, Intervention, InterventionAction, Outcome,
        PastCommit, RolloutAction, RolloutCommand, Source, SourceStatus, Transition, TransitionKind as Kind, keys,
    },
    digest::sha256_hex,
    interventions::Interventions,
    source::SyncReport,
    text::{MAX_LISTED, clip, count},
};

/// How many of the latest transitions are kept.
const MAX_RECENT: usize = 30;
/// How many older ones are kept too, of those that a person caused.
const MAX_ATTRIBUTED: usize = 20;
/// How many commands to Rollouts, and how many gates of one commit, are followed at once.
const MAX_FOLLOWED: usize = 100;
const MAX_MESSAGE: usize = 512;

pub struct Journal<'a> {
    pub source: &'a dyn Source,
    pub previous: &'a SourceStatus,
    pub report: Option<&'a SyncReport>,
    pub interventions: &'a Interventions<'a>,
    pub bundles: &'a [&'a Bundle],
    pub deployments: &'a [&'a BundleDeployment],
}

/// Whether a status has told of an approval, a request, or a rollback that failed.
pub fn is_announced(status: &SourceStatus, intervention: &Intervention) -> bool {
    status.announced.contains(&key(&intervention.name_any()))
}

fn key(text: &str) -> String {
    format!("{:.12}", sha256_hex(text))
}

fn news(kind: Kind, message: impl AsRef<str>) -> Transition {
    Transition { kind, message: clip(message.as_ref(), MAX_MESSAGE), ..Transition::default() }
}

impl Transition {
    fn about(self, commit: &PastCommit) -> Self {
        let PastCommit { commit, version, subject, author, .. } = commit.clone();
        Self { commit, version, subject, author, ..self }
    }

    fn asked_in(self, intervention: &Intervention) -> Self {
        Self { by: intervention.by(), reason: intervention.reason(), intervention: intervention.name_any(), ..self }
    }

    fn within<'a>(self, deployments: impl IntoIterator<Item = &'a BundleDeployment>) -> Self {
        let clusters: BTreeSet<&str> = deployments.into_iter().map(|it| it.label(keys::CLUSTER)).collect();
        Self {
            cluster_count: count(clusters.len()),
            clusters: clusters.into_iter().take(MAX_LISTED).map_into().collect(),
            ..self
        }
    }
}

impl Journal<'_> {
    pub fn record(&self, status: &mut SourceStatus) {
        let head = status.history.first().cloned().unwrap_or_default();
        let attempt = |past: &PastCommit| (past.commit.clone(), past.started_at.clone());
        let before = self.previous.history.first();
        let is_new = before.map(attempt) != status.history.first().map(attempt);

        let mut all = self.of_fetch(status).into_iter().chain(self.of_ended_holds(status)).collect_vec();
        if is_new {
            let replaced = before.filter(|it| it.outcome == Outcome::Progressing);
            let superseded = news(Kind::Superseded, format!("{} came before it was ready", head.title()));
            all.extend(replaced.map(|it| superseded.about(it)));
            all.push(news(Kind::Started, format!("{} is being deployed", head.title())).within(self.all()));
        }
        let (lasting, gates) = (self.of_interventions().chain(self.of_commands()), self.of_gates(status, &head));
        // A gate is told of once for each commit, though it may close again.
        let prefix = format!("{:.6}-", key(&format!("{:?}", attempt(&head))));
        let gates = gates.map(|(key, transition)| (format!("{prefix}{key}"), transition));
        let told = self.previous.announced.iter().filter(|it| it.starts_with(&prefix)).cloned().collect_vec();
        let gates =
            gates.filter(|_| told.len() < MAX_FOLLOWED).sorted_by_key(|(_, it)| it.kind != Kind::AwaitingApproval);
        let mut announced = BTreeSet::from_iter(told);
        for (key, transition) in lasting.chain(gates) {
            let is_told = self.previous.announced.contains(&key);
            all.extend((announced.insert(key) && !is_told).then_some(transition));
        }
        status.announced = announced.into_iter().collect();
        all.extend(self.of_outcome(status, before.filter(|_| !is_new)));
        all.extend(self.of_new_holds(status));

        for transition in self.condensed(&all) {
            let transition = if transition.commit.is_empty() { transition.about(&head) } else { transition };
            let sequence = status.transitions.last().map_or(0, |last| last.sequence).saturating_add(1);
            status.transitions.push(Transition { sequence, time: self.interventions.now, ..transition });
        }
        let recent = status.transitions.split_off(status.transitions.len().saturating_sub(MAX_RECENT));
        let attributed = status.transitions.drain(..).filter(|it| !it.by.is_empty()).tail(MAX_ATTRIBUTED);
        status.transitions = attributed.chain(recent).collect();
    }

    /// Many bundles reach an approval together, and are approved together. One transition for each would crowd out the rest.
    fn condensed(&self, all: &[Transition]) -> Vec<Transition> {
        let is_asked = self.last_of(&[Kind::AwaitingApproval, Kind::Approved, Kind::Started])
            == Some(Kind::AwaitingApproval)
            && all.iter().all(|it| ![Kind::Approved, Kind::Started].contains(&it.kind));
        let runs = all.chunk_by(|one, next| {
            [Kind::AwaitingApproval, Kind::Approved].contains(&one.kind)
                && (one.kind, &one.by, &one.reason) == (next.kind, &next.by, &next.reason)
        });
        let firsts =
            runs.filter_map(<[_]>::split_first).filter(|(it, _)| !is_asked || it.kind != Kind::AwaitingApproval);
        let merged = firsts.map(|(first, others)| match others.len() {
            0 => first.clone(),
            more => Transition { message: format!("{}; the same for {more} more", first.message), ..first.clone() },
        });
        merged.collect()
    }

    fn all(&self) -> impl Iterator<Item = &BundleDeployment> {
        self.deployments.iter().copied()
    }

    fn of_bundle(&self, bundle: &str) -> impl Iterator<Item = &BundleDeployment> {
        self.all().filter(move |it| bundle.is_empty() || it.name_any() == bundle)
    }

    fn failing(&self) -> impl Iterator<Item = &BundleDeployment> {
        let has_failed_object =
            |it: &BundleDeployment| it.current_status().is_some_and(|it| it.failed_object().is_some());
        self.all().filter(move |it| state_of(it) == BundleState::ErrApplied || has_failed_object(it))
    }

    /// The latest transition that is of one of some kinds.
    fn last_of(&self, kinds: &[Kind]) -> Option<Kind> {
        self.previous.transitions.iter().map(|it| it.kind).rfind(|kind| kinds.contains(kind))
    }

    fn of_fetch(&self, status: &SourceStatus) -> Option<Transition> {
        let has_failed = self.last_of(&[Kind::FetchFailed, Kind::FetchRestored]) == Some(Kind::FetchFailed);
        match (self.report?, status.source_fault()) {
            (_, Some(cause)) if !has_failed => Some(news(Kind::FetchFailed, cause)),
            (SyncReport::Done { fresh_since: Some(_), .. }, None) if has_failed => {
                Some(news(Kind::FetchRestored, "the fetch succeeds again"))
            }
            _ => None,
        }
    }

    /// `before` is the same commit's entry in the previous status.
    fn of_outcome(&self, status: &SourceStatus, before: Option<&PastCommit>) -> Option<Transition> {
        let head = status.history.first()?;
        let is_degraded = self.last_of(&[Kind::Degraded, Kind::Recovered, Kind::Started]) == Some(Kind::Degraded);
        let is_about_it = status.polling_commit == head.commit && status.source_fault().is_none();
        let (kind, message) = match head.outcome {
            Outcome::Ready if before.is_some_and(|it| it.outcome == Outcome::Ready) => match &status.failure {
                _ if !is_about_it || !head.rolled_back_to.is_empty() => return None,
                cause if !cause.is_empty() && !is_degraded => {
                    (Kind::Degraded, format!("it was ready, and has failed: {cause}"))
                }
                _ if is_degraded && status.is_ready() => (Kind::Recovered, "it is ready again".into()),
                _ => return None,
            },
            _ if before.is_some_and(|it| it.outcome == head.outcome) => return None,
            Outcome::Ready => (Kind::Ready, format!("{} is ready", head.title())),
            Outcome::Failed => (Kind::Failed, format!("{} failed: {}", head.title(), status.failure)),
            Outcome::Progressing | Outcome::Superseded => return None,
        };
        let transition = news(kind, message);
        Some(if status.failure.is_empty() { transition.within(self.all()) } else { transition.within(self.failing()) })
    }

    /// A pause is told of when it is asked for, and not here.
    fn of_gates(
        &self,
        status: &SourceStatus,
        head: &PastCommit,
    ) -> impl Iterator<Item = (String, Transition)> + use<'_> {
        // While the Bundles of the next commit are being written, their gates are not this one's.
        let is_under_way = head.rolled_back_to.is_empty()
            && status.polling_commit == head.commit
            && self.bundles.iter().any(|it| it.status.as_ref().is_some_and(|status| !status.gates.is_empty()))
            && status.bundles_digest == Bundle::digest_of(self.bundles.iter().copied());
        let current = self.bundles.iter().filter(move |it| is_under_way && it.is_propagated());
        let gates =
            current.flat_map(|bundle| bundle.status.iter().flat_map(|it| &it.gates).map(move |gate| (bundle, gate)));
        gates.filter_map(|(bundle, Gate { reason, message, partition, .. })| {
            let kind = match reason {
                GateReason::Paused => return None,
                GateReason::Frozen => Kind::Frozen,
                GateReason::OutsideWindow => Kind::OutsideWindow,
                GateReason::Soaking => Kind::Soaking,
                GateReason::AwaitingApproval => Kind::AwaitingApproval,
            };
            let name = bundle.name_any();
            let waiting = self.of_bundle(&name).filter(|it| it.spec.deployment_id != it.spec.staged_deployment_id);
            let transition = news(kind, format!("bundle {name}: {message}")).within(waiting);
            // Each bundle needs an approval of its own, but all wait out one soak or freeze.
            let subject = if kind == Kind::AwaitingApproval { name.as_str() } else { "" };
            Some((key(&format!("{kind}/{partition}/{subject}")), transition))
        })
    }

    fn of_interventions(&self) -> impl Iterator<Item = (String, Transition)> {
        self.interventions.all().filter(|it| it.concerns(self.source)).filter_map(|it| {
            let (bundle, version, partition) = (&it.spec.bundle, &it.spec.version, &it.spec.partition);
            let of_bundle = if bundle.is_empty() { String::new() } else { format!(" of bundle {bundle}") };
            let transition = match (it.spec.action, it.error()) {
                (InterventionAction::Approve, _) => news(
                    Kind::Approved,
                    format!("bundle {bundle}: version {version} is approved after partition {partition}"),
                ),
                (InterventionAction::Sync, _) => news(Kind::SyncRequested, "a fetch is requested"),
                (InterventionAction::Repair, _) => {
                    news(Kind::RepairRequested, format!("a repair{of_bundle} is requested"))
                }
                (InterventionAction::Prune, _) => {
                    news(Kind::PruneRequested, format!("a prune{of_bundle} is requested"))
                }
                (_, Some(error)) => news(Kind::RollbackFailed, format!("nothing was rolled back, since {error}")),
                _ => return None,
            };
            Some((key(&it.name_any()), transition.asked_in(it)))
        })
    }

    fn of_commands(&self) -> impl Iterator<Item = (String, Transition)> {
        let commands = self
            .all()
            .flat_map(|it| it.status.iter().flat_map(|status| &status.rollout_commands).zip([it].into_iter().cycle()));
        commands.sorted_by_key(|(command, _)| command.at).tail(MAX_FOLLOWED).map(|(command, deployment)| {
            let RolloutCommand { rollout, action, revision, by, reason, at } = command.clone();
            let (kind, done) = match action {
                RolloutAction::Promote => (Kind::Promoted, "promoted"),
                RolloutAction::PromoteFull => (Kind::Promoted, "promoted in full"),
                RolloutAction::Abort => (Kind::Aborted, "aborted"),
                RolloutAction::Retry => (Kind::Retried, "started again"),
            };
            let transition = news(kind, format!("revision {revision} of the Rollout {rollout} is {done}"));
            let [by, reason] = [by, reason].map(|text| clip(&text, MAX_MESSAGE));
            (
                key(&format!("{}/{rollout}/{at}", deployment.cluster_id())),
                Transition { by, reason, ..transition }.within([deployment]),
            )
        })
    }

    fn of_new_holds(&self, status: &SourceStatus) -> Vec<Transition> {
        let mut all = Vec::new();
        for hold in &status.holds {
            let before = self.previous.holds.iter().find(|it| it.name == hold.name);
            let told = |kind, message| {
                let Hold { name, by, reason, .. } = hold.clone();
                Transition { by, reason, intervention: name, ..news(kind, message) }
                    .within(self.of_bundle(&hold.bundle))
            };
            let kind = if hold.action == InterventionAction::Rollback { Kind::RollbackStarted } else { Kind::Paused };
            all.extend(before.is_none().then(|| told(kind, Hold { ready: false, ..hold.clone() }.effect())));
            all.extend(
                (hold.ready && !before.is_some_and(|it| it.ready)).then(|| told(Kind::RolledBack, hold.effect())),
            );
        }
        all
    }

    fn of_ended_holds(&self, status: &SourceStatus) -> Vec<Transition> {
        let ended = self.previous.holds.iter().filter(|hold| status.holds.iter().all(|it| it.name != hold.name));
        let told = ended.filter_map(|hold| {
            let ends_it = |it: &&Intervention| it.concerns(self.source) || hold.name != Hold::IN_SPEC;
            let (subject, ender) = (hold.subject(), self.interventions.enders_of(&hold.name).find(ends_it));
            let has_expired = hold.until.is_some_and(|end| end <= self.interventions.now);
            let still_holds =
                |it: &Hold| it.action == hold.action && (it.bundle.is_empty() || it.bundle == hold.bundle);
            let transition = match hold.action {
                _ if ender.is_some_and(|it| it.spec.action == InterventionAction::Rollback) => return None,
                InterventionAction::Rollback if status.polling_commit != self.previous.polling_commit => {
                    news(Kind::RollbackEnded, format!("commit {:.7} has ended the rollback", status.polling_commit))
                }
                InterventionAction::Rollback => {
                    news(Kind::RollbackEnded, format!("{subject} is released from its rollback"))
                }
                _ if status.holds.iter().any(still_holds) => {
                    ender.map(|_| news(Kind::Paused, format!("{subject} has one pause less, and stays paused")))?
                }
                _ if has_expired => news(Kind::Resumed, format!("{subject} is resumed, since its pause has expired")),
                _ => news(Kind::Resumed, format!("{subject} is resumed")),
            };
            Some(ender.into_iter().fold(transition, Transition::asked_in))
        });
        told.collect()
    }
}
