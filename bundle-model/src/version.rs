//! Versions and ranges, with the spelling and meaning that they have in Helm and Sprig (Masterminds/semver 3.5).

use std::{cmp::Ordering, sync::LazyLock};

use regex::Regex;
use semver::{BuildMetadata, Prerelease, Version};

const MAX_VERSION_BYTES: usize = 256;
const MAX_RANGE_BYTES: usize = 512;
const OPERAND: &str = r"v?[0-9xX*]+(?:\.[0-9xX*]+){0,2}(?:[-+][0-9A-Za-z.+-]+)?";

static HYPHEN_RANGE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!(r"({OPERAND})\s+-\s+({OPERAND})")).ok());
/// One comparison, and the separator after it.
static COMPARISON: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!(r"^(!=|[<>]=|=[<>]|~>|[=<>~^]?)\s*({OPERAND})(\s*,\s*|\s+|$)")).ok());

/// Whether this names one version, as opposed to a range that may come to match a newer one.
pub fn is_exact(version: &str) -> bool {
    Version::parse(version.trim().trim_start_matches('v')).is_ok()
}

/// Reads a version that may have a `v`, leading zeros, and no minor or patch number.
pub fn parse(text: &str) -> Option<Version> {
    let (numbers, suffix) = split(text);
    let numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    assemble(&numbers, suffix).filter(|_| text.len() <= MAX_VERSION_BYTES)
}

/// `None` if either cannot be read.
pub fn satisfies(version: &str, range: &str) -> Option<bool> {
    let version = parse(version).filter(|_| range.len() <= MAX_RANGE_BYTES)?;
    let range = HYPHEN_RANGE.as_ref()?.replace_all(range, ">=$1, <=$2");
    range.split("||").try_fold(false, |any, alternative| {
        let all = comparisons(alternative)?;
        // `>=1.20-0` is the idiom for "pre-releases count too", such as `v1.30.2-gke.1`.
        let counts = version.pre.is_empty() || all.iter().any(|one| !one.bound.pre.is_empty());
        Some(any || counts && all.iter().all(|one| one.admits(&version)))
    })
}

/// Whether a tag is a version with all three numbers, however they are spelled.
pub fn is_whole(tag: &str) -> bool {
    split(tag).0.matches('.').count() == 2 && parse(tag).is_some()
}

/// Those of some tags that are versions in a range. A tag such as `v1` or `2024` is none, since those tend to move.
pub fn highest_first<'a>(tags: impl Iterator<Item = &'a str>, range: &str) -> impl Iterator<Item = &'a str> {
    let whole = tags.filter(|tag| is_whole(tag) && satisfies(tag, range) == Some(true));
    let mut found: Vec<_> = whole.map(|tag| (parse(tag), tag)).collect();
    found.sort();
    found.into_iter().rev().map(|(_, tag)| tag)
}

/// The dotted numbers, and the pre-release and build that follow them.
fn split(text: &str) -> (&str, &str) {
    let text = text.strip_prefix('v').unwrap_or(text);
    text.split_at(text.find(['-', '+']).unwrap_or(text.len()))
}

fn assemble(numbers: &[u64], suffix: &str) -> Option<Version> {
    let (pre, build) = suffix.split_once('+').map_or((suffix, None), |(pre, build)| (pre, Some(build)));
    if numbers.len() > 3 || pre == "-" || build == Some("") {
        return None;
    }
    let [major, minor, patch] = [0, 1, 2].map(|at| numbers.get(at).copied().unwrap_or(0));
    let pre = Prerelease::new(pre.get(1..).unwrap_or_default()).ok()?;
    Some(Version { major, minor, patch, pre, build: BuildMetadata::new(build.unwrap_or_default()).ok()? })
}

struct Comparison<'a> {
    operator: &'a str,
    /// With zero for each number that is left out or is a wildcard.
    bound: Version,
    /// How many numbers were given: 2 for `1.2` and for `1.2.x`.
    given: usize,
}

/// The comparisons of a range with no `||`.
fn comparisons(range: &str) -> Option<Vec<Comparison<'_>>> {
    let (mut all, mut rest) = (Vec::new(), range.trim());
    loop {
        let (whole, [operator, operand, separator]) = COMPARISON.as_ref()?.captures(rest)?.extract();
        let (numbers, suffix) = split(operand);
        let fixed = numbers.split('.').take_while(|part| !matches!(*part, "x" | "X" | "*"));
        let numbers: Vec<u64> = fixed.map(|number| number.parse().ok()).collect::<Option<_>>()?;
        all.push(Comparison { operator, bound: assemble(&numbers, suffix)?, given: numbers.len() });
        if separator.is_empty() {
            return Some(all);
        }
        rest = &rest[whole.len()..];
    }
}

impl Comparison<'_> {
    fn admits(&self, version: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let (own, bound) = (numbers(version), numbers(&self.bound));
        let by_first = |count: usize| own[..count].cmp(&bound[..count]);
        let order = version.cmp_precedence(&self.bound);
        let stays_within = |count| order.is_ge() && by_first(count) == Ordering::Equal;
        match (self.operator, self.given) {
            ("<", _) => order.is_lt(),
            (">=" | "=>", _) => order.is_ge(),
            (">", 1 | 2) => by_first(self.given).is_gt(),
            (">", _) => order.is_gt(),
            ("<=" | "=<", 3) => order.is_le(),
            ("<=" | "=<", 1) => by_first(1).is_le(),
            ("<=" | "=<", _) => by_first(2).is_le(),
            ("!=", 1) => by_first(1).is_ne(),
            ("!=", 2) => by_first(2).is_ne() || version.pre != self.bound.pre,
            ("!=", _) => order.is_ne(),
            // The first number that is not zero must stay, or else all that were given.
            ("^", 0) => stays_within(3),
            ("^", given) => stays_within(bound.iter().position(|number| *number > 0).map_or(given, |at| at + 1)),
            ("" | "=", 3) => order.is_eq(),
            // What is left is a tilde, or a version with wildcards. Helm reads `~0.0.0` as `*`.
            (_, 0 | 3) if bound == [0; 3] => order.is_ge(),
            (_, given) => stays_within(given.min(2)),
        }
    }
}
