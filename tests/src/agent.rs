//! The agent's process.

use std::{
    process::{Child, Command, ExitStatus},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use crate::{Sandbox, sandbox::output, wait_for};

/// Killed when it is dropped.
pub struct Agent {
    sandbox: Arc<Sandbox>,
    name: String,
    process: Child,
    /// How much of the log earlier runs under this name wrote.
    log_start: usize,
}

impl Agent {
    pub fn spawn(sandbox: Arc<Sandbox>, name: &str, command: &mut Command) -> Result<Self> {
        let log_start = sandbox.log(name).len();
        Ok(Self { process: sandbox.spawn(name, command)?, sandbox, name: name.into(), log_start })
    }

    pub fn log(&self) -> String {
        self.sandbox.log(&self.name).split_off(self.log_start)
    }

    /// Returns the first line of the log that has this text.
    pub fn await_log(&self, text: &str) -> Result<String> {
        wait_for(&format!("the agent to log {text:?}"), || {
            let log = self.log();
            log.lines().find(|line| line.contains(text)).map(Into::into).context(log)
        })
    }

    /// The most memory that it has had resident, in KiB. Linux only.
    pub fn peak_memory(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        Ok(peak.context("the agent has exited")?.parse()?)
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        ensure!(self.process.try_wait()?.is_none(), "the agent had already exited:\n{}", self.log());
        output(self.sandbox.command("sh").args(["-c", "kill -s TERM \"$1\"", "sh", &self.process.id().to_string()]))?;
        wait_for("the agent to exit", || self.process.try_wait()?.context("it is still running"))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // It may have exited already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
