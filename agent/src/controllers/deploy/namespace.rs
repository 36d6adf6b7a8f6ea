//! The release namespace. It is created on demand, but is no part of the bundle and goes only by `deleteNamespace`.

use bundle_model::{
    deploy::{Deletion, DeletionCause, Live, Progress, Removal, namespace_removal},
    object::{Lookup, ObjectId, set},
    render::Rendered,
};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use super::{error::DeployError, pass::Pass};
use crate::runtime::client::{ApiError, Effect, Key, Kube};

impl Pass<'_> {
    pub async fn prepare_namespace(&mut self, rendered: &Rendered) -> Result<(), DeployError> {
        if !self.namespace_prepared {
            let name = self.release.namespace.clone();
            self.write_namespace(self.tenant()?, &name, rendered)
                .await
                .map_err(|cause| DeployError::Namespace { name, cause })?;
            self.namespace_prepared = true;
        }
        Ok(())
    }

    /// Of the bundles that share the namespace, the last to empty it deletes it.
    pub async fn delete_namespace(&mut self) -> Result<Progress, DeployError> {
        self.save().await?;
        self.neighbours = self.deployer.neighbours_of(&self.bundle);
        let (namespaces, key) = (self.tenant()?.endpoint::<Namespace>(), Key::new("", &self.release.namespace));
        let failed = |error| DeployError::of_request("deleteNamespace", &error);
        let Some(object) = namespaces.get(&key).await.map_err(failed)? else { return Ok(Progress::Complete) };
        let id = &ObjectId::new("", "Namespace", "", &key.name);
        let live = Live::of(id, object);
        match self.with_prune_context(|context| namespace_removal(&live, &self.inventory, context)) {
            Removal::AwaitVacancy(occupant) => {
                return Ok(Progress::Pruning(format!("waiting for bundle {occupant} to leave Namespace {key}")));
            }
            Removal::Delete => {
                let deletion = Deletion { id, live: &live, cause: DeletionCause::DeleteNamespace };
                match self.deployer.try_delete(&self.deployment, &namespaces, deletion).await {
                    Err(DeployError::Api(error)) => return Err(failed(error)),
                    Ok(true) => self.inventory.entries.retain(|other, _| other != id && other.namespace != id.name),
                    outcome => drop(outcome?),
                }
            }
            _ => {}
        }
        Ok(Progress::Complete)
    }

    /// Each bundle labels the namespace as a field manager of its own, and so removes only its own labels.
    async fn write_namespace(&self, tenant: &Kube, name: &str, rendered: &Rendered) -> Result<(), ApiError> {
        let options = &self.deployment.spec.options;
        let namespaces = tenant.endpoint::<Namespace>();
        let manager = format!("ballast-namespace-{}", self.bundle);
        let has_metadata = !options.namespace_labels.is_empty() || !options.namespace_annotations.is_empty();
        let live = match namespaces.get(&Key::new("", name)).await {
            // A tenant is given its namespace, and need have no right to the Namespace itself.
            Err(error) if error.code() == Some(403) && !has_metadata => return Ok(()),
            live => live?,
        };
        let must_write = match live {
            Some(live) => {
                has_metadata || live.items("/metadata/managedFields").iter().any(|e| e.text("/manager") == manager)
            }
            None if options.create_namespace == Some(false) => false,
            None if has_metadata => true,
            None if rendered.get(&ObjectId::new("", "Namespace", "", name)).is_some() => false,
            // An apply of nothing would leave no field manager, and the namespace would later pass for someone else's.
            None => return tenant.ensure_namespace(name).await,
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
