//! A fault in a repository, with the file and line to open.

use serde::Serialize;

use crate::{
    api::is_zero,
    path,
    source::{SourceReader, Tree},
    yaml::{self, Segment},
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
    pub hint: String,
    pub bundle: String,
    /// The customizations under which it arises, unless it does under all.
    pub targets: Vec<String>,
}

impl Diagnostic {
    /// Says under which of a bundle's `count` variants it arose. What befalls only a cluster that matches
    /// no customization is a warning, since there may be no such cluster.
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

/// Where to look for the file that a message names. Renderers name it from the bundle, the chart or the root.
pub struct Locator<'a> {
    pub tree: &'a Tree,
    pub reader: &'a dyn SourceReader,
    pub bundle: &'a str,
    /// The bundle's own first.
    pub folders: Vec<String>,
    pub options_file: Option<String>,
}

impl Locator<'_> {
    pub fn diagnose(&self, severity: Severity, message: &str, hint: &str) -> Diagnostic {
        let is_separator = |c: char| c.is_whitespace() || "\"'(),;".contains(c);
        let whole = message.split(": ").next().and_then(|start| Some((start, self.locate(start)?)));
        let found = whole.or_else(|| message.split(is_separator).find_map(|word| Some((word, self.locate(word)?))));
        let rest = found.as_ref().and_then(|(named, _)| message.strip_prefix(named)?.strip_prefix(": "));
        let message = rest.unwrap_or(message);
        let (file, line) = match found {
            Some((_, (file, 0))) if Some(&file) == self.options_file.as_ref() => self.option_in(message),
            // YAML parsers give the line apart from the file.
            Some((_, (file, 0))) => (file, message.split_once("yaml: line ").map_or(0, |(_, rest)| number(rest))),
            Some((_, place)) => place,
            None => self.option_in(message),
        };
        let (message, hint, bundle) = (message.into(), hint.into(), self.bundle.into());
        Diagnostic { file, line, severity, message, hint, bundle, targets: Vec::new() }
    }

    /// Reads `file` or `file:line`. The line is 0 if none is given.
    fn locate(&self, word: &str) -> Option<(String, usize)> {
        let (named, line) = word.split_once(':').map_or((word, 0), |(named, rest)| (named, number(rest)));
        if named == "fleet.yaml"
            && let Some(file) = &self.options_file
        {
            return Some((file.clone(), line));
        }
        // Helm puts the chart's name first.
        let spellings = [Some(named), named.split_once('/').map(|(_, rest)| rest)];
        let folders = || self.folders.iter().map(String::as_str).chain([""]);
        let mut files =
            spellings.into_iter().flatten().flat_map(|name| folders().filter_map(move |at| path::resolve(at, name)));
        Some((files.find(|file| self.tree.0.contains_key(file))?, line))
    }

    /// The line of the first option that a message mentions.
    fn option_in(&self, message: &str) -> (String, usize) {
        let Some(file) = self.options_file.clone() else {
            return (self.folders.first().cloned().unwrap_or_default(), 0);
        };
        let bytes = self.reader.read(&file).unwrap_or_default();
        let options = yaml::documents(&bytes).ok().and_then(|documents| documents.into_iter().next());
        let steps = |word: &str| word.split('.').map(|key| Segment::Key(key.into())).collect::<Vec<_>>();
        let is_option = |word: &&str| {
            options
                .as_ref()
                .is_some_and(|options| word.split('.').next().is_some_and(|key| options.value.get(key).is_some()))
        };
        let mentioned = message.split(|c: char| !c.is_alphanumeric() && c != '.').find(is_option);
        (file, mentioned.map_or(0, |word| yaml::line_of(&bytes, &steps(word))))
    }
}

fn number(text: &str) -> usize {
    text.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}
