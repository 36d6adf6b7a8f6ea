//! The agent's requests, as the API server's audit log has them.

use std::{
    fmt,
    fs::File,
    io::{self, Seek, SeekFrom},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::wait_for;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub verb: String,
    #[serde(rename = "requestURI")]
    pub uri: String,
    pub object_ref: ObjectRef,
    pub response_status: ResponseStatus,
    pub impersonated_user: User,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ObjectRef {
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ResponseStatus {
    pub code: u16,
}

impl Request {
    /// Whether it asked for a change, granted or not. A dry run does not.
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete") && !self.uri.contains("dryRun")
    }

    pub fn succeeded(&self) -> bool {
        self.response_status.code < 300
    }

    pub fn is_on(&self, resource: &str) -> bool {
        self.object_ref.resource == resource
    }

    /// As [`Self::is_on`], but not for the records that Ballast keeps in a Cluster's namespace, such as an index.
    pub fn is_on_deployed(&self, resource: &str) -> bool {
        self.is_on(resource) && !self.object_ref.namespace.starts_with("cluster-fleet-")
    }

    /// What the agent may do at rest: watch, and keep up its lease and heartbeat.
    pub fn is_upkeep(&self) -> bool {
        self.verb == "watch"
            || self.is_on("leases")
            || self.is_on("clusters") && self.object_ref.subresource == "status"
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.verb, self.uri, self.response_status.code)
    }
}

/// The log from one moment on.
pub struct AuditLog {
    path: PathBuf,
    start: u64,
}

impl AuditLog {
    pub(crate) fn from_now(path: PathBuf) -> Result<Self> {
        // Back by one, so that what comes before the first line break is never a whole line of ours.
        Ok(Self { start: path.metadata()?.len().saturating_sub(1), path })
    }

    pub fn requests(&self) -> Result<Vec<Request>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.start))?;
        let log = io::read_to_string(file)?;
        let whole_lines =
            log.split_inclusive('\n').skip(usize::from(self.start > 0)).filter(|line| line.ends_with('\n'));
        Ok(whole_lines.map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    pub fn matching(&self, test: impl Fn(&Request) -> bool) -> Result<Vec<Request>> {
        Ok(self.requests()?.into_iter().filter(test).collect())
    }

    /// Waits until the agent has gone a whole renewal of its lease with nothing but upkeep, and
    /// returns every other request up to then. An agent that never comes to rest fails here.
    ///
    /// The roll-ups of ClusterGroups are left out: they come late, and may belong to what went before.
    pub fn until_at_rest(&self) -> Result<Vec<Request>> {
        let seen = self.requests()?.len();
        wait_for("the agent to come to rest", || {
            let requests = self.requests()?;
            let quiet = requests[seen..].iter().rev().take_while(|request| request.is_upkeep());
            let renewals = quiet.filter(|request| request.is_on("leases") && request.is_write()).count();
            let others: Vec<Request> = requests.into_iter().filter(|request| !request.is_upkeep()).collect();
            ensure!(renewals >= 2, "its last requests were {:#?}", &others[others.len().saturating_sub(8)..]);
            Ok(others
                .into_iter()
                .filter(|request| !(request.is_on("clustergroups") && request.object_ref.subresource == "status"))
                .collect())
        })
    }
}
