//! A search of every order in which two pushes can reach a cluster, while one object moves between two bundles.
//!
//! The hub, the uplink and each bundle's reconcile take one write at a time, in any order. So pushes overlap, renders are
//! slow, and the cluster's view of each BundleDeployment and of the index is stale by any amount. A reconcile may crash
//! after any write. The decisions are those of the product: `plan_indexes`, `Leaving::next`, `mirror::plan` and the planner.
//!
//! The order of the source controller's writes, and the two checks that an index is current before a removal, are the
//! agent's, and are modelled here. Left out are pauses, staged releases, `dependsOn`, and changes between a decision and
//! its write, which the write's precondition catches.

mod downstream;
mod hub;

use std::{cmp::Ordering, collections::HashMap};

use itertools::{Itertools, iproduct};

use self::{
    downstream::{Downstream, Steps},
    hub::{Commit, Folder, Hub, Version},
};

/// What keeps a moving object safe. The search takes each out by changing what the product's decisions are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// An index names each staging of a version, so that a revert does not match an old one.
    Stamps,
    /// The GitRepo's status says that a sync is partial before its Bundles are.
    Notice,
    /// An index is made only of the Bundles that one sync has left.
    BundlesDigest,
    /// An index says that a bundle could not be read.
    Partial,
    /// An index that says so outlasts the last BundleDeployment on the hub.
    LastingIndex,
    /// The hub writes the index before it orders a removal.
    IndexBeforeRemoval,
    /// The uplink copies the index before it carries a removal out.
    UplinkOrder,
    /// A bundle prunes only once its siblings have recorded the versions in the index.
    SiblingWait,
    /// A bundle leaves an object to the sibling whose inventory wants it.
    Handover,
    /// An inventory is saved before its objects are applied.
    RecordFirst,
}

#[derive(Debug, PartialEq, Eq)]
enum Fault {
    WantedObjectDeleted,
    Orphaned,
    NeverSettles,
    WrongEnd,
}

type State = (Hub, Downstream);

struct Search {
    history: [Commit; 3],
    hub_steps: hub::Steps,
    downstream_steps: Steps,
    /// Whether every run from a state has been seen to end.
    visited: HashMap<State, bool>,
}

impl Search {
    fn new(without: Option<Protection>) -> Self {
        let (hub_steps, downstream_steps) = (hub::Steps::new(without), Steps::new(without));
        Self { history: [[Folder::Absent; 2]; 3], hub_steps, downstream_steps, visited: HashMap::new() }
    }

    /// Returns how many states there are.
    fn run(&mut self, history: [Commit; 3]) -> Result<usize, Fault> {
        (self.history, self.visited) = (history, HashMap::new());
        let mut start = State::default();
        while let Some(next) = self.successors(&start)?.pop() {
            start = next;
        }
        self.visit(start).map(|()| self.visited.len())
    }

    fn visit(&mut self, state: State) -> Result<(), Fault> {
        match self.visited.insert(state, false) {
            Some(false) => return Err(Fault::NeverSettles),
            Some(true) => {}
            None => {
                let (hub, downstream) = state;
                if self.downstream_steps.is_orphaned(&downstream) {
                    return Err(Fault::Orphaned);
                }
                let mut successors = self.successors(&state)?;
                if successors.is_empty() {
                    self.check_end(&state)?;
                }
                successors.extend(self.events(hub).map(|hub| (hub, downstream)));
                successors.into_iter().try_for_each(|next| self.visit(next))?;
            }
        }
        self.visited.insert(state, true);
        Ok(())
    }

    /// What people do: the next push or, after the last, deleting the second Bundle by hand.
    fn events(&self, hub: Hub) -> Option<Hub> {
        let next = Hub { commit: hub.commit + 1, ..hub };
        match self.history.len().cmp(&next.commit) {
            Ordering::Greater => Some(next),
            Ordering::Equal if hub.bundles[1].is_some() => {
                Some(Hub { bundles: [hub.bundles[0], None], deleted_by_hand: [false, true], ..next })
            }
            _ => None,
        }
    }

    fn pushed(&self, hub: Hub) -> &[Commit] {
        &self.history[..self.history.len().min(hub.commit + 1)]
    }

    /// The states after one more write by an agent.
    fn successors(&mut self, &(hub, downstream): &State) -> Result<Vec<State>, Fault> {
        let commit = *self.pushed(hub).last().unwrap();
        let mut next = self.hub_steps.of(hub, commit).into_iter().map(|it| (it, downstream)).collect_vec();
        next.extend(self.downstream_steps.uplink(hub, downstream));
        for after in self.downstream_steps.reconciles(downstream) {
            // A commit that has dropped the object justifies its deletion, even if a later one wants it again.
            let mut pushed = self.pushed(hub).iter().copied().map(wants_object).skip_while(|wants| !wants);
            if downstream.owner.is_some() && after.owner.is_none() && pushed.all(|wants| wants) {
                return Err(Fault::WantedObjectDeleted);
            }
            next.push((hub, after));
        }
        next.retain(|state| *state != (hub, downstream));
        Ok(next)
    }

    fn check_end(&mut self, (hub, downstream): &State) -> Result<(), Fault> {
        let commit = *self.pushed(*hub).last().unwrap();
        if self.downstream_steps.still_writes(*downstream) {
            return Err(Fault::NeverSettles);
        }
        let is_sound = commit.iter().all(|it| !matches!(it, Folder::Unreadable | Folder::Has(Version::Broken)));
        let owner = commit.iter().position(|it| *it == Folder::Has(Version::WithObject));
        let are_deployed = downstream.copies.map(|copy| copy.is_some()) == commit.map(|it| it != Folder::Absent);
        if is_sound && (downstream.owner != owner || !are_deployed) { Err(Fault::WrongEnd) } else { Ok(()) }
    }
}

/// A bundle that is broken or unreadable has the object too, though nobody can tell yet.
fn wants_object(commit: Commit) -> bool {
    commit.iter().any(|folder| !matches!(folder, Folder::Absent | Folder::Has(Version::Empty)))
}

/// A sound first commit and any two more. Of two histories that only swap the bundles, one is enough.
fn histories() -> impl Iterator<Item = [Commit; 3]> {
    let without = [Folder::Absent, Folder::Has(Version::Empty)];
    let with = [Folder::Has(Version::WithObject), Folder::Has(Version::Broken), Folder::Unreadable];
    let moving = iproduct!(with, without).flat_map(|(with, without)| [[with, without], [without, with]]);
    let commits = iproduct!(without, without).map(Commit::from).chain(moving).collect_vec();
    let first = iproduct!([without[0], without[1], with[0]], without).map(Commit::from);
    iproduct!(first, commits.clone(), commits).map(<[Commit; 3]>::from).filter(|[first, second, third]| {
        first != second && second != third && [first, second].iter().any(|it| it[0] == Folder::Has(Version::WithObject))
    })
}

#[test]
fn no_order_of_writes_deletes_a_wanted_object_or_orphans_one_and_every_run_settles() {
    let mut search = Search::new(None);
    let states: usize = histories().map(|it| search.run(it).unwrap_or_else(|fault| panic!("{fault:?}: {it:?}"))).sum();
    println!("{states} states in {} histories", histories().count());
    assert!(states > 100_000, "the search has become shallow");
}

#[test]
fn the_search_finds_the_fault_when_any_protection_is_taken_out() {
    use Protection::{
        BundlesDigest, Handover, IndexBeforeRemoval, LastingIndex, Notice, Partial, RecordFirst, SiblingWait, Stamps,
        UplinkOrder,
    };

    let deleting =
        [Stamps, Notice, BundlesDigest, Partial, LastingIndex, IndexBeforeRemoval, UplinkOrder, SiblingWait, Handover];
    for (protection, fault) in
        deleting.map(|it| (it, Fault::WantedObjectDeleted)).into_iter().chain([(RecordFirst, Fault::Orphaned)])
    {
        let mut search = Search::new(Some(protection));
        assert!(histories().any(|history| search.run(history).err().as_ref() == Some(&fault)), "{protection:?}");
    }
}
