//! `ballast render`.

use std::{fmt::Display, io};

use bundle_model::{
    render::{DefinedScopes, Rendered},
    source::{self, ScannedBundle},
    targeting::options_for,
};
use itertools::Itertools;

use super::{
    OperationError,
    offline::{Arguments, Draft, Workbench},
    terminal::{self, inert, to_yaml},
};
use crate::render::RendererError;

/// A bundle that fails does not hide the others, but it does fail the command.
pub async fn run(arguments: &Arguments) -> Result<(), OperationError> {
    let (workbench, mut failures, mut drafted) = (arguments.open()?, 0, Vec::new());
    for found in workbench.scan() {
        drafted.push(match found {
            Ok((bundle, archive)) => Ok((draft(&workbench, &bundle, &archive.unwrap_or_default()).await, bundle)),
            Err(error) => Err(error.to_string()),
        });
    }
    let scopes = workbench.scopes_for(drafted.iter().flatten().filter_map(|(draft, _)| draft.as_ref()));
    for found in drafted {
        let outcome = found.and_then(|(draft, bundle)| {
            finish(&bundle, draft, &scopes).map_err(|error| format!("{}: {error}", bundle.name))
        });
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
        Err(OperationError::failed(cause, "`ballast validate` gives each fault its file and line."))
    }
}

/// `None` if the bundle does not target the cluster.
async fn draft(workbench: &Workbench<'_>, bundle: &ScannedBundle, archive: &[u8]) -> Option<Draft> {
    let (spec, groups) = (source::bundle_spec(&workbench.repo, bundle), workbench.groups());
    let options = options_for(&spec, &workbench.cluster, &groups.iter().collect_vec())?;
    Some(workbench.draft(&bundle.name, archive, &options).await)
}

fn finish(
    bundle: &ScannedBundle,
    draft: Option<Draft>,
    scopes: &DefinedScopes,
) -> Result<Option<Rendered>, RendererError> {
    let warn = |note: &dyn Display| terminal::warn(&format!("{}: {note}", bundle.name));
    bundle.notes.iter().for_each(|note| warn(note));
    let Some(draft) = draft else {
        warn(&"it does not target this cluster");
        return Ok(None);
    };
    let mut blind_spots = Vec::new();
    let outcome = draft.finish(scopes, &mut blind_spots);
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
