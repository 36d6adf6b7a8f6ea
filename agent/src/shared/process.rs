//! Child processes with a deadline, a cap on their output and an empty environment.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

const MAX_OUTPUT: u64 = 64 << 20;
const MAX_ERRORS: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("the program is not on PATH")]
    NotInstalled,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("timed out after {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("its output is larger than {} MiB", MAX_OUTPUT >> 20)]
    TooMuchOutput,
    /// What it wrote to standard error.
    #[error("{0}")]
    Failed(String),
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

/// Returns what the child printed. It is killed at the deadline, or when this future is dropped.
pub async fn run(mut command: Command, input: &[u8], deadline: Duration) -> Result<Vec<u8>, ProcessError> {
    let mut child = command.spawn()?;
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
        match child.wait().await? {
            status if status.success() => Ok(output),
            status if errors.trim().is_empty() => Err(ProcessError::Failed(status.to_string())),
            _ => Err(ProcessError::Failed(errors)),
        }
    };
    tokio::time::timeout(deadline, finished).await.map_err(|_| ProcessError::Timeout(deadline))?
}

async fn read_up_to(stream: impl AsyncRead + Unpin, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(limit).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// A private folder that is removed when it is dropped. Its path has no symlink, so messages can be rid of it.
pub fn scratch_folder() -> io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("ballast-").permissions(private).tempdir_in(env::temp_dir().canonicalize()?)
}
