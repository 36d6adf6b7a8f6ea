//! Which stored content is still needed. The rest is collected.

use crate::{
    api::{Bundle, BundleDeployment, keys},
    targeting::content_name,
};

impl Bundle {
    pub fn needs_content(&self, workspace: &str, content: &str) -> bool {
        (self.spec.contents_id == content || self.spec.values_hash == content)
            && self.metadata.namespace.as_deref() == Some(workspace)
    }
}

impl BundleDeployment {
    /// A cluster that a release has yet to reach needs what its Bundle has left behind.
    pub fn needs_content(&self, workspace: &str, content: &str) -> bool {
        let ids = [&self.spec.deployment_id, &self.spec.staged_deployment_id];
        ids.iter().any(|id| content_name(id) == content) && self.label(keys::BUNDLE_NAMESPACE) == workspace
    }
}
