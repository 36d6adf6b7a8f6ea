use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

/// Only a failing test waits this long, so it is generous to a loaded machine.
const PATIENCE: Duration = Duration::from_mins(2);

/// Repeats a check until it passes. On giving up, the last failure says what was seen instead.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check() {
            Err(_) if start.elapsed() < PATIENCE => {
                thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)));
            }
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}
