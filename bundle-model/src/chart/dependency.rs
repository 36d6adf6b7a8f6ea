//! The dependencies that a chart declares and does not carry in `charts/`.

use serde_json::Value;

use super::{MANIFEST, RemoteChart, SourceError};
use crate::{content::Files, object::Lookup, path, version, yaml};

pub(crate) struct Dependency {
    pub name: String,
    /// Where it belongs, as a path of the given files.
    pub destination: String,
    pub origin: Result<Origin, SourceError>,
}

pub(crate) enum Origin {
    /// From the folder of the chart that depends on it.
    Folder(String),
    Remote(RemoteChart),
}

/// A file that cannot be read declares nothing here. Helm reports it when it renders.
pub(crate) fn missing_dependencies(files: &Files, chart: &str) -> Vec<Dependency> {
    let listed = |names: [&str; 2]| -> Vec<Value> {
        let documents = names.into_iter().map(|name| document(files, &path::join(chart, name)));
        documents.flat_map(|document| document.items("/dependencies").to_vec()).collect()
    };
    let locked = listed(["Chart.lock", "requirements.lock"]);
    let declared = listed([MANIFEST, "requirements.yaml"]);
    let wanted = declared.iter().enumerate().filter_map(|(index, dependency)| {
        let (name, repository) = (dependency.text("/name"), dependency.text("/repository"));
        if repository.is_empty() || is_carried(files, chart, name) {
            return None;
        }
        let range = dependency["version"].as_str().map_or_else(|| dependency["version"].to_string(), Into::into);
        let range = if dependency["version"].is_null() { "" } else { &range };
        let pinned = locked.iter().filter(|lock| lock.text("/name") == name).map(|lock| lock.text("/version"));
        let version = pinned.into_iter().find(|pin| version::satisfies(pin, range) != Some(false)).unwrap_or(range);
        let origin = match repository.strip_prefix("file://") {
            Some(folder) => Ok(Origin::Folder(folder.into())),
            None => RemoteChart::in_repository(repository, name, version).map(Origin::Remote),
        };
        // Helm tells dependencies apart by what their own Chart.yaml says, not by their folder.
        let destination = path::join(chart, &format!("charts/dependency-{index}"));
        Some(Dependency { name: name.into(), destination, origin })
    });
    wanted.collect()
}

/// The version in a chart's Chart.yaml.
pub fn version_of(chart: &Files) -> String {
    let version = &document(chart, MANIFEST)["version"];
    crate::text::clip(&version.as_str().map_or_else(|| version.to_string(), Into::into), 128)
}

fn is_carried(files: &Files, chart: &str, name: &str) -> bool {
    let charts = path::join(chart, "charts");
    files.below(&charts).any(|(file, _)| match file.split_once('/') {
        Some((_, MANIFEST)) => document(files, &path::join(&charts, file)).text("/name") == name,
        Some(_) => false,
        None => {
            let version = file.strip_prefix(name).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".tgz"));
            version.is_some_and(version::is_exact)
        }
    })
}

fn document(files: &Files, name: &str) -> Value {
    let documents = yaml::documents(files.get(name).unwrap_or_default()).unwrap_or_default();
    documents.into_iter().next().map(|document| document.value).unwrap_or_default()
}
