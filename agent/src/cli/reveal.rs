//! `ballast status --reveal`: the full text of the errors that statuses give without their quotes.

use bundle_model::api::keys;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    CliError,
    connection::{Breadth, Session},
    status::{Snapshot, not_found},
    terminal::{BAD, List, Output, PLAIN, STRONG},
};
use crate::storage::inventories::read_inventories;

#[derive(Serialize)]
struct Withheld {
    bundle: String,
    errors: Vec<String>,
}

/// The text is in the inventories, so only a caller who may read the agent's Secrets gets it.
pub async fn run(session: &Session, name: &str, breadth: Breadth, output: Output) -> Result<(), CliError> {
    let snapshot = Snapshot::read(session, breadth).await?;
    let resource_tree = snapshot.resource_tree();
    let named =
        resource_tree.deployments.iter().filter(|it| it.name_any() == name || it.label(keys::REPO_NAME) == name);
    let (local, remote): (Vec<_>, Vec<_>) = named.copied().partition(|it| resource_tree.is_local(it));
    if local.is_empty() {
        return Err(if remote.is_empty() {
            not_found(session, breadth, name)
        } else {
            CliError::Elsewhere(name.into())
        });
    }
    let (mut inventories, mut items) =
        (read_inventories(&session.kube, &session.flags.agent_namespace).await?, Vec::new());
    for bundle in local.into_iter().map(ResourceExt::name_any) {
        match inventories.remove(&bundle) {
            Some(Err(cause)) => return Err(CliError::Inventory { bundle, cause }),
            Some(Ok(it)) if !it.withheld.is_empty() => items.push(Withheld { bundle, errors: it.withheld.clone() }),
            _ => {}
        }
    }
    Ok(output.print(&List { items: &items }, |page| {
        for Withheld { bundle, errors } in &items {
            page.blank();
            page.line(&[(PLAIN, "Bundle "), (STRONG, bundle)]);
            for error in errors {
                page.flow("  ", "    ", &[(BAD, "error: "), (PLAIN, error)]);
            }
        }
        if items.is_empty() {
            page.line(&[(PLAIN, "No error's text has been withheld.")]);
        }
        Ok(())
    })?)
}
