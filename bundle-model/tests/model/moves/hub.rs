//! The source and target controllers, one write at a time.

use std::collections::{BTreeMap, HashMap};

use bundle_model::{
    api::{Bundle, BundleDeployment, BundleSpec, Cluster, GitRepo, SourceStatus, keys},
    index::{self, Index},
    source::{BundleChange, SyncPlan},
    targeting::{Leaving, Staging, Undeploy, clusters_digest, plan_indexes},
};
use kube_core::ResourceExt;

use super::Protection;
use crate::support::{config_map, typed};

pub const NAMES: [&str; 2] = ["a", "b"];
pub const NAMESPACE: &str = "cluster";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    Empty,
    WithObject,
    /// It does not render.
    Broken,
}

impl Version {
    pub fn id(self) -> String {
        match self {
            Self::Empty => "# nothing".into(),
            Self::WithObject => config_map("moving"),
            Self::Broken => "[".into(),
        }
    }

    fn of(id: &str) -> Self {
        [Self::Empty, Self::WithObject, Self::Broken].into_iter().find(|version| version.id() == id).unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Folder {
    Absent,
    Has(Version),
    /// Its fleet.yaml cannot be read.
    Unreadable,
}

pub type Commit = [Folder; 2];

/// A version, and the stamp of its staging.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Staged(pub Version, pub u8);

impl Staged {
    pub fn of(version: &index::StagedVersion) -> Self {
        Self(Version::of(&version.id), version.stamp.parse().unwrap())
    }

    pub fn deployment(self, bundle: usize) -> BundleDeployment {
        let mut deployment = BundleDeployment::blank(NAMESPACE, NAMES[bundle]);
        deployment.metadata.generation = Some(1);
        deployment.labels_mut().insert(keys::REPO_NAME.into(), "repo".into());
        deployment.annotations_mut().insert(keys::STAGED_AT.into(), self.1.to_string());
        (deployment.spec.deployment_id, deployment.spec.staged_deployment_id) = (self.0.id(), self.0.id());
        deployment
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StoredIndex {
    bundles: [Option<Staged>; 2],
    partial: bool,
}

impl StoredIndex {
    pub fn index(self) -> Index {
        let version = |Staged(version, stamp)| index::StagedVersion { id: version.id(), stamp: stamp.to_string() };
        let bundles = NAMES.iter().zip(self.bundles).filter_map(|(name, it)| Some(((*name).into(), version(it?))));
        Index { bundles: bundles.collect(), partial: self.partial, ..Index::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hub {
    /// The position in the history of the last push. It goes one past the end when a Bundle is deleted by hand.
    pub commit: usize,
    pub bundles: [Option<Version>; 2],
    /// The Bundles whose BundleDeployments stay until the source controller has written or removed them again.
    pub deleted_by_hand: [bool; 2],
    /// From the GitRepo's status: the Bundles that the last sync left, and whether it was partial.
    pub synced: Option<[Option<Version>; 2]>,
    pub is_partial: bool,
    pub deployments: [Option<Staged>; 2],
    pub stagings: [u8; 2],
    pub tombstones: [bool; 2],
    pub index: Option<StoredIndex>,
}

impl Hub {
    pub fn originals(&self) -> Vec<BundleDeployment> {
        (0..2).filter_map(|bundle| Some(self.deployments[bundle]?.deployment(bundle))).collect()
    }
}

pub struct Steps {
    without: Option<Protection>,
    known: HashMap<(Hub, Commit), Vec<Hub>>,
}

impl Steps {
    pub fn new(without: Option<Protection>) -> Self {
        Self { without, known: HashMap::new() }
    }

    pub fn of(&mut self, hub: Hub, commit: Commit) -> Vec<Hub> {
        let without = self.without;
        self.known
            .entry((hub, commit))
            .or_insert_with(|| [sync(hub, commit, without), target(hub, without)].concat())
            .clone()
    }
}

/// The notice comes first, then writes, then removals unless a folder is unreadable, and then the status.
fn sync(hub: Hub, commit: Commit, without: Option<Protection>) -> Vec<Hub> {
    let is_partial = commit.contains(&Folder::Unreadable);
    let (mut writes, mut removals) = (Vec::new(), Vec::new());
    for (bundle, folder) in commit.into_iter().enumerate() {
        let mut next = hub;
        next.bundles[bundle] = if let Folder::Has(version) = folder { Some(version) } else { None };
        next.deleted_by_hand[bundle] = false;
        match folder {
            _ if next == hub => {}
            Folder::Has(_) => writes.push(next),
            _ => removals.extend((!is_partial).then_some(next)),
        }
    }
    let plan = SyncPlan {
        changes: writes.iter().chain(&removals).map(|_| BundleChange::Create(Bundle::default())).collect(),
        errors: is_partial.then(|| bundle_model::cause::Cause::warning("")).into_iter().collect(),
        ..SyncPlan::default()
    };
    if plan.needs_notice(&repo(String::new(), hub.is_partial)) && without != Some(Protection::Notice) {
        return vec![Hub { synced: None, is_partial: true, ..hub }];
    }
    let status = Hub { synced: Some(hub.bundles), is_partial, ..hub };
    [writes, removals, vec![status]].into_iter().find(|steps| !steps.is_empty()).unwrap()
}

fn repo(bundles_digest: String, partial_sync: bool) -> GitRepo {
    GitRepo {
        status: Some(SourceStatus { bundles_digest, partial_sync, ..SourceStatus::default() }),
        ..GitRepo::default()
    }
}

fn target(hub: Hub, without: Option<Protection>) -> Vec<Hub> {
    let wanted = wanted_index(hub, without);
    let mut steps: Vec<Hub> = wanted.iter().map(|index| Hub { index: index.stored, ..hub }).collect();
    for bundle in 0..2 {
        let mut next = hub;
        match (hub.bundles[bundle], hub.deployments[bundle]) {
            (Some(_), _) if hub.tombstones[bundle] => next.tombstones[bundle] = false,
            (Some(version), staged) if staged.is_none_or(|staged| staged.0 != version) => {
                next.stagings[bundle] += u8::from(without != Some(Protection::Stamps));
                let mut deployment = staged.map(|staged| staged.deployment(bundle)).unwrap_or_default();
                deployment.metadata.resource_version = Some(next.stagings[bundle].to_string());
                deployment.stage(&version.id(), &Bundle::default());
                next.deployments[bundle] = Some(Staged::of(&deployment.staged_version()));
            }
            (None, Some(staged)) if !hub.deleted_by_hand[bundle] => {
                let leaving = Leaving {
                    bundle: &typed("{metadata: {name: x, deletionTimestamp: '1970-01-01T00:00:00Z'}, spec: {}}"),
                    deployment: &staged.deployment(bundle),
                    cluster: Some(&Cluster::default()),
                    gate: None,
                    has_heartbeat: true,
                    has_tombstone: hub.tombstones[bundle],
                    is_dismantling: false,
                    is_held: false,
                    is_index_old: without != Some(Protection::IndexBeforeRemoval)
                        && wanted.as_ref().is_none_or(|wanted| wanted.stored != hub.index),
                };
                match leaving.next() {
                    Undeploy::Delete { .. } if hub.tombstones[bundle] => next.deployments[bundle] = None,
                    Undeploy::Delete { .. } => next.tombstones[bundle] = true,
                    other => assert_eq!(other, Undeploy::AwaitIndex),
                }
            }
            _ => {}
        }
        steps.push(next);
    }
    steps
}

/// It is `None` where a cluster is to have no index.
struct WantedIndex {
    stored: Option<StoredIndex>,
}

fn wanted_index(hub: Hub, without: Option<Protection>) -> Option<WantedIndex> {
    let bundles_of = |versions: [Option<Version>; 2]| {
        let bundle = |name, version: Version| {
            Bundle::new(name, BundleSpec { contents_id: version.id(), ..BundleSpec::default() })
        };
        NAMES.into_iter().zip(versions).map(|(name, it)| Some(bundle(name, it?))).collect::<Vec<_>>()
    };
    let bundles = bundles_of(hub.bundles);
    let synced = if without == Some(Protection::BundlesDigest) { Some(hub.bundles) } else { hub.synced };
    let digest = synced.map(|synced| Bundle::digest_of(bundles_of(synced).iter().flatten())).unwrap_or_default();
    let repo = repo(digest, hub.is_partial && without != Some(Protection::Partial));

    let stagings = bundles.iter().zip(hub.deployments).map(|(bundle, staged)| {
        let (bundle, id) = (bundle.as_ref()?, staged?.0.id());
        let ids = (bundle.spec.contents_id == id).then(|| BTreeMap::from([(NAMESPACE.into(), id)]))?;
        Some(Staging::new(bundle, clusters_digest(&[], &[]), Some(ids)))
    });
    let stagings: Vec<_> = stagings.collect();
    let staged: Vec<_> =
        bundles.iter().zip(&stagings).filter_map(|(it, staging)| Some((it.as_ref()?, staging.as_ref()))).collect();
    let deployments = hub.originals();
    let old = hub.index.filter(|_| without != Some(Protection::LastingIndex));
    let old = old.map(|index| (NAMESPACE.into(), index.index())).into_iter().collect();
    let indexes = plan_indexes(Some(&repo), &staged, &[], &[], &deployments.iter().collect::<Vec<_>>(), &old)?;
    let stored = |index: &Index| StoredIndex {
        bundles: NAMES.map(|it| index.bundles.get(it).map(Staged::of)),
        partial: index.partial,
    };
    Some(WantedIndex { stored: indexes.get(NAMESPACE).map(stored) })
}
