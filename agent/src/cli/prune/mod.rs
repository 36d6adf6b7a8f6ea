//! `ballast prune`. It lists what Ballast will not delete unasked, asks, and deletes it.

mod data;
mod removals;

use std::io::{self, IsTerminal};

use bundle_model::{
    api::{RetainingBundle, keys},
    explain::Survey,
    text::some_of,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;

use self::{data::Retained, removals::Removal};
use super::{
    CliError,
    connection::{Breadth, Session},
    examiner::{Examiner, Reveal},
    follow::Patience,
    parsers,
    status::{Holdings, not_found},
    terminal::{self, BAD, FAINT, Output, PLAIN, Page, STRONG, counted},
};
use crate::shared::api::Key;

const HERE: Breadth = Breadth { all_namespaces: false };

#[derive(Args)]
#[group(id = "prune")]
pub struct Arguments {
    /// A GitRepo or a bundle, also one that has been removed
    #[arg(value_parser = parsers::name)]
    pub name: String,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub patience: Patience,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        if self.prune(session).await? {
            return Ok(());
        }
        let roots = Holdings::read(session, HERE).await?.survey().tree();
        if roots.into_iter().all(|root| root.named(&self.name).is_empty()) {
            return Err(not_found(session, HERE, &self.name));
        }
        Ok(terminal::say(PLAIN, &format!("{} retains nothing.", self.name))?)
    }

    /// Returns whether there was anything to prune.
    pub async fn prune(&self, session: &Session) -> Result<bool, CliError> {
        let holdings = Holdings::read(session, Breadth { all_namespaces: true }).await?;
        let survey = holdings.survey();
        let removals = removals::find(session, &survey, &self.name).await?;
        if !removals.is_empty() {
            return self.remove(session, &removals).await.map(|()| true);
        }
        let has_deleted = self.delete_data(session, &survey).await?;
        match some_of(self.other_clusters(session, &survey), ", ") {
            clusters if clusters.is_empty() => Ok(has_deleted),
            clusters => Err(CliError::Failed {
                cause: format!("{} retains data in other clusters: {clusters}", self.name),
                next: "Run `ballast prune` in each, with --context.".into(),
            }),
        }
    }

    /// The data that this leaves is a matter for another run, which can list it.
    async fn remove(&self, session: &Session, removals: &[Removal<'_>]) -> Result<(), CliError> {
        Output::default().print(&(), |page| {
            for Removal { bundle, held, deployments } in removals {
                let (bundle, from) =
                    (format!("Bundle {}", bundle.name_any()), format!(" from {}", some_of(&held.clusters, ", ")));
                page.flow("", "    ", &[(BAD, "- remove "), (STRONG, &bundle), (PLAIN, &from)]);
                let fate = if deployments.iter().any(|it| it.deletes_data()) {
                    "deleted, since deleteData is set"
                } else {
                    "retained"
                };
                page.flow(
                    "    ",
                    "      ",
                    &[(PLAIN, &format!("its targets no longer match there; its data is {fate}"))],
                );
            }
            Ok(())
        })?;
        self.confirm(&format!("Remove {}?", counted(removals.len(), "bundle")))?;
        removals::confirm(session, removals, self.patience.timeout).await?;
        let next = format!("`ballast prune {}` lists any data that is retained.", self.name);
        Ok(terminal::say(PLAIN, &format!("Removed {}. {next}", counted(removals.len(), "bundle")))?)
    }

    async fn delete_data(&self, session: &Session, survey: &Survey<'_>) -> Result<bool, CliError> {
        let local = survey.deployments.iter().copied().filter(|it| survey.is_local(it)).cloned().collect();
        let examiner = Examiner::new(session, Reveal::default()).await?;
        let retained = data::find(session, &examiner, local, &self.name).await?;
        Output::default().print(&(), |page| {
            draw(page, &retained);
            Ok(())
        })?;
        let deletable = retained.iter().filter(|it| it.permit.is_ok()).count();
        if deletable > 0 {
            self.confirm(&format!("Delete {}? Git cannot bring the data back.", counted(deletable, "object")))?;
            data::delete(&examiner, &retained, self.patience.timeout).await?;
            terminal::say(PLAIN, &format!("Deleted {}.", counted(deletable, "object")))?;
        }
        if deletable < retained.len() {
            let cause = format!("{} could not be deleted", counted(retained.len() - deletable, "object"));
            return Err(CliError::Failed {
                cause,
                next: "Each one's reason is above. Run this again once that has ended.".into(),
            });
        }
        Ok(deletable > 0)
    }

    /// The joined clusters in which it retains data. A hub holds no credential for them.
    fn other_clusters(&self, session: &Session, survey: &Survey<'_>) -> Vec<String> {
        let is_named = |it: &RetainingBundle| it.has_data() && (it.name == self.name || it.repo == self.name);
        let living = survey
            .deployments
            .iter()
            .filter(|it| !survey.is_local(it) && RetainingBundle::of(it).as_ref().is_some_and(is_named));
        let living = living.map(|it| Key::new(it.label(keys::CLUSTER_NAMESPACE), it.label(keys::CLUSTER)));
        let removed = survey.clusters.iter().filter(|it| it.is_joined() && it.removed_bundles().iter().any(is_named));
        let clusters = living.chain(removed.map(|it| Key::of(*it))).filter(|key| session.covers(HERE, &key.namespace));
        clusters.map(|key| key.name).sorted().dedup().collect()
    }

    fn confirm(&self, question: &str) -> Result<(), CliError> {
        let refused = |next: &str| CliError::Failed { cause: "nothing was deleted".into(), next: next.into() };
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(refused("There is no terminal to ask on. Give --yes to go ahead."));
        }
        terminal::aside(|page| page.line(&[(STRONG, question), (PLAIN, " Type yes to go ahead:")]));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) { Ok(()) } else { Err(refused("")) }
    }
}

fn draw(page: &mut Page, retained: &[Retained]) {
    for it in retained {
        let (id, bundle) = (it.id.to_string(), format!("  from bundle {}", it.bundle()));
        let (tone, verb) = if it.permit.is_ok() { (BAD, "- delete ") } else { (PLAIN, "= retain ") };
        page.flow("", "    ", &[(tone, verb), (STRONG, &id), (FAINT, &bundle)]);
        let detail = it.permit.as_ref().err().cloned().or_else(|| Some(format!("with {}", it.contents.as_ref()?)));
        detail.iter().for_each(|detail| page.flow("    ", "      ", &[(PLAIN, detail)]));
    }
}
