//! A bundle in each of its clusters.

use bundle_model::view::{Address, Assessment, Filter, Name, Page, Paged, Tab};
use itertools::Itertools;
use maud::{Markup, html};

use crate::ui::pages::{
    parts::{Field, badge, empty, filters, no_match, pages, sentence, text},
    release::{self, Subject},
};

pub fn draw(subject: Subject<'_>, address: &Address) -> Markup {
    let (bundle, filter) = (subject.node, &address.filter);
    let judged = bundle.children.iter().map(|it| (Assessment::of(it), it));
    let found = judged.filter(|(assessment, it)| filter.finds(&[&it.object.name, assessment.label, &assessment.cause]));
    let paged = Paged::usual(found.sorted_by_key(|(it, _)| it.health).collect(), filter.page);
    html! {
        @if let Some(bundle) = subject.bundle { (release::partitions(bundle)) }
        @if bundle.children.len() > 1 { (filters(address, &[Field::search("Cluster, state or cause", filter)])) }
        @if bundle.children.is_empty() {
            (empty("It is deployed to no cluster that you can see.", &html! { "Check that its targets match a Cluster." }))
        } @else if paged.total == 0 { (no_match(address)) } @else {
            table.list.rows {
                thead { tr { th { "State" } th { "Cluster" } th { "Why" } } }
                tbody {
                    @for (assessment, cluster) in &paged.items {
                        @let page = Page::Bundle(Name::of(&bundle.object), Tab::Objects).with(Filter::in_cluster(&cluster.object.name));
                        tr data-key=(Name::of(&cluster.object)) {
                            td.badge { (badge(assessment)) }
                            th.name scope="row" { a href=(page) { (text(&cluster.object.name)) } }
                            td.why { (sentence(&assessment.cause)) }
                        }
                    }
                }
            }
            (pages(&paged, "clusters", address))
        }
    }
}
