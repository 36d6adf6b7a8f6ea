//! `ballast approve`.

use bundle_model::{
    api::{
        Bundle, ConditionType, GateReason, InterventionAction, InterventionSpec, SourceStatus, Transition,
        TransitionKind, keys,
    },
    cause,
    explain::namespace_flag,
    text::some_of,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;

use super::{
    CliError,
    connection::Session,
    follow::Timeout,
    intervention::{Reason, Target},
    question::confirm,
    terminal::{self, GOOD, PLAIN},
};
use crate::{
    flags::{self, TargetName},
    query::SourceKey,
    runtime::client::Key,
};

#[derive(Args)]
pub struct Arguments {
    /// A bundle, or a GitRepo or HelmOp for each of its bundles that waits
    #[arg(value_parser = flags::target)]
    name: TargetName,
    /// Approve only this version, as `status` shows it, or only what this commit deploys
    #[arg(long, visible_alias = "commit", value_name = "VERSION", value_parser = flags::commit)]
    version: Option<String>,
    /// Approve what is waiting now, without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    limit: Timeout,
}

/// A version that waits for approval.
struct Waiting {
    bundle: Key,
    version: String,
    commit: String,
    partition: String,
}

impl Waiting {
    fn of(bundle: &Bundle) -> Option<Self> {
        let status = bundle.status.as_ref().filter(|_| bundle.is_propagated())?;
        let gate = status.gates.iter().find(|gate| gate.reason == GateReason::AwaitingApproval)?;
        let commit = bundle.labels().get(keys::COMMIT).cloned().unwrap_or_default();
        Some(Self {
            bundle: Key::of(bundle),
            version: status.version.clone(),
            commit,
            partition: gate.partition.clone(),
        })
    }

    fn title(&self) -> String {
        let commit = if self.commit.is_empty() { String::new() } else { format!(" (commit {:.7})", self.commit) };
        format!("version {}{commit} of {}, after partition {}", self.version, self.bundle.name, self.partition)
    }
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let target = Target::find(session, &self.name).await?;
        let bundles = match (&target.bundle, &target.source) {
            (None, Some(source)) => session.list(&target.namespace, &SourceKey::of(&**source).selector()).await?,
            (bundle, _) => Vec::from_iter(bundle.clone()),
        };
        let status = target.source.as_ref().and_then(|it| it.status()).cloned().unwrap_or_default();
        if let Some(earlier) = self.earlier_approval(&status, &bundles) {
            return Ok(terminal::say(GOOD, &format!("Already, {}.", earlier.sentence()))?);
        }
        let chosen = self.choose(&target, &status, &bundles)?;
        if self.version.is_none() && !self.yes {
            chosen.iter().try_for_each(|it| terminal::say(PLAIN, &format!("Waiting: {}", it.title())))?;
            confirm("Approve that?", "nothing was approved")?;
        }
        for waiting in &chosen {
            let Waiting { bundle, version, partition, .. } = waiting;
            let (action, version, partition) = (InterventionAction::Approve, version.clone(), partition.clone());
            let spec = InterventionSpec { action, bundle: bundle.name.clone(), version, partition, ..target.spec() };
            session.intervene(&target.namespace, spec, &self.reason).await?;
        }
        for waiting in &chosen {
            let has_passed = async |_| {
                let live = session.get::<Bundle>(&waiting.bundle).await?.filter(|it| it.version() == waiting.version);
                let cause =
                    format!("{} has changed meanwhile, so its new version is not approved", waiting.bundle.name);
                let live = live.ok_or_else(|| CliError::failed(cause, "Look again with `ballast status`."))?;
                Ok(Waiting::of(&live).is_none_or(|it| it.partition != waiting.partition).then_some(()))
            };
            session.confirm("the approval; the request stays in the cluster", self.limit.timeout, has_passed).await?;
            terminal::say(GOOD, &format!("Approved {}.", waiting.title()))?;
        }
        Ok(())
    }

    /// For a pipeline that is run again. A release that is on its way to a later partition may need another approval.
    fn earlier_approval<'a>(&self, status: &'a SourceStatus, bundles: &[Bundle]) -> Option<&'a Transition> {
        let is_past_its_gates = |bundle: &Bundle| {
            bundle.status.as_ref().filter(|_| bundle.is_propagated()).is_some_and(|it| {
                let held = ConditionType::Held.find(&it.conditions).map(|held| held.cause().reason);
                held.is_none_or(cause::Reason::is_of_gate) && it.gates.iter().all(|gate| gate.partition.is_empty())
            })
        };
        let named = self.version.as_ref().filter(|_| bundles.iter().all(is_past_its_gates))?;
        status.transitions.iter().rfind(|it| it.kind == TransitionKind::Approved && it.commit.starts_with(named))
    }

    fn choose(&self, target: &Target, status: &SourceStatus, bundles: &[Bundle]) -> Result<Vec<Waiting>, CliError> {
        // The newest commit also has the versions that earlier ones brought, if these Bundles are its own.
        let is_newest = |named: &str| {
            status.commit.starts_with(named)
                && status.polling_commit == status.commit
                && status.bundles_digest == Bundle::digest_of(bundles)
        };
        let is_named = |it: &Waiting| {
            self.version
                .as_ref()
                .is_none_or(|named| it.version == *named || it.commit.starts_with(named) || is_newest(named))
        };
        let (chosen, others): (Vec<_>, Vec<_>) = bundles.iter().filter_map(Waiting::of).partition(is_named);
        let next = format!(
            "`ballast status {}{}` shows where it stands.",
            target.argument(),
            namespace_flag(&target.namespace)
        );
        let gates = bundles.iter().filter_map(|it| it.status.as_ref()?.gates.first()).map(|it| &it.message).unique();
        match some_of(gates, "; ") {
            _ if !chosen.is_empty() => Ok(chosen),
            _ if !others.is_empty() => {
                let others = some_of(others.iter().map(Waiting::title), "; ");
                Err(CliError::failed(format!("nothing was approved, since what waits now is {others}"), next))
            }
            gates if gates.is_empty() => Err(CliError::failed("nothing waits for approval", next)),
            gates => Err(CliError::failed(format!("nothing waits for approval yet: {gates}"), next)),
        }
    }
}
