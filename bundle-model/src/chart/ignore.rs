//! `.helmignore`, with the meaning that Helm gives it, which is not that of `.gitignore`.

use regex::Regex;

use super::MANIFEST;
use crate::path;

pub(crate) const IGNORE_FILE: &str = ".helmignore";
const MAX_RULES: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RuleError {
    #[error("Helm does not support ** in a pattern")]
    DoubleStar,
    #[error("the pattern has an unfinished [ ] or ends in a backslash")]
    Malformed,
    #[error("there are more than {MAX_RULES} patterns")]
    TooMany,
    #[error("this pattern hides {MANIFEST}")]
    HidesManifest,
    #[error("this pattern hides {MANIFEST}; in Helm, a pattern with ! hides everything that it does not match")]
    NegationHidesManifest,
}

/// The rules of one chart. They cover its `charts/` too, where Helm reads no other such file.
pub(crate) struct HelmIgnore(Vec<Rule>);

struct Rule {
    pattern: Regex,
    /// It is tested against the path from the chart's folder, and not the base name.
    is_anchored: bool,
    folders_only: bool,
    is_negated: bool,
}

impl HelmIgnore {
    /// The error comes with its line.
    pub fn parse(text: &str) -> Result<Self, (usize, RuleError)> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let rules = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).enumerate();
        let parsed = rules.map(|(count, (number, line))| {
            (if count < MAX_RULES { Rule::parse(line) } else { Err(RuleError::TooMany) })
                .map_err(|error| (number, error))
        });
        parsed.collect::<Result<_, _>>().map(Self)
    }

    /// Whether Helm passes over the file at this path of the chart, or over a folder above it.
    pub fn ignores(&self, file: &str) -> bool {
        self.0
            .iter()
            .any(|rule| rule.hides(file, false) || path::ancestors(file).any(|folder| rule.hides(folder, true)))
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self, RuleError> {
        if line.contains("**") {
            return Err(RuleError::DoubleStar);
        }
        let glob = line.strip_prefix('!').unwrap_or(line);
        let name = glob.strip_suffix('/').unwrap_or(glob);
        let pattern = compile(name.strip_prefix('/').unwrap_or(name)).ok_or(RuleError::Malformed)?;
        let rule =
            Self { pattern, is_anchored: name.contains('/'), folders_only: name != glob, is_negated: glob != line };
        // Without that file the folder would pass for plain manifests.
        match (rule.hides(MANIFEST, false), rule.is_negated) {
            (true, true) => Err(RuleError::NegationHidesManifest),
            (true, false) => Err(RuleError::HidesManifest),
            (false, _) => Ok(rule),
        }
    }

    fn hides(&self, name: &str, is_folder: bool) -> bool {
        let tested = if self.is_anchored { name } else { path::split(name).1 };
        ((is_folder || !self.folders_only) && self.pattern.is_match(tested)) != self.is_negated
    }
}

/// A glob of Go's `filepath.Match`. The glob crate has no backslash, and reads `[!a]` as a negation.
fn compile(glob: &str) -> Option<Regex> {
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let (mut regex, mut characters) = (String::new(), glob.chars().peekable());
    while let Some(c) = characters.next() {
        match c {
            '*' => regex.push_str("[^/]*"),
            '?' => regex.push_str("[^/]"),
            '\\' => regex.push_str(&literal(characters.next()?)),
            '[' => {
                // No name has a NUL. It keeps a class valid whose ranges are all empty.
                regex.push_str(if characters.next_if_eq(&'^').is_some() { r"[^\x00" } else { r"[\x00" });
                loop {
                    let low = member(&mut characters)?;
                    let high = if characters.next_if_eq(&'-').is_some() { member(&mut characters)? } else { low };
                    regex.extend((low <= high).then(|| format!("{}-{}", literal(low), literal(high))));
                    if characters.next_if_eq(&']').is_some() {
                        break regex.push(']');
                    }
                }
            }
            _ => regex.push_str(&literal(c)),
        }
    }
    Regex::new(&format!("^{regex}$")).ok()
}

fn member(characters: &mut impl Iterator<Item = char>) -> Option<char> {
    match characters.next()? {
        '\\' => characters.next(),
        '-' | ']' => None,
        c => Some(c),
    }
}
