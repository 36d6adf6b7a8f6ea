//! Why a bundle's objects are not Ready, and a picture of them down to their pods.

use bundle_model::{
    api::ResourceRef,
    explain::{Node, State},
    object::qualified_name,
    view::{Assessment, Branch, Health, Page, Paged, PodSummary, Tab},
};
use itertools::Itertools;
use maud::{Markup, html};

use super::Placed;
use crate::ui::{
    feed::Objects,
    pages::parts::{self, Tone, badge, empty, findings, icon, link, notice, pages, sentence, text, troubles},
};

const MAX_PODS: usize = 12;

pub async fn draw(placed: Placed<'_>) -> Markup {
    let Objects { node, branches } = placed.feed.objects(placed.trees, placed.node, placed.deployment).await;
    let judged =
        node.children.iter().zip(&branches.items).map(|(node, branch)| (Assessment::of_itself(node), node, branch));
    // Workloads come before the other objects of their state, since they are what the picture is for.
    let ranked = judged.sorted_by_key(|(it, node, branch)| (node.state == State::Unknown, it.health, is_leaf(branch)));
    let paged = Paged::usual(ranked.collect(), placed.address.filter.page);
    // An object is bound to be missing until its version has been applied.
    let is_news = |it: &Node| !it.causes.is_empty() && (it.state != State::Missing || placed.has_drifted());
    let leaves = paged.items.iter().filter(|it| is_leaf(it.2)).collect_vec();
    let omitted = placed.deployment.status.as_ref().map_or(0, |status| status.omitted_resources);
    html! {
        #findings {
            (troubles(&node, true))
            @for note in node.notes.iter().filter(|_| node.causes.is_empty()) { (notice(Tone::Note, &sentence(note))) }
            @for (assessment, object, _) in paged.items.iter().filter(|(_, it, _)| is_news(it)) { (finding(placed, assessment, object)) }
            (parts::gaps(&branches.gaps))
        }
        @if paged.total == 0 {
            (empty("It has no object in this cluster.", &html! { "Objects appear here once a version of it has been applied." }))
        } @else {
            .scroller.picture #picture tabindex="0" role="region" aria-label="Objects and their pods" {
                ul.tree {
                    li {
                        .node.root { small { "Bundle" } strong { (placed.name.name) } }
                        ul {
                            @for (assessment, object, branch) in paged.items.iter().filter(|it| !is_leaf(it.2)) {
                                li data-key=(key(&object.object)) { (card(assessment, object)) (below(branch)) }
                            }
                            @if !leaves.is_empty() { li.leaves data-key="leaves" { @for (assessment, object, _) in leaves { (card(assessment, object)) } } }
                        }
                    }
                }
            }
            (pages(&paged, "objects", placed.address))
            @if omitted > 0 { p.faint { "Its status has no room for " (omitted) " more objects." } }
        }
    }
}

fn is_leaf(branch: &Branch) -> bool {
    branch.branches.is_empty() && branch.pods.is_empty()
}

fn card(assessment: &Assessment, Node { object, hook, .. }: &Node) -> Markup {
    html! {
        .node.(assessment.health.key()) data-key=(key(object)) {
            small { (text(&object.kind)) @if *hook { " (hook)" } @if !object.namespace.is_empty() { " in " (text(&object.namespace)) } }
            strong { (link(object)) }
            (badge(assessment))
        }
    }
}

fn key(object: &ResourceRef) -> String {
    format!("{}/{}/{}", object.api_version, object.kind, qualified_name(&object.namespace, &object.name))
}

fn finding(placed: Placed<'_>, assessment: &Assessment, node: &Node) -> Markup {
    let tab = |tab| {
        Page::Bundle(placed.name.clone(), tab)
            .with(bundle_model::view::Filter::in_cluster(&placed.address.filter.cluster))
    };
    let own_page = Page::of(&node.object).filter(|_| placed.node.is_local);
    html! {
        section.finding.(assessment.health.key()) data-key=(key(&node.object)) {
            h3 { (badge(assessment)) " " (text(&node.object.kind)) " " (text(&node.object.name)) }
            (findings(node, own_page.is_none() && node.evidence.log.is_none()))
            @if let Some(page) = own_page { a href=(page) { "Open the " (node.object.kind) } }
            @else if node.state == State::Modified { a href=(tab(Tab::Drift)) { "See the fields" } }
            @else if node.evidence.log.is_some() { a href=(tab(Tab::Logs)) { "See the logs" } }
        }
    }
}

fn below(Branch { branches, pods, .. }: &Branch) -> Markup {
    html! {
        @if !branches.is_empty() || !pods.is_empty() {
            ul {
                @for branch in branches {
                    li data-key=(key(&branch.object)) {
                        .node { small { (text(&branch.object.kind)) } strong { (text(&branch.object.name)) } }
                        (below(branch))
                    }
                }
                @if !pods.is_empty() {
                    li data-key="pods" {
                        .node.pods {
                            small { "Pods: " (pods.iter().filter(|it| it.health == Health::Ready).count()) " of " (pods.len()) " ready" }
                            @for it in pods.iter().take(MAX_PODS) { (pod(it)) }
                            @if pods.len() > MAX_PODS { small { "and " (pods.len() - MAX_PODS) " more" } }
                        }
                    }
                }
            }
        }
    }
}

fn pod(PodSummary { object, health, label, restarts, .. }: &PodSummary) -> Markup {
    html! {
        .pod.(health.key()) data-key=(object.name) {
            (icon(&health.key()))
            span {
                (object.name) " "
                em.hidden[*label == "Ready" && *restarts == 0] { (label) @if *restarts > 0 { ", restarts: " (restarts) } }
            }
        }
    }
}
