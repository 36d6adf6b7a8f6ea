use std::collections::BTreeMap;

use kube_core::{Expression, Selector, SelectorExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_zero;

api_structs!(
    /// Chooses clusters. Every field that is set must match; with none set, nothing matches.
    pub struct ClusterMatch {
        /// The name of a Cluster.
        pub cluster_name: String,
        /// The name of a ClusterGroup.
        pub cluster_group: String,
        /// Labels of Clusters. An empty selector matches all.
        pub cluster_selector: Option<LabelSelector>,
        /// Labels of ClusterGroups.
        pub cluster_group_selector: Option<LabelSelector>,
    }

    /// A named choice of clusters.
    pub struct ClusterTarget {
        /// A name for people.
        pub name: String,
        #[serde(flatten)]
        #[serde_with(skip_apply)]
        pub clusters: ClusterMatch,
    }

    /// A Kubernetes label selector.
    #[derive(derive_more::Display)]
    #[display("{}", self.selector())]
    pub struct LabelSelector {
        /// Labels that must have exactly these values.
        pub match_labels: BTreeMap<String, String>,
        /// Further requirements, all of which must hold.
        pub match_expressions: Vec<LabelRequirement>,
    }

    /// A key of a ConfigMap or Secret.
    pub struct KeyRef {
        /// The object's name.
        pub name: String,
        /// The object's namespace. The release namespace if unset.
        pub namespace: String,
        /// The key. values.yaml if unset.
        pub key: String,
    }
);

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    /// The label's key.
    pub key: String,
    /// How the label relates to the values.
    pub operator: LabelOperator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector().matches(labels)
    }

    fn selector(&self) -> Selector {
        let labels = self.match_labels.clone().into_iter().map(|(key, value)| Expression::Equal(key, value));
        let expressions =
            self.match_expressions.iter().cloned().map(|LabelRequirement { key, operator, values }| match operator {
                LabelOperator::In => Expression::In(key, values.into_iter().collect()),
                LabelOperator::NotIn => Expression::NotIn(key, values.into_iter().collect()),
                LabelOperator::Exists => Expression::Exists(key),
                LabelOperator::DoesNotExist => Expression::DoesNotExist(key),
            });
        labels.chain(expressions).collect()
    }
}
