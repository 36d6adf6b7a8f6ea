//! A renderer, and the folder with a copy of a bundle's files in which it runs.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use bundle_model::{
    content::Files,
    render::{self, ToolFault},
};
use tokio::process::Command;

use super::RendererError;
use crate::runtime::{
    helm, off_thread, process,
    process::{Bounds, ProcessError},
    scratch::Scratch,
};

pub struct Tool {
    name: &'static str,
    program: PathBuf,
    folder: Scratch,
    bounds: Bounds,
}

impl Tool {
    pub async fn prepare(name: &'static str, files: Files, bounds: Bounds) -> Result<Self, RendererError> {
        let prepared = off_thread(move || {
            let tool = Self { name, program: process::find(name)?, folder: Scratch::new()?, bounds };
            files.iter().try_for_each(|(name, bytes)| write_file(&tool.bundle(), name, bytes))?;
            Ok::<_, ProcessError>(tool)
        });
        let failed = |cause| RendererError::Prepare { program: name, cause };
        let tool = prepared.await.map_err(failed)?;
        if name == "helm" {
            helm::check_version(&tool.program, tool.home(), bounds).await.map_err(failed)?;
        }
        Ok(tool)
    }

    pub fn home(&self) -> &Path {
        self.folder.path()
    }

    pub fn bundle(&self) -> PathBuf {
        self.home().join("bundle")
    }

    pub fn command(&self) -> Command {
        process::command(&self.program, self.home())
    }

    pub async fn run(&self, command: Command, input: &[u8]) -> Result<String, RendererError> {
        let output = process::run(command, input, self.bounds).await.map_err(|error| self.failure(&error))?;
        String::from_utf8(output).map_err(|_| self.failure(&"its output is not UTF-8; save the templates as UTF-8"))
    }

    pub fn failure(&self, error: &impl ToString) -> RendererError {
        let cause = render::tool_failure(&error.to_string(), &self.bundle().to_string_lossy());
        let cause = cause.replace(&*self.home().to_string_lossy(), "..");
        RendererError::Program { program: self.name, fault: ToolFault::of(&cause), cause, place: None }
    }
}

fn write_file(root: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let path = root.join(name);
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, bytes));
    written.map_err(|error| io::Error::other(format!("cannot write {name}: {error}")))
}
