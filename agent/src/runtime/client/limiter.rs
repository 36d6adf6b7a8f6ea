//! The bound on requests in flight. One that hangs, as on an admission webhook, stops counting against the others.

use std::{pin::pin, time::Duration};

use tokio::{sync::Semaphore, time::sleep};

const MAX_RECENT: usize = 32;
/// Enough for every request of every bundle that is being deployed.
const MAX_LINGERING: usize = 256;
const RECENT: Duration = Duration::from_secs(2);

pub struct RequestLimiter {
    recent: Semaphore,
    lingering: Semaphore,
}

impl RequestLimiter {
    pub fn new() -> Self {
        Self { recent: Semaphore::new(MAX_RECENT), lingering: Semaphore::new(MAX_LINGERING) }
    }

    /// The request does not start until it has a place.
    pub async fn hold<T>(&self, request: impl Future<Output = T>) -> T {
        let (place, mut request) = (self.recent.acquire().await, pin!(request));
        let step_aside = async {
            sleep(RECENT).await;
            self.lingering.acquire().await
        };
        tokio::select! {
            reply = &mut request => reply,
            _lingering = step_aside => {
                drop(place);
                request.await
            }
        }
    }
}
