//! Clusters against bundles, and the releases that are on their way through partitions.

use bundle_model::{
    api::Bundle,
    explain::Node,
    view::{Address, Assessment, Filter, Health, Matrix, MatrixRow, Name, Page, Stage, Tab, bundles_of},
};
use itertools::Itertools;
use kube::ResourceExt;
use maud::{Markup, html};

use super::{
    View, lists,
    parts::{Field, Tone, filters, hash, icon, link, no_match, notice, pager, pages, state, text, tiles},
    release,
};
use crate::ui::feed::{Feed, Trees};

const MAX_RELEASES: usize = 5;

pub fn draw(feed: &Feed, trees: &Trees, address: &Address) -> View {
    let (resources, filter) = (trees.resources(), &address.filter);
    let matrix = Matrix::of(&trees.roots, &resources, filter);
    let bundles = bundles_of(&trees.roots)
        .filter_map(|(node, _)| Some((node, resources.bundle(&node.object.namespace, &node.object.name)?)));
    let releases = bundles.filter(|(node, bundle)| {
        !Stage::all_of(bundle).iter().all(Stage::is_done) && filter.finds(&[&node.object.name, &node.object.namespace])
    });
    let fields = [
        Field { label: "Bundle", ..Field::search("Any", filter) },
        Field::cluster(filter, Vec::new()),
        Field::label("Cluster label", "env=prod", filter),
    ];
    let body = html! {
        .heading { h1 { "Fleet" } (lists::scope(feed)) }
        #releases { (under_way(&releases.collect_vec())) }
        @if matrix.as_ref().is_ok_and(|it| it.rows.total == 0) && !filter.narrows() { (lists::nothing_yet(feed)) } @else {
            section #clusters {
                h2 { "Clusters" }
                (tiles(&matrix.as_ref().map(|it| it.counts.clone()).unwrap_or_default(), address))
                (filters(address, &fields))
                @match &matrix {
                    Err(error) => (notice(Tone::Warning, &text(&error.to_string()))),
                    Ok(matrix) if matrix.rows.total == 0 => (no_match(address)),
                    Ok(matrix) => (grid(matrix, address)),
                }
            }
        }
    };
    View::new("Fleet", body)
}

fn under_way(releases: &[(&Node, &Bundle)]) -> Markup {
    html! {
        @if !releases.is_empty() { h2 { "Releases under way" } }
        @for (node, bundle) in releases.iter().take(MAX_RELEASES) {
            section.panel data-key=(Name::of(&node.object)) {
                h3 { (link(&node.object)) " " (hash(&node.commit)) }
                (release::partitions(bundle))
                ul.cards { @for gate in bundle.closed_gates() { (release::gate(gate, bundle, &html! {})) } }
            }
        }
        @if releases.len() > MAX_RELEASES { p.faint { "There are " (releases.len() - MAX_RELEASES) " more. Name a bundle below to see its release." } }
    }
}

fn grid(Matrix { columns, rows, .. }: &Matrix<'_>, address: &Address) -> Markup {
    html! {
        (pager(columns, "bundles", |number| address.with(|it| it.columns = number)))
        .scroller #matrix tabindex="0" role="region" aria-label="Clusters against bundles" {
            table.matrix {
                thead { tr { th { "Cluster" } @for bundle in &columns.items { th scope="col" { (link(&bundle.object)) } } } }
                tbody {
                    @for row in &rows.items {
                        tr data-key=(row.name) {
                            th scope="row" { (cluster(row)) }
                            @for bundle in columns.items.iter().map(|it| Name::of(&it.object)) {
                                td { @if let Some(it) = row.cells.get(&bundle) { (cell(bundle, &row.name.name, it)) } @else { span.faint title="Not deployed there" { "–" } } }
                            }
                        }
                    }
                }
            }
        }
        (pages(rows, "clusters", address))
    }
}

fn cluster(row: &MatrixRow<'_>) -> Markup {
    // The agent gives each the label `name`.
    let is_own = |key: &str| key != "name" && !key.contains("cattle.io/");
    let labels = row
        .cluster
        .iter()
        .flat_map(|it| it.labels())
        .filter(|(key, _)| is_own(key))
        .map(|(key, value)| format!("{key}={value}"))
        .join(" ");
    html! {
        a href=(Page::Overview.with(Filter::in_cluster(&row.name.name))) { (text(&row.name.name)) }
        @if row.is_silent() { " " (state(Health::Failed, "Silent")) }
        small title=(labels) { (labels) }
    }
}

fn cell(bundle: Name, cluster: &str, Assessment { health, label, cause }: &Assessment) -> Markup {
    let description = format!("{} in {cluster}: {label}", bundle.name);
    html! {
        a.cell.(health.key()) href=(Page::Bundle(bundle, Tab::Objects).with(Filter::in_cluster(cluster))) aria-label=(description) title=[Some(cause).filter(|it| !it.is_empty())] {
            (icon(&health.key()))
            @if *health != Health::Ready { (label) }
        }
    }
}
