//! Finds the cosign signatures of a manifest, and downloads a chart that needs one.

use std::time::Duration;

use bundle_model::{
    blob, chart,
    content::Files,
    oci::{Descriptor, Manifest, Repository, Version},
    signature::{CosignKey, CosignSignature, VerifyError},
    source::Access,
    version,
};

use super::registry::{Registry, RegistryError};

/// In each format.
const MAX_SIGNATURES: usize = 64;
const MAX_SIGNATURE_BYTES: usize = 1 << 20;
/// Some registries list a referrer under the type of its empty configuration.
const UNTYPED: [&str; 2] = ["", "application/vnd.oci.empty.v1+json"];

impl Registry<'_> {
    /// Returns who signed. `digest` has the hex digits of the manifest that was found as `version`.
    pub async fn verify(
        &mut self,
        version: &Version,
        digest: &str,
        keys: &[CosignKey],
    ) -> Result<String, RegistryError> {
        let mut signatures = Vec::new();
        for layer in [self.bundles(digest).await?, self.simple_signatures(digest).await?].iter().flatten() {
            let is_small = usize::try_from(layer.size).is_ok_and(|size| size <= MAX_SIGNATURE_BYTES);
            if is_small {
                signatures.extend(CosignSignature::of(layer, &self.layer(layer, MAX_SIGNATURE_BYTES).await?));
            }
        }
        let name = match version {
            Version::Tag(tag) => format!("the tag {tag}, at sha256:{digest:.7},"),
            Version::Digest(_) => format!("sha256:{digest:.7}"),
        };
        Ok(CosignSignature::signer_among(&signatures, digest, keys)
            .map_err(|cause| VerifyError::Artifact { name, cause })?)
    }

    /// The newer format: manifests that refer to the signed one. A registry with no API for that has them under a tag.
    async fn bundles(&mut self, digest: &str) -> Result<Vec<Descriptor>, RegistryError> {
        let mut indexes = self.referrers(digest).await?;
        indexes.extend(self.find(&Version::Tag(format!("sha256-{digest}"))).await?);
        let may_be_one = |it: &&Descriptor| {
            it.artifact_type.starts_with(CosignSignature::BUNDLE) || UNTYPED.contains(&it.artifact_type.as_str())
        };
        let mut layers = Vec::new();
        for referrer in indexes.iter().flat_map(Manifest::manifests).filter(may_be_one).take(MAX_SIGNATURES) {
            let Some(version) = referrer.version() else { continue };
            let first = self.find(&version).await?.and_then(|manifest| manifest.layers().first().cloned());
            layers.extend(first.filter(|layer| layer.media_type.starts_with(CosignSignature::BUNDLE)));
        }
        Ok(layers)
    }

    /// The older format: the layers under one tag, of which the last are the newest.
    async fn simple_signatures(&mut self, digest: &str) -> Result<Vec<Descriptor>, RegistryError> {
        let manifest = self.find(&Version::Tag(format!("sha256-{digest}.sig"))).await?.unwrap_or_default();
        Ok(manifest.layers().iter().rev().take(MAX_SIGNATURES).cloned().collect())
    }
}

/// Also returns who signed. Helm is not used, since it would look the tag up again after the check.
pub async fn pull_signed(
    url: &str,
    wanted: &str,
    access: &Access,
    keys: &[CosignKey],
    timeout: Duration,
) -> Result<(Files, String), RegistryError> {
    let (repository, in_url) = Repository::parse(url).ok_or(RegistryError::BadUrl)?;
    let mut registry = Registry::new(repository, access, timeout)?;
    let exact = Version::parse(wanted).filter(|_| version::is_exact(wanted));
    let version = match in_url.or(exact) {
        Some(version) => version,
        None => registry.highest(if wanted.is_empty() { "*" } else { wanted }).await?,
    };
    let (manifest, digest) = registry.manifest(&version).await?;
    let signer = registry.verify(&version, &digest, keys).await?;
    let files = chart::unpack(&registry.layer(manifest.chart_layer()?, blob::MAX_BYTES).await?, "")?;
    // A signature does not cover the tag, so whoever can push could give an old chart a higher one.
    let (tag, found) = (version.tag().replace('_', "+"), chart::version_of(&files));
    if version::is_whole(&tag) && version::parse(&tag) != version::parse(&found) {
        return Err(VerifyError::Retagged { tag, version: found }.into());
    }
    Ok((files, signer))
}
