//! The fields of Fleet's API that Ballast accepts but does not act on. Each is reported in the `Supported` condition.

use crate::api::{ClusterSpec, GitRepoSpec, Options, SourceSpec, VerifyMode};

fn those_set<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(name, set)| set.then_some(name)).collect()
}

/// A note for the `Supported` condition.
pub fn no_effect(field: &str) -> String {
    format!("{field} is not supported and has no effect")
}

/// The options that are set and have no effect. Ballast keeps no Helm history, and only a scan reads `valuesFiles`.
pub fn ignored_options(options: &Options) -> Vec<&'static str> {
    those_set([
        ("correctDrift.keepFailHistory", options.correct_drift.as_ref().is_some_and(|drift| drift.keep_fail_history)),
        ("helm.maxHistory", options.helm.max_history > 0),
        ("helm.valuesFiles in a Bundle written by hand", !options.helm.values_files.is_empty()),
        ("helm.templateValues with disablePreProcess", !options.helm.template_values.is_empty()),
    ])
}

pub fn notes_on(spec: SourceSpec<'_>) -> impl Iterator<Item = String> {
    let notes: Vec<String> = match spec {
        SourceSpec::GitRepo(spec) => notes_on_repo(spec).collect(),
        SourceSpec::HelmOp(spec) => {
            let has_mode = spec.verify.as_ref().is_some_and(|verify| verify.mode != VerifyMode::Any);
            let helm = &spec.options.helm;
            let is_archive = helm.repo.is_empty() && helm.chart.starts_with("http");
            those_set([
                ("verify.mode", has_mode),
                ("helm.version of an archive", is_archive && !helm.version.is_empty()),
            ])
            .into_iter()
            .map(no_effect)
            .collect()
        }
    };
    notes.into_iter()
}

fn notes_on_repo(spec: &GitRepoSpec) -> impl Iterator<Item = String> {
    let ignored = those_set([
        ("ociRegistrySecret", !spec.oci_registry_secret.is_empty()),
        (
            "verify.mode for an artifact",
            spec.is_oci() && spec.verify.as_ref().is_some_and(|it| it.mode != VerifyMode::Any),
        ),
        ("imageScanInterval", !spec.image_scan_interval.is_empty()),
        ("imageScanCommit", spec.image_scan_commit.is_some()),
    ]);
    let has_helm_secret = !spec.helm_secret_name.is_empty() || !spec.helm_secret_name_for_paths.is_empty();
    let incomplete = those_set([
        (
            "deleteNamespace has no effect without targetNamespace",
            spec.delete_namespace && spec.target_namespace.is_empty(),
        ),
        (
            "Helm credentials are sent nowhere without helmRepoURLRegex",
            has_helm_secret && spec.helm_repo_url_regex.is_empty(),
        ),
    ]);
    ignored.into_iter().map(no_effect).chain(incomplete.into_iter().map(Into::into))
}

pub fn ignored_in_cluster(spec: &ClusterSpec) -> Vec<&'static str> {
    those_set([
        ("clientID", !spec.client_id.is_empty()),
        ("kubeConfigSecret", !spec.kube_config_secret.is_empty()),
        ("agentNamespace", !spec.agent_namespace.is_empty()),
    ])
}
