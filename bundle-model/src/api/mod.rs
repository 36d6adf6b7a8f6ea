//! The `fleet.cattle.io/v1alpha1` kinds in Fleet's shape, and the `ballast.dev/v1alpha1` kinds in Argo's.
//!
//! As in Go, zero values are left out of the JSON; `skip_apply` marks the fields that Fleet always writes.
//! Doc comments here are what `kubectl explain` prints.

/// Declares structs of the API. Each has camelCase keys, takes a default for a missing field, and leaves zero values
/// out of its JSON. Call it with parentheses, within which rustfmt still formats.
macro_rules! api_structs {
    ($($declaration:item)*) => {$(
        #[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::api::is_zero")])]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $declaration
    )*};
}

mod analysis;
mod bundle;
mod bundle_deployment;
mod cluster;
mod condition;
mod fields;
mod gate;
mod git_repo;
mod helm_op;
mod intervention;
pub mod keys;
mod notifier;
mod options;
mod policy;
mod provider;
mod resource;
mod rollout;
mod routing;
mod schedule;
mod selector;
mod source;
mod source_status;
mod strategy;
mod summary;
mod time;
mod transition;
mod update_policy;

pub use analysis::*;
pub use bundle::*;
pub use bundle_deployment::*;
pub use cluster::*;
pub use condition::*;
pub use fields::Unsupported;
pub(crate) use fields::is_zero;
use fields::{free_form_map, int_or_string};
pub use gate::*;
pub use git_repo::*;
pub use helm_op::*;
pub use intervention::*;
use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::CustomResourceExt;
pub use notifier::*;
pub use options::*;
pub use policy::*;
pub use provider::*;
pub use resource::*;
pub use rollout::*;
pub use routing::*;
pub use schedule::*;
pub use selector::*;
use serde_json::{Value, json};
pub use source::*;
pub use source_status::*;
pub use strategy::*;
pub use summary::*;
pub use time::*;
pub use transition::*;
pub use update_policy::*;

use crate::object::Lookup;

/// The definitions of every kind that Ballast serves.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut all = vec![
        GitRepo::crd(),
        HelmOp::crd(),
        Bundle::crd(),
        BundleDeployment::crd(),
        Cluster::crd(),
        ClusterGroup::crd(),
        Schedule::crd(),
        without_spec(PolicyKind::crd()),
        without_spec(RestrictionKind::crd()),
        without_spec(MappingKind::crd()),
        Intervention::crd(),
        Notifier::crd(),
        Rollout::crd(),
        AnalysisTemplate::crd(),
        ClusterAnalysisTemplate::crd(),
        AnalysisRun::crd(),
    ];
    for crd in &mut all {
        crd.metadata.labels = Some([(keys::APPLICATION.into(), "ballast".into())].into());
    }
    all
}

/// Moves the fields of a definition's spec to its top level.
fn without_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for schema in crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        schema.properties = schema.properties.take().and_then(|mut fields| fields.remove("spec")?.properties);
        (schema.required, schema.title) = (None, None);
    }
    crd
}

/// Fleet's definitions have the same names. Ours have our label, or else at least our description.
pub fn is_our_crd(crd: &Value) -> bool {
    fn identity(crd: &Value) -> [String; 2] {
        ["/metadata/name", "/spec/versions/0/schema/openAPIV3Schema/description"].map(|field| crd.text(field).into())
    }
    static OURS: LazyLock<Vec<[String; 2]>> = LazyLock::new(|| crds().iter().map(|it| identity(&json!(it))).collect());
    crd.label(keys::APPLICATION) == Some("ballast") || OURS.contains(&identity(crd))
}
