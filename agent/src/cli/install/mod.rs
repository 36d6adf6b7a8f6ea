//! `ballast install` and `uninstall`.

mod manifests;
pub mod removal;
mod settings;

use std::time::Duration;

use bundle_model::{
    api::is_our_crd,
    object::{Lookup, ObjectId, group_of},
    readiness::Health,
    text::some_of,
};
use clap::{Args, Parser};
use k8s_openapi::{
    api::{apps::v1::Deployment, rbac::v1::ClusterRoleBinding},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::settings::Settings;
use super::{
    OperationError,
    connection::{Connection, Session},
    terminal::{self, GOOD},
};
use crate::{
    daemon::{self, AGENT_NAME, Role},
    flags,
    operations::MANAGER,
    query::trouble_of,
    runtime::client::{Effect, Endpoint, Key, Kube},
};

const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Arguments {
    /// What the agent does [default: as installed, or standalone]
    #[arg(long)]
    role: Option<Role>,
    /// The agent's image [default: as installed, or ballast:VERSION]
    #[arg(long)]
    image: Option<String>,
    /// Print the manifests, and touch no cluster
    #[arg(long)]
    export: bool,
    /// How long the agent may take to become ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    timeout: Duration,
    /// Drop the agent flags that are not given. A dropped --cluster-label leaves the Cluster
    #[arg(long)]
    reset_flags: bool,
    /// Flags for `ballast run`, such as --cluster-label=env=prod. Those it has already stay
    #[arg(last = true, value_name = "AGENT_FLAGS")]
    flags: Vec<String>,
}

/// Run the agent
// The flags that `ballast run` takes, so that they can be checked before they are installed.
#[derive(Parser)]
#[command(args_override_self = true)]
struct AgentFlags {
    #[command(flatten)]
    run: daemon::Arguments,
    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    /// For a command that ends with an install. The flags are checked now, before it has changed anything.
    pub fn of(image: Option<String>, timeout: Duration, flags: &[String]) -> Result<Self, OperationError> {
        let arguments = Self { role: None, image, export: false, timeout, reset_flags: false, flags: flags.into() };
        checked(&arguments.over(Settings::default()), AGENT_NAME).map(|_| arguments)
    }

    pub async fn run(&self, connection: &Connection) -> Result<(), OperationError> {
        let connection = connection.of_the_agent();
        let namespace = &connection.agent_namespace;
        if self.export {
            let agent = checked(&self.over(Settings::default()), namespace)?;
            let objects = [manifests::foundations(namespace)?, agent].concat();
            return Ok(terminal::print(&terminal::to_documents(&objects)?)?);
        }
        let (session, deadline) = (connection.open().await?, Instant::now() + self.timeout);
        our_crds(&session.kube).await?;
        let settings = self.over(match installed_agent(&session).await? {
            Some(installed) => manifests::settings_of(&installed)?,
            None => Settings::recall(&session).await?,
        });
        let agent = checked(&settings, namespace)?;
        if !settings.flags.is_empty() {
            terminal::progress(&format!("The agent's flags: {}", settings.flags.join(" ")));
        }

        for (what, objects) in [("the CRDs", manifests::foundations(namespace)?), ("the agent", agent)] {
            terminal::progress(&format!("Applying {what}"));
            for object in &objects {
                endpoint_of(&session.kube, object).apply(object, MANAGER, Effect::Real).await?;
            }
            for object in &objects {
                self.await_ready(&session, object, deadline).await?;
            }
        }
        let next = match settings.role {
            Role::Standalone => "Deploy a repository with `ballast add URL`.",
            Role::Hub => "Join a cluster with `ballast cluster add NAME`.",
            Role::Downstream => "`ballast status` shows what the hub has sent.",
        };
        Ok(terminal::say(GOOD, &format!("Ballast is ready in {namespace}. {next}"))?)
    }

    fn over(&self, earlier: Settings) -> Settings {
        let flags = if self.reset_flags { Vec::new() } else { earlier.flags };
        let mut settings =
            Settings { role: self.role.unwrap_or(earlier.role), image: self.image.clone().or(earlier.image), flags };
        settings.amend(&self.flags);
        settings
    }

    async fn await_ready(&self, session: &Session, object: &Value, deadline: Instant) -> Result<(), OperationError> {
        let (key, api_version) = (Key::of_json(object), object.text("/apiVersion"));
        let id = ObjectId::new(group_of(api_version), object.text("/kind"), &key.namespace, &key.name);
        let mut said = String::new();
        loop {
            let live = endpoint_of(&session.kube, object).get(&key).await?;
            let cause = match live.map(|live| Health::of(&id, &live).summary()) {
                Some(None) => return Ok(()),
                Some(Some(health)) if id.kind == "Deployment" => trouble_of(&session.kube, &id.reference(api_version))
                    .await
                    .unwrap_or_else(|| health.message.join(", ")),
                Some(Some(health)) => health.message.join(", "),
                None => "it has been deleted".into(),
            };
            if Instant::now() >= deadline {
                let waited = humantime::format_duration(self.timeout);
                let next = format!(
                    "Look with `kubectl describe pods -n {}`. If the image cannot be pulled, run this again with --image.",
                    session.agent_namespace
                );
                return Err(OperationError::failed(format!("{id} is not ready after {waited}: {cause}"), next));
            }
            if cause != said && !id.is_crd() {
                terminal::progress(&format!("Waiting for {id}: {cause}"));
                said = cause;
            }
            sleep(POLL).await;
        }
    }
}

fn checked(settings: &Settings, namespace: &str) -> Result<Vec<Value>, OperationError> {
    let objects = manifests::agent(settings, namespace)?;
    let arguments =
        objects.last().into_iter().flat_map(|deployment| deployment.items("/spec/template/spec/containers/0/args"));
    // The first argument is `run`, which stands in for the name of the program.
    let refusal = match AgentFlags::try_parse_from(arguments.map(|argument| argument.text(""))) {
        _ if settings.flags.iter().any(|flag| flag.starts_with("--role")) => Some("--role goes before the --".into()),
        Ok(flags) => flags.run.check().err().map(String::from),

        Err(error) => error.to_string().lines().next().map(|line| line.trim_start_matches("error: ").to_owned()),
    };
    let Some(cause) = refusal else { return Ok(objects) };
    Err(OperationError::failed(
        format!("the agent would refuse those flags: {cause}"),
        "`ballast run --help` lists them.",
    ))
}

/// The definitions of our kinds that the cluster has, unless any of them is Fleet's.
async fn our_crds(kube: &Kube) -> Result<Vec<Value>, OperationError> {
    let mut found = Vec::new();
    for crd in bundle_model::api::crds() {
        found.extend(kube.endpoint::<CustomResourceDefinition>().get(&Key::of(&crd)).await?);
    }
    let is_fleets = |crd: &&Value| crd["spec"]["group"] == "fleet.cattle.io" && !is_our_crd(crd);
    match some_of(found.iter().filter(is_fleets).map(|crd| crd.text("/metadata/name")), ", ") {
        names if names.is_empty() => Ok(found),
        names => Err(OperationError::failed(
            format!("this cluster has Fleet's own CRDs, which have the names of ours: {names}"),
            "Nothing was changed. `ballast migrate` takes over from Fleet, and keeps the workloads.",
        )),
    }
}

/// The agent's Deployment, unless it is Helm's, or in another namespace.
async fn installed_agent(session: &Session) -> Result<Option<Value>, OperationError> {
    let namespace = &session.agent_namespace;
    let binding = session.kube.endpoint::<ClusterRoleBinding>().get(&Key::new("", AGENT_NAME)).await?;
    if let Some(other) = binding.as_ref().map(|it| it.text("/subjects/0/namespace")).filter(|other| other != namespace)
    {
        let cause = format!("the agent is installed in {other}, and a cluster has only one");
        return Err(OperationError::failed(cause, format!("Give -n {other}.")));
    }
    let installed = session.kube.endpoint::<Deployment>().get(&Key::new(namespace, AGENT_NAME)).await?;
    match installed.as_ref().and_then(|deployment| deployment.annotation("meta.helm.sh/release-name")) {
        Some(release) => Err(OperationError::failed(
            format!("the agent belongs to the Helm release {release}"),
            "Use `helm upgrade`, or `helm uninstall` and then this.",
        )),
        None => Ok(installed),
    }
}

fn endpoint_of(kube: &Kube, object: &Value) -> Endpoint {
    kube.endpoint_named(object.text("/apiVersion"), object.text("/kind"))
}
