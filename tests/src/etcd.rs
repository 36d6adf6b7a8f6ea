//! etcd, read and written without the API server.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use axum::http::Request;
use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::object::{Lookup, group_of, is_built_in, qualified_name};
use kube::{Client, Config};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{Sandbox, Tools, wait_for};

/// Few enough for etcd's limit on the size of a request.
const KEYS_AT_ONCE: usize = 16;

pub(crate) struct Etcd {
    pub url: String,
    client: Client,
    runtime: Runtime,
}

#[derive(Deserialize)]
pub(crate) struct Snapshot {
    kvs: Vec<Entry>,
}

/// The key and the value are in base64.
#[derive(Serialize, Deserialize)]
struct Entry {
    key: String,
    #[serde(default)]
    value: String,
    #[serde(skip_serializing)]
    mod_revision: String,
    /// Set on what expires.
    #[serde(skip_serializing)]
    lease: Option<String>,
}

impl Etcd {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let [url, peer] = [sandbox.port()?, sandbox.port()?].map(|port| format!("http://127.0.0.1:{port}"));
        sandbox.daemon(
            "etcd",
            sandbox.command(Tools::get()?.path("etcd")?).env("ETCD_UNSUPPORTED_ARCH", "arm64").args([
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                "--heartbeat-interval=50",
                "--election-timeout=250",
                &format!("--listen-client-urls={url}"),
                &format!("--advertise-client-urls={url}"),
                &format!("--listen-peer-urls={peer}"),
                &format!("--initial-advertise-peer-urls={peer}"),
                &format!("--initial-cluster=default={peer}"),
            ]),
        )?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async { anyhow::Ok(Client::try_from(Config::new(url.parse()?))?) })?;
        Ok(Self { url, client, runtime })
    }

    /// Everything that does not expire.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot = self.range(false)?;
        snapshot.kvs.retain(|entry| entry.lease.is_none());
        Ok(snapshot)
    }

    /// Every key, with the revision of its last change.
    pub fn revisions(&self) -> Result<BTreeMap<String, String>> {
        let decode = |entry: Entry| Ok((String::from_utf8(BASE64_STANDARD.decode(entry.key)?)?, entry.mod_revision));
        self.range(true)?.kvs.into_iter().map(decode).collect()
    }

    /// Gives one key the value that it has in a snapshot, or deletes it if it has none. Returns the new revision.
    pub fn revert(&self, key: &str, snapshot: &Snapshot) -> Result<String> {
        let key = BASE64_STANDARD.encode(key);
        let reply = match snapshot.kvs.iter().find(|entry| entry.key == key) {
            Some(entry) => self.call("put", &json!(entry))?,
            None => self.call("deleterange", &json!({"key": key}))?,
        };
        let reply: Value = serde_json::from_str(&reply)?;
        reply["header"]["revision"].as_str().map(Into::into).context("etcd named no revision")
    }

    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        snapshot.kvs.chunks(KEYS_AT_ONCE).try_for_each(|entries| {
            let puts: Value = entries.iter().map(|entry| json!({"request_put": entry})).collect();
            wait_for("etcd", || self.call("txn", &json!({"success": puts}))).map(drop)
        })
    }

    /// Stores an object under the API server's key for it. That reads JSON as well as its own encoding.
    pub fn put(&self, object: &Value) -> Result<()> {
        let (group, plural) =
            (group_of(object.text("/apiVersion")), format!("{}s", object.text("/kind").to_lowercase()));
        let prefix = match plural.as_str() {
            "services" => "services/specs".into(),
            _ if is_built_in(group) => plural,
            _ => format!("{group}/{plural}"),
        };
        let name = qualified_name(object.text("/metadata/namespace"), object.text("/metadata/name"));
        let [key, value] =
            [format!("/registry/{prefix}/{name}"), object.to_string()].map(|text| BASE64_STANDARD.encode(text));
        self.call("put", &json!({"key": key, "value": value})).map(drop)
    }

    fn range(&self, keys_only: bool) -> Result<Snapshot> {
        let [key, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let reply = self.call("range", &json!({"key": key, "range_end": end, "keys_only": keys_only}))?;
        Ok(serde_json::from_str(&reply)?)
    }

    fn call(&self, method: &str, body: &Value) -> Result<String> {
        let request = Request::post(format!("/v3/kv/{method}")).body(body.to_string().into_bytes())?;
        Ok(self.runtime.block_on(self.client.request_text(request))?)
    }
}
