//! The stored format of a manifest's `origin`: `file[:line][, item N]...`.
//!
//! Stored renders have had this format since release d8a45e1, and are never made again for an upgrade. It is written and
//! read only here.

const ITEM: &str = ", item ";

pub(crate) fn of_document(file: &str, line: usize) -> String {
    format!("{file}:{line}")
}

/// The origin of an item of the `List` that has the origin `list`.
pub(crate) fn of_item(list: &str, index: usize) -> String {
    format!("{list}{ITEM}{index}")
}

pub(crate) struct Decoded<'a> {
    pub file: &'a str,
    /// From 1, or 0 if it has none.
    pub line: usize,
    /// The indexes in nested `List`s, from the outermost.
    pub items: Vec<usize>,
}

/// Reads from the end, since a file's name may have either separator.
pub(crate) fn decode(mut origin: &str) -> Decoded<'_> {
    let mut items = Vec::new();
    while let Some((list, index)) = split_number(origin, ITEM) {
        items.insert(0, index);
        origin = list;
    }
    let (file, line) = split_number(origin, ":").unwrap_or((origin, 0));
    Decoded { file, line, items }
}

fn split_number<'a>(text: &'a str, separator: &str) -> Option<(&'a str, usize)> {
    let (start, number) = text.rsplit_once(separator)?;
    Some((start, number.parse().ok()?))
}
