//! The objects that have left Git, and that a bundle has not deleted.

use bundle_model::text::count;
use maud::{Markup, html};

use super::Placed;
use crate::ui::pages::parts::{empty, text};

pub fn draw(placed: Placed<'_>) -> Markup {
    let Some(bundle) = placed.node.retained.first() else {
        return empty(
            "It retains nothing.",
            &html! { "Data that leaves Git, such as a volume claim, is not deleted. It would be listed here." },
        );
    };
    html! {
        p {
            "These have left Git, and stay. The bundle takes one up again if it returns. "
            @if bundle.has_data() && placed.node.is_local { "Prune deletes the data." }
            @else if bundle.has_data() { code { (placed.commands.about_objects("prune")) } " deletes the data." }
        }
        table.list.rows {
            thead { tr { th { "Object" } th { "Why it stays" } } }
            tbody {
                @for it in &bundle.retained {
                    tr data-key=(it.object.title()) {
                        th.name scope="row" { (text(&it.object.name)) small { (text(&it.object.kind)) @if !it.object.namespace.is_empty() { " in " (text(&it.object.namespace)) } } }
                        td.why { @if let Some(user) = &it.used_by { (text(&user.title())) " uses it" } @else { "It holds data that Git cannot bring back" } }
                    }
                }
            }
        }
        @if bundle.retained_count > count(bundle.retained.len()) { p.faint { "There are " (bundle.retained_count) " in all." } }
    }
}
