//! The keys and items of a file with their lines, to find where a field of a rendered object was written.

use granit_parser::Event;
use itertools::Itertools;
use serde_json::Value;

use super::{
    error::MAX_DEPTH,
    locate::{Segment, events_of},
    scalar,
};

/// Stands for a template's action, which may give any text. It is a private-use character.
const ACTION: char = '\u{e000}';

/// One node of a document. Unlike a value, it keeps repeated keys, as the branches of a template have them.
#[derive(Debug, Default)]
pub struct Outline {
    /// That of its key, if it has one.
    pub line: usize,
    /// Of a scalar. It is empty for an alias.
    text: String,
    children: Vec<(Segment, Outline)>,
}

/// How much of a path is written in a document. The better of two is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trace {
    /// How many segments were found.
    pub depth: usize,
    /// False if the whole path is there, with another value than the object has.
    pub agrees: bool,
    /// Whether each item is at the index that it has in the object.
    is_in_place: bool,
    pub line: usize,
}

impl Outline {
    /// The documents of a file, as far as it can be parsed.
    pub fn of(text: &str) -> Vec<Self> {
        let (mut events, mut documents) = (events_of(text), Vec::new());
        while let Some((event, line)) = events.next() {
            documents.extend(event.is_node().then(|| Self::read(&event, line, &mut events, 0)));
        }
        documents
    }

    /// The same for a Helm template, with all of its branches. A document that cannot be parsed does not hide the next.
    pub fn of_template(template: &str) -> Vec<Self> {
        let (mut documents, mut section, mut offset) = (Vec::new(), String::new(), 0);
        for (index, line) in mark_actions(template).lines().chain(["---"]).enumerate() {
            if line.starts_with("---") {
                for mut document in Self::of(&std::mem::take(&mut section)) {
                    document.shift(offset);
                    documents.push(document);
                }
                offset = index + 1;
            } else {
                section.extend([without_block_actions(line), "\n"]);
            }
        }
        documents
    }

    fn read<'a>(
        event: &Event<'a>,
        line: usize,
        events: &mut impl Iterator<Item = (Event<'a>, usize)>,
        depth: usize,
    ) -> Self {
        let text = event.scalar().map(|(text, _)| text.to_owned()).unwrap_or_default();
        let mut node = Self { line, text, children: Vec::new() };
        let is_mapping = matches!(event, Event::MappingStart { .. });
        if depth > MAX_DEPTH || !is_mapping && !matches!(event, Event::SequenceStart { .. }) {
            return node;
        }
        while let Some((event, line)) = events.next().filter(|(event, _)| event.is_node()) {
            let first = Self::read(&event, line, events, depth + 1);
            if !is_mapping {
                node.children.push((Segment::Index(node.children.len()), first));
            } else if let Some((event, _)) = events.next().filter(|(event, _)| event.is_node()) {
                node.children.push((Segment::Key(first.text), Self::read(&event, line, events, depth + 1)));
            }
        }
        node
    }

    fn shift(&mut self, lines: usize) {
        self.line += lines;
        for (_, child) in &mut self.children {
            child.shift(lines);
        }
    }

    /// The values of a key.
    pub fn get<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Self> {
        let is_it = move |segment: &Segment| matches!(segment, Segment::Key(own) if own == key);
        self.children.iter().filter(move |(segment, _)| is_it(segment)).map(|(_, child)| child)
    }

    /// The objects of a document: itself, or the items of a `List`.
    pub fn objects(&self) -> Vec<&Self> {
        if !self.get("kind").any(|kind| kind.text.ends_with("List")) || self.get("items").next().is_none() {
            return vec![self];
        }
        self.get("items").flat_map(|items| &items.children).flat_map(|(_, item)| item.objects()).collect()
    }

    pub fn is(&self, text: &str) -> bool {
        self.text == text
    }

    /// Whether this scalar is `text`, or is left to a template's action.
    pub fn may_stand_for(&self, text: &str) -> bool {
        self.is(text) || self.is_open()
    }

    fn is_open(&self) -> bool {
        self.children.is_empty() && (matches!(&*self.text, "" | "~") || self.text.contains(ACTION))
    }

    /// Whether a template's actions, or a kustomization's prefix and suffix, may have made `text` of this scalar.
    pub fn may_become(&self, text: &str) -> bool {
        self.is("~") || self.text.split(ACTION).all(|part| text.contains(part))
    }

    /// Follows the path of a field of `value`. Patches and templates move the items of a list, so each is tried.
    pub fn trace(&self, path: &[Segment], value: &Value) -> Trace {
        let here = Trace { depth: 0, agrees: true, is_in_place: true, line: self.line };
        let Some((segment, rest)) = path.split_first() else {
            return Trace { agrees: self.agrees_with(value), ..here };
        };
        let inner = match segment {
            Segment::Key(key) => &value[key],
            Segment::Index(index) => &value[*index],
        };
        let may_be_it = |(own, child): &&(Segment, Self)| match (own, segment, inner["name"].as_str()) {
            (Segment::Index(_), Segment::Index(_), Some(name)) => {
                child.get("name").next().is_none() || child.get("name").any(|own| own.may_become(name))
            }
            (Segment::Index(_), Segment::Index(_), None) => true,
            _ => own == segment,
        };
        let traces = self.children.iter().filter(may_be_it).map(|(own, child)| {
            let trace = child.trace(rest, inner);
            Trace { depth: trace.depth + 1, is_in_place: trace.is_in_place && own == segment, ..trace }
        });
        traces.max().unwrap_or(here)
    }

    fn agrees_with(&self, value: &Value) -> bool {
        match value {
            _ if self.is_open() => true,
            Value::Object(_) | Value::Array(_) => self.text.is_empty(),
            Value::String(text) => *text == self.text,
            _ => scalar::plain(&self.text)
                .is_ok_and(|own| own == *value || own.is_number() && own.as_f64() == value.as_f64()),
        }
    }
}

/// Replaces each `{{ … }}` with one character. Every line keeps its number.
fn mark_actions(template: &str) -> String {
    let (mut marked, mut rest) = (String::new(), template);
    while let Some((before, opened)) = rest.split_once("{{") {
        // A comment may hold whole actions.
        let is_comment = opened.trim_start_matches(['-', ' ']).starts_with("/*");
        let skipped = if is_comment { opened.find("*/").unwrap_or(0) } else { 0 };
        let Some(end) = opened[skipped..].find("}}").map(|end| skipped + end) else { break };
        marked.push_str(before);
        marked.push(ACTION);
        marked.push_str(&opened[..end].matches('\n').join(""));
        rest = &opened[end + "}}".len()..];
    }
    marked + rest
}

/// Drops the actions that are a whole line or a whole value, since lines that are indented further may follow them.
fn without_block_actions(line: &str) -> &str {
    let kept = line.trim_end_matches([ACTION, ' ', '\t']);
    let opens_a_block = line[kept.len()..].starts_with(' ') && (kept.ends_with(':') || kept.trim_start() == "-");
    if kept.is_empty() || opens_a_block { kept } else { line }
}
