//! Checks the marks with which users of Flux, Helm and Argo CD say how one object is treated.
//!
//! A mistyped mark has no effect, so the object that it should protect would be pruned. A near miss therefore fails the
//! render. Any other unknown value is only reported, since those tools ignore it and repositories may have it.

use itertools::Itertools;
use serde_json::Value;

use super::{RawRender, RenderError};
use crate::{
    api::keys,
    cause::{Cause, Reason},
    object::Lookup,
};

pub(crate) const FLUX_FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
pub(crate) const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
pub(crate) const FLUX_RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
pub(crate) const FLUX_SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
pub(crate) const HELM_POLICY: &str = "helm.sh/resource-policy";
pub(crate) const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";

/// How many unknown values of one render are reported.
const MAX_NOTES: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    /// Its marks may be labels too. Ballast's own are read in the same way.
    Flux,
    /// Charts give its mark any other word to mean "do not keep", so an unknown one is only a warning.
    Helm,
    /// Its mark is a list of options, most of which do not concern Ballast.
    Argo,
}

struct Mark {
    tool: Tool,
    key: &'static str,
    /// In any case.
    words: &'static [&'static str],
}

const SWITCH: &[&str] = &["enabled", "disabled"];
const MARKS: [Mark; 7] = [
    Mark { tool: Tool::Flux, key: keys::EXCLUDE_FROM_REVISION, words: &["true", "false"] },
    Mark { tool: Tool::Flux, key: FLUX_FORCE, words: SWITCH },
    Mark { tool: Tool::Flux, key: FLUX_PRUNE, words: SWITCH },
    Mark { tool: Tool::Flux, key: FLUX_RECONCILE, words: SWITCH },
    Mark { tool: Tool::Flux, key: FLUX_SSA, words: &["Override", "Merge", "IfNotPresent", "Ignore"] },
    Mark { tool: Tool::Helm, key: HELM_POLICY, words: &["keep", "delete"] },
    Mark {
        tool: Tool::Argo,
        key: ARGO_OPTIONS,
        words: &["Prune=false", "Prune=confirm", "Prune=true", "Delete=false", "Delete=confirm", "Delete=true"],
    },
];

enum Slip {
    Key,
    /// Holds the word that was meant.
    Value(&'static str),
    UnknownValue,
}

impl RawRender {
    /// Fails on a mistyped mark, and adds a note for each other value that has no meaning. No message quotes a value.
    pub fn review_marks(&mut self) -> Result<(), RenderError> {
        let mut notes = Vec::new();
        for (manifest, mark) in self.manifests.iter().cartesian_product(&MARKS) {
            for slip in mark.slips_in(&manifest.body) {
                // The names in a sensitive render have yet to be checked, and an invalid one may be a Secret's value.
                let object = if self.is_sensitive { manifest.id.kind.clone() } else { manifest.id.to_string() };
                let key = mark.key;
                let problem = match slip {
                    Slip::Key => format!("a key in its metadata is mistyped; the nearest is {key}"),
                    Slip::Value(meant) => format!("the value of {key} is mistyped; the nearest is {meant}"),
                    Slip::UnknownValue => {
                        let reason = if mark.tool == Tool::Helm { Reason::Warning } else { Reason::InvalidSpec };
                        let message = format!("{object}: {key} has no effect; it takes only {}", mark.words.join(", "));
                        notes.push(Cause::new(reason, message).at(&manifest.origin));
                        continue;
                    }
                };
                return Err(RenderError::in_file(&manifest.origin, format!("{object}: {problem}"), ""));
            }
        }
        notes.sort_by_key(|note| note.reason == Reason::Warning);
        self.notes.extend(notes.into_iter().take(MAX_NOTES));
        Ok(())
    }
}

impl Mark {
    fn slips_in(&self, object: &Value) -> Vec<Slip> {
        let maps: &[&str] = if self.tool == Tool::Flux { &["annotations", "labels"] } else { &["annotations"] };
        let entries = maps.iter().filter_map(|map| object["metadata"][map].as_object()).flatten();
        let mut slips = Vec::new();
        for (key, value) in entries.filter(|(key, _)| is_within(2, key, self.key)) {
            let mut words = value.text("").split(|c| c == ',' && self.tool == Tool::Argo).map(str::trim);
            if key == self.key {
                slips.extend(words.filter_map(|word| self.slip_in(word)));
            } else if words.any(|word| self.knows(word)) {
                slips.push(Slip::Key);
            }
        }
        slips
    }

    fn knows(&self, word: &str) -> bool {
        self.words.iter().any(|known| known.eq_ignore_ascii_case(word))
    }

    fn slip_in(&self, word: &str) -> Option<Slip> {
        // A template leaves it empty where it does not apply.
        if word.is_empty() || self.knows(word) {
            return None;
        }
        let (written, known) = (letters(word), self.words.iter().map(|known| (*known, letters(known))));
        // What starts with a known word may be two options with the wrong separator.
        let near = known.filter(|(_, it)| is_within((it.len() / 4).min(2), &written, it) || written.starts_with(it));
        let swallowed = || self.words.iter().find(|it| self.tool == Tool::Argo && written.contains(&letters(it)));
        let meant = near.min_by_key(|(_, it)| strsim::osa_distance(&written, it)).map(|(known, _)| known);
        let is_ours = self.tool != Tool::Argo || self.words.iter().any(|it| option_name(it) == option_name(word));
        meant.or_else(|| swallowed().copied()).map(Slip::Value).or(is_ours.then_some(Slip::UnknownValue))
    }
}

fn is_within(edits: usize, written: &str, known: &str) -> bool {
    written.len().abs_diff(known.len()) <= edits && strsim::osa_distance(written, known) <= edits
}

/// Without case or punctuation, and short enough to compare cheaply.
fn letters(word: &str) -> String {
    word.chars().filter(char::is_ascii_alphanumeric).take(256).map(|c| c.to_ascii_lowercase()).collect()
}

fn option_name(option: &str) -> String {
    letters(option.split_once('=').map_or(option, |(name, _)| name))
}
