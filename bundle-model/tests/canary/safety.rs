//! What no write may do. `Set::ready` is taken as the truth; the planner goes by `Set::available`, which may lag.

use bundle_model::{
    api::{AnalysisPhase, Rollout},
    rollout::{Observed, Policy, Set, Side, Simulation, Write},
};

/// The share of the traffic that a revision's pods get through the Services that select them.
pub fn share(observed: &Observed, full: i64, hash: &str) -> i64 {
    let through = |selects: &Option<String>, weight| if selects.as_deref() == Some(hash) { weight } else { 0 };
    let by_weight = through(&observed.stable_selects, full - observed.route.weight)
        + through(&observed.canary_selects, observed.route.weight);
    // A header route gives the least share that there is.
    by_weight.max(through(&observed.canary_selects, (!observed.headers.is_empty()).into()))
}

fn live(set: &Set) -> i64 {
    set.ready.min(set.size)
}

/// `recent` is the highest share that a revision had within the drain delay.
pub fn check(
    policy: &Policy,
    before: &Observed,
    write: &Write,
    after: &Observed,
    recent: impl Fn(&str) -> i64,
) -> Result<(), String> {
    let (replicas, full) = (policy.replicas, policy.full);
    if policy.is_basic() {
        let total = |observed: &Observed, count: fn(&Set) -> i64| observed.sets.iter().map(count).sum::<i64>();
        let (size, available) = (total(after, |set| set.size), total(after, live));
        if size > total(before, |set| set.size) && size > replicas + policy.surge {
            return Err(format!("{write:?} exceeds the surge"));
        }
        if available < total(before, live) && available < replicas - policy.unavailable {
            return Err(format!("{write:?} leaves {available} pods available"));
        }
        return Ok(());
    }

    let lost_traffic = |set: &&Set| share(after, full, &set.hash) < share(before, full, &set.hash);
    let is_rescue = before.sets.iter().filter(lost_traffic).all(|set| live(set) == 0)
        && before.sets.iter().any(|set| lost_traffic(&set));
    for set in &before.sets {
        let (old, new) = (share(before, full, &set.hash), share(after, full, &set.hash));
        if new > old && live(set) * full < replicas * new && !(is_rescue && live(set) > 0) {
            return Err(format!("{write:?} gives {new} to {} pods", live(set)));
        }
        let (size, carried) = (after.size(&set.hash), old.max(recent(&set.hash)));
        if size < set.size && size * full < replicas * carried {
            return Err(format!("{write:?} leaves {size} pods for a share of {carried}"));
        }
    }
    Ok(())
}

/// Unless every step is skipped, the stable Service goes to a revision that has never been stable only after its
/// analyses, and the former stable revision loses its last pod only after all of them.
pub fn check_gates(planned_for: &Rollout, world: &Simulation, write: &Write) -> Result<(), String> {
    let (status, strategy) = (world.rollout.status.as_ref().unwrap(), &planned_for.spec.strategy);
    let first = &world.observed.sets[0].hash;
    let all = strategy.steps().iter().filter(|step| step.analysis.is_some()).count();
    let after = usize::from(strategy.blue_green.as_ref().is_some_and(|it| it.post_promotion_analysis.is_some()));
    let (hash, needed) = match write {
        Write::Select { side: Side::Stable, hash } if hash != first => (hash, all - after),
        Write::Scale { hash, size: 0 } if hash == first && status.stable_rs != *first => (&status.stable_rs, all),
        _ => return Ok(()),
    };
    let runs = world.observed.runs.iter().filter(|run| run.name.contains(hash.as_str()) && !run.terminated);
    let passed = runs.filter(|run| run.phase == AnalysisPhase::Successful).count();
    if passed < needed { Err(format!("{write:?} follows {passed} of {needed} analyses")) } else { Ok(()) }
}
