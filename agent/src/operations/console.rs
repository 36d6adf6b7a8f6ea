//! How an operation speaks to whoever asked for it.

use std::io;

use super::OperationError;

pub trait Console {
    /// One line of the result.
    fn say(&self, tone: Tone, text: &str) -> io::Result<()>;

    fn warn(&self, text: &str);

    /// Where a wait stands.
    fn progress(&self, text: &str);

    /// Shows what a question will be about.
    fn list(&self, items: &[Item]) -> io::Result<()>;

    /// Fails with `otherwise` unless the answer is yes.
    fn confirm(&self, question: &str, otherwise: &str) -> Result<(), OperationError>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
}

/// One thing that an operation would do, or leave.
#[derive(Clone, Default)]
pub struct Item {
    /// It is left as it is.
    pub stays: bool,
    pub action: String,
    /// The bundle that it comes from, unless the action says.
    pub bundle: Option<String>,
    pub detail: String,
    /// Tells it from a later one that reads the same, as a UID does.
    pub identity: String,
}
