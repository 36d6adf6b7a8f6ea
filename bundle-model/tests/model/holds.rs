//! What waits for an object that cannot be applied yet, and what does not.

use bundle_model::cause::{Cause, Reason};

use crate::{app::App, cluster::agent, support::manifest};

/// `rest` has the fields that follow `metadata`.
fn object(kind: &str, name: &str, rest: &str) -> String {
    let api_version = match kind {
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Deployment" => "apps/v1",
        "Ingress" | "IngressClass" | "NetworkPolicy" => "networking.k8s.io/v1",
        "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        "Rollout" => "ballast.dev/v1alpha1",
        "StorageClass" => "storage.k8s.io/v1",
        "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        "W" => "example.com/v1",
        _ => "v1",
    };
    format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {rest}}}")
}

fn workload(pod: &str) -> String {
    object("Deployment", "held", &format!("spec: {{template: {{spec: {{containers: [], {pod}}}}}}}"))
}

#[test]
fn an_object_waits_for_a_denied_one_that_it_needs_and_an_unrelated_workload_does_not() {
    const BINDING: &str = "roleRef: {kind: Role, name: denied}, subjects: [{kind: ServiceAccount, name: robot}]";
    const DEFINITION: &str = "spec: {group: example.com, names: {kind: W}, versions: [{name: v1, served: true}]}";
    const TOKEN: &str = "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
        metadata: {name: held, annotations: {kubernetes.io/service-account.name: denied}}}";
    let (denied, held) = (|kind| object(kind, "denied", ""), |kind| object(kind, "held", ""));
    for documents in [
        vec![object("RoleBinding", "denied", BINDING), workload("serviceAccountName: robot")],
        vec![denied("Role"), object("RoleBinding", "binding", BINDING), workload("serviceAccountName: robot")],
        vec![denied("ServiceAccount"), TOKEN.into()],
        vec![denied("PersistentVolume"), held("PersistentVolumeClaim")],
        vec![
            denied("StorageClass"),
            object("PersistentVolumeClaim", "data", ""),
            workload("volumes: [{persistentVolumeClaim: {claimName: data}}]"),
        ],
        vec![denied("IngressClass"), held("Ingress")],
        vec![denied("NetworkPolicy"), workload("")],
        vec![denied("LimitRange"), workload("")],
        vec![denied("Service"), held("Rollout")],
        vec![denied("Service"), held("ValidatingWebhookConfiguration")],
        vec![object("CustomResourceDefinition", "denied", DEFINITION), held("W")],
    ] {
        let mut app = App::default();
        app.cluster.admit =
            Some(|_, it| if it.id.name == "denied" { Err(Cause::new(Reason::Denied, "no")) } else { Ok(()) });
        let mut writes = app.push(&[&documents.join("\n---\n"), &object("Deployment", "unrelated", "")]).reconcile();
        writes.retain(|write| write != "apply binding");
        assert_eq!(writes, ["apply unrelated"], "{documents:?}: {}", app.message);
    }
}

#[test]
fn a_claim_an_ingress_and_a_binding_are_applied_after_what_they_refer_to_and_not_with_it() {
    let turn = |kind| agent().turn_of(&manifest(&object(kind, "a", "")));
    for (first, second) in [
        ("StorageClass", "PersistentVolumeClaim"),
        ("IngressClass", "Ingress"),
        ("Role", "RoleBinding"),
        ("ClusterRole", "ClusterRoleBinding"),
    ] {
        assert!(turn(first) < turn(second), "{second}");
    }
}
