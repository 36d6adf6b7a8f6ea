//! Runs a kubeconfig's exec plugin. It is the user's own program, so it keeps the environment and the terminal.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::error::{PluginFault, SignInError};

/// Long enough for a login in a browser.
const TIMEOUT: Duration = Duration::from_mins(10);
const MAX_OUTPUT: u64 = 1 << 20;

/// The status of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Time>,
}

pub async fn run(exec: &ExecConfig) -> Result<Credential, SignInError> {
    let program = exec.command.clone().unwrap_or_default();
    let outcome = timeout(TIMEOUT, ask(&program, exec)).await.unwrap_or(Err(PluginFault::Timeout));
    outcome.map_err(|fault| SignInError::Plugin { program, fault })
}

async fn ask(program: &str, exec: &ExecConfig) -> Result<Credential, PluginFault> {
    let is_interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut request =
        json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if exec.provide_cluster_info {
        request["spec"]["cluster"] = json!(exec.cluster);
    }
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.envs(exec.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value"))));
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => PluginFault::NotInstalled(exec.install_hint.clone().unwrap_or_default()),
        _ => error.into(),
    })?;

    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_OUTPUT).read_to_end(&mut output).await?;
    }
    let status = child.wait().await?;
    if !status.success() {
        return Err(PluginFault::Failed(status));
    }
    parse(&output).ok_or(PluginFault::NoCredential)
}

/// kubectl takes YAML as well as JSON.
fn parse(output: &[u8]) -> Option<Credential> {
    let documents = bundle_model::yaml::documents(output).ok()?;
    let mut credential = Credential::deserialize(&documents.first()?.value["status"]).ok()?;
    for field in [&mut credential.token, &mut credential.client_certificate_data, &mut credential.client_key_data] {
        field.take_if(|text| text.is_empty());
    }
    let has_certificate = credential.client_certificate_data.is_some() && credential.client_key_data.is_some();
    (credential.token.is_some() || has_certificate).then_some(credential)
}
