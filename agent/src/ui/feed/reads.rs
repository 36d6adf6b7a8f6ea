//! Reads that take many requests, or a long time. Each is repeated only when its inputs have changed, and holds up no page.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use tokio::{
    sync::watch,
    task::spawn_local,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{IDLE, Upkeep};
use crate::{query::OnChange, runtime::client::Key, ui::kept::Kept};

const MAX_READS: usize = 32;
/// How long a page waits for a read. It is drawn again when a slower one ends.
const WAIT: Duration = Duration::from_millis(300);

/// How many times as long as a read took it then rests.
const REST: u32 = 2;

/// By BundleDeployment.
pub struct Reads<T> {
    kept: Kept<Key, Read<T>>,
    on_change: OnChange,
}

struct Read<T> {
    /// The last result, and the inputs that it is of.
    result: watch::Sender<Option<(String, Rc<T>)>>,
    task: RefCell<Option<AbortOnDropHandle<()>>>,
    /// It rests for a while after each read, so that inputs that keep changing cannot keep the server busy.
    rested_at: Rc<Cell<Instant>>,
    /// It is to be repeated whatever its inputs are.
    is_due: Cell<bool>,
}

/// A result, and whether it is of the inputs that were asked about.
pub struct Reading<T> {
    pub value: Rc<T>,
    pub is_current: bool,
}

impl<T: 'static> Reads<T> {
    pub fn new(on_change: &OnChange) -> Self {
        Self { kept: Kept::new(MAX_READS, IDLE), on_change: on_change.clone() }
    }

    /// `inputs` differs whenever the result may. Returns `None` until the first read has ended.
    pub async fn get(&self, key: Key, inputs: String, read: impl Future<Output = T> + 'static) -> Option<Reading<T>> {
        let entry = self.kept.get(key, || Read {
            result: watch::Sender::new(None),
            task: RefCell::default(),
            rested_at: Cell::new(Instant::now()).into(),
            is_due: Cell::new(false),
        });
        let is_current = || entry.result.borrow().as_ref().is_some_and(|(of, _)| *of == inputs);
        // One that is under way is not cut short, or inputs that keep changing would let none end.
        let is_running = entry.task.borrow().as_ref().is_some_and(|task| !task.is_finished());
        if !is_running && entry.rested_at.get() <= Instant::now() && (entry.is_due.take() || !is_current()) {
            let (result, on_change, inputs) = (entry.result.clone(), self.on_change.clone(), inputs.clone());
            let (mut ended, rested_at, start) = (result.subscribe(), entry.rested_at.clone(), Instant::now());
            let task = spawn_local(async move {
                result.send_replace(Some((inputs, read.await.into())));
                rested_at.set(Instant::now() + start.elapsed() * REST);
                on_change();
            });
            entry.task.replace(Some(AbortOnDropHandle::new(task)));
            let _ = timeout(WAIT, ended.changed()).await;
        }
        let value = entry.result.borrow().as_ref()?.1.clone();
        Some(Reading { value, is_current: is_current() })
    }
}

impl<T> Upkeep for Reads<T> {
    fn sweep(&self) {
        self.kept.sweep();
    }

    fn renew(&self) {
        self.kept.values().iter().for_each(|read| read.is_due.set(true));
    }
}
