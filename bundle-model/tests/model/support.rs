use bundle_model::{
    api::Options,
    content::Files,
    deploy::Live,
    manifest::Manifest,
    object::ObjectId,
    render::{RenderError, Rendered, Scope, Scopes, from_raw},
};
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn yaml(text: &str) -> Value {
    bundle_model::yaml::documents(text.as_bytes()).unwrap().remove(0).value
}

pub fn typed<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(yaml(text)).unwrap()
}

pub fn files(named: &[(&str, &str)]) -> Files {
    let mut files = Files::default();
    for (name, content) in named {
        files.insert((*name).into(), content.as_bytes().into()).unwrap();
    }
    files
}

pub fn served() -> Scopes {
    let kinds = [
        ("v1", "ConfigMap", Scope::Namespaced),
        ("v1", "PersistentVolumeClaim", Scope::Namespaced),
        ("v1", "Secret", Scope::Namespaced),
        ("v1", "Service", Scope::Namespaced),
        ("v1", "ServiceAccount", Scope::Namespaced),
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", Scope::Cluster),
        ("served.example.com/v1", "Rule", Scope::Namespaced),
        ("rbac.authorization.k8s.io/v1", "ClusterRole", Scope::Cluster),
        ("rbac.authorization.k8s.io/v1", "Role", Scope::Namespaced),
        ("rbac.authorization.k8s.io/v1", "RoleBinding", Scope::Namespaced),
        ("networking.k8s.io/v1", "Ingress", Scope::Namespaced),
        ("networking.k8s.io/v1", "IngressClass", Scope::Cluster),
        ("networking.k8s.io/v1", "NetworkPolicy", Scope::Namespaced),
        ("storage.k8s.io/v1", "StorageClass", Scope::Cluster),
        ("ballast.dev/v1alpha1", "Rollout", Scope::Namespaced),
        ("v1", "LimitRange", Scope::Namespaced),
        ("v1", "PersistentVolume", Scope::Cluster),
        ("v1", "Namespace", Scope::Cluster),
        ("apps/v1", "Deployment", Scope::Namespaced),
        ("batch/v1", "Job", Scope::Namespaced),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", Scope::Cluster),
    ];
    kinds.into_iter().map(|(api_version, kind, scope)| ((api_version.into(), kind.into()), scope)).collect()
}

pub fn render(named: &[(&str, &str)], options: &Options) -> Result<Rendered, RenderError> {
    from_raw(&files(named))?.finish("app", options, &served())
}

pub fn manifest(text: &str) -> Manifest {
    Manifest::from_document(yaml(text), "test").unwrap().remove(0)
}

pub fn config_map(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}\n")
}

pub fn id(name: &str) -> ObjectId {
    ObjectId::new("", "ConfigMap", "default", name)
}

/// A live object that carries a bundle's mark.
pub fn live(owner: &str) -> Live {
    Live::of(
        &id("any"),
        yaml(&format!("metadata: {{uid: u, resourceVersion: '7', labels: {{ballast.dev/bundle: {owner}}}}}")),
    )
}

pub fn time(text: &str) -> bundle_model::api::Time {
    bundle_model::api::Time::parse(text).unwrap()
}
