//! Scopes with no cluster to ask.

use super::{RawRender, Scope, Scopes};
use crate::{
    api::Options,
    object::{group_of, is_built_in},
};

const CLUSTER_SCOPED: &str = "APIService CertificateSigningRequest CSIDriver CSINode CustomResourceDefinition DeviceClass \
    FlowSchema GatewayClass IngressClass IPAddress MutatingAdmissionPolicy MutatingAdmissionPolicyBinding \
    MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration ResourceSlice \
    RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
    ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

impl RawRender {
    /// The scopes in a cluster that has Ballast's kinds and not Argo's, and the kinds for which they are a guess.
    pub fn assumed_scopes(&self, options: &Options) -> (Scopes, Vec<String>) {
        let (mut scopes, mut guessed) = (self.defined_kinds(), Vec::new());
        for (api_version, kind) in self.kinds(options) {
            let (group, key) = (group_of(&api_version), (api_version.clone(), kind.clone()));
            if scopes.contains_key(&key) || super::canary::is_converted(&api_version, &kind) {
                continue;
            }
            scopes.insert(key, assumed_scope(&kind));
            guessed.extend((!is_built_in(group) && group != "ballast.dev").then_some(kind));
        }
        (scopes, guessed)
    }
}

pub(super) fn assumed_scope(kind: &str) -> Scope {
    let is_cluster_scoped = kind.starts_with("Cluster") || CLUSTER_SCOPED.split_whitespace().any(|known| known == kind);
    if is_cluster_scoped { Scope::Cluster } else { Scope::Namespaced }
}
