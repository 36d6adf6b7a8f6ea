//! A real Gitea on loopback, with one user.

use std::{
    io::{Write, read_to_string},
    net::TcpStream,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Repo, Tools, World, sandbox::output, wait_for};

const USER: &str = "team";

pub struct Gitea {
    pub url: String,
    /// The user's access token.
    pub token: String,
    address: String,
}

impl Gitea {
    pub fn start(world: &World) -> Result<Self> {
        let (sandbox, port) = (&world.sandbox, world.sandbox.port()?);
        let (address, user) = (format!("127.0.0.1:{port}"), output(sandbox.command("id").arg("-un"))?);
        let config = format!(
            "RUN_USER = {user}\nI_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://{address}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[webhook]\nALLOWED_HOST_LIST = loopback\n\
             [queue]\nTYPE = channel\n[indexer]\nISSUE_INDEXER_TYPE = db\n[actions]\nENABLED = false\n\
             [cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Warn\n"
        );
        sandbox.write("gitea/custom/conf/app.ini", config)?;
        let gitea = |line: &str| {
            let mut command = sandbox.command(Tools::get()?.path("gitea")?);
            command.arg("--work-path").arg(sandbox.folder().join("gitea")).args(line.split(' '));
            anyhow::Ok(command)
        };
        output(&mut gitea("migrate")?)?;
        let create = format!("admin user create --username {USER} --email {USER}@example.invalid --random-password");
        let created = output(&mut gitea(&format!(
            "{create} --must-change-password=false --access-token --access-token-scopes all"
        ))?)?;
        let token = created.lines().find(|line| line.contains("Access token")).and_then(|line| line.rsplit(' ').next());
        let server =
            Self { url: format!("http://{address}"), token: token.context("it gave no token")?.into(), address };
        sandbox.daemon("gitea", &mut gitea("web")?)?;
        wait_for("Gitea", || server.call("GET", "user", &Value::Null).with_context(|| sandbox.log("gitea")))?;
        Ok(server)
    }

    /// A public repository, with a working copy that pushes to it.
    pub fn create(&self, world: &World, name: &str) -> Result<Repo> {
        self.call("POST", "user/repos", &json!({"name": name, "default_branch": "trunk"}))?;
        let mut repo = world.git.create(name)?;
        repo.url = format!("{}/{USER}/{name}.git", self.url);
        repo.git(&format!(
            "remote set-url --push origin http://{USER}:{}@{}/{USER}/{name}.git",
            self.token, self.address
        ))?;
        Ok(repo)
    }

    pub fn add_webhook(&self, repo: &str, url: &str, secret: &str) -> Result<()> {
        let config = json!({"url": url, "content_type": "json", "secret": secret});
        let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": config});
        self.call("POST", &format!("repos/{USER}/{repo}/hooks"), &hook).map(drop)
    }

    /// Every status that a commit has been given, oldest first.
    pub fn statuses(&self, repo: &str, commit: &str) -> Result<Vec<Value>> {
        let listed = self.call("GET", &format!("repos/{USER}/{repo}/statuses/{commit}?limit=50"), &Value::Null)?;
        let mut all = listed.as_array().cloned().unwrap_or_default();
        all.sort_by_key(|status| status["id"].as_u64());
        Ok(all)
    }

    /// HTTP/1.0 keeps the reply in one piece.
    fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let (mut stream, body) = (TcpStream::connect(&self.address)?, body.to_string());
        let headers = format!(
            "Authorization: token {}\r\nContent-Type: application/json\r\nContent-Length: {}",
            self.token,
            body.len()
        );
        stream.write_all(format!("{method} /api/v1/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let reply = read_to_string(stream)?;
        ensure!(reply.starts_with("HTTP/1.0 2"), "{reply}");
        Ok(serde_json::from_str(reply.split_once("\r\n\r\n").context("it has no body")?.1)?)
    }
}
