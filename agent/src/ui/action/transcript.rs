//! What an operation has said, kept until it ends.

use std::{cell::RefCell, io};

use bundle_model::digest::sha256_hex;

use crate::operations::{Console, Item, OperationError, Tone};

/// A request cannot wait for an answer. So the first ends at the question, and the second brings that question's digest.
/// If what would be deleted has changed in between, the digest differs, and the question is asked again.
#[derive(Default)]
pub struct Transcript {
    agreed: String,
    pub said: RefCell<Said>,
}

#[derive(Default)]
pub struct Said {
    pub results: Vec<String>,
    pub warnings: Vec<String>,
    pub items: Vec<Item>,
    /// A question that has not been agreed to, and its digest.
    pub question: Option<(String, String)>,
}

impl Transcript {
    pub fn agreeing_to(digest: &str) -> Self {
        Self { agreed: digest.into(), ..Self::default() }
    }
}

impl Console for Transcript {
    fn say(&self, _: Tone, text: &str) -> io::Result<()> {
        self.said.borrow_mut().results.push(text.into());
        Ok(())
    }

    fn warn(&self, text: &str) {
        self.said.borrow_mut().warnings.push(text.into());
    }

    /// The page behind the dialog shows that.
    fn progress(&self, _: &str) {}

    fn list(&self, items: &[Item]) -> io::Result<()> {
        self.said.borrow_mut().items.extend_from_slice(items);
        Ok(())
    }

    fn confirm(&self, question: &str, otherwise: &str) -> Result<(), OperationError> {
        let mut said = self.said.borrow_mut();
        let items: Vec<_> = said.items.iter().map(|it| (it.stays, &it.action, &it.detail, &it.identity)).collect();
        let digest = sha256_hex(format!("{question} {items:?}"));
        if digest == self.agreed {
            return Ok(());
        }
        said.question = Some((question.into(), digest));
        Err(OperationError::Failed(otherwise.into()))
    }
}
