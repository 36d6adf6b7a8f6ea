//! The file in which everything is saved before it is changed.

use std::{
    fs::{File, Permissions},
    io::Write,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    cli::{OperationError, terminal::to_yaml},
    runtime::now,
};

const PRIVATE: u32 = 0o600;

pub struct Backup {
    path: PathBuf,
    file: File,
}

impl Backup {
    /// It is only ever added to, since a second run finds less than the first.
    pub fn open(path: &Path) -> Result<Self, OperationError> {
        let file = File::options().create(true).append(true).mode(PRIVATE).open(path);
        let file = file.and_then(|file| file.set_permissions(Permissions::from_mode(PRIVATE)).map(|()| file));
        Ok(Self {
            file: file.map_err(|error| OperationError::File(path.into(), error.to_string()))?,
            path: path.into(),
        })
    }

    pub fn save<'a>(&mut self, mut objects: impl Iterator<Item = &'a Value>) -> Result<(), OperationError> {
        let mut write = || {
            writeln!(self.file, "\n# Saved by `ballast migrate` at {}", now())?;
            objects.try_for_each(|object| write!(self.file, "---\n{}", to_yaml(object)?))?;
            self.file.sync_all()
        };
        write().map_err(|error| OperationError::File(self.path.clone(), error.to_string()))
    }
}
