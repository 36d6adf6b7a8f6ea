//! The Cluster that a standalone agent registers for itself, and the record from which a Cluster is restored.

use std::collections::BTreeMap;

use itertools::Itertools;
use kube_core::{ObjectMeta, ResourceExt};
use serde_json::{Map, Value, json};

use super::namespace_of;
use crate::{
    api::{BundleDeployment, Cluster, ClusterSpec, keys},
    object::{Lookup, merge},
    record::{FORMAT, stored_metadata},
    replacement::Replacement,
};

/// Annotation on that Cluster: the labels that the agent's flags gave it. While the flags stay the same the
/// agent writes nothing, so a restart does not undo an edit.
const REGISTERED: &str = "ballast.dev/registered-as";

/// What the agent's flags ask for.
pub struct Registration {
    pub workspace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl Registration {
    pub fn is_registered(cluster: &Cluster) -> bool {
        cluster.annotations().contains_key(REGISTERED)
    }

    /// Whether this is the Cluster of an earlier `--cluster-name`.
    pub fn replaces(&self, other: &Cluster) -> bool {
        Self::is_registered(other)
            && other.metadata.namespace.as_ref() == Some(&self.workspace)
            && other.name_any() != self.name
    }

    /// The Cluster to create. It keeps what was set by hand on an `earlier` one, which was deleted or had another name.
    pub fn cluster(&self, earlier: Option<&Cluster>) -> Cluster {
        let mut cluster = Cluster::new(&self.name, ClusterSpec::default());
        if let Some(earlier) = earlier {
            cluster.metadata.labels.clone_from(&earlier.metadata.labels);
            cluster.metadata.annotations.clone_from(&earlier.metadata.annotations);
            cluster.spec.clone_from(&earlier.spec);
        }
        let mut metadata = json!(cluster.metadata);
        self.patch(&cluster).iter().for_each(|patch| merge(&mut metadata, patch));
        if let Some(labels) = metadata["labels"].as_object_mut() {
            labels.retain(|_, value| !value.is_null());
        }
        cluster.metadata = serde_json::from_value(metadata).unwrap_or(cluster.metadata);
        cluster.metadata.namespace = Some(self.workspace.clone());
        cluster
    }

    /// The merge patch of the Cluster's metadata that follows a change of flags. A label whose flag was dropped
    /// is removed, unless someone has given it another value since.
    pub fn patch(&self, current: &Cluster) -> Option<Value> {
        let mut wanted = self.labels.clone();
        wanted.entry("name".into()).or_insert_with(|| self.name.clone());
        let flags = wanted.iter().map(|(key, value)| format!("{key}={value}")).join(",");
        let earlier = current.annotations().get(REGISTERED).map_or("", String::as_str);
        let pairs = earlier.split(',').filter_map(|pair| pair.split_once('='));
        let untouched = pairs.filter(|(key, value)| current.labels().get(*key).is_some_and(|now| now == value));
        let mut labels: Map<String, Value> = untouched.map(|(key, _)| (key.into(), Value::Null)).collect();
        labels.extend(wanted.into_iter().map(|(key, value)| (key, value.into())));
        (earlier != flags).then(|| json!({"labels": labels, "annotations": {REGISTERED: flags}}))
    }

    /// A BundleDeployment of the Cluster's earlier name, as it is under the new one.
    pub fn moved(deployment: &BundleDeployment, cluster: &Cluster) -> BundleDeployment {
        let mut moved = BundleDeployment { status: None, ..Replacement::of(deployment).deployment };
        moved.metadata.namespace = Some(namespace_of(cluster));
        moved.labels_mut().insert(keys::CLUSTER.into(), cluster.name_any());
        moved
    }
}

/// A copy of a Cluster's labels, annotations and spec, from which it is restored if it is deleted by hand. They
/// decide which bundles a cluster gets and with which values, and Git does not have them.
///
/// It is stored as a ConfigMap in the agent's namespace, under the name of the cluster's namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterRecord(pub Cluster);

impl ClusterRecord {
    pub const STORE: &str = "cluster";

    /// `None` for a Cluster that was made by hand and has no agent.
    pub fn of(cluster: &Cluster) -> Option<Self> {
        let ObjectMeta { name, namespace, labels, annotations, .. } = cluster.metadata.clone();
        let metadata = ObjectMeta { annotations, labels, name, namespace, ..ObjectMeta::default() };
        (cluster.is_joined() || Registration::is_registered(cluster))
            .then(|| Self(Cluster { metadata, spec: cluster.spec.clone(), status: None }))
    }

    pub fn config_map(&self, agent_namespace: &str) -> Value {
        let metadata = stored_metadata(agent_namespace, &namespace_of(&self.0), Self::STORE);
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"cluster": json!(self.0).to_string()}})
    }

    /// `None` for one that this release cannot read.
    pub fn read(config_map: &Value) -> Option<Self> {
        let cluster: Cluster = serde_json::from_str(config_map.text("/data/cluster")).ok()?;
        (config_map.annotation(keys::FORMAT) == Some(FORMAT) && cluster.namespace().is_some()).then_some(Self(cluster))
    }
}
