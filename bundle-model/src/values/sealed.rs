//! A Bundle's values. They may be secret, so they are stored as its files are, and not in the Bundle.

use serde_json::{Map, Value};

use crate::{
    api::BundleSpec,
    content::{ContentError, Files},
    source::FleetYaml,
};

const FILE: &str = "values.json";

/// The bundle's own, then those of each target in order.
#[derive(Debug)]
pub struct SealedValues(Vec<Map<String, Value>>);

impl SealedValues {
    /// Takes the values out of the options. Returns their archive, if there are any.
    pub fn seal(config: &mut FleetYaml) -> Option<Vec<u8>> {
        let targets =
            config.targets.iter_mut().chain(&mut config.target_customizations).map(|target| &mut target.options);
        let all: Vec<_> = [&mut config.options]
            .into_iter()
            .chain(targets)
            .map(|options| std::mem::take(&mut options.helm.values))
            .collect();
        let mut files = Files::default();
        files.insert(FILE.into(), serde_json::to_vec(&all).ok()?).ok()?;
        all.iter().any(|values| !values.is_empty()).then(|| files.to_archive())
    }

    pub fn from_archive(archive: &[u8]) -> Result<Self, ContentError> {
        let files = Files::from_archive(archive)?;
        serde_json::from_slice(files.get(FILE).unwrap_or_default()).map(Self).map_err(|_| ContentError::Format)
    }

    pub fn restore(&self, spec: &mut BundleSpec) {
        let targets = spec.targets.iter_mut().map(|target| &mut target.options);
        for (options, values) in [&mut spec.options].into_iter().chain(targets).zip(&self.0) {
            options.helm.values.clone_from(values);
        }
    }
}
