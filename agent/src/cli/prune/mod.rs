//! `ballast prune`. It lists what Ballast will not delete unasked, asks, and deletes it.

mod data;

use std::io::{self, IsTerminal};

use bundle_model::api::{BundleDeployment, keys};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;

use self::data::Retained;
use super::{
    CliError,
    connection::{Breadth, Session},
    examiner::{Examiner, Reveal},
    follow::Patience,
    parsers,
    status::{Holdings, not_found},
    terminal::{self, BAD, FAINT, Output, PLAIN, Page, STRONG, counted},
};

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
        let (local, remote): (Vec<&BundleDeployment>, Vec<_>) =
            survey.deployments.iter().partition(|it| survey.is_local(it));
        let examiner = Examiner::new(session, Reveal::default()).await?;
        let retained = data::find(session, &examiner, local.into_iter().cloned().collect(), &self.name).await?;

        if !retained.is_empty() {
            Output::default().print(&(), |page| {
                draw(page, &retained);
                Ok(())
            })?;
        }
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

        let retains = |it: &&BundleDeployment| {
            (it.name_any() == self.name || it.label(keys::REPO_NAME) == self.name)
                && session.covers(HERE, it.label(keys::BUNDLE_NAMESPACE))
                && it.status.as_ref().is_some_and(|status| status.retained_count > 0)
        };
        let elsewhere = remote.into_iter().filter(retains).map(|it| it.label(keys::CLUSTER)).sorted().dedup();
        match bundle_model::text::some_of(elsewhere, ", ") {
            clusters if clusters.is_empty() => Ok(!retained.is_empty()),
            clusters => Err(CliError::Failed {
                cause: format!("{} retains objects in other clusters: {clusters}", self.name),
                next: "Run this again in each, with --context.".into(),
            }),
        }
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
