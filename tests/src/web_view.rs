//! A running `ballast ui`.

use std::{
    io::{Write, read_to_string},
    net::TcpStream,
    path::Path,
};

use anyhow::Result;

use crate::{Agent, World};

pub struct WebView {
    pub process: Agent,
    /// With its port.
    pub host: String,
    /// What it printed first: for one person, the link with its token.
    pub link: String,
}

impl WebView {
    /// For one person, with this kubeconfig.
    pub fn start(world: &World, kubeconfig: &Path) -> Result<Self> {
        Self::start_with(world, kubeconfig, world.sandbox.port()?, "")
    }

    /// `flags` are split at spaces.
    pub fn start_with(world: &World, kubeconfig: &Path, port: u16, flags: &str) -> Result<Self> {
        let host = format!("127.0.0.1:{port}");
        let mut command = world.cli_command(&format!("ui --no-open --listen {host} {flags}"));
        let process =
            Agent::spawn(world.sandbox.clone(), &format!("ui-{port}"), command.env("KUBECONFIG", kubeconfig))?;
        Ok(Self { link: process.await_log(&host)?, process, host })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    /// Sends a request with exactly these headers, as no browser would, and returns the whole reply.
    pub fn send(&self, method_and_path: &str, headers: &[&str]) -> Result<String> {
        let mut stream = TcpStream::connect(&self.host)?;
        write!(stream, "{method_and_path} HTTP/1.0\r\n{}\r\nContent-Length: 0\r\n\r\n", headers.join("\r\n"))?;
        Ok(read_to_string(stream)?)
    }
}
