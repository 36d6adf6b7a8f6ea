//! The terminal, as operations use it.

use std::io::{self, IsTerminal};

use super::terminal::{self, BAD, FAINT, GOOD, Output, PLAIN, STRONG};
use crate::operations::{Console, Item, OperationError, Tone};

pub struct Terminal;

impl Console for Terminal {
    fn say(&self, tone: Tone, text: &str) -> io::Result<()> {
        terminal::say(if tone == Tone::Good { GOOD } else { PLAIN }, text)
    }

    fn warn(&self, text: &str) {
        terminal::warn(text);
    }

    fn progress(&self, text: &str) {
        terminal::progress(text);
    }

    fn list(&self, items: &[Item]) -> io::Result<()> {
        Output::default().print(&(), |page| {
            for Item { stays, action, bundle, detail, .. } in items {
                let origin = bundle.as_ref().map(|bundle| format!("  from bundle {bundle}")).unwrap_or_default();
                page.flow(
                    "",
                    "    ",
                    &[if *stays { (PLAIN, "= ") } else { (BAD, "- ") }, (STRONG, action), (FAINT, &origin)],
                );
                if !detail.is_empty() {
                    page.flow("    ", "      ", &[(PLAIN, detail)]);
                }
            }
        })
    }

    fn confirm(&self, question: &str, otherwise: &str) -> Result<(), OperationError> {
        if !io::stdin().is_terminal() {
            return Err(OperationError::failed(otherwise, "There is no terminal to ask on. Give --yes to go ahead."));
        }
        terminal::aside(|page| page.line(&[(STRONG, question), (PLAIN, " Type yes to go ahead:")]));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            Ok(())
        } else {
            Err(OperationError::failed(otherwise, ""))
        }
    }
}
