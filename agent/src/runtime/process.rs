//! Child processes with a deadline, caps on their memory and output, and an empty environment.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

const MAX_OUTPUT: u64 = 64 << 20;
const MAX_ERRORS: u64 = 64 << 10;

/// How Go, Rust and libgit2 say that an allocation failed, in lower case.
const OUT_OF_MEMORY: [&str; 4] =
    ["out of memory", "cannot allocate memory", "memory allocation of", "failed to allocate"];

/// What one child may use.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub time: Duration,
    pub mebibytes: u32,
}

impl Bounds {
    pub const USUAL_MEBIBYTES: u32 = 1024;

    pub const fn of_time(time: Duration) -> Self {
        Self { time, mebibytes: Self::USUAL_MEBIBYTES }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("the program is not on PATH")]
    NotInstalled,
    #[error("the program on PATH is {found}, which is too old; install version {needed} or later")]
    TooOld { found: String, needed: u64 },
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("timed out after {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("its output is larger than {} MiB", MAX_OUTPUT >> 20)]
    TooMuchOutput,
    #[error("it needs more than {0} MiB of memory")]
    TooMuchMemory(u32),
    /// What it wrote to standard error, and to standard output.
    #[error("{errors}")]
    Failed { errors: String, output: Vec<u8> },
}

/// Looks a program up now, since the child gets no PATH.
pub fn find(program: &str) -> Result<PathBuf, ProcessError> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
    Ok(std::path::absolute(found.ok_or(ProcessError::NotInstalled)?)?)
}

/// A command whose home, temporary files and working folder are all `folder`.
pub fn command(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", folder).env("TMPDIR", folder).current_dir(folder).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Returns what the child printed. It is killed at the deadline, or when this future is dropped, and so is any
/// process group that it leads.
pub async fn run(mut command: Command, input: &[u8], bounds: Bounds) -> Result<Vec<u8>, ProcessError> {
    // Go then collects its garbage well before the cap, and starts no thread, with its stack, for each core of the node.
    command.env("GOMEMLIMIT", format!("{}MiB", bounds.mebibytes / 2)).env("GOMAXPROCS", "2");
    // By default, a small render spends a fifth of its time collecting garbage.
    command.env("GOGC", "400");
    let mut child = command.spawn()?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    #[cfg(target_os = "linux")]
    group.0.into_iter().for_each(|child| cap(child, bounds));
    let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("the child's streams are not piped").into());
    };
    let feed = async move {
        // A child that exits without reading says why through its status.
        let _ = stdin.write_all(input).await;
        Ok(())
    };
    let output = async {
        let output = read_up_to(stdout, MAX_OUTPUT + 1).await?;
        if output.len() as u64 > MAX_OUTPUT { Err(ProcessError::TooMuchOutput) } else { Ok(output) }
    };
    let errors = async {
        let errors = read_up_to(&mut stderr, MAX_ERRORS).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
        Ok(String::from_utf8_lossy(&errors).into_owned())
    };
    let finished = async {
        let ((), output, errors) = tokio::try_join!(feed, output, errors)?;
        let status = child.wait().await?;
        // A child that ended by itself has waited for its own children.
        group.0.take_if(|_| status.code().is_some());
        let is_out_of_memory =
            !errors.starts_with("Error: ") && OUT_OF_MEMORY.iter().any(|sign| errors.to_lowercase().contains(sign));
        match status {
            status if status.success() => Ok(output),
            status if errors.trim().is_empty() => Err(ProcessError::Failed { errors: status.to_string(), output }),
            _ if is_out_of_memory => Err(ProcessError::TooMuchMemory(bounds.mebibytes)),
            _ => Err(ProcessError::Failed { errors, output }),
        }
    };
    tokio::time::timeout(bounds.time, finished).await.map_err(|_| ProcessError::Timeout(bounds.time))?
}

/// The process group of a child, if it has one of its own. It is killed when this is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.filter(|leader| kill_process_group(*leader, Signal::KILL).is_ok()) {
            // In a container the agent is the first process, so the orphans are its to collect.
            let _ = std::thread::Builder::new().spawn(move || while waitpgid(leader, WaitOptions::empty()).is_ok() {});
        }
    }
}

/// Without this, one template could have the kernel kill the whole pod, or spin on after the agent was killed.
#[cfg(target_os = "linux")]
fn cap(child: Pid, bounds: Bounds) {
    use rustix::process::{Resource, Rlimit, prlimit};
    // More than a child with two threads can use before its deadline.
    let seconds = bounds.time.as_secs().saturating_mul(2).saturating_add(5);
    for (resource, most) in [(Resource::Data, u64::from(bounds.mebibytes) << 20), (Resource::Cpu, seconds)] {
        // It fails if the child has ended, or has inherited a lower cap.
        let _ = prlimit(Some(child), resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
}

async fn read_up_to(stream: impl AsyncRead + Unpin, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(limit).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_that_prints_without_end_is_stopped() {
        let yes = command(&find("yes").unwrap(), &env::temp_dir());
        let error = run(yes, b"", Bounds::of_time(Duration::from_mins(5))).await.unwrap_err();
        assert_eq!(error.to_string(), "its output is larger than 64 MiB");
    }
}
