//! The release namespace. It is created on demand, but is no part of the bundle and is never deleted with it.

use bundle_model::{
    object::{Lookup, ObjectId, set},
    render::Rendered,
};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use super::{error::DeployError, pass::Pass};
use crate::shared::api::{ApiError, Effect, Key};

impl Pass<'_> {
    pub async fn prepare_namespace(&mut self, rendered: &Rendered) -> Result<(), DeployError> {
        if !self.namespace_prepared {
            let name = self.release.namespace.clone();
            self.write_namespace(&name, rendered).await.map_err(|cause| DeployError::Namespace { name, cause })?;
            self.namespace_prepared = true;
        }
        Ok(())
    }

    /// Each bundle labels the namespace as a field manager of its own, and so removes only its own labels.
    async fn write_namespace(&self, name: &str, rendered: &Rendered) -> Result<(), ApiError> {
        let options = &self.deployment.spec.options;
        let namespaces = self.deployer.kube.endpoint::<Namespace>();
        let manager = format!("ballast-namespace-{}", self.bundle);
        let has_metadata = !options.namespace_labels.is_empty() || !options.namespace_annotations.is_empty();
        let must_write = match namespaces.get(&Key::new("", name)).await? {
            Some(live) => {
                has_metadata || live.items("/metadata/managedFields").iter().any(|e| e.text("/manager") == manager)
            }
            None if options.create_namespace == Some(false) => false,
            None if has_metadata => true,
            None if rendered.get(&ObjectId::new("", "Namespace", "", name)).is_some() => false,
            // An apply of nothing would leave no field manager, and the namespace would later pass for someone else's.
            None => return self.deployer.kube.ensure_namespace(name).await,
        };
        if must_write {
            let mut metadata = json!({"name": name});
            for (field, map) in [("labels", &options.namespace_labels), ("annotations", &options.namespace_annotations)]
            {
                for (key, value) in map {
                    set(&mut metadata, &[field, key], value.as_str());
                }
            }
            namespaces
                .apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}), &manager, Effect::Real)
                .await?;
        }
        Ok(())
    }
}
