//! Runs one bundle's requests side by side.

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

/// A third of a source's requests, so that one large bundle does not hold up its siblings.
const REQUESTS_PER_BUNDLE: usize = 8;

/// Returns the results in the order of the requests. Each future is made only when its turn comes, since thousands of
/// them take more memory than the objects that they are about.
pub fn run_all<'a, T: Send + 'a>(
    requests: impl Iterator<Item: Future<Output = T> + Send + 'a> + Send + 'a,
) -> BoxFuture<'a, Vec<T>> {
    stream::iter(requests).buffered(REQUESTS_PER_BUNDLE).collect().boxed()
}
