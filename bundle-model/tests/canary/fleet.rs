//! The same exhaustive search for staged releases, over one canary cluster and three in production.
//!
//! From each state, any of these may happen next:
//! - a pass, of whose writes any number arrive, since they are sent together;
//! - a cluster reports on the version that it was given, which is Ready unless that is the bad one;
//! - a cluster breaks, goes silent, or is heard again;
//! - a push of any version, old ones included.
//!
//! From every state, once a good version is pushed and the clusters answer, all must come to run it.

use std::collections::{HashSet, VecDeque};

use bundle_model::{
    api::RolloutStrategy,
    target::{Member, Standing, plan_release},
};
use serde_json::json;

const CLUSTERS: usize = 4;
const CANARY: usize = 0;
const BAD: u8 = 2;

type Distortion = fn(Member) -> Member;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Cluster {
    given: u8,
    standing: Standing,
    is_silent: bool,
}

impl Cluster {
    fn serves(&self) -> bool {
        self.standing == Standing::Ready && !self.is_silent
    }

    fn report(&mut self) {
        self.standing = if self.given == BAD { Standing::Aborted("analysis failed".into()) } else { Standing::Ready };
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Fleet {
    clusters: [Cluster; CLUSTERS],
    newest: u8,
    pushes_left: u8,
    faults_left: u8,
}

struct Search {
    budget: usize,
    strategy: RolloutStrategy,
    distort: Distortion,
}

impl Search {
    fn promoted(&self, fleet: &Fleet) -> Vec<usize> {
        let member = |(index, cluster): (usize, &Cluster)| Member {
            name: index.to_string(),
            partition: Some(usize::from(index != CANARY)),
            standing: cluster.standing.clone(),
            is_current: cluster.given == fleet.newest,
            is_silent: cluster.is_silent,
            is_paused: false,
        };
        let members: Vec<_> = fleet.clusters.iter().enumerate().map(member).map(self.distort).collect();
        plan_release(Some(&self.strategy), &members).unwrap().promoted.into_iter().collect()
    }

    fn promote(&self, fleet: &mut Fleet, index: usize) -> Result<(), String> {
        let (canary, was_ready) = (&fleet.clusters[CANARY], fleet.clusters[index].standing == Standing::Ready);
        let is_proven = canary.given == fleet.newest && canary.serves();
        let out = fleet.clusters.iter().filter(|cluster| !cluster.serves()).count();
        if was_ready && index != CANARY && !is_proven {
            return Err(format!("cluster {index} goes before the canary in {fleet:#?}"));
        }
        if was_ready && (out >= self.budget || fleet.clusters[index].is_silent) {
            return Err(format!("cluster {index} goes over the budget in {fleet:#?}"));
        }
        (fleet.clusters[index].given, fleet.clusters[index].standing) = (fleet.newest, Standing::Unavailable);
        Ok(())
    }

    fn successors(&self, fleet: &Fleet) -> Result<Vec<Fleet>, String> {
        let promoted = self.promoted(fleet);
        let is_stranded = |(index, cluster): (usize, &Cluster)| {
            cluster.standing != Standing::Ready && cluster.given != fleet.newest && !promoted.contains(&index)
        };
        let is_halted = fleet
            .clusters
            .iter()
            .any(|cluster| cluster.given == fleet.newest && matches!(cluster.standing, Standing::Aborted(_)));
        if is_halted && !promoted.is_empty() {
            return Err(format!("an aborted version spreads in {fleet:#?}"));
        }
        if !is_halted && fleet.clusters.iter().enumerate().any(is_stranded) {
            return Err(format!("a broken cluster is kept from the newest version in {fleet:#?}"));
        }
        let mut next = Vec::new();
        for arrived in 1..1_usize << promoted.len() {
            let mut after = fleet.clone();
            for (_, index) in promoted.iter().enumerate().filter(|(bit, _)| arrived >> bit & 1 == 1) {
                self.promote(&mut after, *index)?;
            }
            next.push(after);
        }
        let mut vary = |index: usize, faults: u8, change: fn(&mut Cluster)| {
            if let Some(faults_left) = fleet.faults_left.checked_sub(faults) {
                let mut after = Fleet { faults_left, ..fleet.clone() };
                change(&mut after.clusters[index]);
                next.push(after);
            }
        };
        for (index, cluster) in fleet.clusters.iter().enumerate() {
            if cluster.is_silent {
                vary(index, 0, |cluster| cluster.is_silent = false);
            } else {
                vary(index, 0, Cluster::report);
                vary(index, 1, |cluster| cluster.standing = Standing::Unavailable);
                vary(index, 1, |cluster| cluster.is_silent = true);
            }
        }
        if let Some(pushes_left) = fleet.pushes_left.checked_sub(1) {
            next.extend((0..=BAD).map(|newest| Fleet { newest, pushes_left, ..fleet.clone() }));
        }
        Ok(next)
    }

    fn settle(&self, mut fleet: Fleet) -> Result<(), String> {
        fleet.newest %= BAD;
        for _ in 0..=CLUSTERS {
            for cluster in &mut fleet.clusters {
                cluster.is_silent = false;
                cluster.report();
            }
            self.promoted(&fleet).into_iter().try_for_each(|index| self.promote(&mut fleet, index))?;
        }
        let is_done = fleet.clusters.iter().all(|cluster| cluster.given == fleet.newest && cluster.serves());
        if is_done { Ok(()) } else { Err(format!("the release is stuck in {fleet:#?}")) }
    }
}

/// Returns how many states there are, with three pushes and two faults.
fn search(budget: usize, distort: Distortion) -> Result<usize, String> {
    let strategy = json!({"maxUnavailable": budget, "partitions": [{"name": "canary"}, {"name": "production"}]});
    let search = Search { budget, strategy: serde_json::from_value(strategy).unwrap(), distort };
    let clusters = [(); CLUSTERS].map(|()| Cluster { given: 0, standing: Standing::Ready, is_silent: false });
    let start = Fleet { clusters, newest: 0, pushes_left: 3, faults_left: 2 };
    let (mut seen, mut queue) = (HashSet::from([start.clone()]), VecDeque::from([start]));
    while let Some(fleet) = queue.pop_front() {
        queue.extend(search.successors(&fleet)?.into_iter().filter(|next| seen.insert(next.clone())));
        search.settle(fleet)?;
    }
    Ok(seen.len())
}

#[test]
fn no_order_of_pushes_and_faults_passes_a_gate_or_the_budget_or_strands_a_cluster() {
    for budget in [1, 2] {
        let states = search(budget, |member| member).unwrap_or_else(|fault| panic!("{fault}"));
        assert!(states > 10_000, "only {states} states");
    }
}

#[test]
fn the_search_finds_a_planner_that_trusts_a_stale_ready() {
    let fault = search(2, |member| Member { is_silent: false, ..member }).unwrap_err();
    assert!(fault.contains("over the budget") || fault.contains("before the canary"), "{fault}");
}
