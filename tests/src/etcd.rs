//! etcd, and copies of what it holds. An API server that finds its roles and CRDs in place starts in half the time.

use anyhow::Result;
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
    runtime: Runtime,
}

#[derive(Deserialize)]
pub(crate) struct Snapshot {
    kvs: Vec<Entry>,
}

/// Both in base64.
#[derive(Serialize, Deserialize)]
struct Entry {
    key: String,
    value: String,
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
        Ok(Self { url, runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()? })
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let [key, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let mut snapshot: Snapshot =
            serde_json::from_str(&self.call("range", &json!({"key": key, "range_end": end}))?)?;
        snapshot.kvs.retain(|entry| entry.lease.is_none());
        Ok(snapshot)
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

    fn call(&self, method: &str, body: &Value) -> Result<String> {
        let request = Request::post(format!("/v3/kv/{method}")).body(body.to_string().into_bytes())?;
        self.runtime
            .block_on(async { Ok(Client::try_from(Config::new(self.url.parse()?))?.request_text(request).await?) })
    }
}
