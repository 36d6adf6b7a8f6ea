//! The full drift report of one deployed object.

use serde::Serialize;
use serde_json::Value;

use super::{Addition, Comparison, DryRun, FieldChange, State};
use crate::{
    api::{ComparePatch, ModifiedStatus, ResourceRef},
    deploy::{EntryState, IgnoreRule, Subject},
    manifest::Manifest,
    mask::{GeneratedKeys, Mask},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectDrift {
    #[serde(flatten)]
    pub object: ResourceRef,
    pub state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub fields: Vec<FieldChange>,
    pub added_by_others: Vec<Addition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_rule: Option<ComparePatch>,
}

impl ObjectDrift {
    pub fn clean(subject: &Subject) -> Self {
        Self { object: subject.id.reference(&subject.entry.api_version), ..Self::default() }
    }

    /// The verdict that follows from its state and owner alone. Returns `None` if its fields have to be compared.
    pub fn without_comparison(subject: &Subject, bundle: &str) -> Option<Self> {
        let (state, message) = match (subject.entry.state, &subject.live) {
            (EntryState::Leaving, Some(_)) => (State::Removing, "It has left Git, and is still in the cluster."),
            (EntryState::Pending, _) => (State::WaitApplied, "Its version has not been applied yet."),
            (state, _) if subject.ignore_rule.is_total || state == EntryState::Leaving => (State::Ready, ""),
            (_, None) => (State::Missing, "It is in Git, but not in the cluster."),
            (_, Some(live)) if !live.is_owned_by(bundle) => {
                (State::Missing, "It exists, but without this bundle's label.")
            }
            _ => return None,
        };
        Some(Self { state, message: message.into(), ..Self::clean(subject) })
    }

    pub fn compared(
        manifest: &Manifest,
        ignore_rule: &IgnoreRule,
        live: &Value,
        desired: &Value,
        dry_run: &DryRun,
        mask: Mask<'_>,
    ) -> Self {
        let comparison = Comparison { live, desired, prediction: dry_run.prediction(), ignore_rule, mask };
        let (object, fields) = (manifest.id.reference(manifest.api_version()), comparison.changes());
        let is_clean = fields.is_empty() && !matches!(dry_run, DryRun::Refused { .. });
        Self {
            state: if is_clean { State::Ready } else { State::Modified },
            message: match dry_run {
                DryRun::Predicted(_) => String::new(),
                DryRun::Refused { cause, .. } => format!("The server refuses to apply Git over it: {cause}"),
                DryRun::Unknown => "You may not ask for a dry run, so it is compared as it is written.".into(),
            },
            ignore_rule: super::ignore_rule(&object, &fields),
            added_by_others: comparison.additions(),
            object,
            fields,
        }
    }

    /// From an entry of a status, for someone who may not read the render. `live` adds the values that Git's have replaced.
    pub fn reported(entry: &ModifiedStatus, live: Option<&Value>) -> Self {
        let state = match entry {
            ModifiedStatus { delete: true, .. } => State::Removing,
            ModifiedStatus { missing: true, .. } => State::Missing,
            _ => State::Modified,
        };
        let sides = live.zip(serde_json::from_str(&entry.patch).ok()).map(|(live, patch): (_, Value)| {
            let (ignore_rule, generated) = (&IgnoreRule::default(), &GeneratedKeys::NONE);
            let mask = Mask::of(&(&entry.object).into(), false, generated);
            Comparison { live, desired: &patch, prediction: None, ignore_rule, mask }.changes()
        });
        let fields = sides.unwrap_or_default();
        let message = [fields.is_empty().then(|| entry.difference()), Some(entry.message.clone())];
        let message = message.into_iter().flatten().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("; ");
        Self { object: entry.object.clone(), state, message, fields, ..Self::default() }
    }

    pub fn has_drifted(&self) -> bool {
        matches!(self.state, State::Modified | State::Missing)
    }
}
