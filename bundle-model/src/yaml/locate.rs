//! Finds the line of a field, for error messages.

use std::collections::BTreeSet;

use granit_parser::{Event, Parser};
use serde::{Deserialize, Serialize};

/// One part of a field path: a key of a mapping, or an index of a sequence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Segment {
    Key(String),
    Index(usize),
}

/// A path as people write it: `targets[0].name`.
pub fn dotted(path: &[Segment]) -> String {
    let parts = path.iter().map(|segment| match segment {
        Segment::Key(key) => format!(".{key}"),
        Segment::Index(index) => format!("[{index}]"),
    });
    parts.collect::<String>().trim_start_matches('.').to_owned()
}

/// The line of the deepest segment of `path` that is written out in the file's first document, or 0 if none is.
pub fn line_of(bytes: &[u8], path: &[Segment]) -> usize {
    let text = super::decode(bytes).unwrap_or_default();
    let mut events = events_of(&text).peekable();
    let mut line = 0;
    for segment in path {
        match (segment, events.next()) {
            (Segment::Key(wanted), Some((Event::MappingStart { .. }, _))) => loop {
                let Some((key, key_line)) = events.next().filter(|(event, _)| event.is_node()) else { return line };
                if key.scalar().is_some_and(|(text, _)| text == wanted) {
                    line = key_line;
                    break;
                }
                skip_node(&mut events);
            },
            (Segment::Index(index), Some((Event::SequenceStart { .. }, _))) => {
                (0..*index).for_each(|_| skip_node(&mut events));
                line = events.peek().map_or(line, |(_, item_line)| *item_line);
            }
            _ => break,
        }
    }
    line
}

fn skip_node<'a>(events: &mut impl Iterator<Item = (Event<'a>, usize)>) {
    let mut depth = 0;
    for (event, _) in events {
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => depth += 1,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => depth -= 1,
            _ => {}
        }
        if depth <= 0 {
            return;
        }
    }
}

/// Each key that the file's outermost mapping has a second time, with that line.
pub fn repeated_keys(bytes: &[u8]) -> Vec<(String, usize)> {
    let text = super::decode(bytes).unwrap_or_default();
    let mut events = events_of(&text).skip(1);
    let (mut seen, mut repeated) = (BTreeSet::new(), Vec::new());
    while let Some((key, line)) = events.next().and_then(|(event, line)| Some((event.scalar()?.0.to_owned(), line))) {
        repeated.extend((!seen.insert(key.clone()) && key != "<<").then_some((key, line)));
        skip_node(&mut events);
    }
    repeated
}

/// From the first node on, each with its line.
pub(super) fn events_of(text: &str) -> impl Iterator<Item = (Event<'_>, usize)> {
    let events = Parser::new_from_str_with_options(text, super::parser_options()).map_while(Result::ok);
    events.map(|(event, span)| (event, span.start.line())).skip_while(|(event, _)| !event.is_node())
}
