//! The fields of Fleet's API that Ballast accepts but does not act on. None is ignored in silence.

use serde_json::Value;

use crate::api::{BundleSpec, ClusterSpec, GitRepoSpec, Options};

fn those_set<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(name, set)| set.then_some(name)).collect()
}

/// A note for the `Supported` condition.
pub fn no_effect(field: &str) -> String {
    format!("{field} is not supported and has no effect")
}

/// Options without which the bundle would deploy other objects, or with other rights, than its author meant.
/// They stop the deployment.
pub fn refused_options(options: &Options) -> Vec<&'static str> {
    let helm = &options.helm;
    let any_value = |test: &dyn Fn(&str) -> bool| helm.values.values().any(|value| any_string(value, test));
    those_set([
        ("serviceAccount", !options.service_account.is_empty()),
        ("downstreamResources", !options.downstream_resources.is_empty()),
        ("yaml.overlays", !options.yaml.overlays.is_empty()),
        ("helm.repo", !helm.repo.is_empty()),
        ("a URL in helm.chart", helm.chart.contains("://")),
        ("helm.valuesFiles", !helm.values_files.is_empty()),
        ("helm.valuesFrom", !helm.values_from.is_empty()),
        ("helm.templateValues", !helm.template_values.is_empty()),
        ("${ } in helm.values", !helm.disable_pre_process && any_value(&|text| text.contains("${"))),
        (
            "global.fleet.clusterLabels in helm.values",
            any_value(&|text| text.starts_with("global.fleet.clusterLabels.")),
        ),
    ])
}

fn any_string(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_string(item, test)),
        Value::Object(map) => map.values().any(|item| any_string(item, test)),
        _ => false,
    }
}

pub fn ignored_options(options: &Options) -> Vec<&'static str> {
    let (helm, drift) = (&options.helm, options.correct_drift.clone().unwrap_or_default());
    those_set([
        ("deleteNamespace", options.delete_namespace),
        ("correctDrift.force", drift.force),
        ("correctDrift.keepFailHistory", drift.keep_fail_history),
        ("diff.comparePatches", !options.diff.compare_patches.is_empty()),
        ("ignore.conditions", !options.ignore.conditions.is_empty()),
        ("helm.version", !helm.version.is_empty()),
        ("helm.timeoutSeconds", helm.timeout_seconds > 0),
        ("helm.waitForJobs", helm.wait_for_jobs),
        ("helm.atomic", helm.atomic),
        ("helm.force", helm.force),
        ("helm.maxHistory", helm.max_history > 0),
    ])
}

pub fn ignored_in_bundle(spec: &BundleSpec) -> Vec<&'static str> {
    those_set([("rolloutStrategy", spec.rollout_strategy.is_some())])
}

pub fn ignored_in_repo(spec: &GitRepoSpec) -> Vec<&'static str> {
    those_set([
        ("clientSecretName", !spec.client_secret_name.is_empty()),
        ("caBundle", !spec.ca_bundle.is_empty()),
        ("insecureSkipTLSVerify", spec.insecure_skip_tls_verify),
        ("helmSecretName", !spec.helm_secret_name.is_empty()),
        ("helmSecretNameForPaths", !spec.helm_secret_name_for_paths.is_empty()),
        ("helmRepoURLRegex", !spec.helm_repo_url_regex.is_empty()),
        ("webhookSecret", !spec.webhook_secret.is_empty()),
        ("ociRegistrySecret", !spec.oci_registry_secret.is_empty()),
        ("imageScanInterval", !spec.image_scan_interval.is_empty()),
        ("imageScanCommit", spec.image_scan_commit.is_some()),
    ])
}

pub fn ignored_in_cluster(spec: &ClusterSpec) -> Vec<&'static str> {
    those_set([
        ("clientID", !spec.client_id.is_empty()),
        ("kubeConfigSecret", !spec.kube_config_secret.is_empty()),
        ("agentNamespace", !spec.agent_namespace.is_empty()),
        ("templateValues", !spec.template_values.is_empty()),
    ])
}
