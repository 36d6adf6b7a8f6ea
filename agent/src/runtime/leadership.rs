//! Whether this agent leads. The election sets it, and the client checks it before every write.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Default)]
pub struct Leadership {
    /// Until when this agent may start writes.
    pub until: Arc<Mutex<Option<Instant>>>,
}

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.until.lock().is_some_and(|until| Instant::now() < until)
    }
}
