//! Why running Helm or kustomize failed.

use bundle_model::{
    cause::Place,
    render::{RenderError, ToolFault},
};

use crate::runtime::{client::ApiError, process::ProcessError};

#[derive(Debug, thiserror::Error)]
pub enum RendererError {
    #[error("{program}: {cause}")]
    Program {
        program: &'static str,
        cause: String,
        fault: ToolFault,
        /// The file and line that the cause names.
        place: Option<Box<Place>>,
    },
    /// The fault is the machine's, such as a full disk, and not the bundle's.
    #[error("{program}: {cause}")]
    Prepare { program: &'static str, cause: ProcessError },
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl RendererError {
    /// The message without what it quotes of the rendered text, if it may quote any.
    pub fn without_quotes(&self) -> Option<String> {
        match self {
            Self::Render(error) => error.without_quotes(),
            Self::Program { program, place: Some(place), .. } => Some(format!("{program} failed in {place}")),
            Self::Program { program, place: None, .. } => Some(format!("{program} failed")),
            Self::Prepare { .. } | Self::Api(_) => None,
        }
    }
}
