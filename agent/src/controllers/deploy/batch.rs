//! Runs one bundle's requests side by side.

use futures::{StreamExt, stream};

/// A third of a source's requests, so that one large bundle does not hold up its siblings.
const REQUESTS_PER_BUNDLE: usize = 8;

/// Returns the results in the order of the requests.
pub async fn run_all<T>(requests: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(requests).buffered(REQUESTS_PER_BUNDLE).collect().await
}
