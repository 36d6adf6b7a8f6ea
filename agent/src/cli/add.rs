//! `ballast add`.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::{
    api::{BundleNamespaceMapping, Cluster, CorrectDrift, GitRepo, GitRepoSpec, SourceKind, Verify, keys},
    names,
    object::Lookup,
    source::{Access, Amendment, Entries, Remote, Risk, entries_of},
};
use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{
    OperationError,
    connection::Session,
    credentials::{read_authorities, read_file, read_password},
    follow::{Follower, Timeout},
    terminal::{self, Output},
};
use crate::{
    daemon::{HUB_WORKSPACE, WORKSPACE},
    flags,
    operations::MANAGER,
    query::{Scope, SourceKey, unless_forbidden},
    runtime::client::{Effect, Key},
};

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "switches")]
pub struct Arguments {
    /// The repository, such as https://git.example.com/shop.git, git@git.example.com:shop.git or oci://registry.example.com/shop
    url: String,
    /// The GitRepo's name, from which bundles take theirs [default: the URL's last part]
    #[arg(long, value_parser = flags::name)]
    name: Option<String>,
    /// A folder, or a glob of folders, to search for bundles; may be repeated [default: the root]
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<String>,
    /// The branch to follow [default: the remote's]
    #[arg(long)]
    branch: Option<String>,
    /// A tag, commit or digest to stay at
    #[arg(long, conflicts_with = "branch")]
    revision: Option<String>,
    /// Follow the highest tag in this range of versions, such as 1.x
    #[arg(long, value_name = "RANGE", conflicts_with_all = ["branch", "revision"])]
    semver: Option<String>,
    /// Deploy only what is signed by a public key in this Secret
    #[arg(long, value_name = "SECRET")]
    verify: Option<String>,
    /// How often to look for a new commit [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    interval: Option<Duration>,
    /// Put every object in this namespace
    #[arg(long, value_name = "NAME", value_parser = flags::dns_label)]
    target_namespace: Option<String>,
    /// Deploy with the rights of this account of the agent's namespace
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// Undo changes made in the cluster
    #[arg(long)]
    correct_drift: bool,
    /// Change a GitRepo that has already deployed something. Flags that are left out change nothing
    #[arg(long)]
    overwrite: bool,
    /// Return once the GitRepo exists
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    limit: Timeout,
    #[command(flatten)]
    output: Output,
    /// The user name for HTTPS
    #[arg(long, value_name = "NAME", requires = "password_stdin", help_heading = "Credentials")]
    username: Option<String>,
    /// Read the password or token from standard input
    #[arg(long, help_heading = "Credentials")]
    password_stdin: bool,
    /// A private key for SSH, with no passphrase
    #[arg(long, value_name = "FILE", conflicts_with = "password_stdin", help_heading = "Credentials")]
    ssh_key: Option<PathBuf>,
    /// The server's host keys, as ssh-keyscan prints them
    #[arg(long, value_name = "FILE", requires = "ssh_key", help_heading = "Credentials")]
    known_hosts: Option<PathBuf>,
    /// Certificate authorities to trust, as PEM
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    ca_file: Option<PathBuf>,
    /// A Secret that already holds the credentials
    #[arg(long, value_name = "NAME", conflicts_with_all = ["password_stdin", "ssh_key"], help_heading = "Credentials")]
    secret: Option<String>,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let (mut repo, mut credentials) = self.wanted()?;
        let name = Key::of(&repo).name;
        let existing = session.find_repo(&name).await?;
        let key = match &existing {
            Some(existing) => Key::of(existing),
            None => Key::new(workspace(session).await?, &name),
        };
        repo.metadata.namespace = Some(key.namespace.clone());

        let amendment = existing.as_ref().map(|existing| Amendment { existing, wanted: &repo.spec });
        match amendment.as_ref().and_then(Amendment::risk).filter(|_| !self.overwrite) {
            Some(Risk::OtherRepository) => {
                let next = "Give this one another --name, or move that one with --overwrite.";
                return Err(OperationError::failed(format!("the GitRepo {key} is of another repository"), next));
            }
            Some(Risk::Fields(fields)) => {
                let cause = format!("the GitRepo {key} has deployed something, and this would change its {fields}");
                let next = "For a second GitRepo, give a --name. To change this one, add --overwrite: \
                            what it no longer finds is removed from the cluster.";
                return Err(OperationError::failed(cause, next));
            }
            None => {}
        }

        let (repos, secrets) = (session.kube.endpoint::<GitRepo>(), session.kube.endpoint::<Secret>());
        let secret_key = Key::new(&key.namespace, &repo.spec.client_secret_name);
        if !credentials.is_empty() {
            let stored = secrets.get(&secret_key).await?;
            if stored.as_ref().is_some_and(|secret| secret.label(keys::REPO_NAME) != Some(&name)) {
                let cause = format!("the Secret {secret_key} exists, and was not made by this command");
                return Err(OperationError::failed(cause, "Use it with --secret, or give another --name."));
            } else if let Some((amendment, stored)) = amendment.as_ref().zip(stored) {
                credentials = amendment.credentials(credentials, &entries_of(&stored, true));
            }
            secrets.apply(&secret(&secret_key, &name, &credentials, None), MANAGER, Effect::Real).await?;
        }
        let written = if let Some(amendment) = amendment {
            repos.merge_patch(&key, &json!({"spec": amendment.patch()})).await?
        } else {
            repos.create(&json!(repo)).await?
        };
        if !credentials.is_empty() {
            secrets.apply(&secret(&secret_key, &name, &credentials, Some(&written)), MANAGER, Effect::Real).await?;
        }
        let fate = match &existing {
            None => "created",
            Some(existing) if existing.metadata.generation == written.integer("/metadata/generation") => "unchanged",
            Some(_) => "updated",
        };
        terminal::progress(&format!("GitRepo {key} {fate}"));
        let source = &SourceKey { kind: SourceKind::GitRepo, key };
        if existing.is_some() {
            // Without a new fetch, a failure of the old credentials would be reported for the new ones.
            session.call_for_fetch(source).await?;
        }
        if self.no_wait {
            return Ok(());
        }
        Follower { session, source, limit: self.limit, output: self.output }.until_ready(None).await
    }

    /// The GitRepo, and the entries of its Secret. A login in the URL moves to the Secret.
    fn wanted(&self) -> Result<(GitRepo, Entries), OperationError> {
        let text = |flag: &Option<String>| flag.clone().unwrap_or_default();
        let interval = self.interval.map(|it| humantime::format_duration(it).to_string().replace(' ', ""));
        let authorities = read_authorities(self.ca_file.as_deref())?;
        let spec = GitRepoSpec {
            repo: self.url.clone(),
            paths: self.paths.clone(),
            branch: text(&self.branch),
            revision: text(&self.revision),
            semver: text(&self.semver),
            verify: self.verify.clone().map(|secret_name| Verify { secret_name, ..Verify::default() }),
            polling_interval: interval.unwrap_or_default(),
            target_namespace: text(&self.target_namespace),
            service_account: text(&self.service_account),
            client_secret_name: text(&self.secret),
            correct_drift: self.correct_drift.then(|| CorrectDrift { enabled: true, ..CorrectDrift::default() }),
            ca_bundle: BASE64_STANDARD.encode(authorities),
            ..GitRepoSpec::default()
        };
        let mut repo = GitRepo::new("", spec);
        let next = "The agent fetches it, so give the address as the cluster reaches it.";
        let remote = Remote::of(&repo.spec, true).map_err(|error| OperationError::failed(error, next))?;
        let last_part = remote.url.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
        let plain = last_part.trim_end_matches(".git").to_lowercase().replace(['_', '.'], "-");
        let name = self.name.clone().unwrap_or_else(|| names::release_name(&plain));

        let mut entries = Entries::new();
        if let Some(login) = remote.login {
            entries.extend([("username".into(), login.username), ("password".into(), login.password)]);
        }
        if self.password_stdin {
            entries.extend(self.username.clone().map(|username| ("username".into(), username)));
            entries.insert("password".into(), read_password()?);
        }
        for (key, file) in [("ssh-privatekey", &self.ssh_key), ("known_hosts", &self.known_hosts)] {
            entries.extend(read_file(file.as_deref())?.map(|content| (key.into(), content)));
        }
        if !entries.is_empty() {
            repo.spec.client_secret_name = format!("{name}-git");
        }
        Access::for_git(&repo.spec, Some(&entries).filter(|entries| !entries.is_empty()), None)
            .map_err(|error| OperationError::failed(error, "Check --ca-file, and what standard input gave."))?;
        repo.metadata.name = Some(name);
        // An artifact's URL has no login, and may end in its tag.
        if !repo.spec.is_oci() {
            repo.spec.repo = remote.url;
        }
        Ok((repo, entries))
    }
}

/// The first namespace that has a Cluster to deploy to, or else a mapping to those of others.
async fn workspace(session: &Session) -> Result<String, OperationError> {
    let clusters = session.list_in_workspaces::<Cluster>(Scope::Workspaces).await?;
    let mappings = unless_forbidden(session.list_in_workspaces::<BundleNamespaceMapping>(Scope::Workspaces).await)?;
    match (clusters.first().map(Key::of).or(mappings.first().map(Key::of)), session.flags.namespace.as_deref()) {
        (Some(key), _) => Ok(key.namespace),
        (None, None) => Ok(WORKSPACE.into()),
        (None, Some(usual @ (WORKSPACE | HUB_WORKSPACE))) => Ok(usual.into()),
        (None, Some(other)) => Err(OperationError::failed(
            format!("the namespace {other} has no Cluster, so a GitRepo there would deploy nothing"),
            format!("Leave out -n. To put the objects in {other}, give --target-namespace."),
        )),
    }
}

/// The Secret for the credentials. With an `owner`, Kubernetes deletes it with that GitRepo.
fn secret(key: &Key, repo: &str, entries: &Entries, owner: Option<&Value>) -> Value {
    let reference = |owner: &Value| json!({"apiVersion": owner["apiVersion"], "kind": "GitRepo", "name": repo, "uid": owner["metadata"]["uid"]});
    let owners: Vec<Value> = owner.map(reference).into_iter().collect();
    let data: Value = entries.iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect();
    let metadata = json!({"namespace": key.namespace, "name": key.name, "labels": {keys::REPO_NAME: repo}, "ownerReferences": owners});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}
