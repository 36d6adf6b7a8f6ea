//! Chooses how a bundle is rendered.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    HelmRelease, RawRender, RenderError, chart_files,
    error::PATH_HINT,
    kustomization::{self, Kustomization, Nested, Usage},
    overlay, raw,
};
use crate::{
    api::Options,
    cause::{Cause, Place},
    chart::{self, ChartSource},
    content::Files,
    manifest::{ManifestError, Problem},
    object::Kind,
    path,
    sops::{Decryption, Sources},
    yaml::{self, Problem as YamlProblem},
};

/// The folder of the chart that is made of a plain bundle's `templates/`.
const TEMPLATES_CHART: &str = ".templates";

const LOST_CHART: &str =
    "the bundle has templates/ and values.yaml but no Chart.yaml; add one, or list values.yaml in helm.valuesFiles";

const ENCRYPTED_FAULT: &str =
    "an encrypted file has a fault that may quote it; decrypt it with sops, and run `ballast validate`";

/// The steps of a render, in order. Folders are paths of `files`.
#[derive(Clone)]
pub struct Plan {
    pub files: Files,
    /// Raw manifests, which need no program.
    pub draft: RawRender,
    pub chart: Option<String>,
    pub skips_schema: bool,
    pub kustomization: Option<Kustomization>,
    /// The kinds of the running version, for when their API cannot name them. The caller fills it in.
    pub deployed_kinds: BTreeSet<Kind>,
    pub decryption: Decryption,
}

impl Plan {
    /// A chart or kustomization that the options name must exist: falling back to raw would deploy something else.
    pub fn of(bundle: &str, commit: &str, sources: impl Into<Sources>, options: &Options) -> Result<Self, RenderError> {
        if !options.values_error.is_empty() {
            return Err(RenderError::Values(options.values_error.clone()));
        }
        HelmRelease::of(bundle, options).check()?;
        let Sources { files, root, decryption } = sources.into();
        let find = |option, named: &str, file: &str, is_in: &dyn Fn(&str) -> bool| {
            let outside = || RenderError::bad_option(option, named, "a folder inside the repository");
            let folder = path::resolve(&root, named).ok_or_else(outside)?;
            let exists = is_in(&folder);
            if !exists && folder != root {
                let message = format!("{option} is {named:?}, but the bundle has no {file} there");
                return Err(RenderError::naming(Place::option(option), message, PATH_HINT));
            }
            Ok(exists.then_some(folder))
        };
        let has_chart = |folder: &str| files.contains(&path::join(folder, chart::MANIFEST));
        let chart = match ChartSource::of(&options.helm)? {
            ChartSource::Folder(named) => find("helm.chart", &named, chart::MANIFEST, &has_chart)?,
            _ => find("", &ChartSource::stored_at(&options.helm), chart::MANIFEST, &has_chart)
                .map_err(|_| RenderError::NotPulled)?,
        };
        let has_kustomization = |folder: &str| kustomization::file_in(&files, folder).is_some();
        let kustomization =
            find("kustomize.dir", &options.kustomize.dir, kustomization::FILE_NAMES[0], &has_kustomization)?;
        let kustomization = kustomization.map(|folder| Kustomization::new(folder, &root));

        let skips_schema = options.helm.skip_schema_validation;
        let mut plan = Self {
            files,
            draft: RawRender::default(),
            chart,
            skips_schema,
            kustomization,
            deployed_kinds: BTreeSet::new(),
            decryption,
        };
        plan.prepare(&root, options, bundle, commit).map_err(|error| plan.trace_ciphertext(error))?;
        if let Some(schema) =
            plan.chart.as_ref().filter(|_| !skips_schema).and_then(|at| chart::outward_schema(&plan.files, at))
        {
            plan.skips_schema = true;
            plan.draft.notes.push(chart_files::unchecked_values(&schema));
        }
        Ok(plan)
    }

    fn prepare(&mut self, root: &str, options: &Options, bundle: &str, commit: &str) -> Result<(), RenderError> {
        if self.chart.is_none() && self.kustomization.is_none() {
            self.read_raw(root, options, bundle, commit)?;
        } else if !options.yaml.overlays.is_empty() {
            let note = Cause::warning("yaml.overlays has no effect on a chart or kustomization");
            self.draft.notes.push(note.naming(Place::option("yaml.overlays")));
        }
        if let Some(folder) = &self.chart {
            chart_files::prepare(&mut self.files, folder)?;
            // A template may transform the ciphertext past detection.
            let is_read = |name: &&str| chart_files::may_read(&self.files, folder, name);
            if let Some(cause) = self.decryption.failed().find(is_read).and_then(|it| self.decryption.failure_of(it)) {
                return Err(RenderError::Decryption(cause));
            }
        }
        let usage = Usage::of(&self.files, self.kustomization.iter().map(|it| it.folder.clone()));
        // Kustomize would stumble over the ciphertext, and not say so.
        if let Some(cause) = usage.files.iter().find_map(|file| self.decryption.failure_of(file)) {
            return Err(RenderError::Decryption(cause));
        }
        // What kustomize only copies into an object stays byte for byte.
        self.files.rewrite(|name, bytes| usage.parsed.contains(name).then(|| yaml::from_utf16(bytes))?);
        Ok(())
    }

    /// Points an error about an encrypted value at the file that holds the value, and says why that was not decrypted.
    pub fn trace_ciphertext(&self, mut error: RenderError) -> RenderError {
        let failure = match &mut error {
            RenderError::Manifest(ManifestError { origin, problem: Problem::Encrypted(ciphertext) }) => {
                let has_it = |(_, bytes): &(&str, &[u8])| String::from_utf8_lossy(bytes).contains(&**ciphertext);
                if let Some((name, _)) = self.files.iter().find(has_it) {
                    *origin = name.into();
                }
                self.decryption.failure_for(ciphertext)
            }
            RenderError::Yaml { file, problem: YamlProblem::Encrypted, .. } => self.decryption.failure_of(file),
            // Such a message may quote its file.
            RenderError::Source { cause, .. }
                if cause.place.as_ref().is_some_and(|place| self.decryption.decrypted.contains(&place.file)) =>
            {
                cause.message = ENCRYPTED_FAULT.into();
                None
            }
            _ => None,
        };
        failure.map_or(error, RenderError::Decryption)
    }

    /// The files as anyone can read them who can read the repository.
    pub fn public_files(&self) -> Files {
        let mut originals = self.decryption.originals.clone();
        if originals.is_empty() {
            return self.files.clone();
        }
        // A fault leaves fewer files, so that more is masked.
        self.chart.iter().for_each(|folder| drop(chart::unpack_dependencies(&mut originals, folder)));
        originals
    }

    /// Whether its chart may read the cluster at all, going by its text alone.
    pub fn mentions_lookup(&self) -> bool {
        let mut files = self.chart.iter().flat_map(|chart| self.files.below(chart));
        files.any(|(name, bytes)| chart_files::is_source(name) && String::from_utf8_lossy(bytes).contains("lookup"))
    }

    /// A template that seems to call `lookup`.
    pub fn use_of_lookup(&self) -> Option<&str> {
        let calls_it = |(name, bytes): &(&str, &[u8])| {
            name.contains("templates/") && String::from_utf8_lossy(bytes).contains("lookup \"")
        };
        self.files.below(self.chart.as_ref()?).find(calls_it).map(|(name, _)| name)
    }

    /// Reads a bundle that has neither a chart nor a kustomization at its root.
    fn read_raw(&mut self, root: &str, options: &Options, bundle: &str, commit: &str) -> Result<(), RenderError> {
        let mut layout = std::mem::take(&mut self.files);
        let mut files = if root.is_empty() { std::mem::take(&mut layout) } else { layout.within(root) };
        let notes = overlay::apply(&mut files, &options.yaml.overlays)?;
        self.take_templates(&mut files, bundle, commit)?;

        let found = kustomization::topmost(&files);
        if !found.is_empty() && !options.kustomize.dir.is_empty() {
            return Err(kustomization::unchosen(&files, &found));
        }
        let (in_overlays, found): (BTreeSet<_>, _) =
            found.into_iter().partition(|it| kustomization::is_in_overlays(it));
        if found.is_empty() {
            self.draft = raw::from_raw(&files)?;
            if self.draft.found_nothing && self.chart.is_none() && !in_overlays.is_empty() {
                return Err(kustomization::unchosen(&files, &in_overlays));
            }
        } else {
            layout.add_below(root, files.clone())?;
            let Nested { folders, plain } = Nested::of(&layout, root, &files, &found)?;
            self.draft = raw::from_raw(&plain)?;
            if !folders.is_empty() {
                layout.add_below("", std::mem::take(&mut self.files))?;
                self.files = layout;
                self.kustomization = Some(Kustomization::generate(&mut self.files, root, &folders)?);
            }
        }
        self.draft.found_nothing &= self.chart.is_none();
        self.draft.notes.extend(notes);
        Ok(())
    }

    /// What is in `templates/` becomes a chart of its own, if it needs Helm at all.
    fn take_templates(&mut self, files: &mut Files, bundle: &str, commit: &str) -> Result<(), RenderError> {
        files.rewrite(|name, bytes| path::below(name, "templates").and_then(|_| yaml::from_utf16(bytes)));
        let is_template = |(_, bytes): (&str, &[u8])| bytes.windows(2).any(|pair| pair == b"{{");
        if !files.below("templates").any(is_template) {
            return Ok(());
        }
        // Rendered without the values that it was written for, a chart may leave out half its objects.
        if files.contains("values.yaml") {
            return Err(RenderError::naming(Place::new("values.yaml", 0), LOST_CHART, ""));
        }
        let mut chart = files.extract("templates");
        let version = format!("v0.0.0+git-{commit:.12}");
        let manifest = json!({"apiVersion": "v2", "name": bundle, "version": version, "appVersion": commit});
        chart.insert(chart::MANIFEST.into(), manifest.to_string().into())?;
        self.files.add_below(TEMPLATES_CHART, chart)?;
        self.chart = Some(TEMPLATES_CHART.into());
        Ok(())
    }
}
