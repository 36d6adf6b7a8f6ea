//! What `ballast diff` prints.

use std::io;

use bundle_model::{
    api::ResourceRef,
    explain::preview::{Action, Step},
    object::qualified_name,
};
use itertools::Itertools;
use serde::Serialize;

use super::dry_run::UNSEEN;
use crate::cli::{
    fields::{Side, draw_pair, draw_value},
    terminal::{BAD, FAINT, GOOD, PLAIN, Page, STRONG, WARNING},
};

/// What a push would do to one bundle. A fault that belongs to no bundle has no name.
#[derive(Clone, Default, Serialize)]
pub struct BundlePreview {
    pub repo: String,
    pub bundle: String,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

pub fn draw(page: &mut Page, previews: &[BundlePreview]) -> io::Result<()> {
    for BundlePreview { repo, bundle, steps, warnings, error } in previews {
        page.blank();
        let (kind, name) = if bundle.is_empty() { ("GitRepo ", repo) } else { ("Bundle ", bundle) };
        page.line(&[(PLAIN, kind), (STRONG, name)]);
        if let Some(error) = error {
            page.flow("  ", "    ", &[(BAD, "error: "), (PLAIN, error)]);
        }
        for warning in warnings {
            page.flow("  ", "    ", &[(WARNING, "warning: "), (PLAIN, warning)]);
        }
        steps.iter().try_for_each(|step| draw_step(page, step))?;
    }
    let summary = summary(previews);
    if !summary.is_empty() {
        page.blank();
        page.line(&[(STRONG, &format!("{summary}."))]);
    } else if previews.iter().all(|preview| preview.error.is_none()) {
        page.blank();
        page.line(&[(GOOD, "A push would change nothing.")]);
    }
    Ok(())
}

/// The steps, counted by action.
pub fn summary(previews: &[BundlePreview]) -> String {
    let (unseen, steps): (Vec<&Step>, Vec<_>) =
        previews.iter().flat_map(|it| &it.steps).partition(|step| step.message == UNSEEN);
    let actions = steps.iter().map(|step| step.action).sorted().dedup_with_count();
    let counts = actions.map(|(number, action)| format!("{number} to {}", wording(action).2));
    counts.chain((!unseen.is_empty()).then(|| format!("{} not compared", unseen.len()))).join(", ")
}

fn draw_step(page: &mut Page, step @ Step { action, object, message, .. }: &Step) -> io::Result<()> {
    let (ResourceRef { kind, namespace, name, .. }, (tone, sign, verb)) = (object, wording(*action));
    page.flow(
        "",
        "    ",
        &[(tone, &format!("{sign} {verb} ")), (STRONG, &format!("{kind} {}", qualified_name(namespace, name)))],
    );
    if !message.is_empty() {
        page.flow("    ", "      ", &[(FAINT, message)]);
    }
    draw_changes(page, step, ["    ", "      "])
}

/// Paths get the `outer` indent, and their values the `inner`.
pub fn draw_changes(
    page: &mut Page,
    Step { fields, manifest, .. }: &Step,
    [outer, inner]: [&str; 2],
) -> io::Result<()> {
    for field in fields {
        page.flow(outer, inner, &[(PLAIN, &field.path)]);
        let (before, after) = (Side { label: "- ", value: &field.live }, Side { label: "+ ", value: &field.git });
        match (field.live.is_null(), field.git.is_null()) {
            (true, _) => draw_value(page, inner, GOOD, &after)?,
            (_, true) => draw_value(page, inner, BAD, &before)?,
            _ => draw_pair(page, inner, &before, &after)?,
        }
    }
    if manifest.is_null() { Ok(()) } else { draw_value(page, outer, GOOD, &Side { label: "+ ", value: manifest }) }
}

pub fn wording(action: Action) -> (anstyle::Style, char, &'static str) {
    match action {
        Action::Create => (GOOD, '+', "create"),
        Action::Change => (WARNING, '~', "change"),
        Action::Replace => (BAD, '~', "replace"),
        Action::Prune => (BAD, '-', "prune"),
        Action::Keep => (PLAIN, '=', "leave behind"),
        Action::Retain => (WARNING, '=', "retain"),
        Action::RunHook => (WARNING, '>', "run"),
        Action::Fail => (BAD, '!', "fail"),
    }
}
