//! What can be wrong with a Rollout whose spec is valid by itself. None of it stops an abort, a
//! revert, scaling or a failover.

use itertools::Itertools;

use super::router::MissingBackend;
use crate::{analysis::AnalysisFault, api::TrafficObject, rejection::Rejection};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Faults {
    /// The last valid spec stays in force.
    pub reference: Option<ReferenceFault>,
    /// The new revision does not start.
    pub template: Option<TemplateFault>,
    /// No step is taken.
    pub analysis: Option<AnalysisFault>,
    /// The API server failed to answer about the pod template or an analysis template. Nothing new starts.
    pub unchecked: bool,
}

impl Faults {
    /// Merges two sets of faults. Where both have one of a sort, this one's wins.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            reference: self.reference.or(other.reference),
            template: self.template.or(other.template),
            analysis: self.analysis.or(other.analysis),
            unchecked: self.unchecked || other.unchecked,
        }
    }

    /// The first fault that the Rollout's author must fix.
    pub(super) fn cause(&self) -> Option<String> {
        let reference = self.reference.as_ref().map(ToString::to_string);
        let template = || self.template.as_ref().map(|fault| fault.summary.clone());
        reference.or_else(template).or_else(|| self.analysis.as_ref().map(ToString::to_string))
    }
}

/// Why a Service or route cannot be steered.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum ReferenceFault {
    #[error("the {} {} does not exist", .0.kind.name(), .0.name)]
    Missing(TrafficObject),
    #[error(transparent)]
    Backend(#[from] MissingBackend),
    #[error("the {} {} is steered by the Rollout {rollout}", .object.kind.name(), .object.name)]
    Taken { object: TrafficObject, rollout: String },
    #[error("the {} {} exists, and this Rollout did not make it", .0.kind.name(), .0.name)]
    NameTaken(TrafficObject),
    #[error("the DestinationRule {rule} has no subset {subset}")]
    Subset { rule: String, subset: String },
    #[error("the selector of the Service {0} does not match the template's labels")]
    Selector(String),
}

/// The API server's refusal of the pod template.
///
/// The server quotes values, and a chart may have put a Secret's there. So its words go only into the
/// Rollout's own condition, beside the template. Events, the log and bundles get the summary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TemplateFault {
    pub(super) summary: String,
    pub(super) detail: String,
}

impl TemplateFault {
    pub fn new(rejection: Option<&Rejection>, message: String) -> Self {
        let Some(rejection) = rejection else {
            let summary = "the API server refuses the pod template; `ballast rollout status` says why".into();
            return Self { summary, detail: message };
        };
        let fields = rejection.0.iter().map(|cause| {
            let problem = match cause.reason.as_str() {
                "FieldValueRequired" => "Required value",
                "FieldValueForbidden" => "Forbidden",
                "FieldValueNotSupported" => "Unsupported value",
                "FieldValueDuplicate" => "Duplicate value",
                "FieldValueNotFound" => "Not found",
                _ => "Invalid value",
            };
            format!("{}: {problem}", cause.field_without_keys())
        });
        Self { summary: fields.sorted().dedup().join("; "), detail: rejection.describe() }
    }
}
