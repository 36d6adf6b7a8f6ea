//! `ballast ui`.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use bundle_model::view::{ClaimRules, Site};
use clap::Args;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{
    connection::Connection,
    terminal::{self, print},
};
use crate::{
    flags,
    operations::OperationError,
    query::Scope,
    server,
    ui::{self, Access, Cluster, LocalAccess, OidcSettings, Provider, TeamAccess},
};

const USUAL_PORT: u16 = 7470;

#[derive(Args)]
pub struct Arguments {
    /// The address to serve. Without a login it must be on loopback [default: 127.0.0.1:7470, or a free port]
    #[arg(long, value_name = "ADDRESS", value_parser = flags::address)]
    listen: Option<SocketAddr>,
    /// Print the link, and open no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    login: Login,
}

#[derive(Args)]
#[command(next_help_heading = "For a team")]
struct Login {
    /// Have people sign in at this OpenID Connect provider, and impersonate them
    #[arg(long, value_name = "URL", requires_all = ["url", "oidc_client_id"])]
    oidc_issuer: Option<String>,
    /// Where people reach this server. The provider must allow URL/auth/callback
    #[arg(long, value_name = "URL", requires = "oidc_issuer")]
    url: Option<Site>,
    /// The client's id at the provider
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// A file with the client's secret [default: a public client]
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    oidc_client_secret_file: Option<PathBuf>,
    /// A file with more certificate authorities to trust for the provider
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    oidc_ca_file: Option<PathBuf>,
    /// The scopes to ask for besides openid [default: those of email, profile and groups that the provider has]
    #[arg(long, value_name = "SCOPE,...", value_delimiter = ',', requires = "oidc_issuer")]
    oidc_scopes: Vec<String>,
    /// The claim that has the user's name
    #[arg(long, value_name = "CLAIM", requires = "oidc_issuer", default_value = "email")]
    oidc_username_claim: String,
    /// Put this before the user's name
    #[arg(long, value_name = "TEXT", requires = "oidc_issuer", default_value = "", hide_default_value = true)]
    oidc_username_prefix: String,
    /// The claim that has the user's groups
    #[arg(long, value_name = "CLAIM", requires = "oidc_issuer", default_value = "groups")]
    oidc_groups_claim: String,
    /// Put this before each group
    #[arg(long, value_name = "TEXT", requires = "oidc_issuer", default_value = "", hide_default_value = true)]
    oidc_groups_prefix: String,
    /// How long a login lasts, and so how long a user keeps a group that they have left
    #[arg(long, value_name = "DURATION", requires = "oidc_issuer", default_value = "1h", value_parser = flags::duration)]
    session_duration: Duration,
}

impl Arguments {
    pub async fn run(&self, connection: &Connection) -> Result<(), OperationError> {
        if let Some(address) = self.listen.filter(|it| !it.ip().is_loopback() && self.login.oidc_issuer.is_none()) {
            let next = "Listen on 127.0.0.1, or set up a login with --oidc-issuer.";
            return Err(OperationError::failed(
                format!("{address} is not on loopback, and would be served with no login"),
                next,
            ));
        }
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (session, listener) = (connection.open().await?, self.bind().await?);
        let address = listener.local_addr()?;
        let access = if let Some(team) = self.login.access().await? {
            print(&format!("Serving {} on {address}\n", team.site))?;
            Access::Team(team.into())
        } else {
            let local = LocalAccess::new(address)?;
            print(&format!("{}\n", local.link()))?;
            terminal::progress("Whoever has this link acts with your kubeconfig's rights. Ctrl-C ends it.");
            if !self.no_open && open::that_detached(local.link_for_one_use()?).is_err() {
                terminal::note("no browser could be started, so open the link yourself");
            }
            Access::Local(local)
        };
        let cluster = Cluster {
            scope: if connection.namespace.is_some() { Scope::Workspaces } else { Scope::Everywhere },
            query: session.query.clone(),
            agent_namespace: session.agent_namespace.clone(),
            config: session.config,
        };
        tokio::select! {
            () = ui::serve(listener, cluster, access) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    }

    async fn bind(&self) -> Result<TcpListener, OperationError> {
        let address = self.listen.unwrap_or((Ipv4Addr::LOCALHOST, USUAL_PORT).into());
        let bound = match server::bind(address).await {
            Err(error) if self.listen.is_none() && error.kind() == io::ErrorKind::AddrInUse => {
                server::bind((Ipv4Addr::LOCALHOST, 0).into()).await
            }
            bound => bound,
        };
        bound.map_err(|error| {
            OperationError::failed(format!("cannot listen on {address}: {error}"), "Choose another with --listen.")
        })
    }
}

impl Login {
    async fn access(&self) -> Result<Option<TeamAccess>, OperationError> {
        let (Some(issuer), Some(site), Some(client_id)) = (&self.oidc_issuer, &self.url, &self.oidc_client_id) else {
            return Ok(None);
        };
        let read = |file: &Option<PathBuf>| {
            let text = |file: &PathBuf| {
                std::fs::read_to_string(file).map_err(|error| OperationError::File(file.clone(), error.to_string()))
            };
            file.as_ref().map(text).transpose()
        };
        let settings = OidcSettings {
            issuer: issuer.clone(),
            client_id: client_id.clone(),
            client_secret: read(&self.oidc_client_secret_file)?.map(|secret| secret.trim().into()),
            authorities: read(&self.oidc_ca_file)?.unwrap_or_default(),
            scopes: self.oidc_scopes.clone(),
            redirect_uri: format!("{site}{}", TeamAccess::CALLBACK),
        };
        let provider = Provider::discover(settings).await.map_err(|error| {
            OperationError::failed(
                format!("cannot use the provider {issuer}: {error}"),
                "Check --oidc-issuer and --oidc-ca-file.",
            )
        })?;
        let rules = ClaimRules {
            username_claim: self.oidc_username_claim.clone(),
            username_prefix: self.oidc_username_prefix.clone(),
            groups_claim: self.oidc_groups_claim.clone(),
            groups_prefix: self.oidc_groups_prefix.clone(),
        };
        Ok(Some(TeamAccess::new(site.clone(), provider, rules, self.session_duration)))
    }
}
