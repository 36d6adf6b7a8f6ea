//! An OCI artifact as a source. Its digest stands where a commit would.

use std::time::Duration;

use bundle_model::{
    archive, blob,
    oci::{Repository, Version},
    source::{Access, Node, Provenance, Reference, Tip, Tree},
};

use super::{
    backend::{Backend, BackendError, Checkout, CheckoutOptions},
    block::block_on,
    cosign,
    registry::{Registry, RegistryError},
};

pub struct ArtifactBackend<'a> {
    pub repository: Repository,
    pub reference: &'a Reference,
    pub access: &'a Access,
    pub timeout: Duration,
}

struct Artifact {
    tip: Tip,
    /// Empty unless it was verified.
    signer: String,
    entries: archive::Entries,
}

impl Backend for ArtifactBackend<'_> {
    fn tips(&self, references: Vec<Reference>) -> Vec<(Reference, Tip)> {
        let list = async {
            let (mut registry, mut tips) = (self.connect()?, Vec::new());
            for reference in references {
                let Ok(version) = resolve(&mut registry, &reference).await else { continue };
                let digest = registry.claimed_digest(&version).await?;
                tips.extend(digest.map(|digest| (reference, Tip::new(&digest, version.tag()))));
            }
            Ok::<_, RegistryError>(tips)
        };
        block_on(list, self.timeout).unwrap_or_default()
    }

    fn check_out(&self, options: CheckoutOptions<'_>) -> Result<Option<Checkout>, BackendError> {
        let Some(Artifact { tip, signer, entries }) = block_on(self.download(options), self.timeout)? else {
            return Ok(None);
        };
        let provenance = Provenance { tag: tip.tag().into(), signer, ..Provenance::default() };
        let mut tree = Tree::of(&entries.files);
        tree.0.extend(entries.symlinks.into_iter().map(|(name, target)| (name, Node::Symlink { target })));
        Ok(Some(Checkout { commit: tip.commit, provenance, tree, files: Box::new(entries.files), chart: None }))
    }
}

impl From<RegistryError> for BackendError {
    fn from(error: RegistryError) -> Self {
        if let RegistryError::Unverified(cause) = error { cause.into() } else { Self::Failed(error.to_string()) }
    }
}

impl ArtifactBackend<'_> {
    fn connect(&self) -> Result<Registry<'_>, RegistryError> {
        Registry::new(self.repository.clone(), self.access, self.timeout)
    }

    /// Nothing is unpacked of an artifact that is not trusted.
    async fn download(&self, options: CheckoutOptions<'_>) -> Result<Option<Artifact>, RegistryError> {
        let mut registry = self.connect()?;
        let version = match options.frozen_at {
            Some(frozen) => Version::Digest(frozen.commit.clone()),
            None => resolve(&mut registry, self.reference).await?,
        };
        let (manifest, digest) = registry.manifest(&version).await?;
        let tip = options.frozen_at.cloned().unwrap_or_else(|| Tip::new(&digest, version.tag()));
        if options.known.is_some_and(|known| tip.is(known)) {
            return Ok(None);
        }
        let signer = match options.verifier {
            Some(verifier) => cosign::verify(&mut registry, &version, &digest, &verifier.cosign_keys()?).await?,
            None => String::new(),
        };
        let layer = registry.layer(manifest.files_layer()?, blob::MAX_BYTES).await?;
        Ok(Some(Artifact { tip, signer, entries: archive::entries(&layer)? }))
    }
}

async fn resolve(registry: &mut Registry<'_>, reference: &Reference) -> Result<Version, RegistryError> {
    match reference {
        Reference::Artifact(version) => Ok(version.clone()),
        Reference::Range(range) => registry.highest(range).await,
        of_git => Err(RegistryError::NoneInRange(of_git.to_string())),
    }
}
