use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

/// Only a failing test waits this long, so it is generous to a loaded machine.
const PATIENCE: Duration = Duration::from_mins(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Repeats a check until it passes. On giving up, the last failure says what was seen instead.
///
/// The pause between checks grows with the wait, since checks take processor time from what they wait for.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check() {
            Err(_) if start.elapsed() < PATIENCE => {
                thread::sleep((start.elapsed() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            }
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}
