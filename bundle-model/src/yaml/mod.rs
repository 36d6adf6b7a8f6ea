//! Reads YAML and JSON as kubectl does.
//!
//! Serde's YAML crates follow YAML 1.2 and so read `yes` or `0644` differently from every Go tool in
//! the ecosystem. Values are therefore built here from parser events. Errors never quote the input,
//! which may be a Secret.

mod aliases;
mod budget;
mod error;
mod locate;
mod ordered;
mod outline;
mod scalar;

use std::{borrow::Cow, collections::BTreeMap};

use error::MAX_DEPTH;
pub use error::{Problem, YamlError};
use granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, StrInput, Tag};
pub use locate::{Segment, dotted, line_of, repeated_keys};
use serde_json::{Map, Value};

pub(crate) use self::{
    budget::{MemoryBudget, content_size, height, whole_size},
    ordered::{Node, ordered_documents},
    outline::{Outline, Trace},
};

#[derive(Debug, PartialEq)]
pub struct Document {
    /// Where its content starts, from 1.
    pub line: usize,
    pub value: Value,
}

/// Every document of a file that is not empty.
pub fn documents(bytes: &[u8]) -> Result<Vec<Document>, YamlError> {
    documents_within(bytes, &mut MemoryBudget::default())
}

/// The same, for one of several files that are held together.
pub(crate) fn documents_within(bytes: &[u8], budget: &mut MemoryBudget) -> Result<Vec<Document>, YamlError> {
    let text = decode(bytes).ok_or_else(|| YamlError { line: first_bad_line(bytes), problem: Problem::Encoding })?;
    if text.trim_start().starts_with('{') {
        let left = budget.after_json(&text)?;
        if let Some(documents) = json_stream(&text) {
            *budget = left;
            return Ok(documents);
        }
    }
    budget.aliases.take(&text)?;
    let parser = Parser::new_from_str_with_options(&text, parser_options());
    Reader { parser, line: 1, anchors: BTreeMap::new(), budget }.documents()
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark.
fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// The text as UTF-8, if it is UTF-16. Helm and kustomize do not read that everywhere.
pub(crate) fn from_utf16(bytes: &[u8]) -> Option<Vec<u8>> {
    let is_wide = encoding_rs::Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != encoding_rs::UTF_8);
    is_wide.then(|| Some(decode(bytes)?.into_owned().into_bytes()))?
}

fn first_bad_line(bytes: &[u8]) -> usize {
    bytes.utf8_chunks().next().map_or(1, |chunk| chunk.valid().split('\n').count())
}

fn parser_options() -> Options {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.block_scalar_eof_without_line_feed = true;
    options.block_scalar_indent_at_least_one = true;
    options
}

/// kubectl also reads JSON objects one after another, which is not YAML.
fn json_stream(text: &str) -> Option<Vec<Document>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut documents = Vec::new();
    let (mut line, mut counted) = (1, 0);
    loop {
        let rest = text[stream.byte_offset()..].trim_start();
        if rest.is_empty() {
            return Some(documents);
        }
        let start = text.len() - rest.len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let value = rest.starts_with('{').then(|| stream.next())??.ok()?;
        documents.push(Document { line, value: Some(value).filter(|value| height(value) <= MAX_DEPTH)? });
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: BTreeMap<usize, Value>,
    budget: &'a mut MemoryBudget,
}

impl<'a> Reader<'a> {
    fn documents(mut self) -> Result<Vec<Document>, YamlError> {
        let mut documents = Vec::new();
        while let Some(event) = self.next()? {
            if event.is_node() {
                let line = self.line;
                let value = self.node(&event, 0)?;
                if !value.is_null() {
                    documents.push(Document { line, value });
                }
            }
        }
        Ok(documents)
    }

    fn next(&mut self) -> Result<Option<Event<'a>>, YamlError> {
        let syntax = |error: ScanError| YamlError { line: error.marker().line(), problem: problem_of(&error) };
        let Some((event, span)) = self.parser.next_event().transpose().map_err(syntax)? else { return Ok(None) };
        self.line = span.start.line();
        Ok(Some(event))
    }

    /// The next entry of the open collection, or `None` at its end.
    fn next_node(&mut self) -> Result<Option<Event<'a>>, YamlError> {
        Ok(self.next()?.filter(Event::is_node))
    }

    fn fail(&self, problem: Problem) -> YamlError {
        YamlError { line: self.line, problem }
    }

    fn node(&mut self, event: &Event<'a>, depth: usize) -> Result<Value, YamlError> {
        if depth > MAX_DEPTH {
            return Err(self.fail(Problem::TooDeep));
        }
        if let Some(anchor) = event.alias_id() {
            let value = self.anchors.get(&anchor).cloned().ok_or_else(|| self.fail(Problem::Cycle))?;
            self.charge(&value, depth)?;
            return Ok(value);
        }
        let value = match (event, event.scalar()) {
            (_, Some((text, style))) => typed(text, style, event.tag()).map_err(|problem| self.fail(problem))?,
            (Event::SequenceStart { .. }, _) => self.sequence(depth + 1)?,
            _ => self.mapping(depth + 1)?,
        };
        self.budget.take(budget::own_size(&value)).map_err(|problem| self.fail(problem))?;
        if let Some(anchor) = event.anchor_id() {
            self.charge(&value, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn charge(&mut self, copy: &Value, depth: usize) -> Result<(), YamlError> {
        self.budget.reserve_copy(copy, depth).map_err(|problem| self.fail(problem))
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, YamlError> {
        let mut items = Vec::new();
        while let Some(event) = self.next_node()? {
            items.push(self.node(&event, depth)?);
        }
        items.shrink_to_fit();
        Ok(Value::Array(items))
    }

    /// Later keys win, and a merge counts as being written where it stands.
    fn mapping(&mut self, depth: usize) -> Result<Value, YamlError> {
        let mut map = Map::new();
        while let Some(key_event) = self.next_node()? {
            let key = scalar::key(self.node(&key_event, depth)?).map_err(|problem| self.fail(problem))?;
            let Some(value_event) = self.next_node()? else { break };
            let value = self.node(&value_event, depth)?;
            if !matches!(key_event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))) {
                map.insert(key, value);
                continue;
            }
            let sources = if let Value::Array(sources) = value { sources } else { vec![value] };
            for source in sources.into_iter().rev() {
                let Value::Object(source) = source else { return Err(self.fail(Problem::Merge)) };
                map.extend(source);
            }
        }
        Ok(Value::Object(map))
    }
}

/// The parser's description, up to the first input that it quotes.
fn problem_of(error: &ScanError) -> Problem {
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return Problem::TooDeep;
    }
    Problem::Syntax(error.info().split(['`', '"']).next().unwrap_or_default().trim_end_matches([' ', ':']).to_owned())
}

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, Problem> {
    match tag {
        Some(tag) => scalar::tagged(&tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default(), text),
        None if matches!(style, ScalarStyle::Plain { .. }) => scalar::plain(text),
        None => Ok(text.into()),
    }
}

/// JSON that means the same to a YAML parser, which is what reads the body of an apply. JSON lets
/// a string hold characters that YAML refuses or takes for line breaks.
pub fn to_yaml_safe_json(value: &Value) -> String {
    let is_unsafe =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let json = value.to_string();
    if !json.contains(is_unsafe) {
        return json;
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}
