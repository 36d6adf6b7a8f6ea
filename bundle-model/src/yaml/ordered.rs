//! Documents with their keys in the order of the file, as SOPS reads them.

use granit_parser::{Event, Parser, StrInput};
use serde_json::Value;

use super::{decode, documents, parser_options, scalar, typed};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Map(Vec<(String, Self)>),
    List(Vec<Self>),
    Scalar(Value),
    /// Text that was decrypted, and need not be UTF-8.
    Bytes(Vec<u8>),
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(other, _)| other == key).map(|(_, node)| node)
    }

    /// Empty unless it is a string that was read from the file.
    pub fn text(&self) -> &str {
        if let Self::Scalar(Value::String(text)) = self { text } else { "" }
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Map(entries) => entries.iter().map(|(key, node)| (key, node.to_value())).collect(),
            Self::List(items) => items.iter().map(Self::to_value).collect(),
            Self::Scalar(value) => value.clone(),
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        }
    }
}

/// Each document that is not empty, after its first line. `None` if the file is not valid, or has an alias, which SOPS
/// never writes.
pub(crate) fn ordered_documents(bytes: &[u8]) -> Option<Vec<(usize, Node)>> {
    // This enforces the limits on depth and size.
    documents(bytes).ok()?;
    let (text, mut found) = (decode(bytes)?, Vec::new());
    let mut parser = Parser::new_from_str_with_options(&text, parser_options());
    while let Some((event, span)) = parser.next_event().transpose().ok()? {
        if event.is_node() {
            found.push((span.start.line(), node(&mut parser, &event)?));
        }
    }
    found.retain(|(_, node)| *node != Node::Scalar(Value::Null));
    Some(found)
}

fn node<'a>(parser: &mut Parser<'a, StrInput<'a>>, event: &Event<'a>) -> Option<Node> {
    if let Some((text, style)) = event.scalar() {
        // Unlike kubectl, SOPS takes `yes`, `on` and their like for text.
        return Some(Node::Scalar(match typed(text, style, event.tag()).ok()? {
            Value::Bool(_) if text.to_lowercase().parse::<bool>().is_err() => text.into(),
            value => value,
        }));
    }
    event.alias_id().is_none().then_some(())?;
    let mut children = Vec::new();
    while let Some((inner, _)) = parser.next_event().transpose().ok()?.filter(|(inner, _)| inner.is_node()) {
        children.push(node(parser, &inner)?);
    }
    if matches!(event, Event::SequenceStart { .. }) {
        return Some(Node::List(children));
    }
    let (mut children, mut entries) = (children.into_iter(), Vec::new());
    while let Some((key, value)) = children.next().zip(children.next()) {
        entries.push((scalar::key(key.to_value()).ok()?, value));
    }
    Some(Node::Map(entries))
}
