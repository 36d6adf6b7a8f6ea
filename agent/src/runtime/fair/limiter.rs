//! A bound on work in progress. What hangs, as on an admission webhook, stops counting against the rest.

use std::{pin::pin, time::Duration};

use tokio::time::sleep;

use super::{FairPermit, FairSemaphore, Limit};

/// Work that has run for this long moves under the bound for slow work, as soon as that has room.
const SLOW_AFTER: Duration = Duration::from_secs(2);

pub struct Limiter {
    recent: FairSemaphore,
    slow: FairSemaphore,
}

impl Limiter {
    pub const fn new(recent: Limit, slow: Limit) -> Self {
        Self { recent: FairSemaphore::new(recent), slow: FairSemaphore::new(slow) }
    }

    pub async fn acquire(&self) -> FairPermit<'_> {
        self.recent.acquire().await
    }

    /// Runs work under a permit from [`Self::acquire`].
    pub async fn hold<T>(&self, permit: FairPermit<'_>, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let becomes_slow = async {
            sleep(SLOW_AFTER).await;
            self.slow.acquire().await
        };
        tokio::select! {
            output = &mut work => output,
            _slow = becomes_slow => {
                drop(permit);
                work.await
            }
        }
    }
}
