//! What every controller runs on: the Kubernetes client, caches, work queues and child processes.

pub mod backoff;
mod blocking;
pub mod cache;
pub mod client;
pub mod debounce;
pub mod events;
pub mod fair;
pub mod helm;
pub mod http;
pub mod leadership;
pub mod masking;
pub mod metrics;
pub mod named;
pub mod pool;
pub mod process;
pub mod queue;
pub mod scratch;
pub mod store;

use std::{collections::BTreeMap, io, sync::Arc, time::SystemTime};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

pub use blocking::off_thread;

/// The time, as statuses write it.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

pub fn time() -> bundle_model::api::Time {
    bundle_model::api::Time::from_system(SystemTime::now())
}

pub fn random_token() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bundle_model::digest::hex(bytes))
}

/// Runs all of the work, `at_once` at a time, even if some fails. The error is that of the first in order,
/// so that a status does not depend on which was quicker. Each future is made only when its turn comes.
pub fn attempt_all<'a, T, E: Send + 'a>(
    work: impl IntoIterator<Item: Future<Output = Result<T, E>> + Send + 'a, IntoIter: Send + 'a>,
    at_once: usize,
) -> BoxFuture<'a, Result<(), E>> {
    let numbered = work.into_iter().enumerate().map(|(index, job)| job.map(move |result| (index, result.map(drop))));
    let results = stream::iter(numbered).buffer_unordered(at_once).collect::<BTreeMap<_, _>>();
    results.map(|results| results.into_values().collect()).boxed()
}

/// Cached objects as the model takes them.
pub fn refs<T: ?Sized>(objects: &[Arc<T>]) -> Vec<&T> {
    objects.iter().map(AsRef::as_ref).collect()
}

/// Text from a repository or a server, as one line of a log.
pub fn printable(text: &impl ToString) -> String {
    bundle_model::text::clip(&text.to_string(), bundle_model::text::MAX_MESSAGE)
}

/// The innermost of a chain of errors, which is the one that says what happened.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
