//! A HelmOp, as a source of one bundle.
//!
//! Its spec becomes the one file of a commit: a fleet.yaml that names the chart at the version that was found. From
//! there on it is scanned, stored and deployed as a bundle from Git is.

use itertools::Itertools;
use serde_json::json;

use super::{FleetYaml, ScannedBundle, Scope, Subject, locate::OPTIONS_FILES};
use crate::{
    api::{BundleSpec, BundleTarget, ClusterMatch, HelmOpSpec, HelmOptions},
    chart::{self, ChartSource, RemoteChart},
    content::Files,
    digest::sha256_hex,
    oci,
    remote::{Reference, Remote, SpecError, without_login},
    version, yaml,
};

pub(super) fn subject(name: &str, spec: &HelmOpSpec) -> Result<Subject, SpecError> {
    let HelmOpSpec { options, labels, rollout_strategy, depends_on, targets, target_restrictions, .. } = spec.clone();
    let (chart, force_sync_generation) =
        (chart_of(&options.helm).ok_or(SpecError::NoChart)?, options.force_sync_generation);
    let range = options.helm.version.trim().to_owned();
    if !range.is_empty() && version::satisfies("1.0.0", &range).is_none() {
        return Err(SpecError::BadVersion(range));
    }
    let clusters = ClusterMatch { cluster_group: "default".into(), ..ClusterMatch::default() };
    let default_group = BundleTarget { name: "default".into(), clusters, ..BundleTarget::default() };
    let config = FleetYaml {
        name: name.into(),
        labels,
        depends_on,
        targets: if targets.is_empty() { vec![default_group] } else { targets },
        target_customization_mode: spec.target_customization_mode,
        override_targets: Some(target_restrictions),
        rollout_strategy,
        options,
        ..FleetYaml::default()
    };
    config
        .validate()
        .map_err(|(place, cause)| SpecError::BadOption(format!("{}: {cause}", yaml::dotted(&place[..1]))))?;
    if config.placed_options().any(|(_, options)| !options.helm.values_files.is_empty()) {
        return Err(SpecError::BadOption("helm.valuesFiles needs a repository; use values or valuesFrom".into()));
    }
    let has_login = |helm: &HelmOptions| [&helm.repo, &helm.chart].iter().any(|url| without_login(url) != **url);
    if config.placed_options().any(|(_, options)| has_login(&options.helm)) {
        return Err(SpecError::LoginInUrl);
    }
    let remote =
        Remote { url: chart.to_string(), host: Some(chart.server()), login: None, reference: Reference::Range(range) };
    Ok(Subject {
        remote,
        scope: Scope { repo_name: name.into(), force_sync_generation, ..Scope::default() },
        chart: Some(config),
    })
}

/// `None` unless it is in a Helm repository, in a registry, or an archive at a URL.
pub fn chart_of(helm: &HelmOptions) -> Option<RemoteChart> {
    match ChartSource::of(helm).ok()? {
        ChartSource::Remote(chart) if !matches!(chart, RemoteChart::Git { .. }) => Some(chart),
        _ => None,
    }
}

/// Its targets choose the clusters, and customize them too.
pub(super) fn bundle_spec(spec: &HelmOpSpec, found: &ScannedBundle) -> BundleSpec {
    let mut config = found.config.clone();
    // An earlier version must not bring back an account that has been taken away.
    if found.rollback.is_some() {
        config.options.service_account.clone_from(&spec.options.service_account);
        for target in &mut config.targets {
            let present = spec.targets.iter().find(|it| it.clusters == target.clusters);
            target.options.service_account = present.map(|it| it.options.service_account.clone()).unwrap_or_default();
        }
    }
    BundleSpec {
        options: config.options,
        contents_id: found.contents_id.clone(),
        values_hash: found.values_id.clone(),
        resources: Vec::new(),
        paused: spec.paused,
        rollout_strategy: config.rollout_strategy,
        depends_on: config.depends_on,
        targets: config.targets,
        target_restrictions: config.override_targets.unwrap_or_default(),
        target_customization_mode: config.target_customization_mode,
    }
}

/// A HelmOp's options, at the version of a chart that has been downloaded for them.
pub struct ChartCommit {
    /// It changes whenever the bundle does.
    pub commit: String,
    pub version: String,
    pub files: Files,
    /// How those files name the chart.
    pub chart: Option<RemoteChart>,
}

impl FleetYaml {
    /// The chart to download: what the options name, or one `version` of that.
    pub fn chart_at(&self, version: Option<&str>) -> Option<RemoteChart> {
        chart_of(&self.at_version(version).options.helm)
    }

    /// Stands for all that decides which versions of the chart may be taken.
    pub fn range_digest(&self) -> String {
        let HelmOptions { repo, chart, version, .. } = &self.options.helm;
        format!("{:.16}", sha256_hex(json!([repo, chart, version, self.options.force_sync_generation]).to_string()))
    }

    pub fn commit_with(&self, chart: &Files) -> ChartCommit {
        let version = chart::version_of(chart);
        let pinned = self.at_version(Some(&version));
        let (text, named) = (json!(pinned).to_string(), chart_of(&pinned.options.helm));
        // Such a chart may change and keep its version.
        let content = named.as_ref().is_some_and(RemoteChart::floats).then(|| sha256_hex(chart.to_archive()));
        let commit = format!("{:.40}", sha256_hex([&text].into_iter().chain(&content).join("\n")));
        ChartCommit { commit, version, files: Files::one(OPTIONS_FILES[0], text.into()), chart: named }
    }

    /// A URL that ends in a tag or names an archive takes no version.
    fn at_version(&self, version: Option<&str>) -> Self {
        let takes_version = match chart_of(&self.options.helm) {
            Some(RemoteChart::Archive { .. }) | None => false,
            Some(chart) => oci::Repository::parse(chart.url()).is_none_or(|(_, in_url)| in_url.is_none()),
        };
        let mut pinned = self.clone();
        if let Some(version) = version.filter(|_| takes_version) {
            let range = std::mem::replace(&mut pinned.options.helm.version, version.into());
            // Another chart has versions of its own.
            let of_targets = pinned.targets.iter_mut().map(|target| &mut target.options.helm);
            let is_other = |helm: &&mut HelmOptions| {
                !["", &self.options.helm.chart].contains(&helm.chart.as_str()) || helm.repo.starts_with(oci::SCHEME)
            };
            for helm in of_targets.filter(is_other).filter(|helm| helm.version.is_empty()) {
                helm.version = if range.is_empty() { "*".into() } else { range.clone() };
            }
        }
        pinned
    }
}
