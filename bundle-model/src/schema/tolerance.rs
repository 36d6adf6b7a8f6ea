//! Decides which faults a real cluster would have too.

use itertools::Itertools;

use super::{
    built_in::KNOWN_MINOR,
    fault::{Fault, KindProblem, Problem, Suggestion},
};
use crate::{object::ObjectId, yaml::Segment};

/// What the user has said of the cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance<'a> {
    /// Such as `v1.35.2`. One that cannot be read counts as the known version.
    pub kube_version: &'a str,
    /// Fields that are not checked, with all below them. Each is a name, or several with dots between them.
    pub skipped_fields: &'a [String],
    /// Kinds that are not checked. Each may be followed by a dot and its group.
    pub skipped_kinds: &'a [String],
}

/// What a render had to do without, for lack of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftOut {
    Nothing,
    /// What `lookup` would find, so a value may be blank.
    Lookups,
    /// Helm values, so any value may be a placeholder.
    Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Refused,
    /// The server accepts it, or some servers do.
    Doubtful,
    /// The cluster would render the object from other values.
    DependsOnValues,
}

impl Tolerance<'_> {
    pub fn skips(&self, id: &ObjectId) -> bool {
        let names_it = |name: &String| match name.split_once('.') {
            Some((kind, group)) => kind.eq_ignore_ascii_case(&id.kind) && group == id.group,
            None => name.eq_ignore_ascii_case(&id.kind),
        };
        self.skipped_kinds.iter().any(names_it)
    }

    /// Returns `None` for a fault that is not reported.
    pub fn judge(&self, fault: &Fault, left_out: LeftOut) -> Option<Certainty> {
        if self.skipped_fields.iter().any(|field| covers(field, &fault.path)) {
            return None;
        }
        let minor = self.minor();
        let is_blank = matches!(
            fault.problem,
            Problem::Missing | Problem::Type { found: "null", .. } | Problem::Value { is_empty: true, .. }
        );
        Some(match &fault.problem {
            Problem::Kind(KindProblem::Removed { minor: removed, .. }) if minor < *removed => return None,
            Problem::Kind(KindProblem::Absent { may_exist: true, .. }) if minor != KNOWN_MINOR => Certainty::Doubtful,
            Problem::Kind(KindProblem::Disabled { .. }) | Problem::Dropped(_) | Problem::Kept(_) => Certainty::Doubtful,
            // Kubernetes hardly ever adds a field whose name is a letter or two from its neighbour's.
            Problem::Unknown(None | Some(Suggestion::Similar(_) | Suggestion::Elsewhere(_)))
                if fault.is_built_in && minor > KNOWN_MINOR =>
            {
                Certainty::Doubtful
            }
            Problem::Missing | Problem::Type { .. } | Problem::Value { .. }
                if left_out == LeftOut::Values || left_out == LeftOut::Lookups && is_blank =>
            {
                Certainty::DependsOnValues
            }
            _ => Certainty::Refused,
        })
    }

    fn minor(&self) -> u32 {
        let digits = self.kube_version.split('.').nth(1).and_then(|it| it.split(|c: char| !c.is_ascii_digit()).next());
        digits.and_then(|digits| digits.parse().ok()).unwrap_or(KNOWN_MINOR)
    }
}

/// Whether the names in `field` follow one another in the path. List indexes count in neither.
fn covers(field: &str, path: &[Segment]) -> bool {
    let wanted = field.split('.').map(|name| name.split('[').next().unwrap_or_default()).join(".");
    let keys = path.iter().filter_map(|segment| match segment {
        Segment::Key(key) => Some(key),
        Segment::Index(_) => None,
    });
    format!(".{}.", keys.format(".")).contains(&format!(".{}.", wanted.trim_start_matches('.')))
}
