//! Asks the caller before a command goes ahead.

use std::io::{self, IsTerminal};

use super::{
    CliError,
    terminal::{self, PLAIN, STRONG},
};

/// Fails with `otherwise` unless the answer is yes.
pub fn confirm(question: &str, otherwise: &str) -> Result<(), CliError> {
    if !io::stdin().is_terminal() {
        return Err(CliError::failed(otherwise, "There is no terminal to ask on. Give --yes to go ahead."));
    }
    terminal::aside(|page| page.line(&[(STRONG, question), (PLAIN, " Type yes to go ahead:")]));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        Ok(())
    } else {
        Err(CliError::failed(otherwise, ""))
    }
}
