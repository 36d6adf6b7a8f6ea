use std::{
    env,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

/// Only a failing test waits this long. It is generous, since a test may get a tenth of a slow processor.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    let chosen = env::var("BALLAST_TEST_PATIENCE").ok().and_then(|text| humantime::parse_duration(&text).ok());
    chosen.unwrap_or(Duration::from_mins(4))
});
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Repeats a check until it passes. On giving up, the last failure says what was seen instead.
///
/// The pause between checks grows with the wait, since checks take processor time from what they wait for.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check() {
            Err(_) if start.elapsed() < *PATIENCE => {
                thread::sleep((start.elapsed() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            }
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}
