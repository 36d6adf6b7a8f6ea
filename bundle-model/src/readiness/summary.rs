//! The fields of a status that sum an object up in a word, such as `phase` and `health`.

use super::subject::Subject;
use crate::object::Lookup;

/// Their paths in the status. `health` may be a word or a mapping.
const FIELDS: [&str; 8] =
    ["phase", "state", "status", "health", "healthStatus", "health.status", "health.state", "health.phase"];

// Words are compared without case, spaces, dashes or underscores.

/// As in `CreateFailed`, unless it follows a negation.
const FAILURE_ENDINGS: [&str; 15] = [
    "backoff",
    "broken",
    "crashed",
    "crashing",
    "crashloop",
    "degraded",
    "error",
    "errored",
    "failed",
    "failing",
    "failure",
    "faulted",
    "invalid",
    "rejected",
    "unhealthy",
];
const NEGATIONS: [&str; 4] = ["no", "non", "not", "without"];
/// As in `FailedToStart`.
const FAILURE_STARTS: [&str; 2] = ["error", "failed"];
/// These only start like a failure.
const NO_FAILURES: [&str; 3] = ["errorfree", "failedback", "failedover"];
const FAILURES: [&str; 6] = ["err", "errimagepull", "fatal", "healtherr", "oomkilled", "timedout"];
const OUTAGES: [&str; 3] = ["critical", "down", "red"];
const TRANSITIONS: [&str; 14] = [
    "creating",
    "deploying",
    "initializing",
    "inprogress",
    "installing",
    "notready",
    "pending",
    "progressing",
    "provisioning",
    "reconciling",
    "starting",
    "unavailable",
    "updating",
    "upgrading",
];

/// From the gravest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    Failure,
    /// Nothing serves, which is a failure unless the object rests on purpose.
    Outage,
    Transition,
}

/// The last word but one of a phrase such as `CompletedWithoutError` or `no error`, in lower case.
fn last_but_one(phrase: &str) -> Option<String> {
    let starts_word = |before: &char, next: &char| before.is_lowercase() && next.is_uppercase();
    let letters: Vec<char> = phrase.chars().collect();
    let humps = letters.chunk_by(|before, next| !starts_word(before, next));
    let words = humps.flat_map(|hump| hump.split(|c| !c.is_alphanumeric())).filter(|word| !word.is_empty());
    Some(words.rev().nth(1)?.iter().collect::<String>().to_lowercase())
}

impl Meaning {
    fn of(word: &str) -> Option<Self> {
        let is_negated = last_but_one(word).is_some_and(|before| NEGATIONS.contains(&before.as_str()));
        let word = word.to_lowercase().replace([' ', '_', '-'], "");
        let word = word.as_str();
        let mut stems = FAILURE_ENDINGS.iter().filter_map(|ending| word.strip_suffix(ending));
        let is_failure = stems.any(|stem| !is_negated && !NEGATIONS.contains(&stem))
            || FAILURE_STARTS.iter().any(|start| word.starts_with(start)) && !NO_FAILURES.contains(&word)
            || FAILURES.contains(&word);
        if is_failure {
            Some(Self::Failure)
        } else if OUTAGES.contains(&word) {
            Some(Self::Outage)
        } else {
            TRANSITIONS.contains(&word).then_some(Self::Transition)
        }
    }
}

/// The gravest thing that these fields say, with its message.
pub(super) fn read(subject: &Subject<'_>) -> Option<(Meaning, String)> {
    let status = subject.status();
    let words = FIELDS.iter().filter_map(|field| {
        let word = field.split('.').fold(status, |value, key| &value[key]).text("");
        let meaning = Meaning::of(word)?;
        let unquoted = if meaning == Meaning::Transition { "not final" } else { "a failure" };
        Some((meaning, format!("{field} is {}", subject.quote(word).as_deref().unwrap_or(unquoted))))
    });
    // The contract of Cluster API's providers.
    let failure = (!status.text("/failureMessage").is_empty()).then(|| (Meaning::Failure, "It has failed".into()));
    let flags = ["ready", "healthy"].into_iter().filter(|flag| status[flag] == false);
    let flags = flags.map(|flag| (Meaning::Transition, format!("{flag} is false")));
    let (meaning, message) = words.chain(failure).chain(flags).min_by_key(|(meaning, _)| *meaning)?;
    Some((meaning, subject.with_detail(message)))
}
