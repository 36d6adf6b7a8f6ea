//! A bundle's Events.

use bundle_model::view::Paged;
use maud::{Markup, html};

use super::Placed;
use crate::ui::pages::parts::{self, Tone, ago, empty, icon, notice, pages, text};

pub async fn draw(placed: Placed<'_>) -> Markup {
    let found = placed.feed.events(placed.node, placed.deployment).await;
    let paged = Paged::usual(found.items, placed.address.filter.page);
    html! {
        @if !placed.node.is_local {
            (notice(Tone::Note, &html! { "These are the hub's. The Events of its objects are in the cluster " (text(&placed.node.object.name)) "." }))
        }
        (parts::gaps(&found.gaps))
        @if paged.total == 0 {
            (empty("There is no Event to show.", &html! { "Kubernetes keeps each for about an hour. New ones appear here as they happen." }))
        } @else {
            table.list.rows #events {
                thead { tr { th { "Reason" } th { "Object" } th { "Message" } th { "Last seen" } } }
                tbody {
                    @for it in &paged.items {
                        tr data-key=(it.uid) {
                            td.badge {
                                span.state.warning[it.is_warning].neutral[!it.is_warning] {
                                    @if it.is_warning { (icon("warning")) span.hidden { "Warning: " } }
                                    (text(&it.event.reason))
                                }
                            }
                            td.name { (text(&it.event.name)) small { (text(&it.event.kind)) } }
                            td.why { (text(&it.event.message)) }
                            td.figure { (ago(it.time)) @if it.count > 1 { ", " (it.count) " times" } }
                        }
                    }
                }
            }
            (pages(&paged, "Events", placed.address))
        }
    }
}
