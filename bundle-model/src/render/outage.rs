//! Rendering while an aggregated API is down.
//!
//! Such an API cannot say which kinds it has, and Helm then takes it to be absent. A chart would leave out whatever it
//! renders only for that API, and those objects would be pruned. Helm is therefore told that the API is there, with the
//! kinds that the bundle is known to use. [`RawRender::outages`] records where that may not be all.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Plan, RawRender, Rendered, chart_files,
    discovery::{listed_resource, listed_version},
};
use crate::{
    manifest::Manifest,
    object::{Kind, Lookup},
    text::some_of,
};

/// The media type of aggregated discovery, which alone says whether an API is down.
pub const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Stands for the plural of a presumed kind, so that a request for its objects is never one for real objects.
const PRESUMED: &str = "ballast-presumed-";

/// The API versions that an aggregated discovery document lists as down.
pub fn down_versions(document: &Value) -> BTreeSet<String> {
    let groups = document.items("/items").iter();
    let versions = groups.flat_map(|group| group.items("/versions").iter().map(move |version| (group, version)));
    let down = versions.filter(|(_, version)| version["freshness"] == "Stale");
    down.map(|(group, version)| format!("{}/{}", group.text("/metadata/name"), version.text("/version"))).collect()
}

/// What a bundle shows of the APIs that it uses.
pub struct ApiUse {
    /// Its chart's templates and values.
    text: String,
    deployed: BTreeSet<Kind>,
}

impl ApiUse {
    /// `values` are those that Helm is given.
    pub fn of(plan: &Plan, values: &Value) -> Self {
        let files = plan.chart.iter().flat_map(|chart| plan.files.below(chart));
        let sources = files.filter(|(name, _)| chart_files::is_source(name) && !name.starts_with("crds/"));
        let text = itertools::join(sources.map(|(_, bytes)| String::from_utf8_lossy(bytes)), "\n");
        Self { text: format!("{text}\n{values}"), deployed: plan.deployed_kinds.clone() }
    }

    /// Lists the APIs that are down in an aggregated discovery document as up. Returns those that the chart names,
    /// if it may ask for a kind that it does not spell out.
    pub fn presume_up(&self, document: &mut Value) -> BTreeSet<String> {
        let down = down_versions(document);
        for api_version in &down {
            let Some(version) = listed_version(document, api_version) else { continue };
            let resources = self.kinds_in(api_version).into_iter().map(|kind| {
                let plural = format!("{PRESUMED}{}", kind.to_lowercase());
                listed_resource(api_version, kind, &plural)
            });
            (version["freshness"], version["resources"]) = (json!("Current"), resources.collect());
        }
        let is_computed = self.text.split(".APIVersions").skip(1).any(|rest| !rest.starts_with(".Has \""));
        down.into_iter().filter(|api_version| is_computed && self.text.contains(api_version)).collect()
    }

    /// Whether the path is that of objects of a presumed kind. Helm asks for each object that it is about to install.
    /// `lookup` never gets that far, since it first asks the API itself for its kinds, and fails.
    pub fn is_presumed_at(path: &str) -> bool {
        path.starts_with("/apis/") && path.rsplit('/').nth(1).is_some_and(|plural| plural.starts_with(PRESUMED))
    }

    /// The kinds that the bundle has deployed, or that its chart asks for as `group/version/Kind`.
    fn kinds_in(&self, api_version: &str) -> BTreeSet<&str> {
        let prefix = format!("{api_version}/");
        let named =
            self.text.split(&prefix).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next());
        let deployed =
            self.deployed.iter().filter(|(version, _)| version == api_version).map(|(_, kind)| kind.as_str());
        named.filter(|kind| kind.starts_with(char::is_uppercase)).chain(deployed).collect()
    }
}

impl RawRender {
    /// Whether it has the APIService of an API version, and so may have the cure for that API.
    pub fn registers(&self, api_version: &str) -> bool {
        self.manifests.iter().any(|manifest| is_service_of(manifest, api_version))
    }
}

fn is_service_of(manifest: &Manifest, api_version: &str) -> bool {
    let served = (manifest.body.text("/spec/group"), manifest.body.text("/spec/version"));
    manifest.id.group_kind() == ("apiregistration.k8s.io", "APIService") && api_version.split_once('/') == Some(served)
}

impl Rendered {
    /// Takes over the objects that only the running version has, since the chart may have left them out because an API
    /// was down. Failing the render instead would also block a revert.
    ///
    /// The API's own APIService is not kept. Removing it ends the outage, and so is always a way out.
    pub fn keep_objects_of(&mut self, running: &Self, api_version: &str) {
        let is_lost = |it: &&Manifest| self.get(&it.id).is_none() && !is_service_of(it, api_version);
        let lost: Vec<_> = running.manifests.iter().filter(is_lost).cloned().collect();
        if lost.is_empty() {
            return;
        }
        self.notes.push(format!(
            "{api_version} was down, which may be why the chart no longer renders {}; that stays until the next render, which `ballast sync --force` asks for",
            some_of(lost.iter().map(|it| &it.id), ", ")
        ));
        self.manifests.extend(lost);
        self.manifests.sort_by(|a, b| a.id.cmp(&b.id));
        self.inherit_sensitivity(running);
    }
}
