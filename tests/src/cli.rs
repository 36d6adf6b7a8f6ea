//! The binary's command line, through pipes or on a terminal.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    os::unix::ffi::OsStrExt,
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result};
use rustix::{pty, termios};
use serde_json::Value;

/// What a command printed, and its exit code.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Result<Self> {
        command.output()?.try_into()
    }

    /// On a terminal 80 columns wide. Both streams are then in `out`.
    pub fn on_terminal(mut command: Command) -> Result<Self> {
        let (screen, terminal) = terminal()?;
        let mut child = command.stdout(terminal.try_clone()?).stderr(terminal).spawn()?;
        drop(command);
        let mut shown = Vec::new();
        // On Linux the end of a terminal's output is an error.
        let _ = (&screen).read_to_end(&mut shown);
        let code = child.wait()?.code().context("it was killed")?;
        Ok(Self { code, out: String::from_utf8(shown)?.replace("\r\n", "\n"), err: String::new() })
    }

    /// Types "yes" once it has asked a question and `meanwhile` has returned. `err` has what follows the question.
    pub fn confirming(mut command: Command, meanwhile: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (mut keyboard, terminal) = terminal()?;
        let mut child = command.stdin(terminal).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut errors = BufReader::new(child.stderr.take().context("it has no standard error")?);
        errors
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .find(|line| line.contains("Type yes"))
            .context("it did not ask")?;
        meanwhile()?;
        keyboard.write_all(b"yes\n")?;
        Ok(Self { err: std::io::read_to_string(errors)?, ..child.wait_with_output()?.try_into()? })
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.out).with_context(|| format!("{self:?}"))
    }

    /// Fails unless it exited with this code, and printed each of these texts in this order.
    pub fn expect(self, code: i32, texts: &[&str]) -> Result<Self> {
        let all = format!("{}{}", self.out, self.err);
        anyhow::ensure!(self.code == code, "it exited with {}, and not {code}:\n{all}", self.code);
        texts.iter().try_fold(all.as_str(), |rest, text| {
            Ok::<_, anyhow::Error>(
                rest.split_once(text).with_context(|| format!("{text:?} is not in its place in:\n{all}"))?.1,
            )
        })?;
        Ok(self)
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.out.contains(text) || self.err.contains(text)
    }
}

/// Both ends of a terminal that is 80 columns wide: ours, and the program's.
fn terminal() -> Result<(File, File)> {
    let screen = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&screen, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&screen)?;
    pty::unlockpt(&screen)?;
    let name = pty::ptsname(&screen, Vec::new())?;
    let terminal = File::options().read(true).write(true).open(std::ffi::OsStr::from_bytes(name.as_bytes()))?;
    termios::tcsetwinsize(&terminal, termios::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((screen.into(), terminal))
}

impl TryFrom<Output> for Run {
    type Error = anyhow::Error;

    fn try_from(Output { status, stdout, stderr }: Output) -> Result<Self> {
        Ok(Self {
            code: status.code().context("it was killed")?,
            out: String::from_utf8(stdout)?,
            err: String::from_utf8(stderr)?,
        })
    }
}
