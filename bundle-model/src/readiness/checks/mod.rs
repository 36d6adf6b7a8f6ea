//! A bundle's `healthChecks`: CEL expressions that judge a kind in place of every other rule.
//!
//! The `cel` crate parses and evaluates. It bounds neither memory nor the cost of a function, and visits maps in hash
//! order, so `compile` rewrites each expression to call the functions of `runtime`, which do both.

mod compile;
mod runtime;

use compile::{CompileError, compile};
use runtime::EvalError;

use super::{health::Health, subject::Subject};
use crate::{
    api::{HealthCheck, keys},
    object::{Lookup, ObjectId, group_of},
    yaml::Segment,
};

const MAX_CHECKS: usize = 100;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("healthChecks[{index}].{field} {problem}")]
pub struct InvalidCheck {
    index: usize,
    field: &'static str,
    problem: Problem,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Problem {
    #[error("is required")]
    Missing,
    #[error("must have a group and a version, such as example.com/v1")]
    NoVersion,
    #[error("already has a check")]
    Repeated,
    #[error("is past the limit of {MAX_CHECKS} checks")]
    TooMany,
    #[error("does not compile: {0}")]
    Expression(CompileError),
}

impl InvalidCheck {
    /// Where it is among the options.
    pub fn key_path(&self) -> Vec<Segment> {
        vec![Segment::Key("healthChecks".into()), Segment::Index(self.index), Segment::Key(self.field.into())]
    }
}

pub fn validate_checks(checks: &[HealthCheck]) -> Result<(), InvalidCheck> {
    for (index, check) in checks.iter().enumerate() {
        let invalid = |field, problem| Err(InvalidCheck { index, field, problem });
        if index == MAX_CHECKS {
            return invalid("kind", Problem::TooMany);
        } else if check.api_version != "v1" && group_of(&check.api_version).is_empty() {
            return invalid("apiVersion", Problem::NoVersion);
        } else if checks[..index].iter().any(|earlier| target(earlier) == target(check)) {
            return invalid("kind", Problem::Repeated);
        } else if check.current.trim().is_empty() {
            return invalid("current", Problem::Missing);
        }
        for (field, source) in expressions(check) {
            if let Err(error) = compile(source) {
                return invalid(field, Problem::Expression(error));
            }
        }
    }
    Ok(())
}

/// The check for an object's kind, or else for its whole group.
pub fn check_for<'a>(checks: &'a [HealthCheck], id: &ObjectId) -> Option<&'a HealthCheck> {
    let of = |kind: &str| checks.iter().find(|check| target(check) == (&id.group, kind));
    of(&id.kind).or_else(|| of(""))
}

/// The top-level fields that a check reads, each with the key of the expression that reads it.
pub fn variables_of(check: &HealthCheck) -> impl Iterator<Item = (&'static str, String)> {
    let programs = expressions(check).filter_map(|(key, source)| Some((key, compile(source).ok()?)));
    programs.flat_map(|(key, program)| program.fields.into_iter().map(move |field| (key, field)))
}

fn target(check: &HealthCheck) -> (&str, &str) {
    (group_of(&check.api_version), &check.kind)
}

/// Those that are given, by name, in the order in which they run.
fn expressions(check: &HealthCheck) -> impl Iterator<Item = (&'static str, &str)> {
    let all = [("inProgress", &check.in_progress), ("failed", &check.failed), ("current", &check.current)];
    all.into_iter().map(|(field, source)| (field, source.as_str())).filter(|(_, source)| !source.trim().is_empty())
}

/// The verdict of the check that the object carries, if it carries one.
pub(super) fn judge(subject: &Subject<'_>) -> Option<Health> {
    let check: HealthCheck = subject.object.json_annotation(keys::HEALTH_CHECK)?;
    let says = |text: &str| subject.with_detail(format!("Its health check {text}"));
    for (field, source) in expressions(&check) {
        let broken = |error: &dyn std::fmt::Display| {
            Health::Failed(format!("Its health check cannot be evaluated: {field}: {error}"))
        };
        // Whoever may edit the object may edit the annotation, so it is held to the limits again.
        let outcome = match compile(source) {
            Ok(program) => program.run(subject.object),
            Err(error) => return Some(broken(&error)),
        };
        return Some(match (field, outcome) {
            ("inProgress", Ok(true)) => Health::InProgress(says("says that it is in progress")),
            ("failed", Ok(true)) => Health::Failed(says("says that it has failed")),
            (_, Ok(true)) => Health::Ready,
            // A healthy object lacks the fields that would report trouble, so their absence must not hold it up.
            (_, Ok(false)) | ("failed", Err(EvalError::Absent(_))) => continue,
            ("inProgress", Err(EvalError::Absent(_))) if !subject.status().is_null() => continue,
            (_, Err(EvalError::Absent(what))) => Health::InProgress(format!("Its health check waits for {what}")),
            (_, Err(error)) => broken(&error),
        });
    }
    Some(Health::InProgress(says("does not say that it is ready")))
}
