//! The kustomizations in the folders of a bundle that has none at its root. As under Flux, they are built together
//! with its plain manifests.

use std::collections::BTreeSet;

use super::{
    file::{FILE_NAMES, file_in},
    usage::Usage,
};
use crate::{
    cause::Place,
    content::Files,
    path,
    render::{RenderError, raw::separate_folders},
    text::some_of,
};

const OVERLAYS: &str = "overlays";

/// The folders that have a kustomization, and are in no other such folder, nested bundle or chart.
pub(crate) fn topmost(files: &Files) -> BTreeSet<String> {
    let named = files.iter().map(|(name, _)| path::split(name)).filter(|(_, base)| FILE_NAMES.contains(base));
    let is_visible = |folder: &&str| !folder.is_empty() && !folder.split('/').any(|part| part.starts_with('.'));
    let folders: BTreeSet<&str> =
        named.map(|(folder, _)| folder).filter(is_visible).filter(|it| file_in(files, it).is_some()).collect();
    let separate = separate_folders(files);
    let is_topmost = |folder: &&&str| {
        !separate.contains(**folder) && !path::ancestors(folder).any(|up| folders.contains(up) || separate.contains(up))
    };
    folders.iter().filter(is_topmost).map(|folder| (*folder).into()).collect()
}

/// Whether a folder is in the bundle's own `overlays/`, which is no part of its plain manifests.
pub(crate) fn is_in_overlays(folder: &str) -> bool {
    path::below(folder, OVERLAYS).is_some()
}

/// The error for kustomizations that are alternatives.
pub(in crate::render) fn unchosen<'a>(files: &Files, folders: impl IntoIterator<Item = &'a String>) -> RenderError {
    let folders: Vec<&String> = folders.into_iter().collect();
    let first = folders.first().and_then(|folder| file_in(files, folder)).unwrap_or_default();
    let message = format!(
        "nothing says which kustomization to deploy of {}; name one in the GitRepo's paths or in kustomize.dir, give \
         it a fleet.yaml, or list it in .fleetignore",
        some_of(folders, ", ")
    );
    RenderError::naming(Place::new(&first, 0), message, "")
}

/// How the files of such a bundle divide.
pub(in crate::render) struct Nested {
    /// The folders to build, as paths of the layout.
    pub folders: Vec<String>,
    /// The bundle's files that belong to no kustomization, by their path from its root.
    pub plain: Files,
}

impl Nested {
    /// `own` are the files below `root` in `layout`, and `found` their [`topmost`] kustomizations. A base that another
    /// of them uses is built only as part of that.
    pub fn of(layout: &Files, root: &str, own: &Files, found: &BTreeSet<String>) -> Result<Self, RenderError> {
        let usage = Usage::of(layout, found.iter().map(|folder| path::join(root, folder)));
        let stands_alone = |folder: &&String| {
            let folder = path::join(root, folder);
            usage.users_of(&folder).is_empty() && !usage.components.contains(&folder)
        };
        let is_overlay = |folder: &&String| path::ancestors(folder).any(|up| path::split(up).1 == OVERLAYS);
        let (overlays, others): (Vec<&String>, Vec<&String>) = found.iter().filter(stands_alone).partition(is_overlay);
        // Building them all would put production beside development in one cluster.
        if !overlays.is_empty() {
            return Err(unchosen(own, overlays));
        }
        let is_plain = |name: &str| {
            !path::ancestors(name).any(|up| found.contains(up)) && !usage.files.contains(&path::join(root, name))
        };
        let folders = others.into_iter().map(|folder| path::join(root, folder)).collect();
        Ok(Self { folders, plain: own.filtered(is_plain) })
    }
}
