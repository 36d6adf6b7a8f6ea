//! Adds up what anchors and aliases would copy, without copying it. A bomb then costs no memory.

use std::collections::BTreeMap;

use granit_parser::{Event, Parser};

use super::{
    budget::{MAPPING, NODE},
    error::{Problem, YamlError},
    parser_options,
};

/// What they may copy, however short the text.
const BASE_BYTES: usize = 2 << 20;
/// What each byte of text adds to that. A parsed value takes up to a hundred times its text.
const BYTES_PER_BYTE: usize = 1000;
/// The most that they may copy in one file, however long.
const MAX_BYTES: usize = 64 << 20;

/// How many bytes of memory aliases may still copy, in files that are held together.
#[derive(Clone, Copy)]
pub(super) struct AliasBudget(usize);

impl Default for AliasBudget {
    fn default() -> Self {
        Self(BASE_BYTES)
    }
}

/// A node that has been read, or a collection as far as it has been.
struct Measured {
    anchor: Option<usize>,
    bytes: usize,
}

impl AliasBudget {
    /// Charges for one file. It stops at a fault in the syntax, which is the reader's to report.
    pub fn take(&mut self, text: &str) -> Result<(), YamlError> {
        self.0 = self.0.saturating_add(text.len().saturating_mul(BYTES_PER_BYTE)).min(MAX_BYTES);
        if !text.contains('&') {
            return Ok(());
        }
        let mebibytes = self.0 >> 20;
        let (mut anchors, mut open) = (BTreeMap::<usize, usize>::new(), Vec::<Measured>::new());
        let mut parser = Parser::new_from_str_with_options(text, parser_options());
        while let Some(Ok((event, span))) = parser.next_event() {
            let measured = |bytes| Measured { anchor: event.anchor_id(), bytes };
            let node = match (&event, event.scalar(), event.alias_id()) {
                (_, Some((scalar, _)), _) => measured(NODE + scalar.len()),
                (_, _, Some(alias)) => measured(anchors.get(&alias).copied().unwrap_or_default()),
                (Event::SequenceStart { .. } | Event::MappingStart { .. }, ..) => {
                    let is_mapping = matches!(event, Event::MappingStart { .. });
                    open.push(measured(NODE + if is_mapping { MAPPING } else { 0 }));
                    continue;
                }
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, ..) => {
                    let Some(collection) = open.pop() else { break };
                    collection
                }
                _ => continue,
            };
            if node.anchor.is_some() || event.alias_id().is_some() {
                let exhausted = YamlError { line: span.start.line(), problem: Problem::TooManyAliases { mebibytes } };
                self.0 = self.0.checked_sub(node.bytes).ok_or(exhausted)?;
            }
            anchors.extend(node.anchor.map(|anchor| (anchor, node.bytes)));
            if let Some(parent) = open.last_mut() {
                parent.bytes += node.bytes;
            }
        }
        Ok(())
    }
}
