//! The overview, and the lists of repositories and of Rollouts.

use bundle_model::{
    api::RetainingBundle,
    explain::{Node, State},
    status::describe_retained,
    text::counted,
    view::{Address, Filter, FilterError, Health, Listing, Name, Page, Paged, Row, bundles_of},
};
use itertools::Itertools;
use kube::ResourceExt;
use maud::{Markup, html};

use super::{
    View,
    parts::{
        self, Field, Tone, badge, empty, filters, hash, link, no_match, notice, pages, prose, sentence, state, text,
        tiles,
    },
};
use crate::{
    operations::rollout::headline,
    ui::{
        action::{Action, Kind, Verb},
        feed::{Feed, Trees},
    },
};

const MAX_SUGGESTIONS: usize = 100;
const MAX_REMOVED: usize = 20;

pub fn overview(feed: &Feed, trees: &Trees, address: &Address) -> View {
    let (filter, roots) = (&address.filter, &trees.roots);
    let listing = Listing::of_everything(roots, &trees.resources(), filter);
    let body = html! {
        .heading { h1 { "Overview" } (scope(feed)) }
        (listed(feed, trees, &listing, address, "Bundle, repository, object, commit or cause", "bundles"))
        @if !filter.narrows() { (removed(&retaining(roots).collect_vec())) }
    };
    View::new("Overview", body)
}

pub fn sources(feed: &Feed, trees: &Trees, address: &Address) -> View {
    let listing = Listing::of_sources(&trees.roots, &trees.resources(), &address.filter);
    let body = html! {
        .heading { h1 { "Repositories" } (scope(feed)) }
        (listed(feed, trees, &listing, address, "Name, URL, commit or cause", "repositories"))
    };
    View::new("Repositories", body)
}

/// Says so if the viewer sees only a part of the cluster.
pub fn scope(feed: &Feed) -> Markup {
    let namespaces = feed.coverage.namespaces();
    html! { @if !feed.is_everywhere() && !namespaces.is_empty() { span.faint { "in " (bundle_model::text::some_of(namespaces, ", ")) } } }
}

/// For a viewer who sees no source at all.
pub fn nothing_yet(feed: &Feed) -> Markup {
    if feed.coverage.namespaces().is_empty() {
        let next = html! { "Ask an administrator to bind " code { "ballast-viewer" } " to you in your team's namespace. Then load this page again." };
        return empty("You have no role in a namespace that has a repository.", &next);
    }
    let place = if feed.is_everywhere() { "yet" } else { "in the namespaces that you see" };
    empty(
        &format!("Nothing is deployed {place}."),
        &html! { "Deploy a repository with " code { "ballast add URL" } ", and it will appear here." },
    )
}

fn listed(
    feed: &Feed,
    trees: &Trees,
    listing: &Result<Listing<'_>, FilterError>,
    address: &Address,
    example: &str,
    what: &str,
) -> Markup {
    let filter = &address.filter;
    if listing.as_ref().is_ok_and(|it| it.rows.total == 0) && !filter.narrows() {
        return nothing_yet(feed);
    }
    let clusters = bundles_of(&trees.roots).flat_map(|(bundle, _)| &bundle.children).map(|it| it.object.name.as_str());
    let clusters =
        clusters.unique().filter(|name| name.contains(filter.cluster.trim())).k_smallest(MAX_SUGGESTIONS).collect();
    html! {
        (tiles(&listing.as_ref().map(|it| it.counts.clone()).unwrap_or_default(), address))
        (filters(address, &[Field::search(example, filter), Field::cluster(filter, clusters), Field::label("Label", "team=shop", filter)]))
        @match listing {
            Err(error) => (notice(Tone::Warning, &text(&error.to_string()))),
            Ok(listing) if listing.rows.total == 0 => (no_match(address)),
            Ok(listing) => (table(&listing.rows, what, address)),
        }
    }
}

/// Bundles, or sources.
pub fn table(rows: &Paged<Row<'_>>, what: &str, address: &Address) -> Markup {
    html! {
        table.list.rows {
            thead { tr { th { "State" } th { "Name" } th { "Why" } th { "Ready" } th { "Commit" } } }
            tbody { @for it in &rows.items { (row(it, address)) } }
        }
        (pages(rows, what, address))
    }
}

fn row(Row { node, source, assessment }: &Row<'_>, address: &Address) -> Markup {
    let (object, is_source) = (&node.object, node.source_kind().is_some());
    let page = Page::of(object)
        .map(|page| page.with(Filter::in_cluster(if is_source { "" } else { address.filter.cluster.trim() })));
    let ready = node.children.iter().filter(|it| it.state == State::Ready).count();
    html! {
        tr data-key={ (object.kind) "/" (Name::of(object)) } {
            td.badge { (badge(assessment)) }
            th.name scope="row" {
                @if let Some(page) = page { a href=(page) { (object.name) } } @else { (text(&object.name)) }
                small {
                    @if is_source { (object.kind) " in " (object.namespace) }
                    @else if let Some(source) = source { (object.namespace) " / " (link(&source.object)) }
                    @else { (text(&object.namespace)) }
                }
            }
            td.why { @if assessment.cause.is_empty() && is_source { span.faint { (text(&node.url)) } } @else { (sentence(&assessment.cause)) } }
            td.figure { (ready) "/" (counted(node.children.len(), if is_source { "bundle" } else { "cluster" })) }
            td.figure { @if node.version.is_empty() { (hash(&node.commit)) } @else { (text(&node.version)) } }
        }
    }
}

/// The bundles that have been removed and still retain objects, each with its name and its Cluster.
fn retaining(roots: &[Node]) -> impl Iterator<Item = (Name, &Node, &RetainingBundle)> {
    roots.iter().filter(|root| root.object.kind == "Cluster").flat_map(|cluster| {
        cluster.retained.iter().map(move |bundle| {
            let workspace = if bundle.workspace.is_empty() { &cluster.object.namespace } else { &bundle.workspace };
            (Name::new(workspace, &bundle.name), cluster, bundle)
        })
    })
}

/// What is left of a bundle's page once it has been removed. `None` if it retains nothing.
pub fn removed_bundle(roots: &[Node], name: &Name) -> Option<View> {
    let own = retaining(roots).filter(|(it, ..)| it == name).collect_vec();
    let body = html! { .heading { h1 { (name.name) } span.state.neutral { "Removed" } } (removed(&own)) };
    (!own.is_empty()).then(|| View::new(&name.name, body))
}

fn removed(all: &[(Name, &Node, &RetainingBundle)]) -> Markup {
    html! {
        @if !all.is_empty() {
            section #removed {
                h2 { "Retained from removed bundles" }
                ul.cards {
                    @for (name, cluster, bundle) in all.iter().take(MAX_REMOVED) {
                        li data-key={ (cluster.object.name) "/" (bundle.name) } {
                            div {
                                strong { (text(&bundle.name)) } span.faint { " in the cluster " (cluster.object.name) }
                                p { (prose(&describe_retained(std::slice::from_ref(bundle)))) }
                                @if bundle.has_data() && !cluster.is_local { p.faint { "To delete it, run " code { "ballast prune " (text(&bundle.name)) } " in that cluster." } }
                            }
                            @if bundle.has_data() && cluster.is_local { (Action::new(Verb::Prune, Kind::Bundle, name, "").button()) }
                        }
                    }
                }
                @if all.len() > MAX_REMOVED { p.faint { "There are " (all.len() - MAX_REMOVED) " more. " code { "ballast status -A" } " lists them." } }
            }
        }
    }
}

pub async fn rollouts(feed: &Feed, trees: &Trees, address: &Address) -> View {
    let (found, filter) = (feed.rollouts(trees).await, &address.filter);
    let described = found
        .items
        .iter()
        .map(|it| (Name::new(&it.namespace().unwrap_or_default(), &it.name_any()), headline(it).0, it));
    let mut rows = described.filter(|(name, ..)| filter.finds(&[&name.namespace, &name.name])).collect_vec();
    let counts = rows.iter().map(|(_, phase, _)| Health::from(*phase)).counts().into_iter().collect();
    rows.retain(|(_, phase, _)| filter.state.is_none_or(|state| state == Health::from(*phase)));
    rows.sort_by_key(|(name, phase, _)| (Health::from(*phase), name.clone()));
    let (rows, resources) = (Paged::usual(rows, filter.page), trees.resources());
    let body = html! {
        .heading { h1 { "Rollouts" } (scope(feed)) }
        (parts::gaps(&found.gaps))
        @if found.items.is_empty() {
            (empty("There is no Rollout to be seen in this cluster.", &html! { "Name a Deployment under " code { "canary" } " in its bundle's fleet.yaml to update it in steps." }))
        } @else {
            (tiles(&counts, address))
            (filters(address, &[Field::search("Name or namespace", filter)]))
            @if rows.total == 0 { (no_match(address)) } @else {
                table.list.rows {
                    thead { tr { th { "State" } th { "Name" } th { "Where it stands" } th { "Pods" } } }
                    tbody {
                        @for (name, phase, rollout) in &rows.items {
                            @let status = rollout.status.clone().unwrap_or_default();
                            tr data-key=(name) {
                                td.badge { (state((*phase).into(), &format!("{phase:?}"))) }
                                th.name scope="row" { a href=(Page::Rollout(name.clone())) { (name.name) } small { (name.namespace) } }
                                td.why { (sentence(&if resources.may_be_sensitive(rollout) { super::rollout::withheld(rollout) } else { status.message.clone() })) }
                                td.figure { (status.available_replicas) " available, " (status.desired_replicas) " needed" }
                            }
                        }
                    }
                }
                (pages(&rows, "Rollouts", address))
            }
        }
    };
    View::new("Rollouts", body)
}
