//! The pieces that several pages have.

use std::{collections::BTreeMap, time::Duration};

use bundle_model::{
    api::{ResourceRef, Time},
    explain::{Gap, Node},
    text::{roughly, spelled_out},
    view::{Address, Assessment, Filter, Health, Page, Paged},
};
use itertools::Itertools;
use maud::{Markup, html};

use crate::runtime::time;

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Note,
    Warning,
    Bad,
}

pub fn icon(name: &str) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#" (name) } {} } }
}

pub fn state(health: Health, label: &str) -> Markup {
    html! { span.state.(health.key()) { (icon(&health.key())) (label) } }
}

pub fn badge(assessment: &Assessment) -> Markup {
    state(assessment.health, assessment.label)
}

pub fn notice(tone: Tone, content: &Markup) -> Markup {
    let name = match tone {
        Tone::Good => "ready",
        Tone::Note => "note",
        Tone::Warning => "warning",
        Tone::Bad => "failed",
    };
    html! { .notice.(name) { (icon(name)) div { (content) } } }
}

/// Text from a cluster or a repository. No character in it can hide or reorder what is around it.
pub fn text(text: &str) -> Markup {
    html! { bdi { (spelled_out(text)) } }
}

/// The same, with what is between backticks as code.
pub fn prose(text: &str) -> Markup {
    let line = spelled_out(&text.lines().map(str::trim).join(" "));
    let is_balanced = line.matches('`').count().is_multiple_of(2);
    let parts = if is_balanced { line.split('`').collect() } else { vec![line.as_str()] };
    html! { bdi { @for (index, part) in parts.into_iter().enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } } }
}

/// The same, with a capital letter if it starts with a plain word. Messages are written to follow a colon.
pub fn sentence(text: &str) -> Markup {
    let is_word = text.split(' ').next().is_some_and(|word| word.bytes().all(|it| it.is_ascii_lowercase()));
    match text.split_at_checked(1).filter(|_| is_word) {
        Some((first, rest)) => prose(&format!("{}{rest}", first.to_uppercase())),
        None => prose(text),
    }
}

/// A name, linked to its page if it has one.
pub fn link(object: &ResourceRef) -> Markup {
    html! { @if let Some(page) = Page::of(object) { a href=(page) { (object.name) } } @else { (text(&object.name)) } }
}

pub fn hash(commit: &str) -> Markup {
    html! { @if !commit.is_empty() { code.hash title=(commit) { (format!("{commit:.7}")) } } }
}

/// It counts no seconds, so that a page at rest stays as it is.
pub fn ago(then: Option<Time>) -> Markup {
    let Some(then) = then else { return html! { "at an unknown time" } };
    let age = match then.until(time()) {
        age if age < Duration::from_mins(1) => "just now".into(),
        age if age < Duration::from_mins(2) => "1m ago".into(),
        age => format!("{} ago", roughly(age)),
    };
    html! { time datetime=(then.to_seconds()) title=(then.to_seconds()) { (age) } }
}

pub fn loading(what: &str) -> Markup {
    html! { .empty aria-busy="true" { p.spinner { (what) } } }
}

pub fn empty(heading: &str, next: &Markup) -> Markup {
    html! { .empty { p { strong { (heading) } } p { (next) } } }
}

pub fn heading(trail: &[(Page, &str)], name: &str, state: &Markup, actions: &Markup) -> Markup {
    html! {
        nav.trail aria-label="Breadcrumb" { @for (page, name) in trail { a href=(page) { (name) } } }
        .heading { h1 { (text(name)) } (state) .actions { (actions) } }
    }
}

/// What could not be read, each said once.
pub fn gaps(gaps: &[Gap]) -> Markup {
    html! { @for gap in gaps.iter().map(ToString::to_string).unique() { (notice(Tone::Note, &html! { "Not all is shown: " (prose(&gap)) "." })) } }
}

/// All that a node says of itself: its causes, the end of a log, and what to do. Its `next` is left out if a button does that.
pub fn findings(node: &Node, shows_next: bool) -> Markup {
    html! {
        @for cause in &node.causes { p { (sentence(cause)) } }
        @if let Some(log) = node.evidence.log.as_ref().filter(|log| !log.lines.is_empty()) {
            p.faint { "The log of " (text(&log.container)) " ends:" }
            pre.excerpt tabindex="0" { (log.lines.iter().map(|line| log_text(line)).join("\n")) }
        }
        @for note in &node.notes { p.faint { (sentence(note)) } }
        @if shows_next && !node.next.is_empty() {
            p.faint { @if node.advice.is_empty() { "Next" } @else { (sentence(&node.advice)) } ": " code { (text(&node.next)) } }
        } @else if shows_next && !node.advice.is_empty() {
            p.faint { (sentence(&node.advice)) }
        }
    }
}

/// A node's causes and warnings, above the rest of its page.
pub fn troubles(node: &Node, shows_next: bool) -> Markup {
    // A gate has a place of its own on the page.
    let is_of_gate = |cause: &String| node.gate.as_ref().is_some_and(|gate| gate.message == *cause);
    let tone = if node.state.is_failure() { Tone::Bad } else { Tone::Warning };
    html! {
        @if !node.causes.iter().all(is_of_gate) { (notice(tone, &findings(node, shows_next))) }
        @for warning in &node.warnings { (notice(Tone::Warning, &sentence(warning))) }
    }
}

/// A tab, which stack traces are full of, is shown as spaces.
pub fn log_text(line: &str) -> String {
    spelled_out(&line.replace('\t', "    "))
}

/// How many there are of each state. Each is a link that shows only those, or all again.
pub fn tiles(counts: &BTreeMap<Health, usize>, address: &Address) -> Markup {
    html! {
        nav.tiles aria-label="Filter by state" {
            @for health in Health::ALL {
                @let (count, is_chosen) = (counts.get(&health).copied().unwrap_or(0), address.filter.state == Some(health));
                @let target = address.with(|it| (it.state, it.page) = ((!is_chosen).then_some(health), 0));
                a.tile.(health.key()).none[count == 0] href=(target) aria-current=[is_chosen.then_some("true")] {
                    span.count { (count) }
                    span { (icon(&health.key())) (health) }
                }
            }
        }
    }
}

/// One input of a filter form.
pub struct Field<'a> {
    pub name: &'a str,
    pub label: &'a str,
    pub example: &'a str,
    pub value: &'a str,
    pub suggestions: Vec<&'a str>,
}

impl<'a> Field<'a> {
    pub fn search(example: &'a str, filter: &'a Filter) -> Self {
        Self { name: "q", label: "Search", example, value: &filter.search, suggestions: Vec::new() }
    }

    pub fn cluster(filter: &'a Filter, suggestions: Vec<&'a str>) -> Self {
        Self { name: "cluster", label: "Cluster", example: "Any", value: &filter.cluster, suggestions }
    }

    pub fn label(label: &'a str, example: &'a str, filter: &'a Filter) -> Self {
        Self { name: "label", label, example, value: &filter.label, suggestions: Vec::new() }
    }
}

pub fn filters(address: &Address, fields: &[Field<'_>]) -> Markup {
    html! {
        form.filters #filters role="search" action=(address.page) {
            @for Field { name, label, example, value, suggestions } in fields {
                @let list = (!suggestions.is_empty()).then(|| format!("{name}-list"));
                label.(name) {
                    (label)
                    input type="search" name=(name) value=(value) placeholder=(example) list=[&list] autocomplete="off" autocapitalize="off" spellcheck="false";
                }
                @if let Some(list) = list { datalist id=(list) { @for it in suggestions { option value=(it) {} } } }
            }
            @if let Some(state) = address.filter.state { input type="hidden" name="state" value=(state.key()); }
            noscript { button.button { "Filter" } }
        }
    }
}

pub fn no_match(address: &Address) -> Markup {
    empty("Nothing matches.", &html! { a href=(address.page) { "Clear the filters" } })
}

pub fn pager<T>(paged: &Paged<T>, what: &str, to: impl Fn(usize) -> Address) -> Markup {
    let Paged { number, range, total, .. } = paged;
    html! {
        @if range.len() < *total {
            nav.pager aria-label={ "Pages of " (what) } {
                span { (range.start + 1) "–" (range.end) " of " (total) " " (what) }
                @if *number > 1 { a.button data-key="previous" href=(to(number - 1)) { "Previous" } }
                @if range.end < *total { a.button data-key="next" href=(to(number + 1)) { "Next" } }
            }
        }
    }
}

pub fn pages<T>(paged: &Paged<T>, what: &str, address: &Address) -> Markup {
    pager(paged, what, |number| address.with(|it| it.page = number))
}
