//! Lets a version go on past a partition that needs approval.

use bundle_model::{
    api::{
        Bundle, ConditionType, GateReason, InterventionAction, InterventionSpec, SourceStatus, Transition,
        TransitionKind, keys,
    },
    cause,
    explain::namespace_flag,
    text::some_of,
};
use itertools::Itertools;
use kube::ResourceExt;

use super::{OperationError, Request, Target, Tone};
use crate::{query::SourceKey, runtime::client::Key};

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

impl Target {
    /// The partition that waits for approval, if this is a bundle and one does.
    pub fn awaited_partition(&self) -> Option<String> {
        Some(Waiting::of(self.bundle.as_ref()?)?.partition)
    }
}

impl Request<'_> {
    /// Approves what waits in a target. `named` is a version or a commit, and leaves out what is of any other.
    pub async fn approve(&self, target: &Target, named: Option<&str>, asks: bool) -> Result<(), OperationError> {
        let bundles = match (&target.bundle, &target.source) {
            (None, Some(source)) => self.list(&target.namespace, &SourceKey::of(&**source).selector()).await?,
            (bundle, _) => Vec::from_iter(bundle.clone()),
        };
        let status = target.source.as_ref().and_then(|it| it.status()).cloned().unwrap_or_default();
        if let Some(earlier) = earlier_approval(named, &status, &bundles) {
            return Ok(self.console.say(Tone::Good, &format!("Already, {}.", earlier.sentence()))?);
        }
        let chosen = choose(named, target, &status, &bundles)?;
        if asks {
            chosen.iter().try_for_each(|it| self.console.say(Tone::Plain, &format!("Waiting: {}", it.title())))?;
            self.console.confirm("Approve that?", "nothing was approved")?;
        }
        for waiting in &chosen {
            let Waiting { bundle, version, partition, .. } = waiting;
            let (action, version, partition) = (InterventionAction::Approve, version.clone(), partition.clone());
            let spec = InterventionSpec { action, bundle: bundle.name.clone(), version, partition, ..target.spec() };
            self.intervene(&target.namespace, spec).await?;
        }
        for waiting in &chosen {
            let has_passed = async |_| {
                let live = self.get::<Bundle>(&waiting.bundle).await?.filter(|it| it.version() == waiting.version);
                let cause =
                    format!("{} has changed meanwhile, so its new version is not approved", waiting.bundle.name);
                let live = live.ok_or_else(|| OperationError::failed(cause, "Look again with `ballast status`."))?;
                Ok(Waiting::of(&live).is_none_or(|it| it.partition != waiting.partition).then_some(()))
            };
            self.confirm("the approval; the request stays in the cluster", self.timeout, has_passed).await?;
            self.console.say(Tone::Good, &format!("Approved {}.", waiting.title()))?;
        }
        Ok(())
    }
}

/// For a pipeline that is run again. A release that is on its way to a later partition may need another approval.
fn earlier_approval<'a>(named: Option<&str>, status: &'a SourceStatus, bundles: &[Bundle]) -> Option<&'a Transition> {
    let is_past_its_gates = |bundle: &Bundle| {
        bundle.status.as_ref().filter(|_| bundle.is_propagated()).is_some_and(|it| {
            let held = ConditionType::Held.find(&it.conditions).map(|held| held.cause().reason);
            held.is_none_or(cause::Reason::is_of_gate) && it.gates.iter().all(|gate| gate.partition.is_empty())
        })
    };
    let named = named.filter(|_| bundles.iter().all(is_past_its_gates))?;
    status.transitions.iter().rfind(|it| it.kind == TransitionKind::Approved && it.commit.starts_with(named))
}

fn choose(
    named: Option<&str>,
    target: &Target,
    status: &SourceStatus,
    bundles: &[Bundle],
) -> Result<Vec<Waiting>, OperationError> {
    // The newest commit also has the versions that earlier ones brought, if these Bundles are its own.
    let is_newest = |named: &str| {
        status.commit.starts_with(named)
            && status.polling_commit == status.commit
            && status.bundles_digest == Bundle::digest_of(bundles)
    };
    let is_named = |it: &Waiting| {
        named.is_none_or(|named| it.version == named || it.commit.starts_with(named) || is_newest(named))
    };
    let (chosen, others): (Vec<_>, Vec<_>) = bundles.iter().filter_map(Waiting::of).partition(is_named);
    let next =
        format!("`ballast status {}{}` shows where it stands.", target.argument(), namespace_flag(&target.namespace));
    let gates = bundles.iter().filter_map(|it| it.status.as_ref()?.gates.first()).map(|it| &it.message).unique();
    match some_of(gates, "; ") {
        _ if !chosen.is_empty() => Ok(chosen),
        _ if !others.is_empty() => {
            let others = some_of(others.iter().map(Waiting::title), "; ");
            Err(OperationError::failed(format!("nothing was approved, since what waits now is {others}"), next))
        }
        gates if gates.is_empty() => Err(OperationError::failed("nothing waits for approval", next)),
        gates => Err(OperationError::failed(format!("nothing waits for approval yet: {gates}"), next)),
    }
}
