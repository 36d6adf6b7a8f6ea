//! Checks the pod template, and what a strategy adds to it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    api::{AntiAffinity, PodMetadata, RolloutSpec, is_zero},
    invalid_spec::InvalidSpec,
    names,
    object::Lookup,
    rollout::objects::HASH,
};

pub(super) fn check_template(spec: &RolloutSpec) -> Result<(), InvalidSpec> {
    InvalidSpec::unless(!spec.template.is_empty(), "spec.template", "is required")?;
    let selector = spec.selector.as_ref().filter(|selector| !is_zero(*selector));
    let metadata = spec.template.get("metadata").unwrap_or(&Value::Null);
    let labels = metadata["labels"].as_object().into_iter().flatten();
    let labels: BTreeMap<_, _> = labels.map(|(key, value)| (key.clone(), value.text("").into())).collect();
    let selects_template = selector.is_some_and(|selector| selector.matches(&labels));
    InvalidSpec::unless(selects_template, "spec.selector", "must match the template's labels")?;
    spec.strategy.anti_affinity().map_or(Ok(()), check_anti_affinity)?;
    spec.strategy.pod_metadata().into_iter().flatten().try_for_each(|added| check_metadata(added, metadata, spec))
}

fn check_anti_affinity(rule: &AntiAffinity) -> Result<(), InvalidSpec> {
    let is_valid = match &rule.preferred_during_scheduling_ignored_during_execution {
        Some(preferred) => {
            (1..=100).contains(&preferred.weight) && rule.required_during_scheduling_ignored_during_execution.is_none()
        }
        None => rule.required_during_scheduling_ignored_during_execution.is_some(),
    };
    InvalidSpec::unless(is_valid, "antiAffinity", "must be either required, or preferred with a weight from 1 to 100")
}

/// A key of the template's own would be lost when the pod changes sides, and one of the selector could lose the pod.
fn check_metadata(added: &PodMetadata, own: &Value, spec: &RolloutSpec) -> Result<(), InvalidSpec> {
    let is_selected = |key: &String| spec.selector.iter().flat_map(|it| &it.match_expressions).any(|it| it.key == *key);
    let labels = added.labels.iter().map(|(key, value)| ("labels", key, value.is_empty() || is_label_word(value)));
    for (map, key, has_valid_value) in labels.chain(added.annotations.keys().map(|key| ("annotations", key, true))) {
        let field = &format!("the pod metadata {key}");
        let (prefix, name) = key.split_once('/').map_or((None, key.as_str()), |(prefix, name)| (Some(prefix), name));
        let is_valid = has_valid_value && is_label_word(name) && prefix.is_none_or(names::is_dns_subdomain);
        InvalidSpec::unless(is_valid, field, "has a key or a value that Kubernetes refuses")?;
        let is_free = key != HASH && own[map].get(key).is_none() && !is_selected(key);
        InvalidSpec::unless(is_free, field, "is already in the template or the selector")?;
    }
    Ok(())
}

fn is_label_word(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || "-_.".contains(c))
}
