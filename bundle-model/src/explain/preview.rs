//! What a push would do to a cluster.

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::{Comparison, DryRun, FieldChange};
use crate::{
    api::{GitRepo, ResourceRef, is_zero, keys},
    deploy::{Decision, Deletion, IgnoreRule, Impact, Live, Usage},
    manifest::Manifest,
    mask::Mask,
    object::Lookup,
    source::same_repository,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Change,
    /// Delete it and create it again.
    Replace,
    Prune,
    /// It leaves Git, and stays in the cluster.
    Keep,
    /// It leaves Git, and stays on record as data, or for as long as it is in use.
    Retain,
    RunHook,
    /// The server, or whoever has the object, would refuse it.
    Fail,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    #[serde_with(skip_apply)]
    pub action: Action,
    #[serde(flatten)]
    #[serde_with(skip_apply)]
    pub object: ResourceRef,
    pub message: String,
    pub fields: Vec<FieldChange>,
    /// What would be created.
    pub manifest: Value,
}

impl Step {
    pub fn new(action: Action, object: ResourceRef) -> Self {
        Self { action, object, message: String::new(), fields: Vec::new(), manifest: Value::Null }
    }

    pub fn on(action: Action, manifest: &Manifest) -> Self {
        Self::new(action, manifest.id.reference(manifest.api_version()))
    }

    pub fn because(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn fail(manifest: &Manifest, cause: &str) -> Self {
        Self::on(Action::Fail, manifest).because(format!("{}: {cause}", manifest.origin))
    }

    /// The body is shown without the labels and annotation that Ballast adds to every object.
    pub fn create(manifest: &Manifest, mask: Mask<'_>) -> Self {
        let mut body = mask.value("", &manifest.body);
        for (map, key) in [("labels", keys::OWNER), ("labels", keys::SET_HASH), ("annotations", keys::SET_ID)] {
            body.remove(&format!("/metadata/{map}"), key);
            if body["metadata"][map].as_object().is_some_and(serde_json::Map::is_empty) {
                body.remove("/metadata", map);
            }
        }
        Self { manifest: body, ..Self::on(Action::Create, manifest) }
    }

    /// Fleet's label and annotation are left out, since they change only with our own label.
    pub fn change(manifest: &Manifest, mut fields: Vec<FieldChange>) -> Option<Self> {
        fields.retain(|field| ![keys::SET_HASH, keys::SET_ID].iter().any(|mark| field.path.contains(mark)));
        (!fields.is_empty()).then(|| Self { fields, ..Self::on(Action::Change, manifest) })
    }
}

/// A manifest, the object that it would be applied over, and what the server says to that.
pub struct Overwrite<'a> {
    pub manifest: &'a Manifest,
    pub mask: Mask<'a>,
    pub live: &'a Value,
    pub desired: &'a Value,
    pub dry_run: DryRun,
    /// Git has not changed the object.
    pub is_unchanged: bool,
    pub force: bool,
    /// The server takes it once the leftovers that block an apply are gone.
    pub can_clear: bool,
}

impl Overwrite<'_> {
    pub fn step(self) -> Option<Step> {
        const GUESSED: &str =
            "there was no dry run, so it is compared as it is written, and removed fields are not shown";
        let Self { manifest, live, desired, .. } = self;
        let (ignore_rule, mask) = (&IgnoreRule::default(), self.mask);
        let fields = Comparison { live, desired, prediction: self.dry_run.prediction(), ignore_rule, mask }.changes();
        let change = Step::change(manifest, fields);
        let or_bare =
            |change: Option<Step>, action| Step { action, ..change.unwrap_or_else(|| Step::on(action, manifest)) };
        match &self.dry_run {
            DryRun::Predicted(_) if self.is_unchanged => {
                change.map(|step| step.because("Git has not changed it; the push undoes its drift"))
            }
            DryRun::Predicted(_) => change,
            DryRun::Unknown => (!self.is_unchanged).then(|| or_bare(change, Action::Change).because(GUESSED)),
            DryRun::Refused { rejection: Some(rejection), .. }
                if rejection.calls_for_recreation(&manifest.id, &Live::of(&manifest.id, live.clone()), self.force) =>
            {
                Some(or_bare(change, Action::Replace))
            }
            DryRun::Refused { .. } if self.can_clear => change,
            DryRun::Refused { cause, .. } => Some(Step::fail(manifest, cause)),
        }
    }
}

/// The steps for a deletion that the planner puts forward: its own, and one for each claim that it would release. `impact` is as it will be
/// once the push has rolled out, and `usage` as it is now.
pub fn deletion(object: &ResourceRef, deletion: Deletion<'_>, impact: &Impact, usage: &Usage) -> Vec<Step> {
    const ON_REQUEST: &str = "`ballast prune` or deleteData deletes it";
    let (id, step) = (deletion.id, |action| Step::new(action, object.clone()));
    let contents = impact.contents.get(&id.name).filter(|contents| id.is_namespace() && !contents.data.is_empty());
    let holds = contents.map(|contents| format!("it holds {}", contents.describe_data()));
    match deletion.decide(impact) {
        Decision::Keep => vec![step(Action::Keep)],
        Decision::RetainData => {
            vec![step(Action::Retain).because(format!("{}; {ON_REQUEST}", holds.as_deref().unwrap_or("it is data")))]
        }
        Decision::RetainInUse(user) => {
            vec![step(Action::Retain).because(format!("it stays while {} uses it", user.object.title()))]
        }
        Decision::Delete(permit) => {
            let (action, fate) = if deletion.deletes_data() {
                (Action::Prune, "deleteData is set")
            } else {
                (Action::Retain, ON_REQUEST)
            };
            let why = format!("it is the data of {id}; {fate}");
            let released =
                permit.owned_data.iter().map(|data| Step::new(action, data.id.reference("v1")).because(&why));
            let wait =
                usage.consumer_of(id).map(|it| format!("it stays until {} no longer uses it", it.object.title()));
            [step(Action::Prune).because(holds.or(wait).unwrap_or_default())].into_iter().chain(released).collect()
        }
    }
}

/// Of the GitRepos with the URL of one of a working tree's remotes, those that a push of `branch` may
/// reach, and the rest. If they all follow one other branch, `branch` is assumed to be merged into that.
pub fn repos_reached<'a>(
    repos: &[&'a GitRepo],
    remotes: &[String],
    branch: &str,
) -> (Vec<&'a GitRepo>, Vec<&'a GitRepo>) {
    let related =
        || repos.iter().copied().filter(|repo| remotes.iter().any(|remote| same_repository(remote, &repo.spec.repo)));
    let is_sole = related().filter(|repo| repo.spec.follows_branch()).map(|repo| &repo.spec.branch).all_equal();
    related()
        .partition(|repo| repo.spec.follows_branch() && (is_sole || ["", branch].contains(&repo.spec.branch.as_str())))
}
