//! The bound on requests in flight.

use crate::runtime::fair::{Limit, Limiter, own_request};

const RECENT: Limit = Limit { total: 32, per_source: 24 };
const SLOW: Limit = Limit { total: 256, per_source: 192 };

pub struct RequestLimiter(Limiter);

impl RequestLimiter {
    pub fn new() -> Self {
        Self(Limiter::new(RECENT, SLOW))
    }

    /// The request does not start until it has a permit. Each reconcile of a bundle has one of its own, so that it
    /// goes on while all others hang.
    pub async fn hold<T>(&self, request: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            _own = own_request() => request.await,
            permit = self.0.acquire() => self.0.hold(permit, request).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, collections::BTreeMap, future::pending, sync::Arc};

    use futures::FutureExt;

    use super::{RECENT, RequestLimiter};
    use crate::runtime::fair::Share;

    #[tokio::test(start_paused = true)]
    async fn a_reconcile_may_make_one_request_while_all_others_hang() {
        let limiter = Arc::new(RequestLimiter::new());
        for _ in 0..RECENT.total {
            let limiter = limiter.clone();
            let two = async move { tokio::join!(limiter.hold(pending::<()>()), limiter.hold(pending::<()>())) };
            tokio::spawn(Share::of("a", &BTreeMap::new()).scope(two));
        }
        tokio::task::yield_now().await;
        let started = Cell::new(0);
        let request = || {
            limiter.hold(async {
                started.set(started.get() + 1);
                pending::<()>().await;
            })
        };
        Share::of("a", &BTreeMap::new()).scope(async { tokio::join!(request(), request()) }).now_or_never();
        assert_eq!(started.get(), 1);
    }
}
