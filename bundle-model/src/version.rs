//! Versions and ranges, in the loose spelling that Helm and Sprig accept.

use itertools::Itertools;
use semver::{Version, VersionReq};

/// Whether this names one version, as opposed to a range that may come to match a newer one.
pub fn is_exact(version: &str) -> bool {
    Version::parse(version.trim().trim_start_matches('v')).is_ok()
}

/// `None` if either cannot be read.
pub fn satisfies(version: &str, range: &str) -> Option<bool> {
    let mut version = Version::parse(&padded(version)).ok()?;
    // `>=1.20-0` is the idiom for "pre-releases count too", such as `v1.30.2-gke.1`.
    if range.contains("-0") {
        version.pre = semver::Prerelease::EMPTY;
    }
    let holds =
        |alternative| comparisons(alternative)?.iter().try_fold(true, |all, one| Some(all && meets(&version, one)?));
    range.split("||").try_fold(false, |any, alternative| Some(holds(alternative)? || any))
}

/// `v1.2-rc` as `1.2.0-rc`.
fn padded(version: &str) -> String {
    let version = version.trim().trim_start_matches('v');
    let (numbers, suffix) = version.split_at(version.find(['-', '+']).unwrap_or(version.len()));
    format!("{numbers}{}{suffix}", ".0".repeat(2usize.saturating_sub(numbers.matches('.').count())))
}

/// The operators and operands of a range with no `||`.
fn comparisons(range: &str) -> Option<Vec<(&str, &str)>> {
    if let Some((low, high)) = range.split_once(" - ") {
        return Some(vec![(">=", low.trim()), ("<=", high.trim())]);
    }
    let mut words = range.split([' ', ',']).filter(|word| !word.is_empty());
    let pairs = std::iter::from_fn(|| {
        let word = words.next()?;
        Some(match word.split_at(word.find(|c| !"<>=!~^".contains(c)).unwrap_or(word.len())) {
            (operator, "") => words.next().map(|operand| (operator, operand)),
            pair => Some(pair),
        })
    });
    pairs.collect::<Option<Vec<_>>>().filter(|pairs| !pairs.is_empty())
}

fn meets(version: &Version, (operator, operand): &(&str, &str)) -> Option<bool> {
    let operand = operand.trim_start_matches('v').trim_end_matches("-0");
    let fixed = operand.split('.').take_while(|part| !matches!(*part, "x" | "X" | "*")).join(".");
    let plain = if matches!(*operator, "" | "!=") { "=" } else { operator };
    let requirement =
        if fixed.is_empty() { VersionReq::STAR } else { VersionReq::parse(&format!("{plain}{fixed}")).ok()? };
    Some(requirement.matches(version) != (*operator == "!="))
}
