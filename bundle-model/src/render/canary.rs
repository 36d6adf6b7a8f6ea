//! The two ways in which a bundle gets a Rollout: `canary:` or `blueGreen:` in fleet.yaml, and Argo's own kinds.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{RenderError, Scopes};
use crate::{
    api::{Options, Rollout, RolloutSettings, RolloutSpec, Strategy, keys},
    manifest::Manifest,
    object::{Lookup, ObjectId, group_of, merge, set},
    rollout::{PingPong, Policy, lint, router::MissingBackend},
};

const OURS: &str = "ballast.dev/v1alpha1";
const ARGO: &str = "argoproj.io/v1alpha1";
const CONVERTED: [&str; 3] = ["Rollout", "AnalysisTemplate", "ClusterAnalysisTemplate"];

/// The kinds that a bundle may come to use without naming them.
pub(super) fn implied_kinds() -> impl Iterator<Item = (String, String)> {
    let ours = CONVERTED.into_iter().map(|kind| (OURS, kind));
    ours.chain([(ARGO, "Rollout")]).map(|(api_version, kind)| (api_version.into(), kind.into()))
}

pub(super) fn converted_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    CONVERTED.into_iter().map(|kind| (ARGO, kind))
}

pub(super) fn mentions_argo(manifest: &Manifest) -> bool {
    is_converted(manifest.api_version(), &manifest.id.kind)
        || manifest.body.text("/spec/scaleTargetRef/apiVersion") == ARGO
}

pub(super) fn is_converted(api_version: &str, kind: &str) -> bool {
    api_version == ARGO && CONVERTED.contains(&kind)
}

/// Converts Argo's kinds to Ballast's, unless the cluster serves Argo's.
pub(super) fn convert_argo(
    manifests: &mut [Manifest],
    is_served: impl Fn(&(String, String)) -> bool,
) -> Result<(), RenderError> {
    let is_unserved = |kind: &str| !is_served(&(ARGO.into(), kind.into()));
    for manifest in manifests {
        if is_converted(manifest.api_version(), &manifest.id.kind) && is_unserved(&manifest.id.kind) {
            let kind = manifest.id.kind.clone();
            convert_to_ours(manifest, &kind);
            if kind == "Rollout" {
                check(manifest).map_err(|problem| RenderError::Rollout { origin: manifest.origin.clone(), problem })?;
            }
        } else if is_unserved("Rollout") {
            retarget(manifest, |target| target.text("/apiVersion") == ARGO && target.text("/kind") == "Rollout");
        }
    }
    Ok(())
}

/// Gives each Rollout the template of its `workloadRef`, if that is in the bundle too. A change of the template is then
/// one of the Rollout, which is not Ready until it has seen that.
pub(super) fn inline_workloads(manifests: &mut [Manifest]) {
    for index in 0..manifests.len() {
        let Some(spec) = with_workload(&manifests[index], manifests) else { continue };
        set(&mut manifests[index].body, &["spec", "selector"], json!(spec.selector));
        set(&mut manifests[index].body, &["spec", "template"], spec.template);
    }
}

fn with_workload(manifest: &Manifest, all: &[Manifest]) -> Option<RolloutSpec> {
    let rollout = lint::is_rollout(&manifest.id).then(|| Rollout::deserialize(&manifest.body).ok())??;
    let reference = rollout.spec.workload_ref.as_ref().filter(|_| rollout.awaits_workload())?;
    let id = ObjectId::new(group_of(&reference.api_version), &reference.kind, &manifest.id.namespace, &reference.name);
    Some(rollout.with_workload(Some(&all.iter().find(|it| it.id == id)?.body)).into_owned().spec)
}

/// Turns each Deployment that the options name into a Rollout. The manifests have their namespaces by now.
pub(super) fn apply_policies(
    manifests: &mut Vec<Manifest>,
    options: &Options,
    served: &Scopes,
) -> Result<(), RenderError> {
    let canaries = options.canary.iter().map(|it| {
        ("canary", &it.deployment, &it.settings, Strategy { canary: Some(it.strategy.clone()), ..Strategy::default() })
    });
    let blue_greens = options.blue_green.iter().map(|it| {
        (
            "blueGreen",
            &it.deployment,
            &it.settings,
            Strategy { blue_green: Some(it.strategy.clone()), ..Strategy::default() },
        )
    });
    for (option, deployment, settings, strategy) in canaries.chain(blue_greens) {
        let fault = |problem: String| RenderError::Policy { option, deployment: deployment.clone(), problem };
        if !served.contains_key(&(OURS.into(), "Rollout".into())) {
            return Err(fault("the cluster does not serve Rollouts; install the CRDs".into()));
        }
        let is_named = |it: &&mut Manifest| it.id.group_kind() == ("apps", "Deployment") && it.id.name == *deployment;
        let Ok(workload) = manifests.iter_mut().filter(is_named).exactly_one() else {
            return Err(fault("the bundle has no Deployment of that name, has several, or names it twice".into()));
        };
        let (policy, id) = (convert_deployment(workload, settings, strategy).map_err(fault)?, workload.id.clone());
        fit_to_rollout(manifests, &id, &policy).map_err(|missing| fault(missing.to_string()))?;
    }
    Ok(())
}

/// A note for each name in `excludeFromRevision` that excludes nothing.
pub(super) fn idle_exclusions(manifests: &[Manifest], options: &Options) -> Vec<String> {
    let has =
        |name: &str| manifests.iter().any(|it| it.id.name == name && matches!(&*it.id.kind, "ConfigMap" | "Secret"));
    let idle = options.excluded_from_revision().filter(|name| !has(name));
    idle.map(|name| format!("excludeFromRevision: the bundle has no ConfigMap or Secret {name}")).collect()
}

fn convert_deployment(
    workload: &mut Manifest,
    settings: &RolloutSettings,
    mut strategy: Strategy,
) -> Result<Policy, String> {
    let rolling = workload.body.remove("/spec", "strategy").unwrap_or_default();
    if let Some(canary) = &mut strategy.canary {
        if canary.traffic_routing.is_none() && !canary.stable_service.is_empty() {
            return Err("without trafficRouting, stableService would send all its traffic to the side that shrinks; leave it out".into());
        }
        if canary.canary_service.is_empty() && !canary.stable_service.is_empty() {
            canary.canary_service = format!("{}-canary", canary.stable_service);
        }
        for (own, key) in [(&mut canary.max_surge, "maxSurge"), (&mut canary.max_unavailable, "maxUnavailable")] {
            *own = own.take().or_else(|| rolling["rollingUpdate"].get(key).cloned());
        }
    }
    let mut spec = json!({"strategy": strategy, "progressDeadlineAbort": true});
    merge(&mut spec, &json!(RolloutSettings { analysis_history: None, ..settings.clone() }));
    settings.analysis_history.iter().for_each(|history| spec["analysis"] = json!(history));
    merge(&mut workload.body, &json!({"spec": spec}));
    convert_to_ours(workload, "Rollout");
    check(workload)
}

/// Fits the bundle's Services, routes and autoscalers to a Rollout that was a Deployment.
fn fit_to_rollout(manifests: &mut Vec<Manifest>, rollout: &ObjectId, policy: &Policy) -> Result<(), MissingBackend> {
    let namespace = &rollout.namespace;
    let service = |name: &Option<String>| {
        manifests
            .iter()
            .find(|it| name.as_ref().is_some_and(|name| it.id == ObjectId::new("", "Service", namespace, name)))
    };
    // Under pingPong either may end up with the traffic, so neither may be one that goes with the Rollout.
    if let (Some(stable), Some(name), None) =
        (service(&policy.stable_service), &policy.canary_service, service(&policy.canary_service))
        && policy.ping_pong != PingPong::Swapping
    {
        manifests.push(derive_service(stable.clone(), name));
    }
    let is_workload = |target: &Value| match (target.text("/apiVersion"), target.text("/kind")) {
        ("", kind) => matches!(kind, "" | "Deployment"),
        (api_version, kind) => group_of(api_version) == "apps" && kind == "Deployment",
    };
    for manifest in manifests.iter_mut().filter(|manifest| manifest.id.namespace == *namespace) {
        retarget(manifest, |target| is_workload(target) && target.text("/name") == rollout.name);
    }
    for route in policy.routes() {
        let object = route.object();
        let id = ObjectId::new(object.kind.group(), object.kind.name(), object.namespace_or(namespace), &object.name);
        if let Some(manifest) = manifests.iter_mut().find(|manifest| manifest.id == id) {
            route.write(&mut manifest.body, 0);
            route.read(&manifest.body)?;
        }
    }
    Ok(())
}

fn convert_to_ours(manifest: &mut Manifest, kind: &str) {
    (manifest.id.group, manifest.id.kind) = (group_of(OURS).into(), kind.into());
    (manifest.body["apiVersion"], manifest.body["kind"]) = (OURS.into(), kind.into());
}

/// Validates a Rollout during the render, so that an invalid one fails the bundle before it replaces a Deployment.
fn check(manifest: &Manifest) -> Result<Policy, String> {
    let rollout: Rollout = serde_json::from_value(manifest.body.clone()).map_err(|error| error.to_string())?;
    Policy::without_workload(&rollout).map_err(|error| error.to_string())
}

/// Points an autoscaler at the Rollout. HorizontalPodAutoscaler and KEDA's ScaledObject spell their target alike.
fn retarget(manifest: &mut Manifest, is_it: impl Fn(&Value) -> bool) {
    if let Some(target) = manifest.body.pointer_mut("/spec/scaleTargetRef").filter(|target| is_it(target)) {
        set(target, &["apiVersion"], OURS);
        set(target, &["kind"], "Rollout");
    }
}

/// Clients and monitors can treat it like the stable one. It gets no address, load balancer or node port of that one's,
/// and no annotation, since those claim such things as DNS names.
fn derive_service(stable: Manifest, name: &str) -> Manifest {
    const SHARED: [&str; 9] = [
        "selector",
        "ports",
        "publishNotReadyAddresses",
        "sessionAffinity",
        "sessionAffinityConfig",
        "internalTrafficPolicy",
        "trafficDistribution",
        "ipFamilies",
        "ipFamilyPolicy",
    ];
    let is_shared =
        |(key, value): &(&String, &Value)| SHARED.contains(&key.as_str()) || *key == "clusterIP" && **value == "None";
    let shared = stable.body["spec"].as_object().into_iter().flatten().filter(is_shared);
    let mut spec: Value = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
    for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
        port.remove("", "nodePort");
    }
    let mut metadata =
        json!({"name": name, "namespace": stable.id.namespace, "annotations": {keys::COPY_OF: stable.id.name}});
    stable.body["metadata"].get("labels").into_iter().for_each(|labels| metadata["labels"] = labels.clone());
    let body = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
    Manifest { id: ObjectId { name: name.into(), ..stable.id }, body, ..stable }
}
