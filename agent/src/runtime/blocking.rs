//! Work that would block the threads that keep watches and the lease going.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

use super::fair::{FairSemaphore, Limit};

/// Few, since the limits on memory are for each bundle.
const THREADS: usize = 3;
static HEAVY_PERMITS: FairSemaphore = FairSemaphore::new(Limit::of(THREADS));
/// The allocator keeps freed memory for each thread, so heavy work stays on the same few.
static POOL: LazyLock<Option<Runtime>> =
    LazyLock::new(|| Builder::new_current_thread().max_blocking_threads(THREADS).build().ok());

/// Runs heavy work, such as parsing or compressing. It keeps its permit until it ends, even if nobody waits any more.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = HEAVY_PERMITS.acquire().await;
    let pool = POOL.as_ref().map_or_else(Handle::current, |runtime| runtime.handle().clone());
    match pool.spawn_blocking(move || (work(), permit).0).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::off_thread;

    #[tokio::test]
    async fn a_fourth_heavy_job_waits_even_for_three_that_were_abandoned() {
        let gates = [(); 4].map(|()| {
            let (gate, opened) = mpsc::channel::<()>();
            off_thread(move || opened.iter().count()).now_or_never();
            gate
        });
        // A job that never started was dropped with its future, and its end of the channel with it.
        assert_eq!(gates.each_ref().map(|gate| gate.send(()).is_ok()), [true, true, true, false]);
        drop(gates);
        assert_eq!(off_thread(|| 7).await, 7);
    }
}
