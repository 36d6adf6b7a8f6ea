//! Guesses which name was meant.

use super::{built_in::BuiltIn, fault::Suggestion, node::Schema};
use crate::{
    source::near_miss::{is_misspelling, normalized, shares_an_end},
    yaml::{Segment, dotted},
};

/// How many levels further in a field is looked for. It reaches a Deployment's containers from its root.
const MAX_LEVELS: usize = 4;

/// The known name that differs least from a misspelt one.
pub(super) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = normalized(name);
    let close = known.filter(|known| is_misspelling(&name, known));
    close.min_by_key(|known| strsim::damerau_levenshtein(&name, &normalized(known)))
}

/// Whether an API group is a known one with a typo or the wrong ending. Other projects have groups and kinds that resemble
/// Kubernetes' own, such as `apps.kruise.io` and those under `x-k8s.io`, so this is narrower than [`nearest`].
pub(super) fn is_slip_for_group(group: &str, known: &str) -> bool {
    const ENDINGS: [&str; 6] = [".k8s.io", ".k8s.com", ".k8s.org", ".kubernetes.io", ".k8s", ".io"];
    let name = known.strip_suffix(".k8s.io").unwrap_or(known);
    let is_its_name = |stem: &str| stem == name || name.strip_prefix(stem).is_some_and(|rest| rest.starts_with('.'));
    let has_wrong_ending = ENDINGS.iter().filter_map(|ending| group.strip_suffix(ending)).any(is_its_name);
    !group.ends_with(".x-k8s.io") && (has_wrong_ending || strsim::osa_distance(group, known) <= 2)
}

/// For the unknown field `key` of the mapping at `path`. `mappings` are the schemas of that mapping and of those around
/// it, from the outermost, each with the length of its path.
pub(super) fn for_field(
    key: &str,
    path: &[Segment],
    mappings: &[(usize, &Schema)],
    types: &BuiltIn,
) -> Option<Suggestion> {
    let ((_, own), outer) = mappings.split_last()?;
    let names = || own.properties.keys().map(String::as_str);
    let elsewhere = |mapping: &[Segment], rest: &str| {
        Suggestion::Elsewhere(dotted(&[mapping, &[Segment::Key(rest.into())]].concat()))
    };
    let further_out = || {
        let (length, _) = outer.iter().rev().find(|(_, schema)| schema.properties.contains_key(key))?;
        Some(elsewhere(path.get(..*length)?, key))
    };
    let further_in = || Some(elsewhere(path, &(2..=MAX_LEVELS).find_map(|level| find_at(level, key, own, types))?));
    let similar = || names().find(|known| shares_an_end(&normalized(key), known));
    (nearest(key, names()).map(|known| Suggestion::Spelling(known.into())))
        .or_else(further_out)
        .or_else(further_in)
        .or_else(|| similar().map(|known| Suggestion::Similar(known.into())))
}

/// The path of a field of this name that is exactly `level` levels into a schema.
fn find_at(level: usize, key: &str, schema: &Schema, types: &BuiltIn) -> Option<String> {
    if level <= 1 {
        return schema.properties.contains_key(key).then(|| key.into());
    }
    // What only the server writes is never meant.
    let mut written = schema.properties.iter().filter(|(name, _)| !matches!(name.as_str(), "status" | "managedFields"));
    written.find_map(|(name, field)| {
        let (inner, brackets) = field.items.as_deref().map_or((field, ""), |items| (items, "[]"));
        Some(format!("{name}{brackets}.{}", find_at(level - 1, key, types.resolve(inner), types)?))
    })
}
