//! Finds where a field of a rendered object was written.
//!
//! Helm and kustomize do not say that. The object is therefore looked for by kind and name in the files that may have
//! made it. A field that none of them has, such as one from Helm values or a JSON patch, is looked for by its key.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use serde_json::Value;

use super::{Diagnostic, Locator};
use crate::{
    api::Options,
    cause::{Cause, Place, Reason},
    manifest::Manifest,
    object::ObjectId,
    path,
    render::kustomization::{FILE_NAMES, paths_named_by},
    schema::{Certainty, Fault, Problem},
    source::Node,
    yaml::{Outline, Segment, Trace},
};

/// How much is read to place the faults of one render. A fault in a file beyond that gets no line.
const MAX_READ_BYTES: u64 = 32 << 20;

/// Places the faults of one render.
pub struct FieldLocator<'a> {
    locator: &'a Locator<'a>,
    options: &'a Options,
    sources: BTreeMap<String, Source>,
    read_bytes: u64,
    /// The files that the kustomization reads, once they have been needed.
    kustomized: Option<Vec<String>>,
}

struct Source {
    text: String,
    documents: Vec<Outline>,
}

/// The files to search for one object.
struct Candidates {
    /// Those that may describe the object, from the likeliest.
    manifests: Vec<String>,
    /// Those that may give it values.
    values: Vec<String>,
}

/// A document that may have given an object its field. The likelier of two is the greater.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Match<'a> {
    depth: usize,
    agrees: bool,
    /// It starts at the line that the object's origin names.
    is_origin: bool,
    is_named_exactly: bool,
    rank: Reverse<usize>,
    file: &'a String,
    line: usize,
}

impl<'a> FieldLocator<'a> {
    pub fn new(locator: &'a Locator<'a>, options: &'a Options) -> Self {
        Self { locator, options, sources: BTreeMap::new(), read_bytes: 0, kustomized: None }
    }

    pub fn diagnose(&mut self, manifest: &Manifest, fault: &Fault, certainty: Certainty) -> Diagnostic {
        let reason = if certainty == Certainty::Refused { Reason::Refused } else { Reason::Warning };
        let hint = match certainty {
            Certainty::DependsOnValues => "a cluster may fix this, since the chart takes values from it".into(),
            Certainty::Refused | Certainty::Doubtful => fault.hint(),
        };
        let cause = Cause::new(reason, fault).about(&manifest.id).at(&manifest.origin);
        let mut diagnostic = Diagnostic { field: fault.field(), ..self.locator.diagnose(&cause, &hint) };
        if let Some(place) = self.find(manifest, fault) {
            (diagnostic.file, diagnostic.line) = place;
        }
        diagnostic
    }

    fn find(&mut self, manifest: &Manifest, fault: &Fault) -> Option<(String, usize)> {
        let origin = Place::of_origin(&manifest.origin);
        let Candidates { manifests, values } = self.candidates(&origin);
        let is_missing = fault.problem == Problem::Missing;
        let path = if is_missing { fault.path.split_last()?.1 } else { fault.path.as_slice() };

        for file in &manifests {
            self.load(file);
        }
        let mut matches = Vec::new();
        for (rank, (file, source)) in manifests.iter().filter_map(|file| self.sources.get_key_value(file)).enumerate() {
            for object in source.documents.iter().flat_map(Outline::objects) {
                let Some(is_named_exactly) = describes(object, &manifest.id) else { continue };
                let Trace { depth, agrees, line, .. } = object.trace(path, &manifest.body);
                let is_origin = object.line == origin.line;
                matches.push(Match { depth, agrees, is_origin, is_named_exactly, rank: Reverse(rank), file, line });
            }
        }
        let best = matches.into_iter().max().filter(|best| best.agrees);
        let is_whole = best.as_ref().is_some_and(|best| best.depth == path.len());
        let best = best.map(|best| (best.file.clone(), best.line));
        if is_whole || is_missing {
            return best;
        }
        for file in &values {
            self.load(file);
        }
        self.only_mention(manifests.iter().chain(&values), path, &manifest.body).or(best)
    }

    /// The one line that has the field's key, with its value if that is short, or a JSON patch's path to it.
    fn only_mention<'f>(
        &self,
        files: impl Iterator<Item = &'f String>,
        path: &[Segment],
        object: &Value,
    ) -> Option<(String, usize)> {
        let Segment::Key(key) = path.last()? else { return None };
        let value = path.iter().fold(object, |value, segment| match segment {
            Segment::Key(key) => &value[key],
            Segment::Index(index) => &value[*index],
        });
        let written = match value {
            Value::String(text) if !text.contains('\n') => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => String::new(),
        };
        let mentions_it = |line: &str| {
            let code = line.split_once('#').map_or(line, |(code, _)| code);
            code.match_indices(key.as_str()).any(|(start, _)| {
                let (before, after) = (&code[..start], code[start + key.len()..].trim_start_matches(['"', '\'']));
                let is_key = !before.ends_with(|c: char| c.is_alphanumeric() || "_-./".contains(c))
                    && after.starts_with(':')
                    && after.contains(&written);
                let ends_a_path = before.ends_with('/')
                    && before.contains("path")
                    && after.trim_start().chars().next().is_none_or(|c| c == ',' || c == '}');
                is_key || ends_a_path
            })
        };
        let sources = files.unique().filter_map(|file| self.sources.get_key_value(file));
        let mentions = sources.flat_map(|(file, source)| {
            source.text.lines().positions(mentions_it).map(move |index| (file.clone(), index + 1))
        });
        mentions.exactly_one().ok()
    }

    fn candidates(&mut self, origin: &Place) -> Candidates {
        let folder = self.locator.folders.first().cloned().unwrap_or_default();
        let inner = |name: &str| path::resolve(&folder, name);
        let own = self.locator.locate(origin).map(|(file, _)| file);
        // Only a raw manifest's origin has a line.
        if origin.line > 0 {
            let overlays = self.options.yaml.overlays.iter().filter_map(|name| inner(&path::join("overlays", name)));
            let layers = overlays.flat_map(|overlay| self.files_below(&overlay));
            return Candidates { manifests: own.into_iter().chain(layers).collect(), values: Vec::new() };
        }
        let chart = inner(&self.options.helm.chart).map(|chart| self.files_below(&chart)).unwrap_or_default();
        let has_chart = !self.options.helm.chart.is_empty() || chart.iter().any(|file| is_template(file));
        let mut values = Vec::from_iter(self.locator.options_file.clone());
        if path::split(&origin.file).1 != FILE_NAMES[0] {
            values.extend(self.files_below(&folder).into_iter().chain(chart));
            return Candidates { manifests: own.into_iter().collect(), values };
        }
        let root = inner(&self.options.kustomize.dir).unwrap_or_default();
        let mut manifests = self.kustomized.take().unwrap_or_else(|| self.read_by_kustomization(root));
        self.kustomized = Some(manifests.clone());
        if has_chart {
            manifests.extend(chart.iter().filter(|file| is_template(file)).cloned());
            values.extend(chart);
        }
        Candidates { manifests, values }
    }

    /// The YAML files that the kustomization in a folder names, and those that its bases and components name.
    fn read_by_kustomization(&mut self, root: String) -> Vec<String> {
        let (mut files, mut open) = (Vec::new(), vec![root]);
        while let Some(folder) = open.pop() {
            for file in FILE_NAMES.map(|name| path::join(&folder, name)) {
                if files.contains(&file) || !self.locator.tree.0.contains_key(&file) {
                    continue;
                }
                self.load(&file);
                let text = self.sources.get(&file).map_or("", |source| &source.text);
                let named =
                    paths_named_by(text.as_bytes()).into_iter().filter_map(|name| path::resolve(&folder, &name));
                let (read, folders): (Vec<_>, Vec<_>) = named.partition(|name| self.locator.tree.0.contains_key(name));
                files.push(file);
                files.extend(read.into_iter().filter(|name| may_be_yaml(name)));
                open.extend(folders);
            }
        }
        files
    }

    fn files_below(&self, folder: &str) -> Vec<String> {
        let files = self.locator.tree.0.range(folder.to_owned()..).map(|(file, _)| file);
        let files = files.take_while(|file| file.starts_with(folder));
        files.filter(|file| path::below(file, folder).is_some() && may_be_yaml(file)).cloned().collect()
    }

    fn load(&mut self, file: &str) {
        let Some(&Node::File { size }) = self.locator.tree.0.get(file) else { return };
        if self.sources.contains_key(file) || self.read_bytes.saturating_add(size) > MAX_READ_BYTES {
            return;
        }
        self.read_bytes += size;
        let bytes = self.locator.reader.read(file).unwrap_or_default();
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        let documents = if is_template(file) { Outline::of_template(&text) } else { Outline::of(&text) };
        self.sources.insert(file.into(), Source { text, documents });
    }
}

/// Returns `None` if a document is of another object, and else whether it has exactly the object's name.
fn describes(document: &Outline, id: &ObjectId) -> Option<bool> {
    // A Deployment that `canary:` names has become a Rollout.
    let was = id.counterpart().filter(|_| id.kind == "Rollout");
    let has_kind = |kind: &Outline| kind.may_stand_for(&id.kind) || was.as_ref().is_some_and(|it| kind.is(&it.kind));
    let names = || document.get("metadata").flat_map(|metadata| metadata.get("name"));
    let has_name = names().next().is_none() || names().any(|name| name.may_become(&id.name));
    (document.get("kind").any(has_kind) && has_name).then(|| names().any(|name| name.is(&id.name)))
}

fn is_template(file: &str) -> bool {
    path::ancestors(file).any(|folder| path::split(folder).1 == "templates")
}

fn may_be_yaml(file: &str) -> bool {
    path::has_extension(file, &["yaml", "yml", "json", "tpl"])
}
