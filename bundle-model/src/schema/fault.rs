//! What is wrong with one field of an object, or with its kind.

use std::fmt;

use serde_json::Value;

use super::built_in::KNOWN_MINOR;
use crate::{
    sops,
    text::clip,
    yaml::{Segment, dotted},
};

/// The longest path, pattern or list of allowed values that a message shows.
const MAX_SHOWN: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub path: Vec<Segment>,
    pub problem: Problem,
    /// The file of the CRD that says so. `None` if Kubernetes or Ballast does.
    pub definition: Option<String>,
    /// Whether the field is in one of Kubernetes' own types, which a later release may have extended.
    pub is_built_in: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    Unknown(Option<Suggestion>),
    /// An unknown field that the server accepts, and then leaves out of the object.
    Dropped(Option<Suggestion>),
    /// An unknown field that the server keeps, and that the agent refuses once it uses the object.
    Kept(Suggestion),
    Missing,
    Type {
        expected: &'static str,
        found: &'static str,
        needs_quotes: bool,
    },
    Value {
        rule: Rule,
        is_empty: bool,
    },
    Kind(KindProblem),
}

/// What an unknown field was probably meant to be.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Suggestion {
    /// A field of the same mapping that differs by a letter or two.
    #[display("the nearest is {_0}")]
    Spelling(String),
    /// A field of the same mapping that starts or ends the same.
    #[display("the nearest is {_0}")]
    Similar(String),
    /// The whole path of a field of this name, further in or further out.
    #[display("the nearest is {_0}")]
    Elsewhere(String),
}

/// A rule that a value of the right type breaks. Its parts come from the schema.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Rule {
    #[display("must be one of {}", clip(&allowed.join(", "), MAX_SHOWN))]
    Enum { allowed: Vec<String>, nearest: Option<String> },
    #[display("must match {}", clip(_0, MAX_SHOWN))]
    Pattern(String),
    #[display("must be {_0} {_1}")]
    Bound(&'static str, String),
    #[display("must have {_0} {_1} {_2}")]
    Length(&'static str, usize, &'static str),
    #[display("must be a quantity, such as 500m, 2 or 1Gi")]
    Quantity,
    #[display("must be a time, such as 2026-01-31T12:00:00Z")]
    Time,
    #[display("must be base64")]
    Base64,
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum KindProblem {
    #[display("{api_version} has no such kind; the nearest is {nearest}")]
    Misspelt { api_version: String, nearest: String },
    #[display("{group} is not a known API group; the nearest is {nearest}")]
    MisspeltGroup { group: String, nearest: String },
    #[display("{api_version} has not served this kind since Kubernetes 1.{minor}")]
    Removed { api_version: String, minor: u32, served_in: Option<String> },
    /// `may_exist` if another release of Kubernetes may have it.
    #[display("{api_version} has no such kind")]
    Absent { api_version: String, served_in: Option<String>, may_exist: bool },
    #[display("the API server has {api_version} switched off by default")]
    Disabled { api_version: String, served_in: Option<String> },
}

impl Fault {
    /// Whether it is only that the stand-in for an encrypted value breaks a rule.
    pub fn is_of_stand_in(&self, object: &Value) -> bool {
        let value = self.path.iter().fold(object, |parent, segment| match segment {
            Segment::Key(key) => &parent[key],
            Segment::Index(index) => &parent[index],
        });
        matches!(self.problem, Problem::Value { .. }) && value.is_string() && sops::has_stand_in(value)
    }

    /// What to do about it.
    pub fn hint(&self) -> String {
        let hint = match &self.problem {
            Problem::Unknown(Some(Suggestion::Elsewhere(_))) => "check its indentation".into(),
            Problem::Type { needs_quotes: true, .. } => "put it in quotes".into(),
            Problem::Type { expected: "an integer" | "a number" | "a boolean", found: "a string", .. } => {
                "write it without quotes".into()
            }
            Problem::Unknown(None | Some(Suggestion::Similar(_)))
            | Problem::Kind(KindProblem::Absent { may_exist: true, served_in: None, .. })
                if self.is_built_in =>
            {
                format!("if it is newer than Kubernetes 1.{KNOWN_MINOR}, give your cluster's --kube-version")
            }
            Problem::Kind(KindProblem::Disabled { .. }) => "if your cluster has it on, give --skip-kind".into(),
            _ => String::new(),
        };
        match &self.definition {
            Some(file) if hint.is_empty() => format!("the CRD is in {file}"),
            Some(file) => format!("{hint}; the CRD is in {file}"),
            None => hint,
        }
    }

    /// The path as people write it.
    pub fn field(&self) -> String {
        clip(&dotted(&self.path), MAX_SHOWN)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = self.field();
        match &self.problem {
            Problem::Unknown(_) | Problem::Kept(_) => write!(f, "{field} is not a known field"),
            Problem::Dropped(_) => write!(f, "{field} is not a known field, so the API server drops it"),
            Problem::Missing => write!(f, "{field} is required"),
            Problem::Type { expected, found, .. } => write!(f, "{field} must be {expected}, not {found}"),
            Problem::Value { rule, .. } => write!(f, "{field} {rule}"),
            Problem::Kind(problem) => write!(f, "{problem}"),
        }?;
        match &self.problem {
            Problem::Unknown(Some(suggestion)) | Problem::Dropped(Some(suggestion)) | Problem::Kept(suggestion) => {
                write!(f, "; {suggestion}")
            }
            Problem::Value { rule: Rule::Enum { nearest: Some(nearest), .. }, .. } => {
                write!(f, "; the nearest is {nearest}")
            }
            Problem::Kind(
                KindProblem::Removed { served_in: Some(other), .. }
                | KindProblem::Absent { served_in: Some(other), .. }
                | KindProblem::Disabled { served_in: Some(other), .. },
            ) => write!(f, "; use {other}"),
            _ => Ok(()),
        }
    }
}
