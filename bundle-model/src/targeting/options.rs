//! Options for one cluster, and the identity of what they deploy.

use crate::{
    api::{DiffOptions, Options, is_zero},
    digest::sha256_hex,
    manifest::Manifest,
    object::merge_maps,
};

/// Names one version of a bundle. How drift is judged and corrected, and what a removal spares, are no part of it.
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

pub fn content_name(deployment_id: &str) -> &str {
    deployment_id.split(':').next().unwrap_or_default()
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
    base.namespace_labels.extend(target.namespace_labels.clone());
    base.namespace_annotations.extend(target.namespace_annotations.clone());
    base.yaml.overlays.extend_from_slice(&target.yaml.overlays);
    upsert(&mut base.diff.compare_patches, &target.diff.compare_patches, |rule| {
        [&rule.api_version, &rule.kind, &rule.namespace, &rule.name].map(String::clone)
    });
    base.ignore.conditions.extend_from_slice(&target.ignore.conditions);
    upsert(&mut base.downstream_resources, &target.downstream_resources, |copy| {
        (copy.kind.to_lowercase(), copy.name.clone())
    });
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
