//! Servers that conda-forge does not have, and so must be installed: sshd, an OCI registry, a proxy and an OpenID Connect provider.

use std::{fs, net::TcpStream, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Sandbox, pki::Identity, sandbox::output, wait_for};

pub(crate) fn program(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders.find_map(|folder| Some(folder.join(name)).filter(|file| file.is_file()));
    found.with_context(|| format!("{name} is not installed; see docs/testing.md"))
}

pub(crate) fn serve(sandbox: &Sandbox, name: &str, port: u16, command: &mut Command) -> Result<()> {
    sandbox.daemon(name, command)?;
    wait_for(name, || TcpStream::connect(("127.0.0.1", port)).with_context(|| sandbox.log(name))).map(drop)
}

/// A private key and its public half.
pub fn ssh_key(sandbox: &Sandbox, name: &str, kind: &str) -> Result<(String, String)> {
    output(sandbox.command("ssh-keygen").args(["-q", "-N", "", "-C", "", "-t", kind, "-f", name]))?;
    let read = |name: &str| fs::read_to_string(sandbox.folder().join(name));
    Ok((read(name)?, read(&format!("{name}.pub"))?.trim().into()))
}

/// The sandbox's repositories over SSH, as the current user.
pub struct Sshd {
    /// Append a repository's name.
    pub url: String,
    /// As known_hosts names the server.
    pub host: String,
    /// Its public keys, each of another type.
    pub host_keys: [String; 2],
}

impl Sshd {
    pub fn start(sandbox: &Sandbox, authorized_keys: &[&str]) -> Result<Self> {
        let (port, folder) = (sandbox.port()?, sandbox.folder().display());
        let host_keys = [ssh_key(sandbox, "host-a", "ed25519")?.1, ssh_key(sandbox, "host-b", "rsa")?.1];
        sandbox.write("authorized_keys", authorized_keys.join("\n"))?;
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host-a\nHostKey {folder}/host-b\nPidFile none\n\
             AuthorizedKeysFile {folder}/authorized_keys\nStrictModes no\nPasswordAuthentication no\n\
             KbdInteractiveAuthentication no\nMaxStartups 100\n"
        );
        let config = sandbox.write("sshd.conf", config)?;
        serve(sandbox, "sshd", port, sandbox.command(program("sshd")?).args(["-D", "-e", "-f"]).arg(config))?;
        let user = output(sandbox.command("id").arg("-un"))?;
        Ok(Self {
            url: format!("ssh://{user}@127.0.0.1:{port}{folder}/remotes/"),
            host: format!("[127.0.0.1]:{port}"),
            host_keys,
        })
    }
}

/// A registry with TLS, which admits one user.
pub struct Registry {
    /// With its port.
    pub host: String,
    pub authority: PathBuf,
}

impl Registry {
    pub const USER: &str = "puller";
    pub const PASSWORD: &str = "registry-password";
    const PASSWORD_BCRYPT: &str = "$2b$04$abcdefghijklmnopqrstuuvMfIFKvu0UMo4ROgipiW53f9qa5YK3q";

    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let (port, identity) = (sandbox.port()?, Identity::generate()?);
        let host = format!("127.0.0.1:{port}");
        let tls = json!({
            "certificate": sandbox.write("registry.crt", identity.certificate.pem())?,
            "key": sandbox.write("registry.key", identity.key.serialize_pem())?,
        });
        let users = sandbox.write("registry.users", format!("{}:{}\n", Self::USER, Self::PASSWORD_BCRYPT))?;
        let config = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": host, "tls": tls},
            "auth": {"htpasswd": {"realm": "charts", "path": users}},
        });
        let config = sandbox.write("registry.json", config.to_string())?;
        serve(sandbox, "registry", port, sandbox.command(program("docker-registry")?).arg("serve").arg(config))?;
        Ok(Self { host, authority: sandbox.write("registry-authority.crt", identity.authority_pem)? })
    }
}

/// Starts a forward proxy that logs its requests as `proxy`, and returns its URL.
pub fn start_proxy(sandbox: &Sandbox) -> Result<String> {
    let port = sandbox.port()?;
    let config = sandbox.write(
        "proxy.conf",
        format!("Port {port}\nListen 127.0.0.1\nLogLevel Connect\nBasicAuth gate proxy-password\n"),
    )?;
    serve(sandbox, "proxy", port, sandbox.command(program("tinyproxy")?).args(["-d", "-c"]).arg(config))?;
    Ok(format!("http://gate:proxy-password@127.0.0.1:{port}"))
}

/// Starts `tests/browser/provider.js` and returns its issuer. Its one client is `ballast`, whose secret is `client-secret`.
pub fn start_identity_provider(sandbox: &Sandbox, redirect_uri: &str) -> Result<String> {
    let (port, script) = (sandbox.port()?, concat!(env!("CARGO_MANIFEST_DIR"), "/browser/provider.js"));
    serve(
        sandbox,
        "provider",
        port,
        sandbox.command(program("node")?).args([script, &port.to_string(), redirect_uri]),
    )?;
    Ok(format!("http://127.0.0.1:{port}"))
}
