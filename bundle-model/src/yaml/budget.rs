//! The memory that parsed documents may take. A limit on their text is not enough: `{a: 1},` is seven
//! bytes there, and a hundred times that once it is read.

use serde_json::Value;

use super::{
    aliases::AliasBudget,
    error::{MAX_BYTES, MAX_DEPTH, Problem, YamlError},
};

pub(super) const NODE: usize = size_of::<Value>();
/// The least that a mapping allocates: one node of a B-tree, with slots for eleven entries.
pub(super) const MAPPING: usize = 640;

/// How many bytes are left.
#[derive(Clone, Copy)]
pub(crate) struct MemoryBudget {
    total: usize,
    pub(super) aliases: AliasBudget,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self { total: MAX_BYTES, aliases: AliasBudget::default() }
    }
}

impl MemoryBudget {
    pub(super) fn take(&mut self, bytes: usize) -> Result<(), Problem> {
        self.total.checked_sub(bytes).map(|left| self.total = left).ok_or(Problem::TooLarge)
    }

    /// Charges for a copy of a value at this depth in a document.
    pub(crate) fn reserve_copy(&mut self, value: &Value, depth: usize) -> Result<(), Problem> {
        if depth + height(value) > MAX_DEPTH {
            return Err(Problem::TooDeep);
        }
        self.take(whole_size(value))
    }

    /// Estimates what is left after parsing this JSON, without parsing it. The error has the line where it runs out.
    pub(super) fn after_json(mut self, text: &str) -> Result<Self, YamlError> {
        let (mut line, mut is_quoted, mut is_escaped) = (1, false, false);
        for byte in text.bytes() {
            let bytes = match byte {
                b'{' if !is_quoted => MAPPING,
                b',' | b':' | b'[' if !is_quoted => NODE,
                _ => 1,
            };
            self.take(bytes).map_err(|problem| YamlError { line, problem })?;
            line += usize::from(byte == b'\n');
            is_quoted ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
        }
        Ok(self)
    }
}

/// The memory of a value without its children.
pub(super) fn own_size(value: &Value) -> usize {
    own_content(value) + if value.as_object().is_some_and(|map| !map.is_empty()) { MAPPING } else { 0 }
}

fn own_content(value: &Value) -> usize {
    NODE + value.as_str().map_or(0, str::len)
}

pub(crate) fn whole_size(value: &Value) -> usize {
    total(value, own_size)
}

/// The size without the unused slots of its mappings, for a value that is passed on and not kept.
pub(crate) fn content_size(value: &Value) -> usize {
    total(value, own_content)
}

fn total(value: &Value, own: fn(&Value) -> usize) -> usize {
    own(value)
        + match value {
            Value::Array(items) => items.iter().map(|item| total(item, own)).sum(),
            Value::Object(map) => map.iter().map(|(key, value)| NODE + key.len() + total(value, own)).sum(),
            _ => 0,
        }
}

/// How deeply a value nests.
pub(crate) fn height(value: &Value) -> usize {
    let tallest = match value {
        Value::Array(items) => items.iter().map(height).max(),
        Value::Object(map) => map.values().map(height).max(),
        _ => return 0,
    };
    1 + tallest.unwrap_or(0)
}
