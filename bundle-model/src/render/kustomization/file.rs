//! Finds the kustomization of a folder.

use std::borrow::Cow;

use crate::{
    content::Files,
    object::{Lookup, group_of},
    path, yaml,
};

pub(crate) const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

const FLUX_GROUP: &str = "kustomize.toolkit.fluxcd.io";

/// The files of a commit, or those of a bundle.
pub(crate) trait Repository {
    fn has_file(&self, file: &str) -> bool;

    /// `None` if it cannot be read.
    fn bytes_of(&self, file: &str) -> Option<Cow<'_, [u8]>>;

    /// Where a path leads once its symlinks have been followed.
    fn real_path(&self, path: &str) -> String {
        path.into()
    }
}

impl Repository for Files {
    fn has_file(&self, file: &str) -> bool {
        self.contains(file)
    }

    fn bytes_of(&self, file: &str) -> Option<Cow<'_, [u8]>> {
        self.get(file).map(Into::into)
    }
}

/// The path of a folder's kustomization. One that cannot be read counts, so that a mistake in it is an error and does
/// not turn the folder into plain manifests.
pub(crate) fn file_in(repository: &dyn Repository, folder: &str) -> Option<String> {
    let mut present = FILE_NAMES.iter().map(|name| path::join(folder, name)).filter(|file| repository.has_file(file));
    present.find(|file| !repository.bytes_of(file).is_some_and(|bytes| has_flux_resource(&bytes)))
}

/// Flux has a kind called Kustomization, which people save under that name. It is an ordinary manifest.
fn has_flux_resource(bytes: &[u8]) -> bool {
    let documents = yaml::documents(bytes).unwrap_or_default();
    documents.iter().any(|it| group_of(it.value.text("/apiVersion")) == FLUX_GROUP && it.value.get("spec").is_some())
}
