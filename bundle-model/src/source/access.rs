//! The credentials of a source, and where each may be sent. None of these types prints its secrets.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::helm_op::chart_of;
use crate::{
    api::{GitRepoSpec, HelmOpSpec, customize},
    chart::RemoteChart,
    object::Lookup,
    oci::Repository,
    path::{self, shell_glob},
    remote::{Login, Remote, same_server},
    text::mask,
    values,
};

/// The entries of a Secret or ConfigMap.
pub type Entries = BTreeMap<String, String>;

/// The Secret with Git credentials for every GitRepo beside it that names none.
pub const DEFAULT_GIT_SECRET: &str = "gitcredential";
/// The ConfigMap, in the agent's namespace, with the host keys for every GitRepo.
pub const KNOWN_HOSTS: &str = "known-hosts";

/// The entry of an image pull Secret.
const DOCKER_CONFIG: &str = ".dockerconfigjson";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    #[error("spec.{field} names the Secret {name}, which does not exist")]
    NoSecret { field: &'static str, name: String },
    #[error("the Git Secret needs username and password, ssh-privatekey, or the three github_app_ keys")]
    NoCredentials,
    #[error("the Secret's .dockerconfigjson has no user name and password for {0}")]
    NoRegistryLogin(String),
    #[error("github_app_id and github_app_installation_id must be numbers, and github_app_private_key must be set")]
    App,
    #[error("spec.caBundle must be base64 of PEM certificates")]
    Authorities,
    #[error("spec.helmRepoURLRegex is not a valid regular expression")]
    Regex,
    #[error("the Secret of spec.helmSecretNameForPaths needs the key secrets-path.yaml, a mapping by path: {0}")]
    Paths(String),
}

/// How to reach one server.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub login: Option<Login>,
    pub ssh_key: Option<String>,
    pub known_hosts: String,
    /// PEM, trusted as well as the system's authorities.
    pub authorities: String,
    pub skips_verification: bool,
    /// The OCI registry has no TLS.
    pub plain_http: bool,
}

impl Access {
    /// For the GitRepo's own remote. `shared_hosts` is the ConfigMap [`KNOWN_HOSTS`].
    pub fn for_git(
        spec: &GitRepoSpec,
        secret: Option<&Entries>,
        shared_hosts: Option<&Entries>,
    ) -> Result<Self, AccessError> {
        let mut access = secret.map(Self::from_secret).unwrap_or_default();
        if let Some((config, (repository, _))) =
            secret.and_then(|it| it.get(DOCKER_CONFIG)).zip(Repository::parse(spec.repo.trim()))
        {
            access.login =
                Some(docker_login(config, &repository).ok_or(AccessError::NoRegistryLogin(repository.host))?);
        }
        let says_enough =
            |secret: &Entries| secret.contains_key(GitHubApp::ID) || spec.is_oci() && access != Self::default();
        if secret.is_some_and(|secret| !says_enough(secret)) && !access.has_credentials() {
            return Err(AccessError::NoCredentials);
        }
        if access.known_hosts.is_empty() {
            access.known_hosts = shared_hosts.and_then(|map| map.get("known_hosts")).cloned().unwrap_or_default();
        }
        if !spec.ca_bundle.is_empty() {
            let pem = decoded(&spec.ca_bundle).filter(|pem| pem.contains("BEGIN CERTIFICATE"));
            access.authorities = pem.ok_or(AccessError::Authorities)?;
        }
        access.skips_verification = spec.insecure_skip_tls_verify;
        Ok(access)
    }

    fn from_secret(secret: &Entries) -> Self {
        let text = |key| secret.get(key).cloned().unwrap_or_default();
        // A Secret made from a file nearly always ends in a line break that is no part of the password.
        let line = |key| text(key).trim_end_matches(['\r', '\n']).to_owned();
        Self {
            login: Login::new(line("username"), line("password")),
            ssh_key: secret.get("ssh-privatekey").cloned(),
            known_hosts: text("known_hosts"),
            authorities: text("cacerts"),
            skips_verification: line("insecureSkipVerify") == "true",
            plain_http: line("basicHTTP") == "true",
        }
    }

    /// Reads one entry of `secrets-path.yaml`. Its keys and certificates are base64, as Go encodes bytes.
    fn from_entry(entry: &Value) -> Self {
        let word = |key| {
            entry[key].as_str().map_or_else(|| entry.get(key).map(Value::to_string).unwrap_or_default(), Into::into)
        };
        let bytes = |key| decoded(entry[key].as_str()?);
        Self {
            login: Login::new(word("username"), word("password")),
            ssh_key: bytes("sshPrivateKey"),
            known_hosts: bytes("sshKnownHosts").unwrap_or_default(),
            authorities: bytes("caBundle").unwrap_or_default(),
            skips_verification: entry["insecureSkipVerify"] == true,
            plain_http: entry["basicHTTP"] == true,
        }
    }

    pub fn has_credentials(&self) -> bool {
        self.login.is_some() || self.ssh_key.is_some()
    }

    fn anonymous(&self) -> Self {
        Self { login: None, ssh_key: None, ..self.clone() }
    }

    /// A submodule's URL comes from the repository, so only one on the same server gets the credentials.
    pub fn for_submodule(&self, parent: &Remote, submodule: &Remote) -> Self {
        if same_server(&parent.url, &submodule.url) { self.clone() } else { self.anonymous() }
    }

    /// Removes the credentials from what a server or a program said.
    pub fn redact(&self, message: &str) -> String {
        let secrets = self.login.iter().flat_map(|login| {
            [login.basic(), if login.password.is_empty() { &login.username } else { &login.password }.clone()]
        });
        mask(message, secrets.collect())
    }
}

fn docker_login(config: &str, repository: &Repository) -> Option<Login> {
    let config: Value = serde_json::from_str(config).ok()?;
    let (_, entry) = config["auths"].as_object()?.iter().find(|(key, _)| repository.is_at(key))?;
    let joined = decoded(entry.text("/auth"))?;
    let (username, password) = joined.split_once(':').unwrap_or((entry.text("/username"), entry.text("/password")));
    Login::new(username.into(), password.into())
}

fn decoded(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64.split_whitespace().join("")).ok()?).ok()
}

/// The credentials for charts.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartAccess {
    /// Matches the start of each URL that may receive credentials. Empty matches none.
    allowed: String,
    by_path: BTreeMap<String, Access>,
    otherwise: Access,
    /// The logins for registries, if its Secret is an image pull Secret.
    docker_config: Option<String>,
    /// Other URLs than the allowed ones get no exemption from TLS either.
    is_strict: bool,
    /// What the GitRepo trusts, without its credentials.
    git: Access,
}

impl ChartAccess {
    pub fn new(
        spec: &GitRepoSpec,
        git: &Access,
        secret: Option<&Entries>,
        for_paths: Option<&Entries>,
    ) -> Result<Self, AccessError> {
        let allowed = spec.helm_repo_url_regex.clone();
        Regex::new(&allowed).map_err(|_| AccessError::Regex)?;
        let mut by_path = BTreeMap::new();
        if let Some(secret) = for_paths {
            let text = secret.get("secrets-path.yaml").ok_or_else(|| AccessError::Paths("it is absent".into()))?;
            for (key, entry) in values::parse(text.as_bytes()).map_err(|error| AccessError::Paths(error.to_string()))? {
                by_path.extend(path::resolve("", key.trim_start_matches('/')).zip(Some(Access::from_entry(&entry))));
            }
        }
        let otherwise = secret.map(Access::from_secret).unwrap_or_default();
        Ok(Self {
            allowed,
            by_path,
            otherwise,
            docker_config: secret.and_then(|it| it.get(DOCKER_CONFIG)).cloned(),
            is_strict: false,
            git: git.anonymous(),
        })
    }

    /// The credentials go only to the servers that the spec itself names.
    pub fn for_helm_op(spec: &HelmOpSpec, secret: Option<&Entries>) -> Self {
        let own = chart_of(&spec.options.helm);
        let customized =
            spec.targets.iter().filter_map(|it| chart_of(&customize(spec.options.clone(), &it.options).helm));
        let start_of =
            |chart: RemoteChart| format!("{}(/|$)", regex::escape(&chart.url().split('/').take(3).join("/")));
        let allowed = own.into_iter().chain(customized).map(start_of).join("|");
        let mut otherwise = secret.map(Access::from_secret).unwrap_or_default();
        otherwise.skips_verification |= spec.insecure_skip_tls_verify;
        let docker_config = secret.and_then(|it| it.get(DOCKER_CONFIG)).cloned();
        Self { allowed, otherwise, docker_config, is_strict: true, ..Self::default() }
    }

    /// How the bundle in `folder` reaches a URL, and whether `helmRepoURLRegex` withheld credentials from it.
    pub fn for_url(&self, folder: &str, url: &str) -> (Access, bool) {
        let by_glob = |folder| {
            let matches = |pattern: &str| shell_glob(pattern).is_ok_and(|glob| path::glob_matches(&glob, folder));
            self.by_path.iter().find(|(pattern, _)| matches(pattern)).map(|(_, access)| access)
        };
        let mut nearest_first = [folder].into_iter().chain(path::ancestors(folder)).chain([""]);
        let nearest = nearest_first.find_map(|folder| self.by_path.get(folder).or_else(|| by_glob(folder)));
        let mut own = nearest.unwrap_or(&self.otherwise).clone();
        if let Some(config) = self.docker_config.as_ref().filter(|_| nearest.is_none()) {
            // A chart's URL may be its registry's alone.
            let repository = Repository::parse(&url.split('/').take(3).chain(["chart"]).join("/"));
            own.login = repository.and_then(|(repository, _)| docker_login(config, &repository)).or(own.login);
        }
        let mut access = match self.allows(url) {
            true => own.clone(),
            false if self.is_strict => Access::default(),
            false => own.anonymous(),
        };
        access.authorities = [&own.authorities, &self.git.authorities].iter().join("\n");
        if access.known_hosts.is_empty() {
            access.known_hosts.clone_from(&self.git.known_hosts);
        }
        let is_withheld = !self.is_strict && own.has_credentials() && !access.has_credentials();
        (access, is_withheld)
    }

    /// A match that stops short of the end of the host's name is no match: whoever can push could
    /// lengthen `charts.example.com` to a host of their own, or make a user name of it.
    fn allows(&self, url: &str) -> bool {
        let Some(matched) = Regex::new(&format!("^(?:{})", self.allowed)).ok().and_then(|regex| regex.find(url)) else {
            return false;
        };
        let host_start = url.find("://").map_or(0, |at| at + 3);
        let authority = url[host_start..].split('/').next().unwrap_or_default();
        let name_start = authority.rfind('@').map_or(0, |at| at + 1);
        // The colons of an IPv6 address do not start the port.
        let search_from = name_start + authority[name_start..].find(']').unwrap_or(0);
        let name_end = authority[search_from..].find(':').map_or(authority.len(), |at| search_from + at);
        !self.allowed.is_empty()
            && !authority.contains(['?', '#', '\\'])
            && !(host_start + 1..host_start + name_end).contains(&matched.end())
            && !(name_start > 0 && (url.starts_with("http") || url.starts_with("oci")))
            && !url.split('/').any(|part| part == "..")
    }
}

/// An installation of a GitHub App, which trades its key for a token that lasts an hour.
#[derive(Clone, PartialEq, Eq)]
pub struct GitHubApp {
    pub id: u64,
    pub private_key: String,
    /// Where to ask for the token.
    pub token_url: String,
}

impl GitHubApp {
    const ID: &str = "github_app_id";

    pub fn of(secret: &Entries, remote: &Remote) -> Result<Option<Self>, AccessError> {
        let Some(host) =
            remote.host.as_deref().filter(|_| secret.contains_key(Self::ID) && remote.repository().is_none())
        else {
            return Ok(None);
        };
        let number = |key| secret.get(key).and_then(|text| text.trim().parse::<u64>().ok()).ok_or(AccessError::App);
        let is_hosted = host == "github.com" || host.ends_with(".ghe.com");
        let api = if is_hosted { format!("api.{host}") } else { format!("{host}/api/v3") };
        let private_key = secret.get("github_app_private_key").ok_or(AccessError::App)?.clone();
        let installation = number("github_app_installation_id")?;
        let token_url = format!("https://{api}/app/installations/{installation}/access_tokens");
        Ok(Some(Self { id: number(Self::ID)?, private_key, token_url }))
    }
}

/// The entries of a Secret or a ConfigMap, as the API server gives it.
pub fn entries_of(object: &Value, is_secret: bool) -> Entries {
    let entries = object["data"].as_object().into_iter().flatten();
    let plain = |key: &str, text: &str| match key {
        _ if !is_secret => Some(text.into()),
        // One line in another encoding must not hide the others.
        "known_hosts" => Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(text).ok()?).into()),
        _ => decoded(text),
    };
    entries.filter_map(|(key, value)| Some((key.clone(), plain(key, value.text(""))?))).collect()
}
