//! A Bundle's values. They may be secret, so they are stored as its files are, and not in the Bundle.

use std::{collections::BTreeMap, mem};

use serde_json::{Map, Value};

use crate::{
    api::{BundleSpec, Options},
    content::{ContentError, Files},
};

const VALUES: &str = "values.json";
/// Present only if there are any `templateValues`.
const TEMPLATES: &str = "templates.json";

/// Each list has the bundle's own, then those of each target in order.
#[derive(Debug)]
pub struct StoredValues {
    values: Vec<Map<String, Value>>,
    templates: Vec<BTreeMap<String, String>>,
}

impl StoredValues {
    /// Takes `values` and `templateValues` out of the options. Returns their archive, if there are any.
    pub fn extract<'a>(options: impl Iterator<Item = &'a mut Options>) -> Option<Vec<u8>> {
        let taken = options.map(|it| (mem::take(&mut it.helm.values), mem::take(&mut it.helm.template_values)));
        let (values, templates): (Vec<_>, Vec<_>) = taken.unzip();
        let has_templates = templates.iter().any(|templates| !templates.is_empty());
        let mut files = Files::default();
        files.insert(VALUES.into(), serde_json::to_vec(&values).ok()?).ok()?;
        if has_templates {
            files.insert(TEMPLATES.into(), serde_json::to_vec(&templates).ok()?).ok()?;
        }
        (has_templates || values.iter().any(|values| !values.is_empty())).then(|| files.to_archive())
    }

    pub fn from_archive(archive: &[u8]) -> Result<Self, ContentError> {
        let files = Files::from_archive(archive)?;
        let values = serde_json::from_slice(files.get(VALUES).unwrap_or_default());
        let templates = serde_json::from_slice(files.get(TEMPLATES).unwrap_or(b"[]"));
        values.and_then(|values| Ok(Self { values, templates: templates? })).map_err(|_| ContentError::Format)
    }

    pub fn restore(&self, spec: &mut BundleSpec) {
        let targets = spec.targets.iter_mut().map(|target| &mut target.options);
        for (index, options) in [&mut spec.options].into_iter().chain(targets).enumerate() {
            if let Some(values) = self.values.get(index) {
                options.helm.values.clone_from(values);
            }
            if let Some(templates) = self.templates.get(index) {
                options.helm.template_values.clone_from(templates);
            }
        }
    }
}
