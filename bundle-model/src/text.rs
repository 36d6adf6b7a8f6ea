//! Keeps text and lists within what a status may hold.

use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

/// The longest message in a condition.
pub const MAX_MESSAGE: usize = 2048;
/// How many entries `modifiedStatus`, `nonReadyStatus` and `nonReadyResources` keep.
pub const MAX_LISTED: usize = 10;
/// The budget of a BundleDeployment's `resources`.
pub const MAX_RESOURCES_BYTES: usize = 256 << 10;
/// The budget of each list in a roll-up.
pub const MAX_ROLLUP_BYTES: usize = 64 << 10;

/// One printable line of at most `limit` bytes.
pub fn clip(text: &str, limit: usize) -> String {
    const MORE: &str = "...";
    let mut line = text.split(|c: char| c.is_control()).map(str::trim).filter(|part| !part.is_empty()).join(" ");
    if line.len() > limit {
        line.truncate(line.floor_char_boundary(limit.saturating_sub(MORE.len())));
        line.push_str(MORE);
    }
    line
}

/// Whether a terminal or a browser would act on it: a control character, or one that turns the text around.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A text with each such character as its escape.
pub fn spelled_out(text: &str) -> String {
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A text without some secrets. The longest go first, since one may contain another.
pub fn mask(text: &str, mut secrets: Vec<String>) -> String {
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().filter(|secret| !secret.is_empty()).fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}

/// The first few items, and how many more there are.
pub fn some_of<T: std::fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).join(separator);
    match items.count() {
        0 => shown,
        more => format!("{shown}{separator}and {more} more"),
    }
}

/// The longest prefix of a list whose JSON fits in `budget` bytes.
pub fn within_budget<T: Serialize>(items: impl IntoIterator<Item = T>, budget: usize) -> Vec<T> {
    let mut spent = 1;
    let fits = |item: &T| {
        spent += json_len(item) + 1;
        spent <= budget
    };
    items.into_iter().take_while(fits).collect()
}

pub fn json_len(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// A length as the API's integer type.
pub fn count(length: usize) -> i64 {
    i64::try_from(length).unwrap_or(i64::MAX)
}

/// A duration in one unit, as kubectl gives an age.
pub fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `1 bundle`, `2 bundles`.
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipped_text_is_one_line_without_control_characters() {
        assert_eq!(clip("a\n  b\x1b[2Jc\n", 99), "a b [2Jc");
        assert_eq!(clip("ééééé", 8), "éé...");
    }

    #[test]
    fn a_budget_counts_brackets_and_commas() {
        assert_eq!(within_budget([10, 20, 30], "[10,20]".len()), [10, 20]);
        assert_eq!(within_budget([10, 20, 30], "[10,20]".len() - 1), [10]);
    }
}
