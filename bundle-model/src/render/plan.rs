//! Chooses how a bundle is rendered.

use std::collections::BTreeSet;

use serde_json::json;

use super::{HelmRelease, RawRender, RenderError, error::PATH_HINT, kustomization, overlay, raw};
use crate::{
    api::Options,
    cause::{Cause, Place},
    chart::{self, ChartSource},
    content::Files,
    manifest::{ManifestError, Problem},
    path, sops, yaml,
};

const LOST_CHART: &str =
    "the bundle has templates/ and values.yaml but no Chart.yaml; add one, or list values.yaml in helm.valuesFiles";

/// The steps of a render, in order. Folders are paths of `files`.
#[derive(Clone)]
pub struct Plan {
    pub files: Files,
    /// Raw manifests, which need no program.
    pub draft: RawRender,
    pub chart: Option<String>,
    pub skips_schema: bool,
    pub kustomization: Option<String>,
}

impl Plan {
    /// A chart or kustomization that the options name must exist: falling back to raw would deploy something else.
    pub fn of(bundle: &str, commit: &str, content: Files, options: &Options) -> Result<Self, RenderError> {
        if !options.values_error.is_empty() {
            return Err(RenderError::Values(options.values_error.clone()));
        }
        HelmRelease::of(bundle, options).check()?;
        let (files, root) = content.into_layout();
        let find = |option, named: &str, file| {
            let outside = || RenderError::bad_option(option, named, "a folder inside the repository");
            let folder = path::resolve(&root, named).ok_or_else(outside)?;
            let exists = files.contains(&path::join(&folder, file));
            if !exists && folder != root {
                let message = format!("{option} is {named:?}, but the bundle has no {file} there");
                return Err(RenderError::naming(Place::option(option), message, PATH_HINT));
            }
            Ok(exists.then_some(folder))
        };
        let chart = match ChartSource::of(&options.helm)? {
            ChartSource::Folder(named) => find("helm.chart", &named, chart::MANIFEST)?,
            _ => {
                find("", &ChartSource::stored_at(&options.helm), chart::MANIFEST).map_err(|_| RenderError::NotPulled)?
            }
        };
        let kustomization = find("kustomize.dir", &options.kustomize.dir, kustomization::FILE_NAMES[0])?;

        let skips_schema = options.helm.skip_schema_validation;
        let mut plan = Self { files, draft: RawRender::default(), chart, skips_schema, kustomization };
        if plan.chart.is_none() && plan.kustomization.is_none() {
            plan.read_raw(&root, &options.yaml.overlays, bundle, commit)?;
        } else if !options.yaml.overlays.is_empty() {
            let note = Cause::warning("yaml.overlays has no effect on a chart or kustomization");
            plan.draft.notes.push(note.naming(Place::option("yaml.overlays")));
        }
        if let Some(folder) = &plan.chart {
            chart::unpack_dependencies(&mut plan.files, folder).map_err(|(file, cause)| {
                RenderError::in_file(&file, cause, "pack the chart again with `helm package`")
            })?;
        }
        plan.transcode_sources();
        plan.refuse_encrypted_values()?;
        if let Some(schema) =
            plan.chart.as_ref().filter(|_| !skips_schema).and_then(|at| chart::outward_schema(&plan.files, at))
        {
            plan.skips_schema = true;
            let note = Cause::warning("values are not checked, since the schema refers to another file or a URL");
            plan.draft.notes.push(note.at(&schema));
        }
        Ok(plan)
    }

    /// Makes UTF-8 of the UTF-16 files that Helm or kustomize parse. What they only copy into an object stays byte for byte.
    fn transcode_sources(&mut self) {
        let kustomized =
            if self.kustomization.is_some() { kustomization::sources(&self.files) } else { BTreeSet::new() };
        let is_source = |name: &str| {
            kustomized.contains(name)
                || self.chart.as_ref().and_then(|chart| path::below(name, chart)).is_some_and(is_chart_source)
        };
        self.files.rewrite(|name, bytes| is_source(name).then(|| yaml::from_utf16(bytes))?);
    }

    /// Refuses SOPS-encrypted values files before the render, since a template may transform a value past detection.
    fn refuse_encrypted_values(&self) -> Result<(), RenderError> {
        let own = self.chart.iter().flat_map(|chart| self.files.below(chart));
        for (name, bytes) in own.filter(|(name, _)| path::split(name).1 == "values.yaml" && is_chart_source(name)) {
            let may_be = String::from_utf8_lossy(bytes).contains("sops");
            let documents = if may_be { yaml::documents(bytes).unwrap_or_default() } else { Vec::new() };
            if documents.iter().filter_map(|document| document.value.as_object()).any(sops::is_encrypted) {
                return Err(ManifestError { origin: name.into(), problem: Problem::Encrypted(String::new()) }.into());
            }
        }
        Ok(())
    }

    /// Points an error about an encrypted value at the file that holds the value, and not the one that used it.
    pub fn trace_ciphertext(&self, mut error: RenderError) -> RenderError {
        if let RenderError::Manifest(ManifestError { origin, problem: Problem::Encrypted(ciphertext) }) = &mut error
            && let Some((name, _)) =
                self.files.iter().find(|(_, bytes)| String::from_utf8_lossy(bytes).contains(&**ciphertext))
        {
            *origin = name.into();
        }
        error
    }

    /// Whether its chart may read the cluster at all, going by its text alone.
    pub fn mentions_lookup(&self) -> bool {
        let mut files = self.chart.iter().flat_map(|chart| self.files.below(chart));
        files.any(|(name, bytes)| is_chart_source(name) && String::from_utf8_lossy(bytes).contains("lookup"))
    }

    /// A template that seems to call `lookup`.
    pub fn use_of_lookup(&self) -> Option<&str> {
        let calls_it = |(name, bytes): &(&str, &[u8])| {
            name.contains("templates/") && String::from_utf8_lossy(bytes).contains("lookup \"")
        };
        self.files.below(self.chart.as_ref()?).find(calls_it).map(|(name, _)| name)
    }

    /// What is in `templates/` becomes a chart of its own, if it needs Helm at all.
    fn read_raw(&mut self, root: &str, overlays: &[String], bundle: &str, commit: &str) -> Result<(), RenderError> {
        let mut files = if root.is_empty() { std::mem::take(&mut self.files) } else { self.files.within(root) };
        let notes = overlay::apply(&mut files, overlays)?;
        files.rewrite(|name, bytes| path::below(name, "templates").and_then(|_| yaml::from_utf16(bytes)));
        let is_template = |(_, bytes): (&str, &[u8])| bytes.windows(2).any(|pair| pair == b"{{");
        self.files = Files::default();
        if files.below("templates").any(is_template) {
            // Rendered without the values that it was written for, a chart may leave out half its objects.
            if files.contains("values.yaml") {
                return Err(RenderError::naming(Place::new("values.yaml", 0), LOST_CHART, ""));
            }
            self.files = files.extract("templates");
            let version = format!("v0.0.0+git-{commit:.12}");
            let manifest = json!({"apiVersion": "v2", "name": bundle, "version": version, "appVersion": commit});
            self.files.insert(chart::MANIFEST.into(), manifest.to_string().into())?;
            self.chart = Some(String::new());
        }
        self.draft = raw::from_raw(&files)?;
        self.draft.found_nothing &= self.chart.is_none();
        self.draft.notes.extend(notes);
        Ok(())
    }
}

/// Whether Helm parses the file at this path of a chart. Any other is data for `.Files`.
fn is_chart_source(name: &str) -> bool {
    match name.split_once('/') {
        Some(("charts", rest)) => rest.split_once('/').is_some_and(|(_, inner)| is_chart_source(inner)),
        Some((folder, _)) => matches!(folder, "templates" | "crds"),
        None => matches!(name, chart::MANIFEST | "values.yaml" | "values.schema.json" | "requirements.yaml"),
    }
}
