//! The two ways in which a bundle gets a Rollout: `canary:` in fleet.yaml, and Argo's own kinds.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{RenderError, Scopes};
use crate::{
    api::{CanaryPolicy, Rollout, RolloutSpec},
    manifest::Manifest,
    object::{Lookup, ObjectId, group_of, set},
    rollout::{Policy, lint},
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

/// Turns a Deployment into a Rollout, and fits the bundle's Services, route and autoscalers to it.
/// The manifests have their namespaces by now.
pub(super) fn apply_policy(
    manifests: &mut Vec<Manifest>,
    canary: &CanaryPolicy,
    served: &Scopes,
) -> Result<(), RenderError> {
    let fault = |problem: &str| RenderError::Canary { deployment: canary.deployment.clone(), problem: problem.into() };
    if !served.contains_key(&(OURS.into(), "Rollout".into())) {
        return Err(fault("the cluster does not serve Rollouts; install the CRDs"));
    }
    let mut named =
        manifests.iter_mut().filter(|m| m.id.group_kind() == ("apps", "Deployment") && m.id.name == canary.deployment);
    let (Some(workload), None) = (named.next(), named.next()) else {
        return Err(fault("the bundle has no Deployment of that name, or has several"));
    };

    if canary.strategy.traffic_routing.is_none() && !canary.strategy.stable_service.is_empty() {
        return Err(fault(
            "without trafficRouting, stableService would send all its traffic to the side that shrinks; leave it out",
        ));
    }
    let mut strategy = canary.strategy.clone();
    if strategy.canary_service.is_empty() && !strategy.stable_service.is_empty() {
        strategy.canary_service = format!("{}-canary", strategy.stable_service);
    }
    let rolling = workload.body.remove("/spec", "strategy").unwrap_or_default();
    strategy.max_surge = strategy.max_surge.or_else(|| rolling.pointer("/rollingUpdate/maxSurge").cloned());
    strategy.max_unavailable =
        strategy.max_unavailable.or_else(|| rolling.pointer("/rollingUpdate/maxUnavailable").cloned());
    set(&mut workload.body, &["spec", "strategy", "canary"], json!(strategy));
    convert_to_ours(workload, "Rollout");
    let (policy, namespace) = (check(workload).map_err(|problem| fault(&problem))?, workload.id.namespace.clone());

    let service = |name: &str| manifests.iter().find(|m| m.id == ObjectId::new("", "Service", &namespace, name));
    if let (Some(stable), None) = (service(&strategy.stable_service), service(&strategy.canary_service)) {
        manifests.push(derive_service(stable.clone(), &strategy.canary_service));
    }
    let is_workload = |target: &Value| match (target.text("/apiVersion"), target.text("/kind")) {
        ("", kind) => matches!(kind, "" | "Deployment"),
        (api_version, kind) => group_of(api_version) == "apps" && kind == "Deployment",
    };
    for manifest in manifests.iter_mut().filter(|manifest| manifest.id.namespace == namespace) {
        retarget(manifest, |target| is_workload(target) && target.text("/name") == canary.deployment);
    }
    for route in policy.routes() {
        let object = route.object();
        let id = ObjectId::new(object.kind.group(), object.kind.name(), object.namespace_or(&namespace), &object.name);
        if let Some(manifest) = manifests.iter_mut().find(|manifest| manifest.id == id) {
            route.write(&mut manifest.body, 0);
            route.read(&manifest.body).map_err(|missing| fault(&missing.to_string()))?;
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

/// Only the ports and the selector are copied: a second load balancer or node port is not wanted.
fn derive_service(stable: Manifest, name: &str) -> Manifest {
    let mut ports = stable.body.items("/spec/ports").to_vec();
    for port in &mut ports {
        port.remove("", "nodePort");
    }
    let spec = json!({"selector": stable.body["spec"]["selector"], "ports": ports});
    let body = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": stable.id.namespace}, "spec": spec});
    Manifest { id: ObjectId { name: name.into(), ..stable.id }, body, ..stable }
}
