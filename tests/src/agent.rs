//! The agent's process.

use std::{
    process::{Child, Command, ExitStatus},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Sandbox, wait_for};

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
        self.memory("VmHWM:")
    }

    pub fn resident_memory(&self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    fn memory(&self, field: &str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let size = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(size.context("the agent has exited")?.parse()?)
    }

    /// In user and kernel mode: its own, and that of the children that have ended. Linux only.
    pub fn cpu_times(&self) -> Result<[Duration; 2]> {
        const TICK: Duration = Duration::from_millis(10);
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(4);
        let ticks = times.map(str::parse).collect::<Result<Vec<u32>, _>>()?;
        Ok([&ticks[..2], &ticks[2..]].map(|ticks| TICK * ticks.iter().sum()))
    }

    /// The kernel's table of limits for a program that it is running. Linux only.
    pub fn limits_of_child(&self, program: &str) -> Result<String> {
        let (name, parent) = (format!("Name:\t{program}\n"), format!("\nPPid:\t{}\n", self.process.id()));
        let is_it = |status: String| status.starts_with(&name) && status.contains(&parent);
        let mut processes = std::fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
        let child = processes.find(|process| std::fs::read_to_string(process.join("status")).is_ok_and(is_it));
        Ok(std::fs::read_to_string(child.context("it is not running")?.join("limits"))?)
    }

    /// An allocation past this ends it.
    #[cfg(target_os = "linux")]
    pub fn cap_memory(&self, mebibytes: u64) -> Result<()> {
        use rustix::process::{Resource, Rlimit, prlimit};
        let cap = Rlimit { current: Some(mebibytes << 20), maximum: None };
        Ok(prlimit(Some(Pid::from_child(&self.process)), Resource::Data, cap).map(drop)?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        ensure!(self.process.try_wait()?.is_none(), "the agent had already exited:\n{}", self.log());
        self.signal(Signal::TERM)?;
        self.await_exit()
    }

    pub fn await_exit(&mut self) -> Result<ExitStatus> {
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
