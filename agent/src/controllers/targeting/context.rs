//! The state that every part of the target controller shares.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{Bundle, Cluster},
    deploy::Agent,
    hub::{Heartbeat, Tombstone},
    index::Index,
    manifest::Manifest,
    replacement::Replacement,
    targeting::{ClusterRecord, Staging},
    values::{StoredValues, Versions},
};
use parking_lot::Mutex;

use super::{grants::Grants, teams::Teams};
use crate::{
    runtime::{
        cache::{Cache, Grouping, Tally},
        client::Key,
        debounce::StatusDebouncer,
        queue::Queue,
    },
    storage::{
        collection::{Collection, Stored},
        hub::Hub,
        inputs::{Following, InputWatches},
        records::Records,
        values::ValuesSecrets,
    },
};

/// How many writes one reconcile makes at once.
pub const CONCURRENT_WRITES: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub(super) enum Work {
    #[display("Bundle {_0}")]
    Bundle(Key),
    /// A BundleDeployment that was deleted by hand, in case it has no Bundle.
    #[display("BundleDeployment {_0}")]
    Deleted(Key),
    #[display("Cluster {_0}")]
    Cluster(Key),
    #[display("ClusterGroups in {namespace}")]
    Groups { namespace: String },
    #[display("Schedules in {namespace}")]
    Schedules { namespace: String },
    #[display("the team of {namespace}")]
    Team { namespace: String },
    /// The indexes of a GitRepo.
    #[display("indexes of GitRepo {_0}")]
    Indexes(Key),
}

pub struct TargetController {
    pub(super) hub: Arc<Hub>,
    pub(super) agent: Agent,
    pub(super) queue: Arc<Queue<Work>>,
    pub(super) heartbeats: Cache<Heartbeat>,
    pub(super) records: Collection<ClusterRecord>,
    pub(super) values_secrets: ValuesSecrets,
    pub(super) tombstones: Arc<Records<Tombstone>>,
    pub(super) replacements: Arc<Records<Replacement>>,
    pub(super) grants: Grants,
    pub(super) teams: Teams,
    pub(super) inputs: InputWatches<Key>,
    pub(super) indexes_by_repo: Grouping<Key, Stored<Arc<Index>>>,
    /// By the namespace of their BundleDeployments.
    pub(super) clusters_by_namespace: Grouping<String, Cluster>,
    /// By the files that they name.
    pub(super) bundles_by_content: Grouping<Key, Bundle>,
    /// How many BundleDeployments in each namespace have no status for their generation.
    pub(super) backlogs: Tally<String>,
    pub(super) bundle_caches: Mutex<BTreeMap<Key, BundleCache>>,
    /// The version that each Bundle has staged in each cluster. They are computed again after a restart.
    pub(super) stagings: Mutex<BTreeMap<Key, Arc<Staging>>>,
    pub(super) bundle_debouncer: StatusDebouncer,
    pub(super) cluster_debouncer: StatusDebouncer,
}

/// What is remembered of a Bundle between reconciles. Losing it costs requests, never correctness.
#[derive(Default)]
pub struct BundleCache {
    pub(super) values: Option<(String, Arc<StoredValues>)>,
    pub(super) following: Following<Key>,
    /// By the account that read them, and the versions of the originals.
    pub(super) copies: BTreeMap<(String, Versions), Vec<Manifest>>,
}
