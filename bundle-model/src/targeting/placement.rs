//! One version of a bundle for one cluster, and the BundleDeployment that carries it.

use std::collections::BTreeMap;

use kube_core::ResourceExt;

use super::{ClusterHealth, Gates, Member, ValuesSecret, content_name, matches, namespace_of};
use crate::{
    api::{
        Bundle, BundleDeployment, BundleState, Cluster, ClusterGroup, DiffOptions, Gate, NamespaceRules, Options, keys,
    },
    digest::sha256_hex,
    manifest::Manifest,
    metadata,
    policy::Rules,
    state::running_state,
    text::{MAX_MESSAGE, clip},
};

pub struct Placement<'a> {
    pub bundle: &'a Bundle,
    pub cluster: &'a Cluster,
    pub values_secret: ValuesSecret,
    pub id: String,
    /// Without the Helm values, which are in `values_secret`.
    options: Options,
    gate: Option<Gate>,
    namespace_rules: NamespaceRules,
}

impl<'a> Placement<'a> {
    /// `copies` are those of the `downstreamResources`, or why there are none.
    pub fn new(
        bundle: &'a Bundle,
        cluster: &'a Cluster,
        content: &str,
        mut options: Options,
        copies: Result<Vec<Manifest>, String>,
    ) -> Self {
        let copies = copies.unwrap_or_else(|cause| {
            options.values_error = clip(&cause, MAX_MESSAGE);
            Vec::new()
        });
        let id = deployment_id(content, &options, &copies);
        hide_templates(&mut options);
        let mut values_secret = ValuesSecret { values: std::mem::take(&mut options.helm.values), copies };
        if !values_secret.fits() {
            options.values_error = "the Helm values and downstreamResources are larger than 1 MiB together".into();
            values_secret = ValuesSecret::default();
        }
        let (gate, namespace_rules) = (Gates::default().closed(bundle, cluster, &[]), NamespaceRules::default());
        Self { bundle, cluster, values_secret, id, options, gate, namespace_rules }
    }

    /// Without this, only the pauses in the specs of the Bundle and the Cluster count.
    pub fn behind(self, gates: &Gates<'_>, groups: &[&ClusterGroup]) -> Self {
        Self { gate: gates.closed(self.bundle, self.cluster, groups), ..self }
    }

    pub fn under(self, rules: &Rules) -> Self {
        Self { namespace_rules: rules.for_namespace(), ..self }
    }

    /// A rollback passes the gate, which closes again behind it.
    fn gate_for(&self, current: Option<&BundleDeployment>) -> Option<Gate> {
        let has_arrived = |it: &BundleDeployment| {
            let is_applied = it.status.as_ref().is_some_and(|status| status.applied_deployment_id == self.id);
            let is_running = matches!(running_state(it), BundleState::Ready | BundleState::Modified);
            it.spec.deployment_id == self.id && is_applied && (it.spec.paused || is_running)
        };
        self.gate.clone().filter(|_| self.bundle.rollback().is_none() || current.is_some_and(has_arrived))
    }

    /// The cluster as the release's planner takes it.
    pub fn member(&self, current: Option<&BundleDeployment>, groups: &[&ClusterGroup], is_silent: bool) -> Member {
        let mut partitions = self.bundle.partitions().iter();
        let current = current.filter(|current| !current.is_deleted());
        Member {
            name: self.cluster.name_any(),
            partition: partitions.position(|partition| matches(&partition.clusters, self.cluster, groups)),
            health: ClusterHealth::of(current),
            is_current: current.is_some_and(|current| current.spec.deployment_id == self.id),
            is_silent,
            gate: self.gate_for(current),
        }
    }

    /// The BundleDeployment as it should be, given the one that exists.
    ///
    /// A cluster whose turn has not come gets one too, with the version only staged. Its other bundles
    /// then know that objects may be about to move there.
    pub fn deployment(&self, current: Option<&BundleDeployment>, is_promoted: bool) -> BundleDeployment {
        let Self { bundle, cluster, .. } = self;
        let mut deployment =
            current.cloned().unwrap_or_else(|| BundleDeployment::blank(&namespace_of(cluster), &bundle.name_any()));
        deployment.stage(&self.id, bundle);
        // Left by a removal that was called off before the deletion.
        deployment.annotations_mut().remove(keys::DELETION_REASON);

        let spec = &mut deployment.spec;
        spec.set_gate(self.gate_for(current));
        spec.namespace_rules.clone_from(&self.namespace_rules);
        hide_templates(&mut spec.options);
        spec.correct_drift.clone_from(&self.options.correct_drift);
        spec.staged_options.clone_from(&self.options);
        if is_promoted && spec.deployment_id != self.id {
            spec.deployment_id.clone_from(&self.id);
            spec.rollback = bundle.rollback().unwrap_or_default().into();
            spec.deployment_generation = deployment.metadata.generation.unwrap_or(0) + 1;
        }
        if spec.deployment_id == self.id && !spec.paused {
            spec.depends_on.clone_from(&bundle.spec.depends_on);
            (spec.options, spec.values_hash) = (self.options.clone(), self.values_secret.hash());
        }

        let own_labels = [
            (keys::BUNDLE_NAME, bundle.name_any()),
            (keys::BUNDLE_NAMESPACE, bundle.namespace().unwrap_or_default()),
            (keys::CLUSTER, cluster.name_any()),
            (keys::CLUSTER_NAMESPACE, cluster.namespace().unwrap_or_default()),
            (keys::CONTENT_NAME, content_name(&spec.deployment_id).into()),
            (keys::MANAGED, "true".into()),
        ];
        metadata::inherit(&mut deployment.metadata, bundle.labels(), &BTreeMap::new());
        deployment.labels_mut().extend(own_labels.map(|(key, value)| (key.into(), value)));
        if cluster.is_joined() && cluster.metadata.namespace != bundle.metadata.namespace {
            deployment.labels_mut().insert(keys::JOINED.into(), "true".into());
        }
        deployment
    }
}

/// With `disablePreProcess`, `templateValues` are not expanded and have no effect. Their keys stay, for the status to say so.
fn hide_templates(options: &mut Options) {
    options.helm.template_values.values_mut().for_each(String::clear);
}

/// The ID of one version of a bundle. It leaves out the options for drift and for removal, which change no object.
pub fn deployment_id(content: &str, options: &Options, copies: &[Manifest]) -> String {
    let options = Options {
        diff: DiffOptions::default(),
        correct_drift: None,
        keep_resources: false,
        delete_namespace: false,
        delete_crd_resources: false,
        delete_data: false,
        allow_empty: false,
        ..options.clone()
    };
    // Through a Value, so that keys are sorted and the order of the structs' fields is free to change.
    let mut identity = serde_json::json!(options);
    if !copies.is_empty() {
        identity["copies"] = copies.iter().map(|copy| copy.body.clone()).collect();
    }
    format!("{content}:{}", sha256_hex(identity.to_string()))
}
