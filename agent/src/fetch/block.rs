//! Runs a download from code that is not async, as a scan is.

use std::{io, thread, time::Duration};

use bundle_model::http::HttpError;

/// It runs on a thread of its own, since a command scans inside its runtime, and runtimes do not nest.
pub fn block_on<T: Send, E: From<io::Error> + From<HttpError> + Send>(
    download: impl Future<Output = Result<T, E>> + Send,
    timeout: Duration,
) -> Result<T, E> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async { tokio::time::timeout(timeout, download).await });
        // libgit2 and name lookups cannot be interrupted. A thread that hangs in one is left to end with this process.
        runtime.shutdown_background();
        outcome.map_err(|_| HttpError::Timeout)?
    };
    thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
