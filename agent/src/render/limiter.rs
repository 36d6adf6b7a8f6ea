//! Bounds how many renders run at once. Slow renders never have every permit, unless there is only one.

use std::{future::pending, time::Duration};

use tokio::{sync::Semaphore, time::sleep};

pub const SLOW: Duration = Duration::from_secs(10);

pub struct RenderLimiter {
    permits: Semaphore,
    slow_permits: Semaphore,
}

impl RenderLimiter {
    pub fn new(permits: usize) -> Self {
        Self { permits: Semaphore::new(permits), slow_permits: Semaphore::new(permits.saturating_sub(1).max(1)) }
    }

    /// Runs a render under a permit. If it proves slow while too many others are slow, it is cancelled, and starts
    /// again once one of those ends.
    pub async fn take<F: Future>(&self, render: impl Fn() -> F) -> F::Output {
        let permit = self.permits.acquire().await;
        let too_slow = async {
            sleep(SLOW).await;
            if let Ok(_slow_permit) = self.slow_permits.try_acquire() {
                pending::<()>().await;
            }
        };
        tokio::select! {
            output = render() => return output,
            () = too_slow => drop(permit),
        }
        let _permits = (self.slow_permits.acquire().await, self.permits.acquire().await);
        render().await
    }
}
