//! Who may run helm or kustomize. Slow renders never have every place, unless there is only one.

use std::{future::pending, time::Duration};

use tokio::{sync::Semaphore, time::sleep};

pub const SLOW: Duration = Duration::from_secs(10);

pub struct RenderLimiter {
    places: Semaphore,
    slow_places: Semaphore,
}

impl RenderLimiter {
    pub fn new(places: usize) -> Self {
        Self { places: Semaphore::new(places), slow_places: Semaphore::new(places.saturating_sub(1).max(1)) }
    }

    /// A render that proves slow when too many others are is dropped, and starts again once one of those ends.
    pub async fn take<F: Future>(&self, render: impl Fn() -> F) -> F::Output {
        let place = self.places.acquire().await;
        let too_slow = async {
            sleep(SLOW).await;
            if let Ok(_slow_place) = self.slow_places.try_acquire() {
                pending::<()>().await;
            }
        };
        tokio::select! {
            output = render() => return output,
            () = too_slow => drop(place),
        }
        let _places = (self.slow_places.acquire().await, self.places.acquire().await);
        render().await
    }
}
