//! From a bundle's files to the objects that it deploys.
//!
//! [`Plan::of`] chooses the renderers. Raw manifests are read here; for Helm and kustomize the agent
//! runs the real program and hands back its output. [`RawRender::finish`] then gives each object its
//! namespace and marks, and the result is stored as a [`Rendered`].

mod argo_cd;
mod canary;
mod chart_files;
mod discovery;
mod error;
mod excerpt;
mod finish;
mod handover;
mod hook;
pub(crate) mod kustomization;
pub(crate) mod marks;
mod outage;
mod output;
mod overlay;
mod plan;
mod raw;
mod strategic;

use std::collections::{BTreeMap, BTreeSet};

pub use discovery::{AddedKinds, DefinedScopes, version_document};
pub use error::{MAX_OBJECTS, RenderError};
pub use finish::Rendered;
pub use handover::Handover;
pub use hook::{DeletePolicy, Hook, HookEvent};
pub use kustomization::{Build, Kustomization, Run};
pub use outage::{AGGREGATED_DISCOVERY, ApiUse, down_versions};
pub use output::{ToolFault, failure_place, from_helm, from_helm_crds, tool_failure};
pub use plan::Plan;
pub use raw::from_raw;
pub(crate) use raw::separate_folders;

use crate::{
    api::Options,
    cause::Cause,
    manifest::Manifest,
    mask::GeneratedKeys,
    names,
    secret_words::SecretWords,
    yaml::{self, Document, MemoryBudget, YamlError},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Namespaced,
    Cluster,
}

/// The scope of each kind that the cluster serves, by API version and kind.
pub type Scopes = BTreeMap<(String, String), Scope>;

/// The Helm release that a bundle stands for. No release record is kept.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct HelmRelease {
    pub namespace: String,
    pub name: String,
}

impl HelmRelease {
    pub fn of(bundle: &str, options: &Options) -> Self {
        let named = &options.helm.release_name;
        let name = if named.is_empty() { names::release_name(bundle) } else { named.clone() };
        Self { namespace: options.release_namespace().into(), name }
    }

    fn check(&self) -> Result<(), RenderError> {
        let bad = |option, value, rule| Err(RenderError::bad_option(option, value, rule));
        if !names::is_dns_label(&self.namespace) {
            return bad("the namespace", &self.namespace, "at most 63 lower-case letters, digits and dashes");
        }
        if self.name.len() > names::MAX_RELEASE_NAME || !names::is_dns_subdomain(&self.name) {
            return bad("helm.releaseName", &self.name, "at most 53 lower-case letters, digits, dashes and dots");
        }
        Ok(())
    }
}

/// Objects as their renderer gave them.
#[derive(Clone, Debug, Default)]
pub struct RawRender {
    pub manifests: Vec<Manifest>,
    /// What was left out, and why.
    pub notes: Vec<Cause>,
    /// Nothing was found to render, as opposed to a chart that chose to render nothing.
    pub found_nothing: bool,
    /// It read a Secret, so any of its values may be secret.
    pub is_sensitive: bool,
    pub generated_keys: GeneratedKeys,
    pub secret_words: SecretWords,
    /// The API versions that its chart names, and that were down.
    pub outages: BTreeSet<String>,
}

impl RawRender {
    /// Adds what the next renderer gave.
    pub fn absorb(&mut self, next: Self) {
        self.manifests.extend(next.manifests);
        self.notes.extend(next.notes);
        self.outages.extend(next.outages);
        self.found_nothing = next.found_nothing && self.manifests.is_empty();
    }
}

fn documents(file: &str, bytes: &[u8]) -> Result<Vec<Document>, RenderError> {
    documents_within(file, bytes, &mut MemoryBudget::default())
}

fn documents_within(file: &str, bytes: &[u8], budget: &mut MemoryBudget) -> Result<Vec<Document>, RenderError> {
    let fault = |YamlError { line, problem }| RenderError::Yaml { file: file.into(), line, problem };
    yaml::documents_within(bytes, budget).map_err(fault)
}
