//! The uplink and the deploy controller of a joined cluster, one write at a time.

use std::{collections::HashMap, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, DeletionReason, keys},
    deploy::{Inventory, planner::Memory},
    hub::{Tombstone, mirror},
    object::Lookup,
};
use itertools::Itertools;
use kube_core::ResourceExt;
use serde_json::Value;

use super::{
    Protection,
    hub::{Hub, NAMES, NAMESPACE, Staged, StoredIndex},
};
use crate::{
    cluster::Cluster,
    support::{id, typed},
};

/// Each with whether it is being removed.
type Copies = [Option<(Staged, bool)>; 2];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Downstream {
    pub copies: Copies,
    index: Option<StoredIndex>,
    /// Positions in [`Steps::inventories`].
    inventories: [Option<usize>; 2],
    /// The bundle whose label is on the object, if that exists.
    pub owner: Option<usize>,
}

#[derive(Clone, Copy)]
enum Mirroring {
    Write(usize, Staged, bool),
    Remove(usize),
    DropTombstone(usize),
}

#[derive(Default)]
pub struct Steps {
    without: Option<Protection>,
    inventories: Vec<Arc<Inventory>>,
    /// The object as each bundle has applied it.
    objects: [Value; 2],
    mirrorings: HashMap<(Hub, Copies), Vec<Mirroring>>,
    reconciles: HashMap<Downstream, Vec<Downstream>>,
}

impl Steps {
    pub fn new(without: Option<Protection>) -> Self {
        Self { without, ..Self::default() }
    }

    pub fn uplink(&mut self, hub: Hub, downstream: Downstream) -> Vec<(Hub, Downstream)> {
        let published = Hub { deployments: hub.deployments, tombstones: hub.tombstones, ..Hub::default() };
        let planned =
            self.mirrorings.entry((published, downstream.copies)).or_insert_with(|| mirror(hub, downstream.copies));
        let may_remove = downstream.index == hub.index || self.without == Some(Protection::UplinkOrder);
        let steps = planned.iter().map(|step| {
            let (mut hub, mut next) = (hub, downstream);
            match *step {
                Mirroring::Write(bundle, staged, is_deleted) => next.copies[bundle] = Some((staged, is_deleted)),
                Mirroring::Remove(bundle) => next.copies[bundle].iter_mut().for_each(|copy| copy.1 |= may_remove),
                Mirroring::DropTombstone(bundle) => hub.tombstones[bundle] = false,
            }
            (hub, next)
        });
        steps.chain([(hub, Downstream { index: hub.index, ..downstream })]).collect()
    }

    /// The state after each write of a reconcile of either bundle.
    pub fn reconciles(&mut self, downstream: Downstream) -> Vec<Downstream> {
        if !self.reconciles.contains_key(&downstream) {
            let mut states = Vec::new();
            for bundle in (0..2).filter(|bundle| downstream.copies[*bundle].is_some()) {
                states.extend((1..).map_while(|writes| self.crash_after(downstream, bundle, writes)));
            }
            self.reconciles.insert(downstream, states);
        }
        self.reconciles[&downstream].clone()
    }

    pub fn still_writes(&mut self, downstream: Downstream) -> bool {
        !self.reconciles(downstream).is_empty()
    }

    /// Whether the object exists, and no bundle that still has a BundleDeployment records it.
    pub fn is_orphaned(&self, downstream: &Downstream) -> bool {
        let records = |bundle: usize| {
            let inventory = downstream.inventories[bundle].filter(|_| downstream.copies[bundle].is_some());
            inventory.is_some_and(|inventory| self.inventories[inventory].entries.contains_key(&id("moving")))
        };
        downstream.owner.is_some_and(|owner| !records(owner))
    }

    /// `None` if the reconcile ends before it has made that many writes.
    fn crash_after(&mut self, before: Downstream, bundle: usize, writes: usize) -> Option<Downstream> {
        let mut cluster = Cluster { crash_after: Some(writes), ..self.cluster(before, bundle) };
        if cluster.reconcile(NAMES[bundle], &mut Memory::default()).is_some() {
            return None;
        }
        let mut after = Downstream { owner: None, ..before };
        if let Some(object) = cluster.objects.remove(&id("moving")) {
            after.owner = NAMES.iter().position(|name| object.label(keys::OWNER) == Some(name));
            self.objects[after.owner.unwrap()] = object;
        }
        after.copies[bundle] = before.copies[bundle].filter(|_| cluster.deployments.contains_key(NAMES[bundle]));
        let is_unsaved =
            self.without == Some(Protection::RecordFirst) && cluster.writes.last().unwrap().starts_with("apply");
        if !is_unsaved {
            after.inventories[bundle] = cluster.inventories.remove(NAMES[bundle]).map(|it| self.intern(&it.unwrap()));
        }
        Some(after)
    }

    fn cluster(&self, downstream: Downstream, reconciled: usize) -> Cluster {
        let mut cluster = Cluster { index: downstream.index.map(StoredIndex::index), ..Cluster::default() };
        cluster.objects.extend(downstream.owner.map(|owner| (id("moving"), self.objects[owner].clone())));
        for mut deployment in deployments(downstream.copies) {
            if self.without == Some(Protection::SiblingWait) {
                let token = deployment.prune_token();
                deployment.annotations_mut().insert(keys::PRUNE_NOW.into(), token);
            }
            cluster.deployments.insert(deployment.name_any(), deployment);
        }
        for (bundle, position) in downstream.inventories.into_iter().enumerate() {
            let Some(mut inventory) = position.map(|position| self.inventories[position].clone()) else { continue };
            if self.without == Some(Protection::Handover) && bundle != reconciled && downstream.owner != Some(bundle) {
                Arc::make_mut(&mut inventory).entries.clear();
            }
            cluster.inventories.insert(NAMES[bundle].into(), Ok(inventory));
        }
        cluster
    }

    /// The count of revisions bears on nothing here, and would multiply the states.
    fn intern(&mut self, inventory: &Inventory) -> usize {
        let inventory = Inventory { revision: 1, ..inventory.clone() };
        self.inventories.iter().position(|known| **known == inventory).unwrap_or_else(|| {
            self.inventories.push(inventory.into());
            self.inventories.len() - 1
        })
    }
}

/// The copies, with all that the mirror adds to an original.
fn deployments(copies: Copies) -> Vec<BundleDeployment> {
    let copy = |bundle: usize| {
        let (staged, is_deleted) = copies[bundle]?;
        let mut copy = mirror::plan(&[&staged.deployment(bundle)], &[], &[], NAMESPACE).writes.remove(0);
        if is_deleted {
            copy.metadata.deletion_timestamp = typed("'1970-01-01T00:00:00Z'");
            copy.annotations_mut().insert(keys::DELETION_REASON.into(), DeletionReason::Removed.name());
        }
        Some(copy)
    };
    (0..2).filter_map(copy).collect()
}

fn mirror(hub: Hub, copies: Copies) -> Vec<Mirroring> {
    let position = |name: &str| NAMES.iter().position(|it| *it == name).unwrap();
    let tombstone = |it: usize| Tombstone { bundle: NAMES[it].into(), deletion_reason: None, commit: None };
    let tombstones = (0..2).filter(|bundle| hub.tombstones[*bundle]).map(tombstone).collect_vec();
    let (originals, local) = (hub.originals(), deployments(copies));
    let (originals, local) = (originals.iter().collect_vec(), local.iter().collect_vec());
    let plan = mirror::plan(&originals, &local, &tombstones.iter().collect_vec(), NAMESPACE);

    // A copy whose removal is called off is replaced by one that is not deleted.
    let writes = plan
        .writes
        .iter()
        .map(|it| Mirroring::Write(position(&it.name_any()), Staged::of(&it.staged_version()), it.is_being_removed()));
    let removals = plan.removals.iter().map(|(copy, _)| Mirroring::Remove(position(&copy.name_any())));
    writes.chain(removals).chain(plan.spent.iter().map(|it| Mirroring::DropTombstone(position(&it.bundle)))).collect()
}
