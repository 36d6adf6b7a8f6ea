//! Gives rendered objects their namespace and marks.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    slice,
};

use serde::{Deserialize, Serialize};

use super::{Hook, HookEvent, MAX_OBJECTS, RawRender, RenderError, Scope, Scopes, canary};
use crate::{
    api::{ArgoOptions, HealthCheck, Options, is_zero, keys},
    cause::Place,
    digest::sha256_hex,
    manifest::{Manifest, ManifestError, Problem},
    mask::GeneratedKeys,
    names,
    object::{Kind, Lookup, ObjectId, set},
    readiness::{check_for, validate_checks},
    secret_words::SecretWords,
    text::some_of,
};

const CLUSTER_SCOPED: &str = "is cluster-scoped, which `namespace` and `targetNamespace` forbid; use defaultNamespace";

/// The objects of one version of a bundle, exactly as they are applied. Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    pub bundle: String,
    /// Sorted by identity.
    pub manifests: Vec<Manifest>,
    /// Earlier forms of objects, oldest first. Each stays until the Rollouts that it names have promoted their new revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub superseded: Vec<Manifest>,
    /// In the order in which they run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
    pub notes: Vec<String>,
    /// Whether it read a Secret. An earlier release did not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_sensitive: Option<bool>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generated_keys: GeneratedKeys,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub secret_words: SecretWords,
    /// The custom kinds that the cluster has yet to serve. Until it does, their objects are taken to have a namespace.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unscoped: BTreeSet<Kind>,
}

impl Rendered {
    pub fn get(&self, id: &ObjectId) -> Option<&Manifest> {
        self.manifests.get(self.manifests.binary_search_by(|manifest| manifest.id.cmp(id)).ok()?)
    }

    /// The same render, with the true scope of those [`Self::unscoped`] kinds that are served by now.
    pub fn with_scopes(mut self, served: &Scopes, options: &Options) -> Result<Self, RenderError> {
        for manifest in self.manifests.iter_mut().chain(self.hooks.iter_mut().map(|hook| &mut hook.manifest)) {
            if self.unscoped.contains(&manifest.kind()) && served.get(&manifest.kind()) == Some(&Scope::Cluster) {
                set_namespace(manifest, Scope::Cluster, options)?;
            }
        }
        self.unscoped.retain(|kind| !served.contains_key(kind));
        Ok(Self { manifests: sorted_by_id(self.manifests)?, ..self })
    }

    /// Has its Rollouts skip their steps, if the version is that of a rollback.
    pub fn mark_rollback(&mut self, rollback: &str) {
        for rollout in
            self.manifests.iter_mut().filter(|it| !rollback.is_empty() && crate::rollout::lint::is_rollout(&it.id))
        {
            crate::object::set(&mut rollout.body, &["metadata", "annotations", crate::api::keys::ROLLBACK], rollback);
        }
    }

    /// For a render that has taken objects from another.
    pub(crate) fn inherit_sensitivity(&mut self, other: &Self) {
        if other.is_sensitive != Some(false) {
            self.is_sensitive = Some(true);
            self.generated_keys = self.generated_keys.union(&other.generated_keys);
            self.secret_words.extend(&other.secret_words);
        }
    }

    pub fn hooks_for(&self, event: HookEvent) -> Vec<&Hook> {
        self.hooks.iter().filter(|hook| hook.events.iter().any(|it| it.includes(event))).collect()
    }

    /// The CustomResourceDefinition of an object, if the bundle brings it.
    pub fn definition_of(&self, object: &Manifest) -> Option<&ObjectId> {
        let defines = |crd: &&Manifest| kinds_defined_by(crd).any(|(kind, _)| kind == object.kind());
        self.manifests.iter().find(defines).map(|crd| &crd.id)
    }
}

impl RawRender {
    /// The API versions and kinds whose scope [`Self::finish`] needs to know.
    pub fn kinds(&self, options: &Options) -> BTreeSet<(String, String)> {
        let has_canary = !options.canary.is_empty()
            || !options.blue_green.is_empty()
            || self.manifests.iter().any(canary::mentions_argo);
        let implied = canary::implied_kinds().filter(|_| has_canary);
        self.manifests.iter().map(Manifest::kind).chain(self.defined_kinds().into_keys()).chain(implied).collect()
    }

    /// The kinds that the render's own CustomResourceDefinitions serve.
    pub fn defined_kinds(&self) -> Scopes {
        self.manifests.iter().flat_map(kinds_defined_by).collect()
    }

    /// The definitions to install before a chart's final render. Helm installs crds/ ahead of the
    /// templates; others must go first only if it has refused to render without them.
    pub fn prerequisites(&self, served: &Scopes, was_refused: bool, is_borrowed: impl Fn(&ObjectId) -> bool) -> Self {
        let is_missing = |crd: &&Manifest| kinds_defined_by(crd).any(|(kind, _)| !served.contains_key(&kind));
        let goes_first = |crd: &&Manifest| (crd.chart_crd || was_refused) && !is_borrowed(&crd.id);
        let manifests = self.manifests.iter().filter(is_missing).filter(goes_first).cloned().collect();
        Self { manifests, is_sensitive: self.is_sensitive, secret_words: self.secret_words.clone(), ..Self::default() }
    }

    pub fn finish(self, bundle: &str, options: &Options, served: &Scopes) -> Result<Rendered, RenderError> {
        let words = self.secret_words.clone();
        self.finish_unmasked(bundle, options, served).map_err(|error| error.masked(&words))
    }

    fn finish_unmasked(mut self, bundle: &str, options: &Options, served: &Scopes) -> Result<Rendered, RenderError> {
        let mut notes: Vec<String> = self.notes.iter().map(ToString::to_string).collect();
        let argo = &options.argo_cd;
        notes.extend(self.drop_idle_hooks(argo));
        if self.found_nothing {
            notes.push("the bundle has no manifest or chart".into());
        }
        if self.manifests.len() > MAX_OBJECTS {
            return Err(RenderError::TooManyObjects);
        }
        validate_checks(&options.health_checks).map_err(|invalid| {
            let place = Place { field: invalid.key_path(), ..Place::new(Place::OPTIONS_FILE, 0) };
            RenderError::naming(place, format!("{}: {invalid}", Place::OPTIONS_FILE), "")
        })?;
        let (defined, mut unscoped) = (self.defined_kinds(), BTreeSet::new());
        let mut marks = vec![
            ("labels", keys::OWNER, bundle.to_owned()),
            ("labels", keys::SET_HASH, names::set_hash(bundle)),
            ("annotations", keys::SET_ID, names::set_id(bundle)),
        ];
        if !options.ignore.conditions.is_empty() {
            let ignored = serde_json::json!(options.ignore.conditions).to_string();
            marks.push(("annotations", keys::IGNORED_CONDITIONS, ignored));
        }
        canary::convert_argo(&mut self.manifests, |kind| served.contains_key(kind) || defined.contains_key(kind))?;
        for manifest in &mut self.manifests {
            let kind = manifest.kind();
            let scope = match served.get(&kind).or(defined.get(&kind)) {
                Some(scope) => *scope,
                None if manifest.id.is_built_in() => {
                    let (api_version, kind) = kind;
                    return Err(RenderError::UnknownKind { origin: manifest.origin.clone(), api_version, kind });
                }
                // An operator may define it once the rest of the bundle is applied.
                None => {
                    unscoped.insert(kind);
                    Scope::Namespaced
                }
            };
            set_namespace(manifest, scope, options)?;
            manifest.is_left_out = argo.skips(manifest);
            if self.is_sensitive {
                require_valid_name(manifest)?;
            }
        }
        notes.extend(argo.notes(&self.manifests));
        let hooks = self
            .manifests
            .extract_if(.., |manifest| Hook::is_one(manifest) || argo.is_hook(manifest) && !manifest.is_left_out);
        let mut hooks = hooks.map(|manifest| argo.hook(manifest)).collect::<Result<Vec<_>, _>>()?;
        hooks.retain(|hook| !hook.events.is_empty());
        hooks.sort_by_cached_key(Hook::order);
        argo.assign_waves(&mut self.manifests, &hooks)?;
        self.generate_names(bundle);
        canary::inline_workloads(&mut self.manifests);
        canary::apply_policies(&mut self.manifests, options, served)?;

        for manifest in self.manifests.iter_mut().chain(hooks.iter_mut().map(|hook| &mut hook.manifest)) {
            for (map, key, value) in &marks {
                set(&mut manifest.body, &["metadata", map, key], value.as_str());
            }
        }
        for manifest in &mut self.manifests {
            if let Some(check) = check_for(&options.health_checks, &manifest.id) {
                let check = serde_json::json!(check).to_string();
                set(&mut manifest.body, &["metadata", "annotations", keys::HEALTH_CHECK], check);
            }
        }
        let manifests = sorted_by_id(self.manifests)?;
        notes.extend(canary::idle_exclusions(&manifests, options));
        let is_idle =
            |check: &&HealthCheck| manifests.iter().all(|it| check_for(slice::from_ref(*check), &it.id).is_none());
        let idle = options.health_checks.iter().filter(is_idle);
        notes.extend(idle.map(|it| format!("healthChecks: the bundle has no {} of {}", it.kind, it.api_version)));
        // A hook that is also an object of the release must not be deleted from under it.
        let is_object = |id: &ObjectId| manifests.binary_search_by(|it| it.id.cmp(id)).is_ok();
        hooks.iter_mut().filter(|hook| is_object(&hook.manifest.id)).for_each(|hook| hook.policies.clear());
        Ok(Rendered {
            superseded: Vec::new(),
            bundle: bundle.into(),
            manifests,
            unscoped,
            hooks,
            notes,
            is_sensitive: Some(self.is_sensitive),
            generated_keys: self.generated_keys,
            secret_words: self.secret_words,
        })
    }

    /// An object is named after its content, which is all that tells it from others with the same `generateName`. So it
    /// keeps its name, and a Job does not run again, until it changes. A Secret's name must say nothing of its data.
    fn generate_names(&mut self, bundle: &str) {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for manifest in self.manifests.iter_mut().filter(|manifest| manifest.needs_name()) {
            let identity = if manifest.id.is_secret() { manifest.id.to_string() } else { manifest.body.to_string() };
            let identity = sha256_hex(identity);
            let count = counts.entry(identity.clone()).or_default();
            *count += 1;
            manifest.generate_name(&format!("{bundle}/{identity}/{count}"));
            if self.is_sensitive {
                self.secret_words.insert(manifest.id.name.rsplit(['-', '.']).next().unwrap_or_default());
            }
        }
    }

    /// Drops the hooks that no event runs, and returns a note on them. Tests get none, as with `helm install`.
    fn drop_idle_hooks(&mut self, argo: &ArgoOptions) -> Option<String> {
        let idle = self.manifests.extract_if(.., |manifest| Hook::is_idle(manifest) && !argo.is_hook(manifest));
        let unrun: BTreeSet<ObjectId> = idle.filter(|hook| !Hook::is_test(hook)).map(|hook| hook.id).collect();
        let names = some_of(&unrun, ", ");
        (!unrun.is_empty()).then(|| format!("helm.sh/hook names no known event, so these never run: {names}"))
    }
}

fn sorted_by_id(manifests: Vec<Manifest>) -> Result<Vec<Manifest>, RenderError> {
    let mut by_id = BTreeMap::new();
    for manifest in manifests {
        match by_id.entry(manifest.id.clone()) {
            Entry::Vacant(vacant) => drop(vacant.insert(manifest)),
            // Subcharts often ship the same definition, and Helm installs the first.
            Entry::Occupied(first) if first.get().body == manifest.body || manifest.chart_crd => {}
            Entry::Occupied(first) => {
                let (first, Manifest { id, origin, .. }) = (&first.get().origin, manifest);
                let message = format!("{id} is defined twice, differently: in {first} and in {origin}");
                let hint = "keep one of the two, or rename one";
                return Err(RenderError::naming(Place::of_origin(first), message, hint));
            }
        }
    }
    Ok(by_id.into_values().collect())
}

fn kinds_defined_by(manifest: &Manifest) -> impl Iterator<Item = ((String, String), Scope)> {
    let crd = &manifest.body;
    let scope = if crd.text("/spec/scope") == "Cluster" { Scope::Cluster } else { Scope::Namespaced };
    let versions = if manifest.id.is_crd() { crd.items("/spec/versions") } else { &[] };
    versions.iter().filter(|version| version["served"] == true).map(move |version| {
        let api_version = format!("{}/{}", crd.text("/spec/group"), version.text("/name"));
        ((api_version, crd.text("/spec/names/kind").into()), scope)
    })
}

fn set_namespace(manifest: &mut Manifest, scope: Scope, options: &Options) -> Result<(), RenderError> {
    let forced = !options.namespace.is_empty();
    match scope {
        Scope::Namespaced => {
            manifest.id.namespace = options.namespace_for(&manifest.id.namespace).into();
            set(&mut manifest.body, &["metadata", "namespace"], manifest.id.namespace.as_str());
        }
        Scope::Cluster if forced && !(manifest.chart_crd && manifest.id.is_crd()) => {
            return Err(RenderError::in_file(&manifest.origin, format!("{} {CLUSTER_SCOPED}", manifest.id), ""));
        }
        Scope::Cluster => {
            manifest.id.namespace.clear();
            manifest.body.remove("/metadata", "namespace");
        }
    }
    Ok(())
}

/// Refuses an invalid name in a sensitive render. It may be a Secret's whole value, of which only the words would be masked.
fn require_valid_name(manifest: &Manifest) -> Result<(), ManifestError> {
    let ObjectId { group, namespace, name, .. } = &manifest.id;
    if namespace.is_empty() || group == "rbac.authorization.k8s.io" || names::is_dns_subdomain(name) {
        return Ok(());
    }
    let problem = Problem::Invalid { field: "metadata.name", value: name.clone() };
    Err(ManifestError { origin: manifest.origin.clone(), problem })
}
