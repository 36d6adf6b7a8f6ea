//! The last lines of a bundle's logs, as they are written.

use bundle_model::view::Branch;
use itertools::Itertools;
use maud::{Markup, html};

use super::Placed;
use crate::ui::pages::parts::{Tone, empty, log_text, notice, sentence};

pub async fn draw(placed: Placed<'_>) -> Markup {
    let Placed { feed, node, deployment, address, .. } = placed;
    if !node.is_local {
        return placed.elsewhere("logs", "logs");
    } else if deployment.status.is_some() && deployment.may_be_sensitive() {
        let next = html! { "They may quote it. Whoever may read the logs can run " code { (placed.commands.about_objects("logs")) " --reveal" } "." };
        return empty("Its logs are withheld, since this bundle read a Secret.", &next);
    }
    let (branches, filter) =
        (feed.branches(&node.children.iter().map(|it| &it.object).collect_vec()).await, &address.filter);
    let pods = branches.items.iter().flat_map(Branch::all_pods).collect_vec();
    let containers = pods
        .iter()
        .flat_map(|pod| &pod.containers)
        .chain([&filter.container])
        .filter(|it| !it.is_empty())
        .sorted()
        .dedup();
    let buffer = feed.logs(deployment, filter, pods.iter().map(|pod| pod.restarts).fold(0, i64::saturating_add));
    let content = buffer.content.borrow();
    html! {
        form.filters #filters action=(address.page) {
            label {
                "Container"
                select name="container" {
                    option value="" { "All" }
                    @for name in containers { option data-key=(name) selected[*name == filter.container] { (name) } }
                }
            }
            label.check { input type="checkbox" name="previous" value="true" checked[filter.previous]; "The run before the last restart" }
            @if !filter.cluster.is_empty() { input type="hidden" name="cluster" value=(filter.cluster); }
            noscript { button.button { "Show" } }
        }
        #notices { @for text in &content.notices { (notice(Tone::Note, &sentence(text))) } }
        @if content.lines.is_empty() {
            @let heading = if pods.is_empty() && branches.gaps.is_empty() { "It has no pod." } else if filter.previous { "No earlier run has a log." } else { "No line yet." };
            (empty(heading, &html! { "Lines appear here as containers write them." }))
        } @else {
            .log #log tabindex="0" role="region" aria-label="Log" data-follow {
                @for ((time, number), line) in &content.lines {
                    p data-key=(number) {
                        span.origin title=[time] { @if let Some(time) = time { (time.to_seconds().get(11..).unwrap_or_default()) " " } (line.pod) "/" (line.container) " " }
                        span { (log_text(&line.text)) }
                    }
                }
            }
            p.faint { "The last " (content.lines.len()) " lines. " code { (placed.commands.about_objects("logs")) } " prints them all." }
        }
    }
}
