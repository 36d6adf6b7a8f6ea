//! The objects that Fleet last rendered for a bundle. They stand in for Ballast's first render of the same version, since
//! a chart would make up new passwords.

use serde::{Deserialize, Serialize};

use super::{Hook, HookEvent, RawRender, RenderError, Rendered, documents};
use crate::{
    api::{BundleDeployment, keys},
    manifest::Manifest,
};

const ORIGIN: &str = "Fleet's release record";

/// `ballast migrate` stores it as JSON, beside the bundle's renders.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Handover {
    pub bundle: String,
    /// Of a GitRepo's bundle.
    pub commit: String,
    /// Of a HelmOp's.
    pub chart_version: String,
    /// As Helm records it: YAML documents, without the hooks and the chart's `crds/`.
    pub manifest: String,
}

impl Handover {
    pub fn is_for(&self, deployment: &BundleDeployment) -> bool {
        let versions =
            [&self.chart_version, &deployment.spec.options.helm.version].map(|it| it.trim_start_matches('v'));
        (self.commit.is_empty() || self.commit == deployment.label(keys::COMMIT))
            && (versions.contains(&"") || versions[0] == versions[1])
    }

    pub fn manifests(&self) -> Result<Vec<Manifest>, RenderError> {
        let mut all = Vec::new();
        for document in documents(ORIGIN, self.manifest.as_bytes())? {
            all.extend(Manifest::from_document(document.value, ORIGIN)?);
        }
        Ok(all)
    }
}

impl RawRender {
    /// Replaces what a chart's templates have given.
    pub fn take_over(&mut self, handover: &Handover) -> Result<(), RenderError> {
        let is_same = |one: &Manifest, other: &Manifest| {
            (one.id.group_kind(), &one.id.name) == (other.id.group_kind(), &other.id.name)
        };
        let (kept, replaced): (Vec<_>, Vec<_>) =
            self.manifests.drain(..).partition(|it| it.chart_crd || Hook::is_one(it));
        let recorded = handover
            .manifests()?
            .into_iter()
            .filter(|it| kept.iter().all(|other| !(other.chart_crd && is_same(it, other))));
        self.manifests.extend(recorded.map(|manifest| match replaced.iter().find(|other| is_same(&manifest, other)) {
            Some(fresh) => Manifest { origin: fresh.origin.clone(), ..manifest },
            None => manifest,
        }));
        self.manifests.extend(kept.into_iter().chain(replaced.into_iter().filter(|it| it.origin == Manifest::COPIED)));
        Ok(())
    }
}

impl Rendered {
    /// Fleet has run this version's other hooks.
    pub fn keep_only_delete_hooks(&mut self) {
        for hook in &mut self.hooks {
            hook.events.retain(|event| matches!(event, HookEvent::PreDelete | HookEvent::PostDelete));
        }
        self.hooks.retain(|hook| !hook.events.is_empty());
    }
}
