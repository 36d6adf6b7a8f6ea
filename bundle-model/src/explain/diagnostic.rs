//! A fault in a repository, with the file and line to open.

use serde::Serialize;

use crate::{
    api::is_zero,
    cause::{Cause, Place, Reason},
    path,
    source::{SourceReader, Tree},
    yaml,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    /// From the repository's root. It is a folder if no one file is at fault.
    pub file: String,
    pub line: usize,
    #[serde_with(skip_apply)]
    pub severity: Severity,
    pub message: String,
    /// The path of the field at fault in its object, such as `spec.ports[0].name`.
    pub field: String,
    pub hint: String,
    pub bundle: String,
    /// The customizations under which it arises, unless it does under all.
    pub targets: Vec<String>,
}

impl Diagnostic {
    /// Records under which of a bundle's `count` variants it arose. If only a cluster that matches no customization
    /// is affected, it becomes a warning, since there may be no such cluster.
    pub fn under(mut self, targets: Vec<String>, count: usize) -> Self {
        if targets.len() < count {
            if targets == [""] {
                self.severity = Severity::Warning;
            }
            let named = |target: String| {
                if target.is_empty() { "a cluster that matches no customization".into() } else { target }
            };
            self.targets = targets.into_iter().map(named).collect();
        }
        self
    }
}

/// Finds the [`Place`] of a cause in the repository.
pub struct Locator<'a> {
    pub tree: &'a Tree,
    pub reader: &'a dyn SourceReader,
    pub bundle: &'a str,
    /// The folders that a place may be relative to, besides the root. The bundle's own is first.
    pub folders: Vec<String>,
    pub options_file: Option<String>,
}

impl Locator<'_> {
    /// A cause with no place in the repository, as in a downloaded chart, is put at the options file or the folder.
    pub fn diagnose(&self, cause: &Cause, hint: &str) -> Diagnostic {
        let severity = if cause.reason == Reason::Warning { Severity::Warning } else { Severity::Error };
        let found = cause.place.as_ref().and_then(|place| self.locate(place));
        let message = Cause { shows_place: cause.shows_place && found.is_none(), ..cause.clone() }.to_string();
        let fallback = self.options_file.as_ref().or(self.folders.first());
        let (file, line) = found.unwrap_or_else(|| (fallback.cloned().unwrap_or_default(), 0));
        Diagnostic {
            file,
            line,
            severity,
            message,
            hint: hint.into(),
            bundle: self.bundle.into(),
            ..Diagnostic::default()
        }
    }

    /// The file from the repository's root, and the line. `None` if the repository has no such file.
    pub fn locate(&self, Place { file, line, field, .. }: &Place) -> Option<(String, usize)> {
        let folders = self.folders.iter().map(String::as_str).chain([""]);
        let mut candidates = folders.filter_map(|folder| path::resolve(folder, file));
        let options_file = self.options_file.clone().filter(|_| file == Place::OPTIONS_FILE);
        let file = options_file.or_else(|| candidates.find(|path| self.tree.0.contains_key(path)))?;
        let line = if field.is_empty() { *line } else { yaml::line_of(&self.reader.read(&file).ok()?, field) };
        Some((file, line))
    }
}
