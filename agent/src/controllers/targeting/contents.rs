//! What a Bundle's versions are made of besides its spec: its files, its values and what it copies.

use std::collections::BTreeMap;

use bundle_model::{
    api::{Bundle, BundleSpec, Options},
    blob::{self, BlobKind},
    content::Files,
    deploy::DEFAULT_ACCOUNT,
    manifest::Manifest,
    values::{Input, StoredValues, Versions, copies_of},
};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;

use super::{
    context::{BundleCache, TargetController},
    error::PropagationError,
};
use crate::{
    runtime::client::Key,
    storage::{
        blobs::{self, Pin},
        inputs,
    },
};

impl TargetController {
    /// The name of the Bundle's files. Those written into the Bundle itself are stored first.
    pub(super) async fn content_of(&self, bundle: &Bundle) -> Result<(String, Option<Pin>), PropagationError> {
        if !bundle.spec.contents_id.is_empty() {
            return Ok((bundle.spec.contents_id.clone(), None));
        }
        let archive = Files::from_resources(&bundle.spec.resources)?.to_archive();
        let key = Key::new(bundle.namespace().unwrap_or_default(), BlobKind::Content.name(&archive));
        let pin = self.hub.contents.pin(key.clone());
        if !self.hub.contents.has(&key) {
            self.hub.contents.put(&key, &blob::compress(&archive)?, None).await?;
        }
        Ok((key.name, Some(pin)))
    }

    /// The spec with its values put back.
    pub(super) async fn spec_with_values(
        &self,
        bundle: &Bundle,
        cached: &mut BundleCache,
    ) -> Result<BundleSpec, PropagationError> {
        let (mut spec, name) = (bundle.spec.clone(), &bundle.spec.values_hash);
        cached.values.take_if(|(remembered, _)| remembered != name);
        if !name.is_empty() && cached.values.is_none() {
            let key = Key::new(bundle.namespace().unwrap_or_default(), name);
            let archive = blobs::read(&self.hub.kube, BlobKind::Content, &key).await?;
            cached.values = Some((name.clone(), StoredValues::from_archive(&archive)?.into()));
        }
        cached.values.iter().for_each(|(_, values)| values.restore(&mut spec));
        Ok(spec)
    }

    /// For each of these options, the copies of its `downstreamResources`, or why it may have none.
    pub(super) async fn copies(
        &self,
        bundle: &Key,
        all: &[&Options],
        cached: &mut BundleCache,
    ) -> Result<Vec<Result<Vec<Manifest>, String>>, PropagationError> {
        let wanted = all.iter().filter_map(|options| Input::copied(options).ok()).flatten().collect();
        let versions = self.inputs.follow(wanted, &bundle.namespace, bundle, &mut cached.following).await;
        let versions = versions.map_err(PropagationError::Watch)?;
        let is_current = |read_at: &Versions| read_at.iter().all(|(input, it)| versions.get(input) == Some(it));
        cached.copies.retain(|(_, read_at), _| is_current(read_at));
        let (mut results, mut refusals) = (Vec::new(), BTreeMap::new());
        for options in all {
            let inputs = match Input::copied(options) {
                Ok(inputs) if !inputs.is_empty() => inputs,
                other => {
                    results.push(other.map(|_| Vec::new()).map_err(|error| error.to_string()));
                    continue;
                }
            };
            let read_at = versions.clone().into_iter().filter(|(input, _)| inputs.contains(input)).collect();
            let key = (options.service_account.clone(), read_at);
            if !cached.copies.contains_key(&key) && !refusals.contains_key(&key) {
                match self.read_copies(&bundle.namespace, options, &key.1).await? {
                    Ok(copies) => drop(cached.copies.insert(key.clone(), copies)),
                    Err(cause) => drop(refusals.insert(key.clone(), cause)),
                }
            }
            results
                .push(cached.copies.get(&key).cloned().ok_or_else(|| refusals.get(&key).cloned().unwrap_or_default()));
        }
        Ok(results)
    }

    /// Reads the originals with the rights of the bundle's account. On a hub that account need not exist; only its
    /// bindings count. The inner error is a refusal, which goes into the status.
    async fn read_copies(
        &self,
        namespace: &str,
        options: &Options,
        inputs: &Versions,
    ) -> Result<Result<Vec<Manifest>, String>, PropagationError> {
        let default =
            self.hub.kube.endpoint::<ServiceAccount>().get(&Key::new(&self.agent.namespace, DEFAULT_ACCOUNT)).await?;
        let tenant = match self.agent.user_for(options, |name| name != DEFAULT_ACCOUNT || default.is_some()) {
            Ok(user) => self.hub.kube.acting_as(user),
            Err(error) => return Ok(Err(error.to_string())),
        };
        match inputs::read(&tenant, inputs.keys().cloned().collect(), namespace).await {
            Ok(objects) => Ok(copies_of(options, &objects).map_err(|error| error.to_string())),
            Err((input, error)) if error.is_refusal() => Ok(Err(format!("{input}: {error}"))),
            Err((_, error)) => Err(error.into()),
        }
    }
}
