//! The runs of kustomize that one render takes: one for each folder of plugins' configurations, and then its own.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    confine::{BuiltPlugins, COPIES, Confined, confine},
    file::{FILE_NAMES, file_in},
};
use crate::{
    cause::Cause,
    content::Files,
    manifest::Manifest,
    object::{Lookup, ObjectId, set},
    path,
    render::{RawRender, RenderError, documents},
    yaml::{self, YamlError, to_yaml_safe_json},
};

/// Where the objects go that were rendered before kustomize runs.
const EARLIER_OUTPUT: &str = "fleet-manifests.yaml";
/// The folders of the kustomizations that are made here: for a bundle that has none, and around a folder of plugins.
const GENERATED: &str = ".kustomization";
const AROUND_PLUGINS: &str = ".plugins";
const MAX_PLUGIN_FOLDERS: usize = 32;

const ORIGIN: &str = "config.kubernetes.io/origin";
const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";

/// The kustomization that a bundle builds.
#[derive(Clone, Debug)]
pub struct Kustomization {
    pub folder: String,
    /// The bundle's own folder.
    root: String,
}

impl Kustomization {
    pub(in crate::render) fn new(folder: String, root: &str) -> Self {
        Self { folder, root: root.into() }
    }

    /// Adds one to `files` that lists these folders.
    pub(in crate::render) fn generate(files: &mut Files, root: &str, folders: &[String]) -> Result<Self, RenderError> {
        let resources = folders.iter().map(|folder| format!("../{folder}")).collect_vec();
        let listing = json!({"resources": resources, "buildMetadata": ["originAnnotations"]});
        files.insert(path::join(GENERATED, FILE_NAMES[0]), to_yaml_safe_json(&listing).into())?;
        Ok(Self::new(GENERATED.into(), root))
    }

    fn is_generated(&self) -> bool {
        self.folder == GENERATED
    }
}

/// One run of `kustomize build`.
pub struct Run {
    pub files: Files,
    pub folder: String,
    /// Whether it inflates charts, and so needs Helm.
    pub has_charts: bool,
}

/// Call [`Self::next_run`] and [`Self::take`] in turn, until the latter returns the objects.
pub struct Build {
    files: Files,
    kustomization: Kustomization,
    /// Where the plain manifests came from that go through a generated kustomization.
    origins: BTreeMap<ObjectId, String>,
    plugins: BuiltPlugins,
    /// The folder of plugins that the current run builds, if it is not the last run.
    building: Option<String>,
    notes: Vec<Cause>,
}

impl Build {
    /// Takes into the kustomization what is in `earlier`: the objects of a chart, or plain manifests. As under Helm, a
    /// chart's `crds/` do not go through kustomize. They stay, and so does an object that has no name yet.
    pub fn new(
        mut files: Files,
        kustomization: Kustomization,
        earlier: &mut RawRender,
        follows_chart: bool,
    ) -> Result<Self, RenderError> {
        let goes_through = |it: &mut Manifest| !it.chart_crd && !it.needs_name();
        let passed_on = earlier.manifests.extract_if(.., goes_through).collect_vec();
        if follows_chart || !passed_on.is_empty() {
            let output = passed_on.iter().map(|manifest| to_yaml_safe_json(&manifest.body)).join("\n---\n");
            files.insert(path::join(&kustomization.folder, EARLIER_OUTPUT), format!("---\n{output}").into())?;
            list_first(&mut files, &kustomization.folder)?;
        }
        let origins = passed_on.into_iter().map(|manifest| (manifest.id, manifest.origin)).collect();
        Ok(Self { files, kustomization, origins, plugins: BuiltPlugins::new(), building: None, notes: Vec::new() })
    }

    pub fn next_run(&mut self) -> Result<Run, RenderError> {
        let mut begun = Vec::<String>::new();
        loop {
            let (mut files, mut folder) = (self.files.clone(), self.kustomization.folder.clone());
            if let Some(plugins) = begun.last() {
                folder = AROUND_PLUGINS.into();
                files.insert(path::join(&folder, FILE_NAMES[0]), to_yaml_safe_json(&around(plugins)).into())?;
            }
            let Confined { files, has_charts, notes, unbuilt } =
                confine(files, &self.kustomization.root, &folder, &self.plugins)?;
            let Some(plugins) = unbuilt else {
                (self.building, self.notes) = (begun.pop(), notes);
                return Ok(Run { files, folder, has_charts });
            };
            if begun.contains(&plugins) || begun.len() + self.plugins.len() == MAX_PLUGIN_FOLDERS {
                let message =
                    format!("there are more than {MAX_PLUGIN_FOLDERS} folders of plugins, or a circle of them");
                return Err(RenderError::in_file(&file_in(&files, &plugins).unwrap_or_default(), message, ""));
            }
            begun.push(plugins);
        }
    }

    /// Takes what a run printed.
    pub fn take(&mut self, output: String) -> Result<Option<RawRender>, RenderError> {
        if let Some(folder) = self.building.take() {
            self.plugins.insert(folder, output.into());
            return Ok(None);
        }
        let mut raw = objects(&output, &file_in(&self.files, &self.kustomization.folder).unwrap_or_default())?;
        if self.kustomization.is_generated() {
            raw.manifests.iter_mut().for_each(|manifest| self.trace(manifest));
        }
        raw.notes.append(&mut self.notes);
        Ok(Some(raw))
    }

    /// Adds the fix to an error of kustomize, where the author wrote no kustomization to look in.
    pub fn explain(&self, error: String) -> String {
        let twice = error.split_once("already registered id: ").filter(|_| self.kustomization.is_generated());
        let Some((_, id)) = twice else { return error };
        format!(
            "the folder has no kustomization, so all those below it are built, and {} comes twice; name one in the \
             GitRepo's paths or in kustomize.dir, or give each a fleet.yaml",
            id.trim_end_matches(['"', '\''])
        )
    }

    /// Gives an object the file that it came from as its origin, since the generated kustomization means nothing to
    /// the author.
    fn trace(&self, manifest: &mut Manifest) {
        let annotation = manifest.body.remove("/metadata/annotations", ORIGIN).unwrap_or_default();
        if manifest.body["metadata"]["annotations"] == json!({}) {
            manifest.body.remove("/metadata", "annotations");
        }
        let told = yaml::documents(annotation.text("").as_bytes()).unwrap_or_default();
        let named = told.iter().flat_map(|it| [it.value.text("/path"), it.value.text("/configuredIn")]);
        let file = named.filter(|file| !file.is_empty()).find_map(|file| path::resolve(GENERATED, file));
        let original = |file: String| file.rsplit(&format!("/{COPIES}/")).next().unwrap_or_default().to_owned();
        if let Some(origin) = self.origins.get(&manifest.id).cloned().or(file.map(original)) {
            manifest.origin = origin;
        }
    }
}

/// Reads what `kustomize build` printed for the kustomization in `file`.
fn objects(output: &str, file: &str) -> Result<RawRender, RenderError> {
    let fault = |YamlError { line, problem }| RenderError::Output { file: file.into(), line, problem };
    let mut raw = RawRender::default();
    for document in yaml::documents(output.as_bytes()).map_err(fault)? {
        raw.manifests.extend(Manifest::from_document(document.value, file)?);
    }
    raw.found_nothing = raw.manifests.is_empty();
    Ok(raw)
}

/// Puts the earlier output first in a kustomization's resources, unless it is listed.
fn list_first(files: &mut Files, folder: &str) -> Result<(), RenderError> {
    let file = file_in(files, folder).unwrap_or_default();
    let first = documents(&file, files.get(&file).unwrap_or_default())?.into_iter().next();
    let mut kustomization = first.map(|document| document.value).unwrap_or_default();
    let listed = kustomization.items("/resources");
    if !listed.iter().any(|entry| path::resolve("", entry.text("")).as_deref() == Some(EARLIER_OUTPUT)) {
        let resources = [&[EARLIER_OUTPUT.into()], listed].concat();
        set(&mut kustomization, &["resources"], resources);
        files.insert(file, to_yaml_safe_json(&kustomization).into())?;
    }
    Ok(())
}

/// A kustomization that prints all the plugins of a folder in their order. By itself, `kustomize build` would sort
/// them, and leave out those that are marked as local.
fn around(folder: &str) -> Value {
    let unmark =
        json!([{"op": "remove", "path": format!("/metadata/annotations/{}", LOCAL_CONFIG.replace('/', "~1"))}]);
    json!({
        "resources": [format!("../{folder}")],
        "patches": [{"target": {"annotationSelector": LOCAL_CONFIG}, "patch": unmark.to_string()}],
        "sortOptions": {"order": "fifo"},
    })
}
