//! `ballast render`.

use std::{fmt::Display, io};

use bundle_model::{
    render::Rendered,
    source::{self, ScannedBundle},
    targeting::options_for,
};
use itertools::Itertools;

use super::{
    CliError,
    offline::{Arguments, Workbench},
    terminal::{self, inert, to_yaml},
};
use crate::render::RendererError;

/// A bundle that fails does not hide the others, but it does fail the command.
pub async fn run(arguments: &Arguments) -> Result<(), CliError> {
    let (workbench, mut failures) = (arguments.open()?, 0);
    for found in workbench.scan() {
        let outcome = match found {
            Ok((bundle, archive)) => {
                let rendered = render(&workbench, &bundle, &archive.unwrap_or_default()).await;
                rendered.map_err(|error| format!("{}: {error}", bundle.name))
            }
            Err(error) => Err(error.to_string()),
        };
        match outcome {
            Ok(rendered) => rendered.iter().try_for_each(print)?,
            Err(cause) => {
                failures += 1;
                terminal::error(&cause.replace('\n', " "));
            }
        }
    }
    let cause = format!("{failures} of the bundles cannot be rendered");
    if failures == 0 {
        Ok(())
    } else {
        Err(CliError::failed(cause, "`ballast validate` gives each fault its file and line."))
    }
}

async fn render(
    workbench: &Workbench<'_>,
    bundle: &ScannedBundle,
    archive: &[u8],
) -> Result<Option<Rendered>, RendererError> {
    let warn = |note: &dyn Display| terminal::warn(&format!("{}: {note}", bundle.name));
    bundle.notes.iter().for_each(|note| warn(note));
    let (spec, groups) = (source::bundle_spec(&workbench.repo, bundle), workbench.groups());
    let Some(options) = options_for(&spec, &workbench.cluster, &groups.iter().collect_vec()) else {
        warn(&"it does not target this cluster");
        return Ok(None);
    };
    let mut blind_spots = Vec::new();
    let outcome = workbench.render(&bundle.name, archive, &options, &mut blind_spots).await;
    for note in &blind_spots {
        warn(note);
    }
    let (rendered, notes) = outcome?;
    for note in &notes {
        warn(note);
    }
    Ok(Some(rendered))
}

fn print(rendered: &Rendered) -> io::Result<()> {
    for manifest in rendered.manifests.iter().chain(rendered.hooks.iter().map(|hook| &hook.manifest)) {
        let source = inert(&format!("{}: {}", rendered.bundle, manifest.origin));
        terminal::print(&format!("---\n# Source: {source}\n{}", to_yaml(&manifest.body)?))?;
    }
    Ok(())
}
