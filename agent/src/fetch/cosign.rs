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

/// Returns who signed. `digest` has the hex digits of the manifest that was found as `version`.
pub async fn verify(
    registry: &mut Registry<'_>,
    version: &Version,
    digest: &str,
    keys: &[CosignKey],
) -> Result<String, RegistryError> {
    let (mut search, mut signatures) = (Search { registry, digest, failure: None }, Vec::new());
    let layers = [search.bundles().await, search.simple_signatures().await].concat();
    for layer in layers.iter().filter(|layer| layer.size <= MAX_SIGNATURE_BYTES as u64) {
        let content = search.registry.layer(layer, MAX_SIGNATURE_BYTES).await;
        signatures.extend(CosignSignature::of(layer, &search.or_nothing(content)));
    }
    let name = match version {
        Version::Tag(tag) => format!("the tag {tag}, at sha256:{digest:.7},"),
        Version::Digest(_) => format!("sha256:{digest:.7}"),
    };
    CosignSignature::signer_among(&signatures, digest, keys)
        .map_err(|cause| search.failure.unwrap_or_else(|| VerifyError::Artifact { name, cause }.into()))
}

/// Looks for the signatures of one manifest. One that cannot be read hides no other.
struct Search<'a, 'r> {
    registry: &'a mut Registry<'r>,
    digest: &'a str,
    /// The first. It may be why no trusted signature is found.
    failure: Option<RegistryError>,
}

impl Search<'_, '_> {
    fn or_nothing<T: Default>(&mut self, found: Result<T, RegistryError>) -> T {
        found.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            T::default()
        })
    }

    async fn manifest(&mut self, version: &Version) -> Manifest {
        let found = self.registry.find(version).await;
        self.or_nothing(found).unwrap_or_default()
    }

    /// The newer format: manifests that refer to the signed one. A registry with no API for that has them under a tag.
    async fn bundles(&mut self) -> Vec<Descriptor> {
        let referrers = self.registry.referrers(self.digest).await;
        let mut indexes = self.or_nothing(referrers);
        indexes.push(self.manifest(&Version::Tag(format!("sha256-{}", self.digest))).await);
        let may_be_one = |it: &&Descriptor| {
            it.artifact_type.starts_with(CosignSignature::BUNDLE) || UNTYPED.contains(&it.artifact_type.as_str())
        };
        let referrers = indexes.iter().flat_map(Manifest::manifests).filter(may_be_one);
        let (versions, mut layers): (Vec<_>, _) =
            (referrers.filter_map(Descriptor::version).take(MAX_SIGNATURES).collect(), Vec::new());
        for version in versions {
            let first = self.manifest(&version).await.layers().first().cloned();
            layers.extend(first.filter(|layer| layer.media_type.starts_with(CosignSignature::BUNDLE)));
        }
        layers
    }

    /// The older format: the layers under one tag, of which the last are the newest.
    async fn simple_signatures(&mut self) -> Vec<Descriptor> {
        let manifest = self.manifest(&Version::Tag(format!("sha256-{}.sig", self.digest))).await;
        manifest.layers().iter().rev().take(MAX_SIGNATURES).cloned().collect()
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
        None => registry.highest(wanted).await?,
    };
    let (manifest, digest) = registry.manifest(&version).await?;
    let signer = verify(&mut registry, &version, &digest, keys).await?;
    let files = chart::unpack(&registry.layer(manifest.chart_layer()?, blob::MAX_BYTES).await?, "")?;
    // A signature does not cover the tag, so whoever can push could give an old chart a higher one.
    let (tag, found) = (version.tag().replace('_', "+"), chart::version_of(&files));
    if version::is_whole(&tag) && version::parse(&tag) != version::parse(&found) {
        return Err(VerifyError::Retagged { tag, version: found }.into());
    }
    Ok((files, signer))
}
