//! Whether a bundle may write an object that already exists.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Neighbours, fields};
use crate::{
    api::{Options, keys},
    manifest::Manifest,
    names,
    object::{Lookup, ObjectId, merge, set},
    render::HelmRelease,
};

/// The field managers of the tools that Ballast takes over from. `kubectl edit`, `kubectl scale` and
/// the like are not among them: what a person set by hand did not come from a manifest.
const DEPLOYERS: [&str; 7] = [
    "before-first-apply",
    "fleetagent",
    "helm",
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-replace",
];

/// The bundle that wants to write.
pub struct Claimant<'a> {
    bundle: &'a str,
    release: HelmRelease,
    take_ownership: bool,
    neighbours: &'a Neighbours,
    /// The bundles whose objects it may take although they still want them.
    overrides: &'a [String],
}

/// Why an object may not be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// Another bundle has the object and still wants it. `takeOwnership` does not override that.
    #[error("it belongs to bundle {0}")]
    HeldBy(String),
    /// Something that is not a deployer of this release made it; the text says what.
    #[error("it exists, and was made by {0}; set helm.takeOwnership to adopt it")]
    Foreign(String),
}

impl<'a> Claimant<'a> {
    pub fn new(bundle: &'a str, options: &Options, neighbours: &'a Neighbours) -> Self {
        let release = HelmRelease::of(bundle, options);
        Self { bundle, release, take_ownership: options.helm.take_ownership, neighbours, overrides: &[] }
    }

    pub fn overriding(self, overrides: &'a [String]) -> Self {
        Self { overrides, ..self }
    }

    /// Whether another bundle, whose mark an object carries, still wants it.
    pub fn is_held_by(&self, id: &ObjectId, owner: &str) -> bool {
        owner != self.bundle && !self.overrides.iter().any(|it| it == owner) && self.neighbours.is_wanted_by(owner, id)
    }

    pub fn claim(&self, manifest: &Manifest, live: &Value) -> Result<(), Denial> {
        let id = &manifest.id;
        if let Some(owner) = live.label(keys::OWNER) {
            return if self.is_held_by(id, owner) { Err(Denial::HeldBy(owner.into())) } else { Ok(()) };
        }
        let managers = || fields::managers(live).map(|entry| entry.text("/manager"));
        let is_shared = id.is_namespace() || id.group_kind() == ("", "ServiceAccount") && id.name == "default";
        if self.take_ownership
            || is_shared
            || managers().contains(keys::FIELD_MANAGER)
            || live.annotation(keys::SET_ID) == Some(&names::set_id(self.bundle))
        {
            return Ok(());
        }
        let release = |key| live.annotation(&format!("meta.helm.sh/release-{key}"));
        match (release("namespace").unwrap_or(&self.release.namespace), release("name")) {
            (namespace, Some(name)) if namespace == self.release.namespace && name == self.release.name => Ok(()),
            (namespace, Some(name)) => Err(Denial::Foreign(format!("Helm release {namespace}/{name}"))),
            // A chart only needs its definitions to exist, and may well carry an older one than was installed by hand.
            (_, None) if !manifest.chart_crd && managers().any(|manager| DEPLOYERS.contains(&manager)) => Ok(()),
            (_, None) => Err(Denial::Foreign(managers().next().unwrap_or("another tool").into())),
        }
    }
}

/// Whether a first version carries on from an earlier release, judged by some of its objects as they are now.
pub fn continues_release(release: &HelmRelease, samples: &[Option<Value>]) -> bool {
    let is_helms = |live: &Value| live.annotation("meta.helm.sh/release-name") == Some(&release.name);
    let is_a_bundles = |live: &Option<Value>| live.as_ref().is_some_and(|live| live.label(keys::OWNER).is_some());
    samples.iter().flatten().any(is_helms) || !samples.is_empty() && samples.iter().all(is_a_bundles)
}

/// Whether a Namespace that is being adopted was made by something that may keep objects of its own there.
pub fn needs_prune_protection(id: &ObjectId, live: &Value) -> bool {
    let is_familiar =
        |manager: &str| manager.starts_with(keys::FIELD_MANAGER) || manager != "helm" && DEPLOYERS.contains(&manager);
    id.is_namespace()
        && live.label(keys::OWNER).is_none()
        && live.annotation(keys::PRUNE_PROTECTION).is_none()
        && !fields::managers(live).any(|entry| is_familiar(entry.text("/manager")))
}

/// The object's `managedFields` with those of its previous deployer made ours, if there are any.
/// Without this, a field that later leaves Git would still have an owner, and stay.
pub fn inherit_fields(manifest: &Manifest, live: &Value, take_ownership: bool) -> Option<Vec<Value>> {
    let is_new = live.label(keys::OWNER).is_none() && !fields::managers(live).any(fields::is_our_apply);
    let adopting = is_new && !manifest.shares_fields();
    // What kubectl did to an object of a Helm release was done by hand.
    let is_helms = live.annotation("meta.helm.sh/release-name").or(live.annotation(keys::SET_ID)).is_some();
    let is_deployer = |manager: &str| DEPLOYERS.contains(&manager) && !(is_helms && manager.starts_with("kubectl"));
    // A Namespace is adopted unasked, and may be shared with a controller that goes on running.
    let replaces_gitops = take_ownership || is_new && !manifest.id.is_namespace();
    let is_inherited = |entry: &Value| {
        entry.text("/subresource").is_empty()
            && (fields::is_our_update(entry)
                || adopting && is_deployer(entry.text("/manager"))
                || replaces_gitops && fields::is_gitops_controller(entry))
    };
    let entries = live.items("/metadata/managedFields");
    let first = entries.iter().find(|entry| is_inherited(entry))?;
    let (merged, mut kept): (Vec<Value>, Vec<Value>) =
        entries.iter().cloned().partition(|entry| is_inherited(entry) || fields::is_our_apply(entry));

    let api_version = first.get("apiVersion").cloned().unwrap_or_else(|| manifest.api_version().into());
    let mut ours = json!({"manager": keys::FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"});
    let mut union = json!({});
    merged.iter().filter_map(|entry| entry.get("fieldsV1")).for_each(|fields| merge(&mut union, fields));
    set(&mut ours, &["fieldsV1"], union);
    kept.push(ours);
    Some(kept)
}

/// Corrects the server's prediction of an apply for what [`inherit_fields`] does first. `inherited` is the result of that.
pub fn without_inherited(prediction: &Value, inherited: &[Value]) -> Value {
    let (former, others): (Vec<&Value>, Vec<&Value>) = inherited.iter().partition(|entry| fields::is_our_apply(entry));
    let owners = others.iter().map(|entry| &entry["fieldsV1"]).chain(fields::ours(prediction)).collect_vec();
    let mut rest = prediction.clone();
    for entry in former {
        fields::remove_abandoned(&mut rest, &entry["fieldsV1"], &owners);
    }
    rest
}
