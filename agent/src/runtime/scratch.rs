//! Private folders for fetches and renders. Each is locked while it is in use, so that those of an
//! agent that was killed can be told from those of one that runs.

use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::TempDir;

const PREFIX: &str = "ballast-scratch-";

/// Removed when it is dropped.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let (parent, private) = (env::temp_dir().canonicalize()?, Permissions::from_mode(0o700));
        // The error would name a random path, and so change the status on each attempt.
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&parent);
        let folder = folder
            .map_err(|error| io::Error::other(format!("cannot write to {}: {}", parent.display(), error.kind())))?;
        let lock = File::open(&folder)?;
        // On a file system without locks, the sweep gets none either.
        let _ = lock.try_lock();
        Ok(Self { folder, _lock: lock })
    }

    /// The path is canonical, so it can be found in the messages of a child and taken out.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the folders that nobody holds. A pod's temporary volume outlives its containers.
pub fn sweep() {
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        let is_ours =
            entry.file_name().to_string_lossy().starts_with(PREFIX) && entry.file_type().is_ok_and(|it| it.is_dir());
        if is_ours && is_abandoned(&entry.path()) {
            // This fails for another user's folder, which should stay.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| folder.try_lock().is_ok())
}

#[cfg(test)]
mod tests {
    use super::{Scratch, is_abandoned};

    #[test]
    fn a_folder_is_abandoned_only_once_its_owner_has_gone() {
        let Scratch { folder, _lock: owner } = Scratch::new().unwrap();
        assert!(!is_abandoned(folder.path()));
        drop(owner);
        assert!(is_abandoned(folder.path()));
    }
}
