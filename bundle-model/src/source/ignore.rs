//! `.fleetignore`. Unlike Git's rules, a pattern is tested against base names only.

use glob::Pattern;

use super::ScanError;
use crate::path;

pub(super) const FILE_NAME: &str = ".fleetignore";

#[derive(Default)]
pub(super) struct FleetIgnore(Vec<Rule>);

struct Rule {
    /// The folder of the file that has the rule, with a trailing slash unless it is the root.
    below: String,
    pattern: Pattern,
    folders_only: bool,
}

impl FleetIgnore {
    /// Adds the rules of the file `name` of a bundle, which is at `real_path` in the repository.
    pub fn add(&mut self, name: &str, real_path: &str, bytes: &[u8]) -> Result<(), ScanError> {
        for (index, line) in encoding_rs::UTF_8.decode(bytes).0.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let folder = line.strip_suffix("/*");
            let pattern = shell_glob(folder.unwrap_or(line)).map_err(|cause| ScanError::BadFile {
                path: real_path.into(),
                line: index + 1,
                cause: cause.into(),
            })?;
            let below = name.trim_end_matches(FILE_NAME).to_owned();
            self.0.push(Rule { below, pattern, folders_only: folder.is_some() });
        }
        Ok(())
    }

    pub fn ignores(&self, name: &str) -> bool {
        self.0.iter().any(|rule| {
            let Some(relative) = name.strip_prefix(&rule.below) else { return false };
            let tested = if rule.folders_only { path::split(relative).0 } else { relative };
            !tested.is_empty() && tested.split('/').any(|part| rule.pattern.matches(part))
        })
    }
}

/// A glob as Go reads it: `**` is no more than `*`, and `[^a]` negates.
pub(super) fn shell_glob(text: &str) -> Result<Pattern, &'static str> {
    let mut chars: Vec<char> = text.replace("[^", "[!").chars().collect();
    chars.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(chars)).map_err(|error| error.msg)
}
