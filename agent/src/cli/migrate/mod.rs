//! `ballast migrate`. Each step reads what is left to do from the cluster, so the command can be run again after any of them.

mod backup;
mod definitions;
mod preview;
mod site;

use std::{path::PathBuf, time::Duration};

use bundle_model::{
    migration::{Assessment, Fleet},
    object::Lookup,
};
use clap::Args;
use itertools::Itertools;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use self::{backup::Backup, site::Site};
use super::{
    OperationError,
    connection::{Connection, Session},
    console::Terminal,
    install,
    terminal::{self, GOOD, PLAIN},
};
use crate::{
    daemon::{AGENT_NAME, WORKSPACE},
    flags,
    operations::Console,
    runtime::{client::Key, time},
};

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "flags")]
pub struct Arguments {
    /// Only show what would happen
    #[arg(long)]
    dry_run: bool,
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
    /// Where to save Fleet's resources and release records. Those of each downstream Cluster go beside it
    #[arg(long, value_name = "FILE", default_value = "fleet-backup.yaml")]
    backup: PathBuf,
    /// The kubeconfig context of a downstream Cluster. Each needs one, since its agent must be stopped too
    #[arg(long = "cluster", value_name = "[NAMESPACE/]NAME=CONTEXT", value_parser = flags::label)]
    contexts: Vec<(String, String)>,
    /// Go ahead although the rules that are listed would be lost
    #[arg(long)]
    accept_losses: bool,
    /// Leave installing the agent to you, as with Helm
    #[arg(long, conflicts_with_all = ["image", "flags"])]
    no_install: bool,
    /// The agent's image [default: ballast:VERSION]
    #[arg(long)]
    image: Option<String>,
    /// How long Fleet may take to stop, and the agent to become ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    timeout: Duration,
    /// Flags for `ballast run`
    #[arg(last = true, value_name = "AGENT_FLAGS")]
    flags: Vec<String>,
}

impl Arguments {
    pub async fn run(&self, connection: &Connection) -> Result<(), OperationError> {
        let (session, install) = (
            connection.of_the_agent().open().await?,
            install::Arguments::of(self.image.clone(), self.timeout, &self.flags)?,
        );
        let fleet = definitions::read(&session.kube).await?;
        if fleet.crds.is_empty() {
            return Err(OperationError::failed(
                "this cluster has none of Fleet's CRDs",
                "`ballast install` installs the agent.",
            ));
        }
        if fleet.definitions_to_replace().is_empty() {
            terminal::progress("There is nothing of Fleet's to carry over: the CRDs are Ballast's already.");
        } else {
            let (sites, assessment) = self.assess(&session, &fleet).await?;
            preview::print(&fleet, &sites, &assessment)?;
            self.require_safety(&assessment)?;
            if !self.dry_run {
                self.take_over(&session, sites).await?;
            }
        }
        if self.dry_run {
            return Ok(terminal::say(PLAIN, "Nothing was changed.")?);
        }
        if !self.no_install {
            install.run(connection).await?;
        }
        for cluster in fleet
            .downstream_clusters()
            .filter(|it| it.annotation(bundle_model::api::keys::JOINED).is_none())
            .map(Key::of_json)
        {
            terminal::say(
                PLAIN,
                &format!(
                    "Join {cluster} with `ballast cluster add {} -n {}`, and install the agent there.",
                    cluster.name, cluster.namespace
                ),
            )?;
        }
        let next = if self.no_install { "Install the agent now." } else { "`ballast status -A` shows the takeover." };
        Ok(terminal::say(
            GOOD,
            &format!(
                "Fleet is stopped, and its resources are Ballast's. {next} `helm uninstall fleet` is safe from now on."
            ),
        )?)
    }

    /// The first site is the cluster that Fleet's controllers run in.
    async fn assess(&self, session: &Session, fleet: &Fleet) -> Result<(Vec<Site>, Assessment), OperationError> {
        let mut assessment = Assessment::of(fleet, time());
        let mut sites = vec![Site::read(session, Key::new(WORKSPACE, "local")).await?];
        let downstream = fleet.downstream_clusters().map(Key::of_json).collect_vec();
        let names = |given: &str, cluster: &Key| {
            given == cluster.to_string()
                || given == cluster.name && downstream.iter().filter(|it| it.name == given).count() == 1
        };
        for cluster in &downstream {
            match self.contexts.iter().find(|(given, _)| names(given, cluster)) {
                Some((_, context)) => sites.push(Site::read(&session.in_context(context).await?, cluster.clone()).await?),
                None => assessment.blockers.push(format!(
                    "Fleet's agent in the Cluster {cluster} would uninstall what it has deployed; give --cluster {cluster}=CONTEXT, or delete that Cluster if it is gone"
                )),
            }
        }
        let unknown = self.contexts.iter().filter(|(given, _)| !downstream.iter().any(|cluster| names(given, cluster)));
        assessment
            .blockers
            .extend(unknown.map(|(given, _)| format!("--cluster {given} names no one downstream Cluster")));
        if sites.first().is_none_or(|site| site.namespaces_of(|app| app == "fleet-controller").is_empty()) {
            assessment.blockers.push(
                "there is no fleet-controller in a namespace with fleet in its name, so it cannot be stopped".into(),
            );
        }
        for site in &sites {
            assessment.blockers.extend(site.mismatch(fleet).await?);
            assessment.losses.extend(site.losses(fleet));
        }
        if fleet.accounts().contains(AGENT_NAME) {
            assessment
                .blockers
                .push(format!("a tenant's account is named {AGENT_NAME}, as the agent's own is; rename it"));
        }
        if session
            .kube
            .endpoint::<CustomResourceDefinition>()
            .get(&Key::new("", "settings.management.cattle.io"))
            .await?
            .is_some()
        {
            assessment.blockers.push("Rancher runs in this cluster, needs Fleet, and would install it again".into());
        }
        Ok((sites, assessment))
    }

    fn require_safety(&self, Assessment { blockers, losses, .. }: &Assessment) -> Result<(), OperationError> {
        if !blockers.is_empty() {
            return Err(OperationError::failed("nothing was changed", "Fix what is marked as an error above."));
        } else if !losses.is_empty() && !self.accept_losses {
            return Err(OperationError::failed(
                "nothing was changed, since rules would be lost",
                "Replace them, or give --accept-losses.",
            ));
        }
        if self.yes || self.dry_run {
            Ok(())
        } else {
            Terminal.confirm("Stop Fleet, and take over?", "nothing was changed")
        }
    }

    async fn take_over(&self, session: &Session, mut sites: Vec<Site>) -> Result<(), OperationError> {
        let mut backup = Backup::open(&self.backup)?;
        for site in &mut sites {
            site.stop_fleet(self.timeout).await?;
        }
        // Until it stopped, Fleet may have deployed or deleted something.
        let fleet = definitions::read(&session.kube).await?;
        let own_records = definitions::release_records(&session.kube, &fleet).await?;
        let resources = fleet.crds.iter().chain(fleet.all().map(|(_, object)| object)).chain(&own_records);
        backup.save(resources.chain(sites.iter().take(1).flat_map(Site::records)))?;
        for site in sites.iter().skip(1) {
            let Key { namespace, name } = &site.cluster;
            Backup::open(&self.backup.with_extension(format!("{namespace}.{name}.yaml")))?.save(site.records())?;
        }
        terminal::progress(&format!(
            "Saved Fleet's resources and release records in {}. It holds secrets.",
            self.backup.display()
        ));
        for site in &sites {
            site.hand_over(&fleet).await?;
        }
        definitions::replace(&session.kube, &fleet, &own_records).await
    }
}
