//! The pages, as HTML. `maud` escapes whatever is put into one, and nothing here turns that off.

mod bundle;
mod fleet;
mod layout;
mod lists;
pub mod parts;
mod plot;
mod release;
mod rollout;
mod source;

use bundle_model::{
    explain::LeaseState,
    view::{Address, Page},
};
use http::StatusCode;
use maud::{Markup, html};

pub use self::layout::{Frame, document};
use self::parts::{Tone, ago, notice, sentence};
use super::{feed::Feed, viewer::Viewer};

/// What one page has of its own.
pub struct View {
    pub status: StatusCode,
    pub title: String,
    pub body: Markup,
}

impl View {
    fn new(title: &str, body: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), body }
    }

    pub fn full_title(&self) -> String {
        format!("{} · Ballast", self.title)
    }
}

pub async fn draw(viewer: &Viewer, address: &Address) -> View {
    let read = async {
        let feed = viewer.feed().await?;
        Ok::<_, String>((feed.trees().await.map_err(|error| error.to_string())?, feed))
    };
    let (trees, feed) = match read.await {
        Ok(read) => read,
        Err(cause) => return unreadable(&cause),
    };
    let page = async {
        match &address.page {
            Page::Overview => lists::overview(&feed, &trees, address),
            Page::Sources => lists::sources(&feed, &trees, address),
            Page::Source(kind, name) => source::draw(&trees, *kind, name, address),
            Page::Bundle(name, tab) => Box::pin(bundle::draw(&feed, &trees, name, *tab, address)).await,
            Page::Rollouts => lists::rollouts(&feed, &trees, address).await,
            Page::Rollout(name) => Box::pin(rollout::draw(&feed, &trees, name)).await,
            Page::Fleet => fleet::draw(&feed, &trees, address),
        }
    };
    let (view, staleness) = tokio::join!(page, staleness(&feed));
    View { body: html! { #staleness role="status" { (staleness) } #content { (view.body) } }, ..view }
}

/// Why what the page shows may be out of date. It is empty if nothing suggests that.
async fn staleness(feed: &Feed) -> Markup {
    if let Some(cause) = feed.failure() {
        let text = html! { strong { "The cluster cannot be read. " } "This is what was last seen, and it will follow again by itself. " (sentence(&cause)) };
        return notice(Tone::Bad, &text);
    }
    let (agent, namespace) = (feed.agent().await, &feed.caller.agent_namespace);
    let look = html! { "See " code { "kubectl get pods -n " (namespace) } "." };
    match agent.lease {
        LeaseState::Held => html! {},
        LeaseState::Lapsed => notice(
            Tone::Bad,
            &html! { strong { "The agent has gone silent, " } "or the connection to the cluster has. It last reported " (ago(agent.renew_time)) ", so this may be out of date. " (look) },
        ),
        LeaseState::Released => notice(
            Tone::Bad,
            &html! { strong { "The agent is not running. " } "No change is being deployed, and this may be out of date. It last reported " (ago(agent.renew_time)) ". " (look) },
        ),
        LeaseState::Missing => notice(
            Tone::Bad,
            &html! { strong { "No agent has run in " (namespace) ". " } "Run " code { "ballast install" } ", or give " code { "--agent-namespace" } "." },
        ),
        LeaseState::Unknown => notice(
            Tone::Warning,
            &html! { "It is not known whether the agent is running. That takes the right to watch the Lease " code { (namespace) "/ballast" } "." },
        ),
    }
}

/// A page with only a heading, and what to do next.
pub fn message(heading: &str, next: &Markup) -> View {
    View::new(heading, html! { section.sheet { h1 id="sheet-title" { (heading) } div { (next) } } })
}

pub fn loading() -> View {
    View::new("Loading", parts::loading("Reading the cluster. The page fills in by itself."))
}

fn unreadable(cause: &str) -> View {
    let next = html! { @for line in cause.lines() { p { (sentence(line)) } } p.faint { "This page keeps trying." } };
    let View { title, body, .. } = message("The cluster cannot be read", &next);
    View { status: StatusCode::BAD_GATEWAY, title, body: html! { #unreadable { (body) } } }
}

/// The same for what does not exist and for what the viewer may not see, so that one cannot be told from the other.
fn absent(kind: &str, name: &bundle_model::view::Name) -> View {
    let next = html! {
        p { "It may have been removed, or you may have no role in the namespace " (name.namespace) ". If it appears, this page will show it." }
        a.button href="/" { "Go to the overview" }
    };
    View { status: StatusCode::NOT_FOUND, ..message(&format!("No {kind} named {} is to be seen", name.name), &next) }
}
