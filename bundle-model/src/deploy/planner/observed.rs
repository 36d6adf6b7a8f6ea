//! What an executor knows without a request. It brings this up to date before each step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    cause::Cause,
    deploy::{Autoscalers, Live},
    object::{Kind, ObjectId},
    values::Versions,
};

#[derive(Default)]
pub struct Observed {
    /// The BundleDeployment has gone, and the planner is given a stand-in for it.
    pub is_removed: bool,
    /// The kinds that are being watched, each with the API version of its watch.
    pub kinds: BTreeMap<Kind, String>,
    /// Those of [`super::State::objects`] that the watches show.
    pub live: BTreeMap<ObjectId, Arc<Live>>,
    /// The bundle's Jobs that were complete when they were deleted, since its last reconcile.
    pub finished_jobs: BTreeSet<ObjectId>,
    pub autoscalers: Autoscalers,
    /// The StorageClasses that bind a claim only once a pod uses it.
    pub late_binding_classes: BTreeSet<String>,
    /// Whether the render that the inventory names is stored.
    pub has_render: bool,
    /// Of the Secrets and ConfigMaps that `valuesFrom` names, and of the Secrets with keys while those do not fit.
    pub input_versions: Versions,
    /// Why those cannot be watched.
    pub input_failure: Option<Cause>,
    /// Rises when a CRD, Namespace or ServiceAccount becomes usable. A bundle that failed may have lacked it.
    pub prerequisites: u64,
    /// The full text of this reconcile's errors that may quote a Secret.
    pub withheld: Vec<String>,
}
