//! The agent's checks of a Rollout, against the objects of a folder in place of a cluster's.
//!
//! What a Rollout names may be in the cluster and not in the folder, so its absence is a warning. It is
//! an error if the folder has an object that would fit and that no Rollout names: that is a typo.

use itertools::Itertools;
use serde_json::Value;

use super::{Observed, Policy, ReferenceFault, Side, router::Route, spec::idle_fields};
use crate::{
    analysis::{AnalysisFault, analyses_of, templates_of},
    api::{Rollout, TemplateRef, TrafficKind, TrafficObject},
    cause::Reason,
    manifest::Manifest,
    object::ObjectId,
};

const GROUP: &str = "ballast.dev";

#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    /// `InvalidSpec`, or `Warning`.
    pub reason: Reason,
    pub message: String,
    pub hint: String,
}

impl Finding {
    fn error(fault: &impl ToString) -> Self {
        let hint = "`kubectl explain rollouts.spec.strategy --recursive` lists each field".into();
        Self { reason: Reason::InvalidSpec, message: fault.to_string(), hint }
    }
}

pub fn is_rollout(id: &ObjectId) -> bool {
    id.group_kind() == (GROUP, "Rollout")
}

/// Whether an object is a Rollout, or of a kind that one can name.
pub fn is_relevant(id: &ObjectId) -> bool {
    id.group == GROUP || TrafficKind::ALL.iter().any(|kind| id.group_kind() == (kind.group(), kind.name()))
}

/// The relevant objects of one render, and those of the folder's other bundles.
pub struct Folder<'a> {
    pub own: &'a [Manifest],
    pub others: Vec<&'a Manifest>,
}

impl<'a> Folder<'a> {
    pub fn check(&self, manifest: &Manifest) -> Vec<Finding> {
        let (rollout, policy) = match parse(manifest) {
            Ok(parsed) => parsed,
            Err(finding) => return vec![finding],
        };
        let namespace = manifest.id.namespace.as_str();
        let find = |object: &TrafficObject| self.find(&id_of(object, namespace));
        let references = Observed::default().read_references(&rollout, &policy, find);
        let references = references.into_iter().filter_map(|fault| match &fault {
            ReferenceFault::Missing(object) => {
                self.missing(&id_of(object, namespace), &fault, |other| would_fit(&rollout, &policy, object, other))
            }
            _ => Some(Finding::error(&fault)),
        });
        let analyses = analyses_of(&rollout, |template| self.find(&template_id(template, namespace)));
        let analyses = analyses.into_iter().filter_map(Result::err).filter_map(|fault| match &fault {
            AnalysisFault::Missing(template) => self.missing(&template_id(template, namespace), &fault, |_| true),
            AnalysisFault::Invalid(_) => Some(Finding { hint: String::new(), ..Finding::error(&fault) }),
        });
        let idle = rollout.spec.strategy.canary.iter().flat_map(idle_fields).map(|field| Finding {
            reason: Reason::Warning,
            message: format!("{field} has no effect without trafficRouting"),
            hint: String::new(),
        });
        references.chain(self.shared_service(manifest)).chain(analyses).chain(idle).dedup().collect()
    }

    fn all(&self) -> impl Iterator<Item = &'a Manifest> {
        self.own.iter().chain(self.others.iter().copied())
    }

    /// The render's own object, or else that of the other bundles if they agree on it.
    fn find(&self, id: &ObjectId) -> Option<&'a Value> {
        let own = self.own.iter().find(|manifest| manifest.id == *id);
        let others = self.others.iter().copied().filter(|manifest| manifest.id == *id);
        let agreed = || others.dedup_by(|a, b| a.body["spec"] == b.body["spec"]).exactly_one().ok();
        own.or_else(agreed).map(|manifest| &manifest.body)
    }

    /// `None` if the folder has the object in several forms, of which any may be the cluster's.
    fn missing(&self, id: &ObjectId, fault: &impl ToString, fits: impl Fn(&Value) -> bool) -> Option<Finding> {
        if self.all().any(|manifest| manifest.id == *id) {
            return None;
        }
        let named: Vec<ObjectId> = self.all().flat_map(|manifest| self.named_by(manifest)).collect();
        let is_meant = |other: &&Manifest| {
            (other.id.group_kind(), &other.id.namespace) == (id.group_kind(), &id.namespace)
                && !named.contains(&other.id)
                && fits(&other.body)
        };
        let message = format!("{} in this folder", fault.to_string());
        let Some(meant) = self.all().find(is_meant) else {
            let hint = "that is no fault if the cluster gets it from elsewhere".into();
            return Some(Finding { reason: Reason::Warning, message, hint });
        };
        let hint = format!("the folder has the {} {}, which no Rollout names", id.kind, meant.id.name);
        Some(Finding { reason: Reason::InvalidSpec, message, hint })
    }

    /// What an object names, if it is a valid Rollout.
    fn named_by(&self, manifest: &Manifest) -> Vec<ObjectId> {
        let Some(Ok((rollout, policy))) = is_rollout(&manifest.id).then(|| parse(manifest)) else { return Vec::new() };
        let namespace = &manifest.id.namespace;
        let steered = policy.steered().into_iter().map(|object| id_of(&object, namespace));
        let templates = templates_of(&rollout, |template| self.find(&template_id(template, namespace)));
        steered.chain(templates.iter().map(|template| template_id(template, namespace))).collect()
    }

    fn shared_service(&self, manifest: &Manifest) -> Option<Finding> {
        let services: Vec<ObjectId> = self.named_by(manifest).into_iter().filter(|id| id.kind == "Service").collect();
        self.own.iter().filter(|other| other.id != manifest.id).find_map(|other| {
            let service = self.named_by(other).into_iter().find(|id| services.contains(id))?;
            let object = TrafficObject::new(TrafficKind::Service, &service.name);
            Some(Finding::error(&ReferenceFault::Taken { object, rollout: other.id.name.clone() }))
        })
    }
}

fn parse(manifest: &Manifest) -> Result<(Rollout, Policy), Finding> {
    let rollout: Rollout = serde_json::from_value(manifest.body.clone()).map_err(|error| Finding::error(&error))?;
    let policy =
        Policy::without_workload(&rollout).map_err(|invalid| Finding::error(&format!("InvalidSpec: {invalid}")))?;
    Ok((rollout, policy))
}

/// Whether another object could take the place of one that the policy names.
fn would_fit(rollout: &Rollout, policy: &Policy, named: &TrafficObject, other: &Value) -> bool {
    let mut selectors = Side::BOTH.into_iter().flat_map(|side| policy.selectors(side));
    let fits = |route: &Route| {
        // A render adds the canary side's backend.
        let mut copy = other.clone();
        route.write(&mut copy, 0);
        route.derive(&mut copy, other).is_ok() && route.read(&copy).is_ok()
    };
    selectors.any(|selector| selector.object() == *named && selector.check(other, rollout).is_ok())
        || policy.routes().iter().any(|route| route.objects().next().as_ref() == Some(named) && fits(route))
}

fn id_of(object: &TrafficObject, namespace: &str) -> ObjectId {
    ObjectId::new(object.kind.group(), object.kind.name(), object.namespace_or(namespace), &object.name)
}

fn template_id(template: &TemplateRef, namespace: &str) -> ObjectId {
    ObjectId::new(GROUP, template.kind(), if template.cluster_scope { "" } else { namespace }, &template.template_name)
}
