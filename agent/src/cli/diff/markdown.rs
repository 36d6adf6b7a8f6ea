//! `ballast diff -o markdown`: a comment for a pull request. All text from the repository is set as code, so that it can
//! neither mention anyone nor add markup.

use std::io;

use bundle_model::{
    explain::preview::{Action, Step},
    text::clip,
};
use itertools::Itertools;

use super::report::{BundlePreview, draw_changes, summary, wording};
use crate::cli::terminal::Page;

/// In bytes. Bitbucket's limit of 32,768 characters is the lowest of the Git hosts'.
const MAX_COMMENT: usize = 32_000;
/// Kept free in each section, for the headings of later ones and for saying what is left out.
const RESERVE: usize = 400;
const MAX_SPAN: usize = 500;

pub fn comment(previews: &[BundlePreview]) -> io::Result<String> {
    let steps = |actions: &[Action]| {
        let all = previews.iter().flat_map(|preview| preview.steps.iter().map(move |step| (preview, step)));
        actions.iter().flat_map(|action| all.clone().filter(move |(_, step)| step.action == *action)).collect_vec()
    };
    let bullets = |actions| steps(actions).into_iter().map(|(preview, step)| bullet(preview, step)).collect_vec();
    let remark = |preview: &BundlePreview, text: &String| format!("- {}: {}\n", code(name_of(preview)), code(text));
    let errors = previews.iter().flat_map(|it| it.error.iter().map(|error| remark(it, error))).collect_vec();
    let headline = match (summary(previews), errors.is_empty()) {
        (counts, true) if counts.is_empty() => "nothing would change".into(),
        (counts, true) => counts,
        (counts, false) => format!("this would not deploy in full; {counts}").trim_end_matches("; ").into(),
    };

    let mut text = format!("### Ballast: {headline}\n");
    add_section(&mut text, "Deletions", &bullets(&[Action::Prune, Action::Replace, Action::Retain, Action::Keep]));
    add_section(&mut text, "Errors", &[errors, bullets(&[Action::Fail])].concat());
    add_section(&mut text, "Changes", &bullets(&[Action::Change, Action::Create, Action::RunHook]));
    add_section(
        &mut text,
        "Warnings",
        &previews.iter().flat_map(|it| it.warnings.iter().map(|text| remark(it, text))).collect_vec(),
    );
    let detailed = steps(&[Action::Replace, Action::Change, Action::Create]).into_iter().map(|(_, step)| step);
    let details: Vec<String> =
        detailed.filter(|it| !it.fields.is_empty() || !it.manifest.is_null()).map(details).try_collect()?;
    add_section(&mut text, "Details", &details);
    Ok(text)
}

/// Adds the items that fit, and says how many do not.
fn add_section(text: &mut String, heading: &str, items: &[String]) {
    if items.is_empty() {
        return;
    }
    text.extend(["\n#### ", heading, "\n\n"]);
    let mut left_out = 0;
    for item in items {
        if text.len() + item.len() + RESERVE <= MAX_COMMENT { text.push_str(item) } else { left_out += 1 }
    }
    if left_out > 0 {
        text.extend(["\n", &left_out.to_string(), " more not shown.\n"]);
    }
}

fn name_of(preview: &BundlePreview) -> &str {
    if preview.bundle.is_empty() { &preview.repo } else { &preview.bundle }
}

fn bullet(preview: &BundlePreview, Step { action, object, message, .. }: &Step) -> String {
    let why = if message.is_empty() { String::new() } else { format!(": {}", code(message)) };
    format!("- **{}** {} in {}{why}\n", wording(*action).2, code(&object.title()), code(name_of(preview)))
}

fn details(step: &Step) -> io::Result<String> {
    let body = Page::plain(|page| draw_changes(page, step, ["", ""]))?;
    let fence = backticks(&body, 3);
    Ok(format!("{}\n\n{fence}diff\n{body}{fence}\n\n", code(&step.object.title())))
}

fn code(text: &str) -> String {
    let text = clip(text, MAX_SPAN);
    let (fence, space) = (backticks(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{space}{text}{space}{fence}")
}

/// More than stand in a row anywhere in the text.
fn backticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}
