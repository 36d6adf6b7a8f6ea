//! A canary without a route, whose pod counts split the traffic.

use itertools::Itertools;

use super::{
    Policy, Side, Write,
    planner::{Direction, Planner},
};
use crate::budget::spare;

/// The counts of the two sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub canary: i64,
    pub stable: i64,
}

/// The split that comes nearest to a weight, with one pod of surge if that is allowed and helps.
pub fn target(policy: &Policy, weight: i64) -> Split {
    let (replicas, full) = (policy.replicas, policy.full);
    let (low, high) = (replicas * weight / full, policy.need(weight));
    let may_be_empty = weight == 0 || weight == full || replicas == 1 && policy.surge == 0;
    let may_round_down = |total: i64| total * weight % full * 2 != full && (low > 0 || may_be_empty);
    let candidates = [
        (high, replicas, high < replicas || may_be_empty),
        (low, replicas, may_round_down(replicas)),
        (high, replicas + 1, policy.surge > 0),
        (low, replicas + 1, policy.surge > 0 && may_round_down(replicas + 1)),
    ];
    // Distances are fractions over the total, compared without dividing. The earlier wins a draw.
    let distance =
        |(canary, total): (i64, i64), scale: i64| i128::from(canary * full - weight * total).abs() * i128::from(scale);
    let allowed = candidates.into_iter().filter(|(_, _, allowed)| *allowed).map(|(canary, total, _)| (canary, total));
    match allowed.min_by(|a, b| distance(*a, b.1).cmp(&distance(*b, a.1))) {
        _ if replicas == 0 => Split { canary: 0, stable: 0 },
        Some((canary, total)) => Split { canary, stable: total - canary },
        None => Split { canary: replicas - 1, stable: 1 },
    }
}

/// One move towards a split, within the surge and unavailability limits. `old` is the size of all other revisions.
pub fn next_sizes(policy: &Policy, target: Split, size: Split, serving: Split, old: i64) -> Split {
    let limit = policy.replicas + policy.surge;
    let mut budget = (limit - size.canary - size.stable - old).max(0);
    let mut grow = |size: i64, target: i64| {
        let growth = (target - size).clamp(0, budget);
        budget -= growth;
        size + growth
    };
    let stable = grow(size.stable, target.stable);
    let mut next = Split { canary: grow(size.canary, target.canary), stable };
    if old > 0 {
        return next;
    }

    // A ReplicaSet drops its unavailable pods first, so the shrinking side counts at its whole size.
    let shrink = |size: i64, target: i64, other: i64| {
        (size - spare(size + other, policy.replicas, policy.unavailable)).max(target.min(size))
    };
    if target.canary >= size.canary {
        next.stable = shrink(next.stable, target.stable, serving.canary);
    } else {
        next.canary = shrink(next.canary, target.canary, serving.stable);
        // After a scale-down both are too large.
        next.stable = shrink(next.stable, target.stable, serving.canary.min(next.canary));
    }
    next
}

impl Planner<'_> {
    pub(super) fn plan_without_route(&mut self) {
        let (stable, current) = (self.stable().to_owned(), self.current().to_owned());
        let mut wanted = target(&self.policy, self.wanted_weight());
        if self.direction() == Direction::Rest {
            // One pod more is what lets a restart evict another.
            wanted.stable += i64::from(self.policy.unavailable == 0 && self.has_pod_to_restart(&stable));
        }
        if let Some(write) = self.select_without_route(wanted) {
            return self.writes.push(write);
        }

        let of_both = |count: &dyn Fn(&str) -> i64| Split {
            stable: count(&stable),
            canary: if stable == current { 0 } else { count(&current) },
        };
        let (size, serving) = (of_both(&|hash| self.observed.size(hash)), of_both(&|hash| self.serving(hash)));
        let old = self.observed.sets.iter().filter(|set| set.hash != stable && set.hash != current && set.size > 0);
        let old = old.sorted_by_key(|set| (-set.revision, &set.hash)).collect_vec();
        let next = next_sizes(&self.policy, wanted, size, serving, old.iter().map(|set| set.size).sum());

        let all_serving = self.observed.sets.iter().map(|set| self.serving(&set.hash)).sum();
        let mut budget = spare(all_serving, self.policy.replicas, self.policy.unavailable);
        let mut sizes = vec![(stable.clone(), next.stable)];
        sizes.extend((stable != current).then(|| (current.clone(), next.canary)));
        for set in &old {
            let taken = self.serving(&set.hash).min(budget);
            budget -= taken;
            sizes.push((set.hash.clone(), self.serving(&set.hash) - taken));
        }
        // Unavailable stable pods could otherwise use up the surge that the new revision needs to replace old pods.
        if !old.is_empty() && next.canary < wanted.canary && next == size {
            sizes[0].1 = size.stable.min(serving.stable.max(wanted.stable));
        }
        self.resize(sizes);

        if self.direction() == Direction::Forward {
            let has_pods = self.require(Side::Canary, &current, wanted.canary);
            if !old.is_empty() || size != wanted {
                self.require(Side::Stable, &stable, wanted.stable);
            }
            self.established = has_pods && size == wanted && old.iter().all(|set| self.serving(&set.hash) == 0);
        }
    }

    /// Services are optional here. Each follows its side once that has pods, and the first takeover waits for all of them.
    fn select_without_route(&self, wanted: Split) -> Option<Write> {
        let (stable, current) = (self.stable(), self.current());
        let is_forward = self.direction() == Direction::Forward;
        let is_outgrown = self.serving(current) >= self.serving(stable) || self.selected(Side::Stable) == Some(current);
        let stable_side = if is_forward && wanted.stable == 0 && is_outgrown { current } else { stable };
        let canary_side = if is_forward { current } else { stable };
        [(Side::Stable, stable_side), (Side::Canary, canary_side)].into_iter().find_map(|(side, hash)| {
            let exists = !self.policy.selectors(side).is_empty() && self.has_service(side);
            let needed = if self.selected(side).is_none() { self.policy.replicas } else { self.policy.replicas.min(1) };
            let moves = exists && self.selected(side) != Some(hash) && self.serving(hash) >= needed;
            moves.then(|| Write::Select { side, hash: hash.into() })
        })
    }
}
