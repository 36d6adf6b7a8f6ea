//! The flags that give `validate` and `render` the credentials that a GitRepo has for its charts.

use std::path::PathBuf;

use bundle_model::{
    api::GitRepoSpec,
    source::{Access, AccessError, ChartAccess, Entries},
};
use clap::Args;

use super::{
    OperationError,
    credentials::{read_authorities, read_file, read_password},
};

const HEADING: &str = "Credentials for charts";

/// A credential needs the URLs that may have it, since whoever wrote the folder chose the URLs in it.
#[derive(Args)]
#[group(id = "chart_access")]
pub struct Arguments {
    /// Send credentials only to the URLs whose start matches this, as a GitRepo's helmRepoURLRegex does
    #[arg(long, value_name = "REGEX", help_heading = HEADING)]
    helm_repo_url_regex: Option<String>,
    /// The user name for a chart repository or registry
    #[arg(long, value_name = "NAME", requires = "password_stdin", help_heading = HEADING)]
    username: Option<String>,
    /// Read the password or token from standard input
    #[arg(long, requires = "helm_repo_url_regex", help_heading = HEADING)]
    password_stdin: bool,
    /// A private key for charts in Git, with no passphrase. Host keys come from ~/.ssh/known_hosts
    #[arg(long, value_name = "FILE", requires = "helm_repo_url_regex", help_heading = HEADING)]
    ssh_key: Option<PathBuf>,
    /// Credentials by folder, as in the secrets-path.yaml of a GitRepo's helmSecretNameForPaths
    #[arg(long, value_name = "FILE", requires = "helm_repo_url_regex", help_heading = HEADING)]
    credentials_by_path: Option<PathBuf>,
    /// Certificate authorities to trust, as PEM
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    ca_file: Option<PathBuf>,
    /// Reach OCI registries without TLS
    #[arg(long, help_heading = HEADING)]
    plain_http: bool,
}

impl Arguments {
    /// Fills the Secrets that a GitRepo would name, so that the agent's rules decide where each credential goes.
    pub fn read(&self) -> Result<ChartAccess, OperationError> {
        let mut secret = Entries::from([("basicHTTP".into(), self.plain_http.to_string())]);
        secret.extend(self.username.clone().map(|username| ("username".into(), username)));
        if self.password_stdin {
            secret.insert("password".into(), read_password()?);
        }
        secret.extend(read_file(self.ssh_key.as_deref())?.map(|key| ("ssh-privatekey".into(), key)));
        let by_path = read_file(self.credentials_by_path.as_deref())?;
        let by_path = by_path.map(|text| Entries::from([("secrets-path.yaml".into(), text)]));

        let authorities = read_authorities(self.ca_file.as_deref())?;
        let helm_repo_url_regex = self.helm_repo_url_regex.clone().unwrap_or_default();
        let spec = GitRepoSpec { helm_repo_url_regex, ..GitRepoSpec::default() };
        let trust = Access { authorities, ..Access::default() };
        ChartAccess::new(&spec, &trust, Some(&secret), by_path.as_ref()).map_err(|error| match error {
            AccessError::Paths(cause) => {
                OperationError::File(self.credentials_by_path.clone().unwrap_or_default(), cause)
            }
            _ => OperationError::failed(
                "--helm-repo-url-regex is not a valid regular expression",
                r"Give the start of the URLs, such as 'https://charts\.example\.com/'.",
            ),
        })
    }
}
