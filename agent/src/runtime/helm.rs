//! Whether the installed Helm is new enough. Helm 3 takes the same flags as Helm 4, but shows a chart made-up
//! capabilities in place of the cluster's, and so renders other objects without a word.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tokio::sync::Mutex;

use super::process::{self, Bounds, ProcessError};

const OLDEST_MAJOR: u64 = 4;

/// Tells a program from one that takes its place.
#[derive(PartialEq)]
struct Build {
    program: PathBuf,
    modified: SystemTime,
    size: u64,
}

/// The program that was last asked, and what it answered.
static ASKED: Mutex<Option<(Build, String)>> = Mutex::const_new(None);

/// Refuses a Helm that is too old. It runs the program once, in `home`, and again only if that has been replaced.
/// A build that states no version passes.
pub async fn check_version(program: &Path, home: &Path, bounds: Bounds) -> Result<(), ProcessError> {
    let file = fs::metadata(program)?;
    let build = Build { program: program.into(), modified: file.modified()?, size: file.len() };
    let mut asked = ASKED.lock().await;
    let answer = match &*asked {
        Some((known, answer)) if *known == build => answer,
        _ => &asked.insert((build, ask(program, home, bounds).await?)).1,
    };
    let major = |version: &str| version.strip_prefix('v').unwrap_or(version).split_once('.')?.0.parse::<u64>().ok();
    match answer.split([' ', '+', '\n']).find_map(|word| Some((word, major(word)?))) {
        Some((version, major)) if major < OLDEST_MAJOR => {
            Err(ProcessError::TooOld { found: format!("{version:.32}"), needed: OLDEST_MAJOR })
        }
        _ => Ok(()),
    }
}

async fn ask(program: &Path, home: &Path, bounds: Bounds) -> Result<String, ProcessError> {
    let mut command = process::command(program, home);
    command.args(["version", "--short"]);
    match process::run(command, b"", bounds).await {
        // Helm 2 prints its version, and then fails for want of its server.
        Ok(output) | Err(ProcessError::Failed { output, .. }) => Ok(String::from_utf8_lossy(&output).into()),
        Err(error) => Err(error),
    }
}
