//! Finds the schema of an object, or says why its kind has none.

use std::collections::BTreeMap;

use itertools::Itertools;
use kube_core::Version;

use super::{
    built_in::BuiltIn,
    check::faults_of,
    constraints::Patterns,
    definition::{Definition, OUR_GROUP},
    fault::{Fault, KindProblem, Problem},
    removed::removed_in,
    suggestion,
};
use crate::{
    manifest::Manifest,
    object::{Kind, group_of},
    yaml::Segment,
};

/// Nothing is known of the object's kind, so the object was not checked.
#[derive(Debug, PartialEq, Eq)]
pub struct NoSchema;

pub struct Catalog {
    built_in: BuiltIn,
    ours: Vec<Definition>,
    /// The repository's, by group and kind, each with the bundle that has it. Clusters may differ in their CRDs.
    learnt: BTreeMap<(String, String), Vec<(String, Definition)>>,
    patterns: Patterns,
}

impl Default for Catalog {
    /// Kubernetes' kinds and Ballast's.
    fn default() -> Self {
        let (built_in, ours) = (BuiltIn::generate(), Definition::ours());
        Self { built_in, ours, learnt: BTreeMap::new(), patterns: Patterns::new() }
    }
}

impl Catalog {
    /// Adds a CRD of the repository. `bundle` is empty if none has it.
    pub fn learn(&mut self, bundle: &str, definition: Definition) {
        let known = self.learnt.entry((definition.group.clone(), definition.kind.clone())).or_default();
        if !known.iter().any(|(owner, other)| owner == bundle && other.versions == definition.versions) {
            known.push((bundle.into(), definition));
        }
    }

    /// Whether the kind is Kubernetes' own, so that no CRD that is yet to be learnt bears on its objects.
    pub fn is_built_in(&self, kind: &Kind) -> bool {
        self.built_in.kinds.contains_key(kind)
    }

    /// Whether the object's kind is Kubernetes' own, or has a CRD of Ballast or of the repository in any version.
    pub fn knows(&self, manifest: &Manifest) -> bool {
        self.is_built_in(&manifest.kind()) || !definitions(&self.learnt, &self.ours, "", manifest).is_empty()
    }

    /// The faults of an object of `bundle`. Of several CRDs for its kind, the one that finds the fewest counts.
    pub fn check(&mut self, bundle: &str, manifest: &Manifest) -> Result<Vec<Fault>, NoSchema> {
        let (api_version, kind) = (manifest.api_version(), manifest.kind());
        if let Some(schema) = self.built_in.kinds.get(&kind) {
            let mut faults = faults_of(&manifest.body, schema, &self.built_in, &mut self.patterns);
            if !is_stable(api_version) {
                let served_in = self.served_in(&manifest.id.kind);
                faults.push(kind_fault(KindProblem::Disabled { api_version: api_version.into(), served_in }));
            }
            return Ok(faults);
        }
        let definitions = definitions(&self.learnt, &self.ours, bundle, manifest);
        let Some(first) = definitions.first() else { return Ok(vec![kind_fault(self.kind_problem(manifest)?)]) };
        let mut verdicts = Vec::new();
        for definition in &definitions {
            let Some(schema) = definition.versions.get(api_version) else { continue };
            let mut faults =
                faults_of(&manifest.body, schema.as_ref().ok_or(NoSchema)?, &self.built_in, &mut self.patterns);
            for fault in faults.iter_mut().filter(|fault| !fault.is_built_in) {
                fault.definition.clone_from(&definition.file);
            }
            verdicts.push(faults);
        }
        let refused = |faults: &[Fault]| faults.iter().filter(|it| !matches!(it.problem, Problem::Dropped(_))).count();
        Ok(verdicts.into_iter().min_by_key(|faults| (refused(faults), faults.len())).unwrap_or_else(|| {
            let served_in = preferred(first.versions.keys());
            let problem = KindProblem::Absent { api_version: api_version.into(), served_in, may_exist: false };
            vec![Fault { definition: first.file.clone(), is_built_in: false, ..kind_fault(problem) }]
        }))
    }

    /// The top-level fields in any known schema of a kind, or of all kinds of the group if `kind` is empty.
    pub(super) fn top_level_fields(&self, group: &str, kind: &str) -> impl Iterator<Item = &str> {
        let is_meant = |its_group: &str, its_kind: &str| its_group == group && (kind.is_empty() || its_kind == kind);
        let built_in = self.built_in.kinds.iter().filter(|((version, kind), _)| is_meant(group_of(version), kind));
        let definitions = self.learnt.values().flatten().map(|(_, definition)| definition).chain(&self.ours);
        let custom =
            definitions.filter(|it| is_meant(&it.group, &it.kind)).flat_map(|it| it.versions.values().flatten());
        let schemas = built_in.map(|(_, schema)| self.built_in.resolve(schema)).chain(custom).collect_vec();
        schemas.into_iter().flat_map(|schema| schema.properties.keys().map(String::as_str))
    }

    /// Why an object that has no schema cannot be applied, if its group is Kubernetes' or Ballast's, or nearly so.
    fn kind_problem(&self, manifest: &Manifest) -> Result<KindProblem, NoSchema> {
        let (group, kind) = manifest.id.group_kind();
        let ours = || self.ours.iter().map(|it| (it.group.as_str(), it.kind.as_str()));
        let known = || self.built_in.kinds.keys().map(|(api_version, kind)| (group_of(api_version), kind.as_str()));
        let closed = known().chain(ours().filter(|(group, _)| *group == OUR_GROUP));
        let siblings = closed.filter(|(other, _)| *other == group).map(|(_, kind)| kind).collect_vec();
        // The group of a CRD always has a dot.
        if siblings.is_empty() && group.contains('.') {
            let mut homes = known().chain(ours()).filter(|(_, other)| *other == kind).map(|(group, _)| group);
            let nearest = homes.find(|known| suggestion::is_slip_for_group(group, known)).ok_or(NoSchema)?;
            return Ok(KindProblem::MisspeltGroup { group: group.into(), nearest: nearest.into() });
        }
        let (api_version, served_in) = (manifest.api_version().to_owned(), self.served_in(kind));
        let nearest = suggestion::nearest(kind, siblings.iter().copied()).filter(|_| served_in.is_none());
        Ok(match (removed_in(&api_version, kind), nearest) {
            (Some(minor), _) => KindProblem::Removed { api_version, minor, served_in },
            (None, Some(nearest)) if nearest != kind => KindProblem::Misspelt { api_version, nearest: nearest.into() },
            _ => {
                let is_misplaced = served_in.is_some() && !siblings.contains(&kind);
                let may_exist = !siblings.is_empty() && !is_misplaced && group != OUR_GROUP;
                KindProblem::Absent { api_version, served_in, may_exist }
            }
        })
    }

    /// The API version in which Kubernetes serves a kind by default.
    fn served_in(&self, kind: &str) -> Option<String> {
        let versions = self.built_in.kinds.keys().filter(|(_, other)| other == kind).map(|(version, _)| version);
        preferred(versions.filter(|version| is_stable(version)))
    }
}

/// The CRDs that may be the cluster's: the bundle's own if one serves the object's version, or else the repository's,
/// or else Ballast's.
fn definitions<'a>(
    learnt: &'a BTreeMap<(String, String), Vec<(String, Definition)>>,
    ours: &'a [Definition],
    bundle: &str,
    manifest: &Manifest,
) -> Vec<&'a Definition> {
    let (group, kind) = manifest.id.group_kind();
    let Some(all) = learnt.get(&(group.into(), kind.into())) else {
        return ours.iter().filter(|it| it.group == group && it.kind == kind).collect();
    };
    let has_own = all.iter().any(|(owner, it)| owner == bundle && it.versions.contains_key(manifest.api_version()));
    all.iter().filter(|(owner, _)| !has_own || owner == bundle).map(|(_, definition)| definition).collect()
}

fn version_of(api_version: &str) -> Version {
    Version::parse(api_version.rsplit('/').next().unwrap_or_default())
}

fn is_stable(api_version: &str) -> bool {
    matches!(version_of(api_version), Version::Stable(_))
}

fn preferred<'a>(api_versions: impl Iterator<Item = &'a String>) -> Option<String> {
    api_versions.max_by_key(|api_version| version_of(api_version).priority()).cloned()
}

fn kind_fault(problem: KindProblem) -> Fault {
    let is_in_kind = matches!(problem, KindProblem::Misspelt { .. } | KindProblem::Absent { served_in: None, .. });
    let path = vec![Segment::Key(if is_in_kind { "kind" } else { "apiVersion" }.into())];
    Fault { path, problem: Problem::Kind(problem), definition: None, is_built_in: true }
}
