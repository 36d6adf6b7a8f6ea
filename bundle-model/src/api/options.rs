use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{BlueGreenPolicy, CanaryPolicy, KeyRef, free_form_map, is_zero};
use crate::object::{group_of, merge_maps};

api_structs!(
    /// How a bundle is rendered and deployed.
    #[expect(clippy::struct_excessive_bools, reason = "Fleet's API")]
    pub struct Options {
        /// The namespace of objects that name none.
        pub default_namespace: String,
        /// The namespace of every object. A cluster-scoped object then fails the deployment.
        pub namespace: String,
        /// Whether to create the release namespace. True if unset.
        pub create_namespace: Option<bool>,
        /// Labels for the release namespace.
        pub namespace_labels: BTreeMap<String, String>,
        /// Annotations for the release namespace.
        pub namespace_annotations: BTreeMap<String, String>,
        /// The ServiceAccount, in the agent's namespace, to act as.
        pub service_account: String,
        /// Leave the objects in place when the bundle is removed.
        pub keep_resources: bool,
        /// Delete CustomResourceDefinitions, and so their instances, like any other object.
        #[serde(rename = "deleteCRDResources")]
        pub delete_crd_resources: bool,
        /// Delete the release namespace when the GitRepo is deleted.
        pub delete_namespace: bool,
        /// Delete volume claims, volumes and Namespaces that hold data, instead of retaining them.
        pub delete_data: bool,
        /// Accept a version that has no objects, and prune those of the one before.
        pub allow_empty: bool,
        /// Whether to undo changes made in the cluster.
        pub correct_drift: Option<CorrectDrift>,
        /// Differences that are not drift.
        pub diff: DiffOptions,
        /// What readiness disregards.
        pub ignore: IgnoreOptions,
        /// When objects of some kinds are ready.
        pub health_checks: Vec<HealthCheck>,
        /// Which of Argo CD's annotations to act on.
        #[serde(rename = "argoCD")]
        pub argo_cd: ArgoOptions,
        /// Raise it to render and apply again.
        pub force_sync_generation: i64,
        /// Secrets and ConfigMaps to copy into the release namespace.
        pub downstream_resources: Vec<DownstreamResource>,
        /// How files that SOPS has encrypted are decrypted.
        pub decryption: DecryptionOptions,
        /// Options for raw manifests.
        pub yaml: YamlOptions,
        /// Options for kustomize.
        pub kustomize: KustomizeOptions,
        /// Options for Helm.
        pub helm: HelmOptions,
        /// Deployments to update by canary.
        pub canary: Vec<CanaryPolicy>,
        /// Deployments to update blue-green.
        pub blue_green: Vec<BlueGreenPolicy>,
        /// Set by Ballast: why the values could not be computed for this cluster.
        pub values_error: String,
    }

    /// Drift correction.
    pub struct CorrectDrift {
        /// Rewrite an object that no longer matches Git.
        pub enabled: bool,
        /// Delete and create again an object whose immutable fields differ.
        pub force: bool,
        /// Keep failed corrections in the release history.
        pub keep_fail_history: bool,
    }

    /// Differences that are not drift.
    pub struct DiffOptions {
        /// One rule for each object or set of objects.
        pub compare_patches: Vec<ComparePatch>,
    }

    /// Fields to disregard in the objects that match.
    pub struct ComparePatch {
        /// The objects' API version.
        pub api_version: String,
        /// The objects' kind.
        pub kind: String,
        /// The objects' namespace.
        pub namespace: String,
        /// The object's name.
        pub name: String,
        /// Paths to disregard.
        pub json_pointers: Vec<String>,
        /// JSON patch operations applied to both sides before comparing.
        pub operations: Vec<PatchOperation>,
    }

    /// A JSON patch operation.
    pub struct PatchOperation {
        /// The operation, usually remove.
        pub op: String,
        /// A JSON pointer.
        pub path: String,
        /// The operand.
        pub value: String,
    }

    /// What readiness disregards.
    pub struct IgnoreOptions {
        /// A condition that has every pair of one of these maps is disregarded.
        pub conditions: Vec<BTreeMap<String, String>>,
    }

    /// CEL expressions that judge the objects of a kind. They run in the order inProgress, failed, current.
    pub struct HealthCheck {
        /// The objects' API version. Only its group counts.
        pub api_version: String,
        /// The objects' kind. Every kind of the group if unset.
        pub kind: String,
        /// True while an object is on its way.
        pub in_progress: String,
        /// True if an object has failed.
        pub failed: String,
        /// True if an object is ready.
        pub current: String,
    }

    /// Which of Argo CD's annotations to act on.
    pub struct ArgoOptions {
        /// Apply objects in the order of argocd.argoproj.io/sync-wave, each wave once the one before is ready.
        pub sync_waves: bool,
        /// Run the objects annotated argocd.argoproj.io/hook as hooks.
        pub hooks: bool,
    }

    /// An object beside the Bundle.
    pub struct DownstreamResource {
        /// Secret or ConfigMap.
        pub kind: String,
        /// The object's name.
        pub name: String,
    }

    /// How files that SOPS has encrypted are decrypted.
    pub struct DecryptionOptions {
        /// A Secret of the cluster whose entries named *.agekey hold age keys. It is read as the bundle's account.
        pub secret_ref: Option<SecretRef>,
        /// Accept a file whose unencrypted parts were edited without SOPS.
        #[serde(rename = "ignoreMAC")]
        pub ignore_mac: bool,
    }

    /// A Secret of the cluster that the bundle deploys to.
    pub struct SecretRef {
        /// Its name.
        pub name: String,
        /// Its namespace. The release namespace if unset.
        pub namespace: String,
    }

    /// Options for raw manifests.
    pub struct YamlOptions {
        /// Folders under overlays/ to lay over the bundle, in order.
        pub overlays: Vec<String>,
    }

    /// Options for kustomize.
    pub struct KustomizeOptions {
        /// The folder of kustomization.yaml. The bundle's root if unset.
        pub dir: String,
    }

    /// Options for Helm.
    #[expect(clippy::struct_excessive_bools, reason = "Fleet's API")]
    pub struct HelmOptions {
        /// The chart's folder, archive or URL, or its name in the repository. The bundle's root if unset.
        pub chart: String,
        /// The URL of a chart repository.
        pub repo: String,
        /// The chart's version, or a range.
        pub version: String,
        /// The release name. Derived from the bundle's name if unset.
        pub release_name: String,
        /// Values, laid over the chart's own.
        #[schemars(schema_with = "free_form_map")]
        pub values: Map<String, Value>,
        /// Files of values, in order.
        pub values_files: Vec<String>,
        /// Values computed from the Cluster.
        pub template_values: BTreeMap<String, String>,
        /// Values from ConfigMaps and Secrets.
        pub values_from: Vec<ValuesFrom>,
        /// How long each hook may take, and how long to wait for readiness.
        pub timeout_seconds: i64,
        /// Wait for Jobs too.
        pub wait_for_jobs: bool,
        /// Roll back on failure.
        pub atomic: bool,
        /// Delete and create again an object whose immutable fields differ.
        pub force: bool,
        /// Adopt existing objects, whoever made them.
        pub take_ownership: bool,
        /// How many revisions to keep.
        pub max_history: i64,
        /// Do not expand templates in values.
        pub disable_pre_process: bool,
        /// Deny DNS look-ups to the chart.
        #[serde(rename = "disableDNS")]
        pub disable_dns: bool,
        /// Do not check values against the chart's schema.
        pub skip_schema_validation: bool,
        /// Do not fetch the chart's dependencies.
        pub disable_dependency_update: bool,
    }

    /// A source of values in the cluster.
    pub struct ValuesFrom {
        /// A key of a ConfigMap.
        pub config_map_key_ref: Option<KeyRef>,
        /// A key of a Secret.
        pub secret_key_ref: Option<KeyRef>,
    }
);

impl Options {
    /// Where an object goes that names this namespace, or none.
    pub fn namespace_for<'a>(&'a self, named: &'a str) -> &'a str {
        if self.namespace.is_empty() && !named.is_empty() { named } else { self.release_namespace() }
    }

    pub fn release_namespace(&self) -> &str {
        [&self.namespace, &self.default_namespace].into_iter().find(|name| !name.is_empty()).map_or("default", |n| n)
    }
}

/// Lays a target's options over the bundle's. A target cannot turn a switch off.
pub(crate) fn customize(mut base: Options, target: &Options) -> Options {
    fn replace<T: Clone + Default + PartialEq>(base: &mut T, over: &T) {
        if !is_zero(over) {
            base.clone_from(over);
        }
    }

    replace(&mut base.namespace, &target.namespace);
    replace(&mut base.default_namespace, &target.default_namespace);
    replace(&mut base.create_namespace, &target.create_namespace);
    replace(&mut base.service_account, &target.service_account);
    replace(&mut base.correct_drift, &target.correct_drift);
    replace(&mut base.kustomize.dir, &target.kustomize.dir);
    replace(&mut base.canary, &target.canary);
    replace(&mut base.blue_green, &target.blue_green);
    base.namespace_labels.extend(target.namespace_labels.clone());
    base.namespace_annotations.extend(target.namespace_annotations.clone());
    base.yaml.overlays.extend_from_slice(&target.yaml.overlays);
    upsert(&mut base.diff.compare_patches, &target.diff.compare_patches, |rule| {
        [&rule.api_version, &rule.kind, &rule.namespace, &rule.name].map(String::clone)
    });
    base.ignore.conditions.extend_from_slice(&target.ignore.conditions);
    upsert(&mut base.health_checks, &target.health_checks, |check| {
        (group_of(&check.api_version).to_owned(), check.kind.clone())
    });
    base.argo_cd.sync_waves |= target.argo_cd.sync_waves;
    base.argo_cd.hooks |= target.argo_cd.hooks;
    upsert(&mut base.downstream_resources, &target.downstream_resources, |copy| {
        (copy.kind.to_lowercase(), copy.name.clone())
    });
    replace(&mut base.decryption.secret_ref, &target.decryption.secret_ref);
    base.decryption.ignore_mac |= target.decryption.ignore_mac;
    base.keep_resources |= target.keep_resources;
    base.delete_crd_resources |= target.delete_crd_resources;
    base.delete_namespace |= target.delete_namespace;
    base.delete_data |= target.delete_data;
    base.allow_empty |= target.allow_empty;

    let (helm, over) = (&mut base.helm, &target.helm);
    replace(&mut helm.chart, &over.chart);
    replace(&mut helm.repo, &over.repo);
    replace(&mut helm.version, &over.version);
    replace(&mut helm.release_name, &over.release_name);
    replace(&mut helm.timeout_seconds, &over.timeout_seconds);
    helm.timeout_seconds = helm.timeout_seconds.max(0);
    replace(&mut helm.max_history, &over.max_history);
    merge_maps(&mut helm.values, &over.values);
    helm.template_values.extend(over.template_values.clone());
    helm.values_files.extend_from_slice(&over.values_files);
    upsert(&mut helm.values_from, &over.values_from, |from| {
        [&from.config_map_key_ref, &from.secret_key_ref]
            .map(|named| named.clone().map(|named| (named.namespace, named.name)))
    });
    helm.force |= over.force;
    helm.atomic |= over.atomic;
    helm.take_ownership |= over.take_ownership;
    helm.wait_for_jobs |= over.wait_for_jobs;
    helm.disable_pre_process |= over.disable_pre_process;
    helm.disable_dns |= over.disable_dns;
    helm.skip_schema_validation |= over.skip_schema_validation;
    helm.disable_dependency_update |= over.disable_dependency_update;
    base
}

/// Appends entries, except that one with the identity of an entry of the base takes its place.
fn upsert<T: Clone, I: PartialEq>(base: &mut Vec<T>, over: &[T], identity: impl Fn(&T) -> I) {
    let mut replaceable: Vec<Option<I>> = base.iter().map(|entry| Some(identity(entry))).collect();
    for entry in over {
        match replaceable.iter().position(|known| *known == Some(identity(entry))) {
            Some(index) => (base[index], replaceable[index]) = (entry.clone(), None),
            None => base.push(entry.clone()),
        }
    }
}

impl Options {
    pub(crate) fn excluded_from_revision(&self) -> impl Iterator<Item = &String> {
        let of_canaries = self.canary.iter().flat_map(|it| &it.exclude_from_revision);
        of_canaries.chain(self.blue_green.iter().flat_map(|it| &it.exclude_from_revision))
    }
}
