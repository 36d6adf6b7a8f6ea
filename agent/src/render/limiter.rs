//! Bounds how many renders run at once. Unless there is only one permit, slow renders never have all, and neither does
//! one source while another waits.

use std::{future::pending, time::Duration};

use futures::FutureExt;
use tokio::time::sleep;

use crate::runtime::fair::{FairPermit, FairSemaphore, Limit};

pub const SLOW: Duration = Duration::from_secs(10);
/// Most renders end within this, which is cheaper to wait for than to repeat.
const TURN: Duration = Duration::from_secs(1);

pub struct RenderLimiter {
    permits: FairSemaphore,
    slow_permits: FairSemaphore,
}

/// Why a render was cancelled.
enum Cancelled {
    TooSlow,
    ForAnotherSource,
}

impl RenderLimiter {
    pub fn new(permits: usize) -> Self {
        let slow_permits = FairSemaphore::new(Limit::of(permits.saturating_sub(1).max(1)));
        Self { permits: FairSemaphore::new(Limit::of(permits)), slow_permits }
    }

    /// Runs a render under a permit. It is cancelled, and starts again later, if it proves slow while too many others
    /// are slow, or if its source has more than its share. A source's oldest render is never cancelled for another
    /// source, and a slow one only once for being slow, so each ends.
    pub async fn take<F: Future>(&self, render: impl Fn() -> F) -> F::Output {
        let mut slow_permit = None;
        loop {
            let permit = self.permits.acquire().await;
            let cancelled = tokio::select! {
                output = render() => return output,
                () = self.until_too_slow(), if slow_permit.is_none() => Cancelled::TooSlow,
                () = until_owed(&permit) => Cancelled::ForAnotherSource,
            };
            drop(permit);
            if let Cancelled::TooSlow = cancelled {
                slow_permit = Some(self.slow_permits.acquire().await);
            }
        }
    }

    async fn until_too_slow(&self) {
        sleep(SLOW).await;
        if let Some(_slow_permit) = self.slow_permits.acquire().now_or_never() {
            pending::<()>().await;
        }
    }
}

async fn until_owed(permit: &FairPermit<'_>) {
    loop {
        sleep(TURN).await;
        if permit.is_owed_to_another() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, time::Duration};

    use tokio::time::{Instant, sleep};

    use super::RenderLimiter;
    use crate::runtime::fair::Share;

    /// Each render is a source, when it is asked for and how long it takes. Returns when each ends. All in seconds.
    async fn ends(renders: &[(&str, u64, u64)]) -> Vec<u64> {
        let (limiter, origin) = (&RenderLimiter::new(2), Instant::now());
        let all = renders.iter().map(|&(source, start, length)| {
            Share::of(source, &BTreeMap::new()).scope(async move {
                sleep(Duration::from_secs(start) + Duration::from_millis(start)).await;
                limiter.take(|| sleep(Duration::from_secs(length))).await;
                origin.elapsed().as_secs()
            })
        });
        futures::future::join_all(all).await
    }

    #[tokio::test(start_paused = true)]
    async fn another_source_waits_a_second_at_most_behind_long_renders() {
        for start in [1, 5, 12, 25, 70] {
            let ends = ends(&[[("a", 0, 60); 6].as_slice(), &[("b", start, 1)]].concat()).await;
            assert!(ends[6] <= start + 2, "{ends:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_within_its_share_is_not_interrupted() {
        assert_eq!(ends(&[("a", 0, 5), ("b", 0, 5), ("c", 1, 1)]).await, [5, 5, 6]);
        assert_eq!(ends(&[("a", 0, 5), ("a", 0, 5), ("a", 1, 1)]).await, [5, 5, 6]);
    }
}
