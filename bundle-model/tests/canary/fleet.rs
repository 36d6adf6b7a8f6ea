//! The same exhaustive search for staged releases, over one canary cluster and three in production, of which one has yet to join.
//!
//! From each state, any of these may happen next:
//! - a pass, of whose writes any number arrive, since they are sent together;
//! - a cluster reports on the version that it was given. One bad version aborts its canary, and one never gets ready;
//! - a cluster is briefly not ready, goes silent, is paused, or recovers from any of those;
//! - the last cluster joins;
//! - a push of any version, old ones included.
//!
//! No production cluster may take a version unless the canary cluster is Ready on it. From every state, once a
//! good version is pushed and the clusters answer, all must come to run it, even those that only it can fix.

use std::collections::{HashSet, VecDeque};

use bundle_model::{
    api::{Gate, RolloutStrategy},
    targeting::{Clearance, ClusterHealth, Member, plan_release},
};
use serde_json::json;

const CLUSTERS: usize = 4;
const CANARY: usize = 0;
/// The versions are 0 and 1, which are good, and these.
const ABORTING: u8 = 2;
const CRASHING: u8 = 3;

type Distortion = fn(Member) -> Member;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Cluster {
    has_joined: bool,
    given: Option<u8>,
    health: ClusterHealth,
    is_silent: bool,
    is_paused: bool,
}

impl Cluster {
    fn serves(&self) -> bool {
        self.health == ClusterHealth::Ready && !self.is_silent
    }

    fn is_broken(&self) -> bool {
        matches!(self.health, ClusterHealth::Unavailable | ClusterHealth::Aborted(_))
    }

    fn report(&mut self) {
        self.health = match self.given {
            None => ClusterHealth::Unplaced,
            Some(ABORTING) => ClusterHealth::Aborted(String::new()),
            Some(CRASHING) => ClusterHealth::Unavailable,
            Some(_) => ClusterHealth::Ready,
        };
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Fleet {
    clusters: [Cluster; CLUSTERS],
    newest: u8,
    pushes_left: u8,
    faults_left: u8,
}

impl Fleet {
    fn has_newest(&self, cluster: &Cluster) -> bool {
        cluster.given == Some(self.newest)
    }

    fn is_gate_open(&self) -> bool {
        self.has_newest(&self.clusters[CANARY]) && self.clusters[CANARY].serves()
    }
}

struct Search {
    budget: usize,
    strategy: RolloutStrategy,
    distort: Distortion,
}

impl Search {
    fn promoted(&self, fleet: &Fleet) -> Vec<usize> {
        let member = |(index, cluster): (usize, &Cluster)| Member {
            name: String::new(),
            partition: Some(usize::from(index != CANARY)),
            health: cluster.health.clone(),
            is_current: fleet.has_newest(cluster),
            is_silent: cluster.is_silent,
            gate: cluster.is_paused.then(Gate::default),
        };
        let joined = fleet.clusters.iter().take_while(|cluster| cluster.has_joined);
        let members: Vec<_> = joined.enumerate().map(member).map(self.distort).collect();
        plan_release(Some(&self.strategy), &members, &Clearance::default()).unwrap().promoted.into_iter().collect()
    }

    fn promote(&self, fleet: &mut Fleet, index: usize) -> Result<(), String> {
        let cluster = &fleet.clusters[index];
        if index != CANARY && !fleet.is_gate_open() {
            return Err(format!("cluster {index} goes before the canary in {fleet:#?}"));
        }
        if cluster.is_paused {
            return Err(format!("cluster {index} goes while it is paused in {fleet:#?}"));
        }
        // The canary cluster need not wait for the broken ones that wait for it.
        let awaits_canary = |other: &Cluster| {
            index == CANARY && other.is_broken() && !fleet.has_newest(other) && !other.is_silent && !other.is_paused
        };
        let out = fleet.clusters.iter().filter(|it| it.given.is_some() && !it.serves() && !awaits_canary(it)).count();
        if cluster.health == ClusterHealth::Ready && (out >= self.budget || cluster.is_silent) {
            return Err(format!("cluster {index} goes over the budget in {fleet:#?}"));
        }
        (fleet.clusters[index].given, fleet.clusters[index].health) = (Some(fleet.newest), ClusterHealth::Unavailable);
        Ok(())
    }

    fn successors(&self, fleet: &Fleet) -> Result<Vec<Fleet>, String> {
        let promoted = self.promoted(fleet);
        let is_stranded = |(index, cluster): (usize, &Cluster)| {
            let may_go = !cluster.is_paused && (index == CANARY || fleet.is_gate_open());
            may_go && cluster.is_broken() && !fleet.has_newest(cluster) && !promoted.contains(&index)
        };
        let is_halted =
            fleet.clusters.iter().any(|it| fleet.has_newest(it) && matches!(it.health, ClusterHealth::Aborted(_)));
        if is_halted && !promoted.is_empty() {
            return Err(format!("an aborted version spreads in {fleet:#?}"));
        }
        if !is_halted && fleet.clusters.iter().enumerate().any(is_stranded) {
            return Err(format!("the budget keeps a broken cluster from the newest version in {fleet:#?}"));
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
            if !cluster.has_joined {
                vary(index, 0, |cluster| cluster.has_joined = true);
                continue;
            }
            vary(index, u8::from(!cluster.is_paused), |cluster| cluster.is_paused ^= true);
            vary(index, u8::from(!cluster.is_silent), |cluster| cluster.is_silent ^= true);
            if !cluster.is_silent {
                vary(index, 0, Cluster::report);
            }
            if cluster.serves() {
                vary(index, 1, |cluster| cluster.health = ClusterHealth::Unavailable);
            }
        }
        if let Some(pushes_left) = fleet.pushes_left.checked_sub(1) {
            next.extend((0..=CRASHING).map(|newest| Fleet { newest, pushes_left, ..fleet.clone() }));
        }
        Ok(next)
    }

    /// A cluster that is broken stays so until it is given the fix.
    fn settle(&self, mut fleet: Fleet) -> Result<(), String> {
        fleet.newest %= ABORTING;
        for _ in 0..=CLUSTERS {
            for cluster in &mut fleet.clusters {
                (cluster.has_joined, cluster.is_silent, cluster.is_paused) = (true, false, false);
                if !cluster.is_broken() || cluster.given == Some(fleet.newest) {
                    cluster.report();
                }
            }
            self.promoted(&fleet).into_iter().try_for_each(|index| self.promote(&mut fleet, index))?;
        }
        let is_done = fleet.clusters.iter().all(|cluster| fleet.has_newest(cluster) && cluster.serves());
        if is_done { Ok(()) } else { Err(format!("the release is stuck in {fleet:#?}")) }
    }
}

/// Returns how many states there are, with two pushes and two faults.
fn search(budget: usize, distort: Distortion) -> Result<usize, String> {
    let partitions = json!([{"name": "canary"}, {"name": "production"}]);
    let strategy = json!({"maxUnavailable": budget, "partitions": partitions});
    let search = Search { budget, strategy: serde_json::from_value(strategy).unwrap(), distort };
    let running =
        Cluster { has_joined: true, given: Some(0), health: ClusterHealth::Ready, is_silent: false, is_paused: false };
    let newcomer = Cluster { has_joined: false, given: None, health: ClusterHealth::Unheard, ..running.clone() };
    let clusters = [running.clone(), running.clone(), running, newcomer];
    let start = Fleet { clusters, newest: 0, pushes_left: 2, faults_left: 2 };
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
