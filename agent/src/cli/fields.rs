//! Draws the values of fields, for `drift` and `diff`.

use std::{io, time::Duration};

use anstyle::Style;
use bundle_model::explain::Author;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::terminal::{BAD, FAINT, GOOD, Page, age, to_yaml};

/// Past this the diff is still right, though it may be longer than it need be.
const DIFF_TIME: Duration = Duration::from_secs(1);
const CONTEXT_LINES: usize = 2;

/// One of two values that are compared, and what starts its lines.
pub struct Side<'a> {
    pub label: &'a str,
    pub value: &'a Value,
}

/// Of texts with several lines, only those that differ are drawn.
pub fn draw_pair(page: &mut Page, indent: &str, from: &Side<'_>, to: &Side<'_>) -> io::Result<()> {
    let texts = from.value.as_str().zip(to.value.as_str());
    let texts = texts.filter(|(old, new)| old != new && (old.contains('\n') || new.contains('\n')));
    let Some((old, new)) = texts else {
        draw_value(page, indent, BAD, from)?;
        return draw_value(page, indent, GOOD, to);
    };
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        page.exact(indent, FAINT, &format!("@ line {}", hunk.first().map_or(0, |first| first.old_range().start) + 1));
        for line in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let (style, label) = match line.tag() {
                ChangeTag::Delete => (BAD, from.label.into()),
                ChangeTag::Insert => (GOOD, to.label.into()),
                ChangeTag::Equal => (FAINT, " ".repeat(to.label.len())),
            };
            page.exact(indent, style, &format!("{label}{line}"));
        }
    }
    Ok(())
}

pub fn draw_value(page: &mut Page, indent: &str, style: Style, Side { label, value }: &Side<'_>) -> io::Result<()> {
    let text = match value {
        Value::Null => "(not set)".into(),
        Value::Object(_) | Value::Array(_) => to_yaml(value)?,
        Value::String(text) if text.contains('\n') => text.clone(),
        scalar => scalar.to_string(),
    };
    let is_sign = label.trim().len() == 1;
    for (index, line) in text.lines().enumerate() {
        let start = if index == 0 || is_sign { (*label).into() } else { " ".repeat(label.len()) };
        page.exact(indent, style, &format!("{start}{line}"));
    }
    Ok(())
}

pub fn describe(Author { manager, time }: &Author) -> String {
    age(time).map_or_else(
        || format!("{manager}, at a time that Kubernetes did not record"),
        |age| format!("{manager}, {age} ago ({time})"),
    )
}
