//! The bound on requests in flight. One that hangs, as on an admission webhook, stops counting against the others.

use std::{pin::pin, time::Duration};

use tokio::{sync::Semaphore, time::sleep};

const MAX_RECENT: usize = 32;
/// Enough for every request of every bundle that is being deployed.
const MAX_SLOW: usize = 256;
const RECENT: Duration = Duration::from_secs(2);

pub struct RequestLimiter {
    recent: Semaphore,
    slow: Semaphore,
}

impl RequestLimiter {
    pub fn new() -> Self {
        Self { recent: Semaphore::new(MAX_RECENT), slow: Semaphore::new(MAX_SLOW) }
    }

    /// The request does not start until it has a permit.
    pub async fn hold<T>(&self, request: impl Future<Output = T>) -> T {
        let (permit, mut request) = (self.recent.acquire().await, pin!(request));
        let becomes_slow = async {
            sleep(RECENT).await;
            self.slow.acquire().await
        };
        tokio::select! {
            reply = &mut request => reply,
            _slow = becomes_slow => {
                drop(permit);
                request.await
            }
        }
    }
}
