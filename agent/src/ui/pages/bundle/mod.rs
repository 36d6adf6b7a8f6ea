//! A bundle, in one of its clusters.

mod clusters;
mod drift;
mod events;
mod logs;
mod objects;
mod retained;

use std::rc::Rc;

use bundle_model::{
    api::{BundleDeployment, GateReason},
    explain::{Commands, Node, State},
    view::{Address, Assessment, Filter, Name, Page, Tab, bundles_of},
};
use maud::{Markup, html};

use super::{
    View, absent, lists,
    parts::{Tone, badge, empty, hash, heading, link, notice, sentence, text, troubles},
    release::{self, Subject},
};
use crate::ui::{
    action::{Action, Kind, Verb},
    feed::{Feed, Trees},
};

/// The bundle in the cluster that the page is about.
#[derive(Clone, Copy)]
struct Placed<'a> {
    feed: &'a Feed,
    trees: &'a Rc<Trees>,
    address: &'a Address,
    name: &'a Name,
    /// Its Cluster node.
    node: &'a Node,
    deployment: &'a BundleDeployment,
    commands: Commands<'a>,
}

pub async fn draw(feed: &Feed, trees: &Rc<Trees>, name: &Name, tab: Tab, address: &Address) -> View {
    let Some((node, source)) = bundles_of(&trees.roots).find(|(it, _)| Name::of(&it.object) == *name) else {
        return lists::removed_bundle(&trees.roots, name).unwrap_or_else(|| absent("bundle", name));
    };
    let (resources, wanted) = (trees.resources(), &address.filter.cluster);
    let subject = Subject {
        node,
        source: source.and_then(|it| resources.source(it.source_kind()?, &name.namespace, &it.object.name)),
        bundle: resources.bundle(&name.namespace, &name.name),
    };
    let clusters = node.children.iter().filter(|it| wanted.is_empty() || it.object.name == *wanted);
    let placed = clusters.min_by_key(|it| Assessment::of(it).health).and_then(|node| {
        let deployment = resources.deployment(node)?;
        Some(Placed { feed, trees, address, name, node, deployment, commands: resources.commands(deployment) })
    });
    let content = match (tab, placed) {
        (Tab::Clusters, _) => clusters::draw(subject, address),
        (_, None) if wanted.is_empty() => empty(
            "It is deployed to no cluster that you can see.",
            &html! { "Check that its targets match a Cluster." },
        ),
        (_, None) => empty(
            "It is not deployed to that cluster.",
            &html! { a href=(Page::Bundle(name.clone(), Tab::Clusters)) { "See its clusters" } },
        ),
        (Tab::Objects, Some(placed)) => objects::draw(placed).await,
        (Tab::Events, Some(placed)) => events::draw(placed).await,
        (Tab::Logs, Some(placed)) => logs::draw(placed).await,
        (Tab::Drift, Some(placed)) => drift::draw(placed).await,
        (Tab::Retained, Some(placed)) => retained::draw(placed),
    };
    let trail = [(Page::Overview, "Overview")]
        .into_iter()
        .chain(source.and_then(|it| Some((Page::of(&it.object)?, it.object.name.as_str()))));
    let buttons = html! { @if let Some(placed) = placed.filter(Placed::has_drifted) { (placed.repair().button()) } (subject.buttons(&resources)) };
    let body = html! {
        (heading(&trail.collect::<Vec<_>>(), &name.name, &badge(&Assessment::of(node)), &buttons))
        (facts(subject, placed.filter(|_| tab != Tab::Clusters)))
        #troubles {
            @if let Some(source) = source.filter(|it| it.state == State::Stalled) {
                (notice(Tone::Bad, &html! { "Its repository " (link(&source.object)) " is stalled, so this may not be what Git has now. " @for cause in &source.causes { (sentence(cause)) } }))
            }
            (troubles(node, false))
        }
        (gates(subject, source))
        (tabs(name, tab, node, placed, wanted))
        #tab { (content) }
    };
    View::new(&name.name, body)
}

impl Placed<'_> {
    fn has_drifted(&self) -> bool {
        self.node.drifted() > 0
    }

    fn repair(&self) -> Action {
        let cluster = Some(self.deployment.cluster_id());
        Action { cluster, ..Action::new(Verb::Repair, Kind::Bundle, self.name, &self.deployment.spec.deployment_id) }
    }

    /// For what only the cluster that has the objects can say.
    fn elsewhere(&self, what: &str, command: &str) -> Markup {
        let next = html! { "A hub holds no credential for it. Run " code { (self.commands.about_objects(command)) } ", or " code { "ballast ui" } " there." };
        empty(&format!("Its {what} are in the cluster {}.", self.node.object.name), &next)
    }
}

fn facts(subject: Subject<'_>, placed: Option<Placed<'_>>) -> Markup {
    let (node, history) = (subject.node, subject.source.and_then(|it| it.status()).map_or(&[][..], |it| &it.history));
    html! {
        dl.facts {
            div { dt { "Namespace" } dd { (text(&node.object.namespace)) } }
            @if !node.commit.is_empty() {
                div {
                    dt { "Last commit that changed it" }
                    dd { (hash(&node.commit)) @if let Some(past) = history.iter().find(|it| it.commit == node.commit) { " " (text(&past.version)) (text(&past.subject)) } }
                }
            }
            @if let Some(placed) = placed {
                div {
                    dt { "Cluster" }
                    dd {
                        (text(&placed.node.object.name))
                        @if node.children.len() > 1 {
                            " " (badge(&Assessment::of(placed.node))) " "
                            a href=(Page::Bundle(placed.name.clone(), Tab::Clusters)) { "one of " (node.children.len()) }
                        }
                    }
                }
            }
        }
    }
}

fn gates(subject: Subject<'_>, source: Option<&Node>) -> Markup {
    let holds = subject.source.and_then(|it| it.status()).into_iter().flat_map(|status| &status.holds);
    let holds: Vec<_> = holds.filter(|it| it.bundle.is_empty() || it.bundle == subject.node.object.name).collect();
    html! {
        ul.cards #gates {
            @for hold in &holds { (release::hold(hold, &html! { @if let Some(source) = source.filter(|_| hold.bundle.is_empty() && !hold.all) { "Its repository " (link(&source.object)) ": " } })) }
            @if let Some(bundle) = subject.bundle {
                @for gate in subject.node.gates(Some(bundle)).iter().filter(|it| holds.is_empty() || it.reason != GateReason::Paused) {
                    (release::gate(gate, bundle, &html! {}))
                }
            }
        }
    }
}

fn tabs(name: &Name, current: Tab, bundle: &Node, placed: Option<Placed<'_>>, cluster: &str) -> Markup {
    let count = |tab| match tab {
        Tab::Drift => placed.map_or(0, |it| it.node.drifted()),
        Tab::Retained => placed
            .iter()
            .flat_map(|it| &it.node.retained)
            .map(|it| usize::try_from(it.retained_count).unwrap_or(0))
            .sum(),
        Tab::Clusters if bundle.children.len() > 1 => bundle.children.len(),
        _ => 0,
    };
    html! {
        nav.tabs #tabs aria-label="Parts of the bundle" {
            @for tab in Tab::ALL {
                a href=(Page::Bundle(name.clone(), tab).with(Filter::in_cluster(cluster))) aria-current=[(tab == current).then_some("page")] {
                    (tab) @if count(tab) > 0 { " " span.pill { (count(tab)) } }
                }
            }
        }
    }
}
