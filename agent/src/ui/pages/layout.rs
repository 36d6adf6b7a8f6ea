//! What surrounds every page.

use bundle_model::view::Page;
use maud::{DOCTYPE, Markup, html};

use super::View;
use crate::ui::{App, viewer::Viewer};

/// Each state has a shape of its own, so that none is told by colour alone.
const ICONS: [(&str, &str); 7] = [
    ("failed", "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4m0-4.4l-4.4 4.4"),
    ("not-ready", "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M8 4.5V8l2.5 1.5"),
    ("drifted", "M2.5 6h11M2.5 10h11M10.5 2.5l-5 11"),
    ("waiting", "M5.5 3v10M10.5 3v10"),
    ("ready", "M2.5 8.5l3.5 3.5l7.5-8"),
    ("warning", "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1"),
    ("note", "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M8 7.5V11M8 5v.1"),
];

pub struct Frame<'a> {
    /// `None` for a page that does not follow the cluster.
    page: Option<&'a Page>,
    /// Someone who has signed in.
    user: Option<&'a str>,
    /// The API server, for the holder of the link, who may have several open.
    server: String,
}

impl<'a> Frame<'a> {
    pub(in crate::ui) fn new(app: &App, viewer: &'a Viewer, page: Option<&'a Page>) -> Self {
        let server = app.cluster.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
        Self { page, user: viewer.user.as_ref().map(|user| user.name.as_str()), server }
    }

    fn section(&self) -> Option<Page> {
        Some(match self.page? {
            Page::Overview | Page::Bundle(..) => Page::Overview,
            Page::Sources | Page::Source(..) => Page::Sources,
            Page::Rollouts | Page::Rollout(_) => Page::Rollouts,
            Page::Fleet => Page::Fleet,
        })
    }
}

/// With no frame, it is for someone who has no login.
pub fn document(frame: Option<&Frame<'_>>, view: &View) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (view.full_title()) }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                @if frame.is_some_and(|it| it.page.is_some()) { script type="module" src="/assets/app.js" {} }
            }
            body {
                svg.sprite aria-hidden="true" { @for (id, path) in ICONS { symbol id=(id) viewBox="0 0 16 16" { path d=(path) {} } } }
                a.skip href="#main" { "Skip to the content" }
                header.bar {
                    a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "Ballast" }
                    @if let Some(frame) = frame { (navigation(frame)) }
                }
                @if let Some(frame) = frame.filter(|it| it.page.is_some()) { (connection(frame)) }
                main #main tabindex="-1" { (view.body) }
                dialog #dialog aria-labelledby="sheet-title" {}
            }
        }
    }
}

fn navigation(frame: &Frame<'_>) -> Markup {
    let sections = [
        (Page::Overview, "Overview"),
        (Page::Sources, "Repositories"),
        (Page::Rollouts, "Rollouts"),
        (Page::Fleet, "Fleet"),
    ];
    html! {
        nav aria-label="Sections" {
            @for (page, name) in sections { a href=(page) aria-current=[(frame.section().as_ref() == Some(&page)).then_some("page")] { (name) } }
        }
        .who {
            span.live { "Live" }
            @if let Some(user) = frame.user {
                bdi { (user) }
                form method="post" action="/auth/sign-out" { button.link { "Sign out" } }
            } @else {
                span title="The API server" { (frame.server) }
            }
        }
    }
}

/// The script shows the one that its stream calls for.
fn connection(frame: &Frame<'_>) -> Markup {
    html! {
        #connection role="alert" {
            p data-when="lost" { strong { "The connection is lost. " } "This page is out of date, and keeps trying to reach Ballast." }
            p data-when="slow" { strong { "The cluster is slow to answer. " } "This page may be out of date." }
            p data-when="busy" { strong { "This page is not live, " } "since too many are open. It will follow again once some are closed." }
            p data-when="signed-out" {
                strong { "Your login has ended, " } "so this page is out of date. "
                @if frame.user.is_some() { a href="" { "Sign in again" } } @else { "Open the link that " code { "ballast ui" } " printed." }
            }
            noscript { p { "Without JavaScript this page does not follow the cluster. " a href="" { "Load it again" } } }
        }
    }
}
