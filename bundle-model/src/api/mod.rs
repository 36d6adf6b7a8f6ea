//! The `fleet.cattle.io/v1alpha1` kinds in Fleet's shape, and the `ballast.dev/v1alpha1` kinds in Argo's.
//!
//! As in Go, zero values are left out of the JSON; `skip_apply` marks the fields that Fleet always writes.
//! Doc comments here are what `kubectl explain` prints.

mod analysis;
mod bundle;
mod bundle_deployment;
mod cluster;
mod condition;
mod git_repo;
pub mod keys;
mod options;
mod rollout;
mod rollout_status;
mod selector;
mod summary;
mod time;

pub use analysis::*;
pub use bundle::*;
pub use bundle_deployment::*;
pub use cluster::*;
pub use condition::*;
pub use git_repo::*;
pub use options::*;
pub use rollout::*;
pub use rollout_status::*;
pub use selector::*;
pub use summary::*;
pub use time::*;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};

/// The definitions of every kind that Ballast serves.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        GitRepo::crd(),
        Bundle::crd(),
        BundleDeployment::crd(),
        Cluster::crd(),
        ClusterGroup::crd(),
        Rollout::crd(),
        AnalysisTemplate::crd(),
        ClusterAnalysisTemplate::crd(),
        AnalysisRun::crd(),
    ]
}

pub(crate) fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn free_form_map(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn int_or_string(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true})
}
