//! Fills in the values that depend on the Cluster.

use std::{collections::BTreeMap, fmt};

use kube_core::ResourceExt;
use serde_json::{Map, Value, json};

use super::template::{Evaluator, TemplateError};
use crate::{
    api::{Cluster, HelmOptions},
    cause::{Cause, Place, Reason},
    object::Lookup,
    yaml::{self, Segment},
};

const LABEL_PREFIX: &str = "global.fleet.clusterLabels.";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}", self.cause())]
pub struct ExpandError {
    /// The path of the value in fleet.yaml.
    field: Vec<Segment>,
    problem: TemplateError,
    /// The text refers to the Cluster, so it is surely a template and not a password that happens to contain `${`.
    reads_cluster: bool,
}

impl ExpandError {
    pub fn cause(&self) -> Cause {
        self.described_as(&self.problem)
    }

    fn described_as(&self, problem: impl fmt::Display) -> Cause {
        let place = Place { field: self.field.clone(), ..Place::new(Place::OPTIONS_FILE, 0) };
        Cause::new(Reason::RenderFailed, format!("{}: {problem}", yaml::dotted(&self.field))).in_place(place)
    }

    /// The message for a status. It has no text from a value, except the key that a template lacks in the Cluster.
    pub fn redacted(&self) -> String {
        const ESCAPE: &str = "if this is no template, write ${`${`} for ${, or set helm.disablePreProcess";
        let cause = match &self.problem {
            TemplateError::MissingKey(_) if self.reads_cluster => return self.to_string(),
            TemplateError::MissingKey(_) => format!("it reads a key that does not exist; {ESCAPE}"),
            TemplateError::UnknownVariable(_) => format!("a variable is not defined; {ESCAPE}"),
            TemplateError::UnknownFunction(_) => format!("a function is not supported; {ESCAPE}"),
            TemplateError::Failed(_) => "the template called fail".into(),
            TemplateError::Syntax(_)
            | TemplateError::Arguments(_)
            | TemplateError::TooLarge
            | TemplateError::NotYaml => return self.to_string(),
        };
        self.described_as(format!("{cause}. `ballast validate` shows more")).to_string()
    }

    /// Whether another Cluster might have the label or value that this one lacks.
    pub fn lacks_a_key(&self) -> bool {
        matches!(self.problem, TemplateError::MissingKey(_))
    }
}

/// Leaves the values for one cluster in `values`, and nothing in `template_values`.
pub fn expand(helm: &mut HelmOptions, cluster: &Cluster) -> Result<(), ExpandError> {
    let labels = visible(cluster.labels(), &["fleet.cattle.io/", "management.cattle.io/"]);
    substitute_labels(&mut helm.values, &labels);
    if helm.disable_pre_process {
        return Ok(());
    }
    let context = json!({
        "ClusterName": cluster.name_any(),
        "ClusterNamespace": cluster.namespace().unwrap_or_default(),
        "ClusterLabels": labels,
        "ClusterAnnotations": visible(cluster.annotations(), &[]),
        "ClusterValues": cluster.spec.template_values,
    });
    let path = vec![Segment::Key("values".into())];
    let mut expansion = Expansion { evaluator: Evaluator::new(&context), path, reads_cluster: false };
    let outcome = expansion.map(std::mem::take(&mut helm.values)).and_then(|values| {
        helm.values = values;
        std::mem::take(&mut helm.template_values).into_iter().try_for_each(|(key, template)| {
            expansion.path = vec![Segment::Key("templateValues".into()), Segment::Key(key.clone())];
            helm.values.insert(key, one_value(&expansion.render(&template)?)?);
            Ok(())
        })
    });
    outcome.map_err(|problem| ExpandError {
        field: [vec![Segment::Key("helm".into())], expansion.path].concat(),
        problem,
        reads_cluster: expansion.reads_cluster,
    })
}

/// The labels or annotations that templates see. Bookkeeping keys are hidden, so that their changes deploy nothing.
fn visible<'a>(map: &'a BTreeMap<String, String>, exempt_prefixes: &[&str]) -> BTreeMap<&'a str, &'a str> {
    let is_hidden = |key: &str| {
        key.starts_with("kubectl.kubernetes.io/") || key.starts_with("ballast.dev/") || key.contains("cattle.io/")
    };
    let pairs = map.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    pairs.filter(|(key, _)| exempt_prefixes.iter().any(|prefix| key.starts_with(prefix)) || !is_hidden(key)).collect()
}

/// Only the values of mappings are replaced, not the items of lists.
fn substitute_labels(values: &mut Map<String, Value>, labels: &BTreeMap<&str, &str>) {
    for value in values.values_mut() {
        match value {
            Value::String(text) => {
                if let Some(label) = text.strip_prefix(LABEL_PREFIX) {
                    *text = labels.get(label).copied().unwrap_or_default().into();
                }
            }
            Value::Object(inner) => substitute_labels(inner, labels),
            Value::Array(items) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(|inner| substitute_labels(inner, labels));
            }
            _ => {}
        }
    }
}

/// Fleet writes all values out as YAML, runs that as one template and parses the result. Taking each
/// string on its own gives the same values, and keeps a label's text from adding keys of its own.
struct Expansion<'a> {
    evaluator: Evaluator<'a>,
    /// Where the expansion is; after a failure, where it failed.
    path: Vec<Segment>,
    /// Whether the last template refers to the Cluster.
    reads_cluster: bool,
}

impl Expansion<'_> {
    fn render(&mut self, template: &str) -> Result<String, TemplateError> {
        self.reads_cluster = template.contains(".Cluster");
        self.evaluator.render(template)
    }

    fn map(&mut self, values: Map<String, Value>) -> Result<Map<String, Value>, TemplateError> {
        let entry = |(key, value): (String, Value)| {
            let value = self.within(Segment::Key(key.clone()), value)?;
            Ok((self.render(&key)?, value))
        };
        values.into_iter().map(entry).collect()
    }

    fn within(&mut self, segment: Segment, value: Value) -> Result<Value, TemplateError> {
        let lead = if matches!(segment, Segment::Index(_)) { "- " } else { "v: " };
        self.path.push(segment);
        let expanded = match value {
            Value::Object(map) => self.map(map)?.into(),
            Value::Array(items) => {
                let items = items.into_iter().enumerate();
                items.map(|(index, item)| self.within(Segment::Index(index), item)).collect::<Result<_, _>>()?
            }
            Value::String(template) if template.contains("${") => {
                let text = self.render(&template)?;
                if needs_quotes(&template) { text.into() } else { only_entry(one_value(&format!("{lead}{text}"))?)? }
            }
            other => other,
        };
        self.path.pop();
        Ok(expanded)
    }
}

/// Whether YAML must quote this text. What a template gives between quotes stays a string.
fn needs_quotes(text: &str) -> bool {
    text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || text.ends_with([' ', ':'])
        || text.contains(char::is_control)
        || text.contains(": ")
        || text.contains(" #")
}

fn one_value(text: &str) -> Result<Value, TemplateError> {
    let mut documents = yaml::documents(text.as_bytes()).map_err(|_| TemplateError::NotYaml)?;
    let last = documents.pop().map(|document| document.value).unwrap_or_default();
    if documents.is_empty() { Ok(last) } else { Err(TemplateError::NotYaml) }
}

fn only_entry(mut collection: Value) -> Result<Value, TemplateError> {
    match &mut collection {
        Value::Array(items) if items.len() == 1 => items.pop(),
        Value::Object(map) if map.len() == 1 => collection.remove("", "v"),
        _ => None,
    }
    .ok_or(TemplateError::NotYaml)
}
