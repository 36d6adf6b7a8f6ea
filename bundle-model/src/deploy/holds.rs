//! Which objects must wait because an earlier one could not be applied.
//!
//! If Git has to fix the earlier one, no later workload is applied. If a later object may be the cure, such as the
//! backend of a webhook that refuses it, only those wait that need it.

use std::collections::BTreeSet;

use super::{
    Stage,
    binding::{RBAC, accounts_of, role_of},
    pod_needs::needs_of,
};
use crate::{
    manifest::Manifest,
    object::{Lookup, ObjectId},
    render::Rendered,
};

/// The groups of the routes and analysis templates that a Rollout uses.
const ROLLOUT_INPUTS: [&str; 5] =
    ["ballast.dev", "gateway.networking.k8s.io", "networking.istio.io", "networking.k8s.io", "traefik.io"];

/// The objects of earlier turns that are not applied.
pub struct Holds<'a> {
    rendered: &'a Rendered,
    /// With the accounts that they would give rights to.
    ids: BTreeSet<ObjectId>,
    /// The group, kind and namespace of each.
    kinds: BTreeSet<(&'a str, &'a str, &'a str)>,
    stages: BTreeSet<Stage>,
    has_broken: bool,
}

impl<'a> Holds<'a> {
    pub fn new(rendered: &'a Rendered) -> Self {
        Self { rendered, ids: BTreeSet::new(), kinds: BTreeSet::new(), stages: BTreeSet::new(), has_broken: false }
    }

    /// It `is_broken` if no other write of the bundle can get it applied.
    pub fn add(&mut self, Manifest { id, .. }: &'a Manifest, stage: Stage, is_broken: bool) {
        self.ids.insert(id.clone());
        self.kinds.insert((&id.group, &id.kind, &id.namespace));
        self.stages.insert(stage);
        self.has_broken |= is_broken;
        if id.group == RBAC {
            let grants_it = |it: &&Manifest| it.id == *id || it.id.group == RBAC && role_of(&it.id, &it.body) == *id;
            let bindings = self.rendered.manifests.iter().filter(grants_it);
            self.ids.extend(bindings.flat_map(|it| accounts_of(&it.id, &it.body)));
        }
    }

    /// Whether an object of a later turn must wait. It `may_cure` if it changes what has refused an earlier one.
    pub fn includes(&self, manifest: &Manifest, stage: Stage, may_cure: bool) -> bool {
        let Manifest { id, body, .. } = manifest;
        let has = |group, kind, namespace| self.kinds.contains(&(group, kind, namespace));
        let has_group = |groups: &[&str]| self.kinds.iter().any(|(group, ..)| groups.contains(group));
        match (stage, id.group_kind()) {
            _ if self.ids.is_empty() => false,
            // A webhook that is ahead of its backend would refuse what it guards.
            (Stage::Interceptors, _) => {
                !may_cure && (self.stages.contains(&Stage::Workloads) || self.kinds.iter().any(|it| it.1 == "Service"))
            }
            (_, ("", "Secret")) => body
                .annotation("kubernetes.io/service-account.name")
                .is_some_and(|account| self.ids.contains(&ObjectId::new("", "ServiceAccount", &id.namespace, account))),
            (_, ("", "PersistentVolumeClaim")) => {
                has("", "PersistentVolume", "") || has("storage.k8s.io", "StorageClass", "")
            }
            (_, ("networking.k8s.io", "Ingress")) => has("networking.k8s.io", "IngressClass", ""),
            (Stage::Foundations | Stage::Configuration, _) => false,
            _ if self.has_broken => true,
            (Stage::Rollouts, _) if has("", "Service", &id.namespace) || has_group(&ROLLOUT_INPUTS) => true,
            _ => {
                let needs = needs_of(&id.namespace, body);
                let is_unguarded =
                    has("networking.k8s.io", "NetworkPolicy", &id.namespace) || has("", "LimitRange", &id.namespace);
                let definition = has_group(&["apiextensions.k8s.io"]).then(|| self.rendered.definition_of(manifest));
                !needs.is_empty() && is_unguarded
                    || needs.iter().chain(definition.flatten()).any(|it| self.ids.contains(it))
            }
        }
    }
}
