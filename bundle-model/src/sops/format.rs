//! Reads the formats that SOPS writes, and writes each again without encryption.

use std::fmt::Write;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{DecryptError, metadata::Metadata, value::START};
use crate::{
    path,
    yaml::{self, Node, to_yaml_safe_json},
};

const SECTION: &str = "sops";
const DOTENV_PREFIX: &str = "sops_";
/// How many recipients of a dotenv file are read.
const MAX_LIST: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Yaml,
    Json,
    Dotenv,
    /// JSON whose `data` is the whole file.
    Binary,
}

pub(super) struct Document {
    /// Where it starts, from 1.
    pub line: usize,
    /// Without the `sops` section.
    pub content: Node,
    /// `None` if it is not encrypted, as a document that was added to the file by hand.
    pub metadata: Option<Metadata>,
}

/// `None` if no document of the file is encrypted. As in Flux, its content tells the format, whatever its name.
pub(super) fn parse(name: &str, bytes: &[u8]) -> Option<(Format, Vec<Document>)> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if !text.contains(START) {
        return None;
    }
    if let Some(document) = parse_dotenv(&text) {
        return Some((Format::Dotenv, vec![document]));
    }
    let documents = yaml::ordered_documents(bytes)?.into_iter().map(|(line, mut content)| {
        let metadata = content.get(SECTION).and_then(|section| Metadata::of(section.to_value()));
        if let (Some(_), Node::Map(entries)) = (&metadata, &mut content) {
            entries.retain(|(key, _)| key != SECTION);
        }
        Document { line, content, metadata }
    });
    let documents = documents.collect_vec();
    let format = match &documents[..] {
        [Document { content: Node::Map(entries), .. }] if text.trim_start().starts_with('{') => {
            let is_opaque = matches!(&entries[..], [(key, Node::Scalar(Value::String(_)))] if key == "data");
            if is_opaque && !path::has_extension(name, &["json"]) { Format::Binary } else { Format::Json }
        }
        _ => Format::Yaml,
    };
    documents.iter().any(|it| it.metadata.is_some()).then_some((format, documents))
}

fn parse_dotenv(text: &str) -> Option<Document> {
    let (mut entries, mut section) = (Vec::new(), Value::Null);
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
        let (key, value) = line.split_once('=').map(|(key, value)| (key, value.replace("\\n", "\n")))?;
        match key.strip_prefix(DOTENV_PREFIX) {
            Some(flattened) => *unflatten(&mut section, flattened)? = value.into(),
            None => entries.push((key.to_owned(), Node::Scalar(value.into()))),
        }
    }
    Some(Document { line: 1, content: Node::Map(entries), metadata: Some(Metadata::of(section)?) })
}

/// The place that a key such as `age__list_0__map_enc` stands for.
fn unflatten<'a>(section: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    key.split("__").take(8).try_fold(section, |parent, part| {
        let Some(index) = part.strip_prefix("list_") else {
            let map = or_else(parent, json!({})).as_object_mut()?;
            return Some(map.entry(part.trim_start_matches("map_")).or_insert(Value::Null));
        };
        let index = index.parse::<usize>().ok().filter(|index| *index < MAX_LIST)?;
        let items = or_else(parent, json!([])).as_array_mut()?;
        items.resize(items.len().max(index + 1), Value::Null);
        items.get_mut(index)
    })
}

fn or_else(value: &mut Value, empty: Value) -> &mut Value {
    if value.is_null() {
        *value = empty;
    }
    value
}

/// Each YAML document starts on the line where it did, so that an error names a line of the file in Git.
pub(super) fn write(format: Format, documents: &[Document]) -> Result<Vec<u8>, DecryptError> {
    let (mut text, mut lines) = (String::new(), 0);
    for Document { line, content, .. } in documents {
        match (format, content) {
            (Format::Binary, _) => return Ok(content.get("data").map(bytes_of).unwrap_or_default()),
            (Format::Dotenv, Node::Map(entries)) => {
                for (key, value) in entries {
                    let value = String::from_utf8(bytes_of(value)).map_err(|_| DecryptError::NotText(key.clone()))?;
                    text.extend([key, "=", &value.replace('\n', "\\n"), "\n"]);
                }
            }
            (Format::Json, _) => text = flow("", content)? + "\n",
            _ => {
                let start = text.len();
                text.extend((start > 0).then_some("---\n"));
                text.extend((lines + usize::from(start > 0) + 1..*line).map(|_| "\n"));
                block(&mut text, 0, "", content)?;
                lines += text[start..].matches('\n').count();
            }
        }
    }
    Ok(text.into())
}

fn bytes_of(node: &Node) -> Vec<u8> {
    match node {
        Node::Bytes(bytes) => bytes.clone(),
        Node::Scalar(Value::String(text)) => text.clone().into(),
        other => other.to_value().to_string().into(),
    }
}

/// Every string is quoted as in JSON, so that no YAML parser can take it for anything else.
fn block(text: &mut String, depth: usize, key: &str, node: &Node) -> Result<(), DecryptError> {
    let children = match node {
        Node::Map(entries) => {
            entries.iter().map(|(key, child)| (format!("{}:", yaml_key(key)), &**key, child)).collect()
        }
        Node::List(items) => items.iter().map(|child| ("-".into(), key, child)).collect(),
        _ => Vec::<(String, &str, &Node)>::new(),
    };
    // Writing to a String cannot fail.
    if children.is_empty() {
        let _ = writeln!(text, "{}{}", if depth > 0 { " " } else { "" }, flow(key, node)?);
    } else if depth > 0 {
        text.push('\n');
    }
    for (lead, key, child) in children {
        let _ = write!(text, "{}{lead}", "  ".repeat(depth));
        block(text, depth + 1, key, child)?;
    }
    Ok(())
}

/// SOPS keeps a merge key as it is, and the parser that reads the result merges it.
fn yaml_key(key: &str) -> String {
    if key == "<<" { key.into() } else { to_yaml_safe_json(&key.into()) }
}

/// `key` is the nearest one around the node.
fn flow(key: &str, node: &Node) -> Result<String, DecryptError> {
    Ok(match node {
        Node::Map(entries) => {
            let entry = |(key, child): &(String, Node)| {
                Ok(format!("{}: {}", to_yaml_safe_json(&json!(key)), flow(key, child)?))
            };
            format!("{{{}}}", entries.iter().map(entry).collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        Node::List(items) => {
            format!("[{}]", items.iter().map(|item| flow(key, item)).collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        Node::Scalar(value) => to_yaml_safe_json(value),
        // In a chart's `templates/`, Helm would take two braces of a password for the start of a template.
        Node::Bytes(bytes) => {
            let text = std::str::from_utf8(bytes).map_err(|_| DecryptError::NotText(key.into()))?;
            to_yaml_safe_json(&text.into()).replace("{{", "{\\u007b")
        }
    })
}
