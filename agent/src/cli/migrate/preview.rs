//! What `ballast migrate` prints before it asks.

use std::io;

use bundle_model::{
    migration::{Assessment, Fate, Fleet},
    object::Lookup,
    text::{counted, some_of},
};
use itertools::Itertools;

use super::site::Site;
use crate::{
    cli::terminal::{BAD, Output, PLAIN, STRONG, WARNING},
    runtime::client::Key,
};

pub fn print(fleet: &Fleet, sites: &[Site], Assessment { blockers, losses, notes }: &Assessment) -> io::Result<()> {
    Output::default().print(&(), |page| {
        let fates = [
            (Fate::CarriedOver, "Carried over, in place:"),
            (Fate::Generated, "Deleted and made again, with no effect on workloads:"),
            (Fate::Left, "Left as they are, and no longer used:"),
        ];
        for (fate, heading) in fates {
            let by_kind =
                fleet.all().filter(|(it, _)| *it == fate).map(|(_, object)| object).chunk_by(|it| it.text("/kind"));
            for (index, (kind, objects)) in by_kind.into_iter().enumerate() {
                if index == 0 {
                    page.line(&[(STRONG, heading)]);
                }
                let keys = objects.map(Key::of_json).collect_vec();
                let names =
                    if fate == Fate::CarriedOver { format!(": {}", some_of(&keys, ", ")) } else { String::new() };
                page.flow("  ", "    ", &[(PLAIN, &format!("{} {kind}{names}", keys.len()))]);
            }
        }
        for site in sites {
            page.line(&[(STRONG, &format!("In the Cluster {}:", site.cluster))]);
            page.flow(
                "  ",
                "    ",
                &[(PLAIN, &format!("stop {}", some_of(site.components.iter().map(Key::of_json), ", ")))],
            );
            let taken = counted(site.handovers(fleet).count(), "release");
            page.flow(
                "  ",
                "    ",
                &[(PLAIN, &format!("keep the rendered objects of {taken}, and delete Helm's records"))],
            );
        }
        for (tone, label, texts) in [(WARNING, "note: ", notes), (BAD, "lost: ", losses), (BAD, "error: ", blockers)] {
            for text in texts {
                page.flow("", "  ", &[(tone, label), (PLAIN, text)]);
            }
        }
    })
}
