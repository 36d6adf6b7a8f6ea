//! The caller's age keys, from the places where `sops` looks for them.

use std::{env, path::PathBuf, process::Stdio, time::Duration};

use bundle_model::sops::Keys;
use tokio::{process::Command, sync::OnceCell};

use super::terminal;

/// The command may ask for a passphrase.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(2);

/// They are read once, so that a password manager asks once.
pub async fn callers_keys() -> Keys {
    static KEYS: OnceCell<Keys> = OnceCell::const_new();
    KEYS.get_or_init(read).await.clone()
}

async fn read() -> Keys {
    let (mut keys, variable) = (Keys::default(), |name| env::var_os(name).filter(|value| !value.is_empty()));
    if let Some(text) = variable("SOPS_AGE_KEY") {
        keys.add("SOPS_AGE_KEY", text.as_encoded_bytes());
    }
    if let Some(line) = variable("SOPS_AGE_KEY_CMD") {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(line).stdout(Stdio::piped()).kill_on_drop(true);
        match tokio::time::timeout(COMMAND_TIMEOUT, async { command.spawn()?.wait_with_output().await }).await {
            Ok(Ok(output)) if output.status.success() => keys.add("the output of SOPS_AGE_KEY_CMD", &output.stdout),
            _ => note_broken(&mut keys, "SOPS_AGE_KEY_CMD failed".into()),
        }
    }
    let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let config = variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(in_home)));
    let usual = config.map(|folder| folder.join("sops/age/keys.txt"));
    let named = variable("SOPS_AGE_KEY_FILE").map(PathBuf::from);
    for file in named.iter().chain(&usual) {
        match tokio::fs::read(file).await {
            Ok(text) => keys.add(&file.display().to_string(), &text),
            Err(error) if Some(file) == named.as_ref() => {
                note_broken(&mut keys, format!("SOPS_AGE_KEY_FILE {}: {error}", file.display()));
            }
            Err(error) => keys.note(format!("{}: {error}", file.display())),
        }
    }
    keys
}

/// The caller means to give a key, so going on without one must not pass unseen.
fn note_broken(keys: &mut Keys, finding: String) {
    terminal::warn(&finding);
    keys.note(finding);
}
