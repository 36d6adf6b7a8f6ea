//! Staged releases: which clusters may take a Bundle's newest version now.
//!
//! The plan is a function of what the BundleDeployments say, and remembers only when a soak began. A push, a
//! revert or a crash in mid-release is therefore just another state.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::Clearance;
use crate::{
    api::{Bundle, BundleDeployment, BundleState, ClusterGroup, Gate, GateReason, RolloutStrategy, Time},
    budget::{Allowance, spare},
    cause::{Cause, Reason},
    state::{awaits_dependency, running_state},
    text::{MAX_LISTED, count, some_of},
};

const AUTO_THRESHOLD: i64 = 200;
const MAX_NEW: usize = 50;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StrategyError {
    #[error("rolloutStrategy.{0} must be a whole number or a percentage; nothing is released meanwhile")]
    Amount(String),
    #[error("rolloutStrategy.partitions[{0}].soak must be a duration such as 30m; nothing is released meanwhile")]
    Soak(usize),
    #[error("two partitions are named {0:?}, and would share a soak or an approval; nothing is released meanwhile")]
    SameName(String),
    #[error(
        "a partition names the ClusterGroup {0:?}, which does not exist in this namespace; nothing is released meanwhile"
    )]
    NoSuchGroup(String),
    #[error(transparent)]
    Lost(#[from] super::LostReference),
}

/// A partition whose group is missing would be empty, and so finished, and its clusters would go last.
pub fn check_partitions(bundle: &Bundle, groups: &[&ClusterGroup]) -> Result<(), StrategyError> {
    let missing = super::missing_group(bundle.partitions().iter().map(|partition| &partition.clusters), groups);
    missing.map_or(Ok(()), |group| Err(StrategyError::NoSuchGroup(group)))
}

/// What a cluster last reported of the version that it has been given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClusterHealth {
    /// It has been given none, and has yet to say whether it runs one that an earlier hub gave it.
    Unheard,
    /// It runs none.
    Unplaced,
    /// Being updated, failed or not ready.
    Unavailable,
    /// The same, because a canary was aborted.
    Aborted(String),
    /// The same, because the version waits for `dependsOn`. It may start at any moment, so it holds its place in the budget.
    AwaitingDependency,
    Drifted,
    Ready,
}

impl ClusterHealth {
    pub fn of(deployment: Option<&BundleDeployment>) -> Self {
        let Some(deployment) = deployment else { return Self::Unheard };
        if deployment.spec.deployment_id.is_empty() {
            let Some(status) = &deployment.status else { return Self::Unheard };
            let mut inherited = deployment.clone();
            inherited.spec.deployment_id.clone_from(&status.applied_deployment_id);
            return if status.applied_deployment_id.is_empty() { Self::Unplaced } else { Self::of(Some(&inherited)) };
        }
        match (running_state(deployment), deployment.status.as_ref().filter(|_| deployment.reports_its_version())) {
            (_, Some(status)) if !status.aborted_canary.is_empty() => Self::Aborted(status.aborted_canary.clone()),
            (BundleState::Ready, _) => Self::Ready,
            (BundleState::Modified, _) => Self::Drifted,
            _ if awaits_dependency(deployment) => Self::AwaitingDependency,
            _ => Self::Unavailable,
        }
    }
}

/// A targeted cluster.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    /// The first of the strategy's partitions that chooses it.
    pub partition: Option<usize>,
    pub health: ClusterHealth,
    /// It has been given the newest version.
    pub is_current: bool,
    pub is_silent: bool,
    /// What stops every change to the bundle there.
    pub gate: Option<Gate>,
}

impl Member {
    fn is_placed(&self) -> bool {
        !matches!(self.health, ClusterHealth::Unheard | ClusterHealth::Unplaced)
    }

    fn is_broken(&self) -> bool {
        matches!(
            self.health,
            ClusterHealth::Unavailable | ClusterHealth::Aborted(_) | ClusterHealth::AwaitingDependency
        )
    }

    fn awaits_fix(&self) -> bool {
        self.is_broken() && !self.is_current && !self.is_silent && self.gate.is_none()
    }

    fn is_available(&self) -> bool {
        self.is_placed() && !self.is_broken() && !self.is_silent
    }

    fn is_done(&self) -> bool {
        self.is_current && self.health == ClusterHealth::Ready && !self.is_silent
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StagedRollout {
    /// The indexes of the members that take the newest version now.
    pub promoted: BTreeSet<usize>,
    pub partitions: Vec<PartitionPlan>,
    pub unavailable: i64,
    pub max_unavailable: i64,
    pub max_unfinished: i64,
    /// Why some cluster does not have the newest version yet. Its reason is `Halted`, `Waiting` or that of a gate.
    pub hold: Option<Cause>,
    /// Those that are all that some cluster waits for.
    pub gates: Vec<Gate>,
    /// See [`Clearance::version`].
    pub version: String,
}

/// One partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionPlan {
    pub name: String,
    pub members: Vec<usize>,
    pub unavailable: i64,
    pub max_unavailable: i64,
    pub is_finished: bool,
    /// When its soak began.
    pub finished_at: Option<Time>,
    /// It has a soak or an approval, so no later partition starts before it has finished.
    pub has_gate: bool,
    /// The one that is closed, now that it has finished.
    pub gate: Option<Gate>,
}

/// `members` are in the order of their names. Without a strategy nothing is held back.
pub fn plan_release(
    strategy: Option<&RolloutStrategy>,
    members: &[Member],
    clearance: &Clearance,
) -> Result<StagedRollout, StrategyError> {
    let unlimited = RolloutStrategy { auto_partition_threshold: Some(i64::MAX), ..RolloutStrategy::default() };
    let rules = strategy.unwrap_or(&unlimited);
    let partitions = partition(rules, members, clearance)?;
    let everyone: Vec<usize> = (0..members.len()).collect();
    let max_unavailable = limit("maxUnavailable", rules.max_unavailable.as_ref(), members.len())?;
    let max_unfinished = allowance("maxUnavailablePartitions", rules.max_unavailable_partitions.as_ref())?;
    let max_unfinished = max_unfinished.map_or(0, |allowed| allowed.rounded_down(count(partitions.len())));
    let halt = members
        .iter()
        .filter(|member| member.is_current && strategy.is_some() && !clearance.is_rollback)
        .find_map(|member| {
            let ClusterHealth::Aborted(cause) = &member.health else { return None };
            let message =
                format!("the release is halted, since a canary was aborted in cluster {}: {cause}", member.name);
            Some(Cause::new(Reason::Halted, message))
        });

    let blocker_of = |position: usize| {
        let mut unfinished = partitions[..position].iter().filter(|earlier| !earlier.is_finished);
        let first = unfinished.next().filter(|_| count(unfinished.count() + 1) > max_unfinished);
        let is_closed = |it: &&PartitionPlan| it.has_gate && (!it.is_finished || it.gate.is_some());
        partitions[..position].iter().find(|it| is_closed(it) || first == Some(it)).filter(|_| !clearance.is_rollback)
    };
    let open = (0..partitions.len()).find(|position| blocker_of(*position).is_some()).unwrap_or(partitions.len());
    let blocker = partitions.get(open).and_then(|_| blocker_of(open));
    // A broken cluster behind the gate waits for its fix to pass the earlier partitions, so it must not use up their budget.
    let behind_gate = partitions[open..].iter().flat_map(|plan| &plan.members);
    let awaiting_fix: BTreeSet<&usize> = behind_gate.filter(|index| members[**index].awaits_fix()).collect();
    let budgeted: Vec<usize> = everyone.iter().filter(|index| !awaiting_fix.contains(index)).copied().collect();

    let (mut promoted, mut hold, mut gates) = (BTreeSet::new(), None, Vec::<Gate>::new());
    let mut budget = spare_budget(members, &budgeted, max_unavailable);
    for (position, plan) in partitions.iter().enumerate() {
        let blocker = blocker.filter(|_| position >= open);
        let mut own_budget = spare_budget(members, &plan.members, plan.max_unavailable);
        for &index in &plan.members {
            let member = &members[index];
            let gate = blocker.map_or(&member.gate, |earlier| &earlier.gate).as_ref();
            // Only the first obstacle is reported, and describing one goes through all the members.
            let first = |describe: &dyn Fn() -> Cause| Some(hold.clone().unwrap_or_else(describe));
            let obstacle = match blocker {
                _ if member.is_current => continue,
                _ if gate.is_some() && halt.is_none() => {
                    gates.extend(gate.filter(|it| gates.len() < MAX_LISTED && !gates.contains(it)).cloned());
                    continue;
                }
                // A halt also holds for broken clusters, since an aborted version would not fix them.
                _ if halt.is_some() => halt.clone(),
                Some(earlier) => first(&|| await_partition(earlier, members)),
                // These make no cluster unavailable that is not so already.
                _ if member.is_broken() || member.health == ClusterHealth::Unplaced || strategy.is_none() => None,
                // After an outage of the hub every cluster is silent, and all would update at once on their return.
                _ if member.is_silent => Some(await_cluster(member, ", which is silent")),
                _ if !member.is_placed() => Some(await_cluster(member, " to say what it runs")),
                _ if budget == 0 => first(&|| await_budget(members, &budgeted)),
                _ if own_budget == 0 => first(&|| await_budget(members, &plan.members)),
                _ => {
                    (budget, own_budget) = (budget - 1, own_budget - 1);
                    None
                }
            };
            promoted.extend(obstacle.is_none().then_some(index));
            hold = hold.or(obstacle);
        }
    }
    let unavailable = unavailable(members, &everyone);
    let (hold, version) = (halt.or(hold).or(gates.first().map(Gate::cause)), clearance.version.clone());
    Ok(StagedRollout { promoted, partitions, unavailable, max_unavailable, max_unfinished, hold, gates, version })
}

/// How many BundleDeployments one reconcile may create. Each reconcile plans for all the `clusters`, so by default
/// ten reconciles reach them all.
pub fn max_new(bundle: &Bundle, clusters: usize) -> usize {
    let given = bundle.spec.rollout_strategy.as_ref().and_then(|strategy| usize::try_from(strategy.max_new?).ok());
    given.filter(|most| *most > 0).unwrap_or(MAX_NEW.max(clusters.div_ceil(10)))
}

fn unavailable(members: &[Member], chosen: &[usize]) -> i64 {
    count(chosen.iter().filter(|index| members[**index].is_placed() && !members[**index].is_available()).count())
}

/// A cluster that has yet to be given the bundle has no service to lose, and does not count.
fn spare_budget(members: &[Member], chosen: &[usize], max_unavailable: i64) -> i64 {
    let number = |test: fn(&Member) -> bool| count(chosen.iter().filter(|index| test(&members[**index])).count());
    spare(number(Member::is_available), number(Member::is_placed), max_unavailable)
}

fn await_cluster(member: &Member, detail: &str) -> Cause {
    Cause::new(Reason::Waiting, format!("waiting for cluster {}{detail}", member.name))
}

fn await_partition(plan: &PartitionPlan, members: &[Member]) -> Cause {
    let undone = plan.members.iter().map(|index| &members[*index]).filter(|member| !member.is_done());
    let undone = some_of(undone.map(describe), ", ");
    Cause::new(Reason::Waiting, format!("waiting for partition {}: {undone}", plan.name))
}

fn await_budget(members: &[Member], chosen: &[usize]) -> Cause {
    let out = chosen.iter().map(|index| &members[*index]).filter(|member| member.is_placed() && !member.is_available());
    let message = format!("maxUnavailable is reached: {}", some_of(out.map(describe), ", "));
    Cause::new(Reason::Waiting, message.trim_end_matches(": "))
}

fn describe(member: &Member) -> String {
    let gate =
        member.gate.as_ref().map(|gate| gate.reason).filter(|it| !member.is_current || *it == GateReason::Paused);
    let state = match member.health {
        _ if member.is_silent => "silent",
        _ if gate == Some(GateReason::Frozen) => "frozen",
        _ if gate == Some(GateReason::OutsideWindow) => "outside its window",
        _ if gate.is_some() => "paused",
        ClusterHealth::AwaitingDependency => "waiting for a dependency",
        ClusterHealth::Drifted if member.is_current => "modified",
        _ if member.is_current || member.is_broken() => "not ready",
        _ => "not updated",
    };
    format!("{} is {state}", member.name)
}

fn partition(
    strategy: &RolloutStrategy,
    members: &[Member],
    clearance: &Clearance,
) -> Result<Vec<PartitionPlan>, StrategyError> {
    let fallback = strategy.max_unavailable.as_ref();
    let plan_of = |name: String, chosen: Vec<usize>, field: &str, allowed: Option<&Value>| {
        let max_unavailable = limit(field, allowed, chosen.len())?;
        let (done, undone): (Vec<&Member>, Vec<&Member>) =
            chosen.iter().map(|index| &members[*index]).partition(|m| m.is_done());
        // Within a limit that was asked for, clusters that cannot answer need not hold up the rest for ever.
        let is_excused = allowed.is_some()
            && !done.is_empty()
            && count(undone.len()) < max_unavailable
            && undone.iter().all(|member| member.is_silent || member.gate.is_some());
        let (unavailable, is_finished) = (unavailable(members, &chosen), undone.is_empty() || is_excused);
        let ungated = PartitionPlan::default();
        Ok::<_, StrategyError>(PartitionPlan {
            name,
            members: chosen,
            unavailable,
            max_unavailable,
            is_finished,
            ..ungated
        })
    };
    let chosen_by =
        |partition| (0..members.len()).filter(|index| members[*index].partition == partition).collect::<Vec<_>>();

    let mut plans = Vec::new();
    for (index, given) in strategy.partitions.iter().enumerate() {
        let name = if given.name.is_empty() { index.to_string() } else { given.name.clone() };
        let prefix = if given.max_unavailable.is_some() { format!("partitions[{index}].") } else { String::new() };
        let field = format!("{prefix}maxUnavailable");
        let mut plan = plan_of(name, chosen_by(Some(index)), &field, given.max_unavailable.as_ref().or(fallback))?;
        let soak = match given.soak.as_str() {
            "" => Duration::ZERO,
            text => humantime::parse_duration(text).map_err(|_| StrategyError::Soak(index))?,
        };
        plan.has_gate = given.has_gate();
        if plans.iter().any(|it: &PartitionPlan| it.name == plan.name && (it.has_gate || plan.has_gate)) {
            return Err(StrategyError::SameName(plan.name));
        }
        if plan.is_finished {
            plan.finished_at = (!soak.is_zero()).then(|| clearance.soak_start(&plan.name));
            plan.gate = clearance.gate_after(&plan.name, soak, given.approval);
        }
        plans.push(plan);
    }
    let rest = chosen_by(None);
    let size = allowance("autoPartitionSize", strategy.auto_partition_size.as_ref())?.unwrap_or(Allowance::Percent(25));
    let is_split = plans.is_empty()
        && size != Allowance::Count(0)
        && count(rest.len()) >= strategy.auto_partition_threshold.unwrap_or(AUTO_THRESHOLD);
    let size = if is_split { usize::try_from(size.rounded_down(count(rest.len()))).unwrap_or(1) } else { rest.len() };
    let unsplit_name = if plans.is_empty() { "All" } else { "Others" };
    for (index, chunk) in rest.chunks(size.max(1)).enumerate() {
        let name = if is_split { format!("Partition {}", index + 1) } else { unsplit_name.into() };
        plans.push(plan_of(name, chunk.into(), "maxUnavailable", fallback)?);
    }
    Ok(plans)
}

fn allowance(field: &str, given: Option<&Value>) -> Result<Option<Allowance>, StrategyError> {
    given.map(|value| Allowance::parse(value).ok_or_else(|| StrategyError::Amount(field.into()))).transpose()
}

/// At least one, since no cluster can be updated without counting as unavailable.
fn limit(field: &str, given: Option<&Value>, total: usize) -> Result<i64, StrategyError> {
    Ok(allowance(field, given)?.unwrap_or(Allowance::Percent(100)).rounded_down(count(total)).max(1))
}
