//! Lends each control plane to one test after another, since starting one takes more processor time than most tests.

use std::{
    path::{Path, PathBuf},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};

use crate::{Sandbox, baseline::Baseline, control_plane::ControlPlane};

/// How many control planes may be lent at once. Each takes half a gigabyte.
const CAPACITY: usize = 10;

static LENT: Mutex<usize> = Mutex::new(0);
static RETURNED: Condvar = Condvar::new();
/// Held while waiting for permits, so that tests that need one do not keep overtaking a test that needs several.
static FIRST_IN_LINE: Mutex<()> = Mutex::new(());
/// Those still here when the process exits are ended by their sandboxes.
static IDLE: Mutex<Vec<(ControlPlane, Reuse)>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The right to use one control plane.
pub(crate) struct Permit(());

impl Permit {
    /// Waits until all are free at once. Taking them one by one could deadlock two tests.
    pub fn take<const N: usize>() -> [Self; N] {
        const { assert!(N <= CAPACITY) };
        let _first = lock(&FIRST_IN_LINE);
        *RETURNED.wait_while(lock(&LENT), |lent| *lent + N > CAPACITY).unwrap_or_else(PoisonError::into_inner) += N;
        [(); N].map(Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *lock(&LENT) -= 1;
        RETURNED.notify_all();
    }
}

/// What it takes to lend a control plane again.
struct Reuse {
    /// The binary whose CRDs it has.
    binary: PathBuf,
    baseline: Baseline,
}

/// A control plane that nobody else uses until this is dropped.
pub(crate) struct Loan {
    /// `None` only while this is being dropped.
    plane: Option<ControlPlane>,
    reuse: Option<Reuse>,
    _permit: Permit,
}

impl Loan {
    /// A new control plane, which ends with the loan.
    pub fn unpooled(binary: &Path, flags: &[String], permit: Permit) -> Result<Self> {
        Ok(Self { plane: Some(ControlPlane::start(binary, Sandbox::new()?, flags)?), reuse: None, _permit: permit })
    }

    /// An idle control plane, returned to its first state, or else a new one.
    pub fn pooled(binary: &Path, permit: Permit) -> Result<Self> {
        let take_idle = || lock(&IDLE).extract_if(.., |(_, reuse)| reuse.binary == binary).next();
        while let Some((plane, mut reuse)) = take_idle() {
            match reuse.baseline.restore(&plane) {
                Ok(()) => return Ok(Self { plane: Some(plane), reuse: Some(reuse), _permit: permit }),
                Err(error) => eprintln!("a used control plane is discarded: {error:#}"),
            }
        }
        let plane = ControlPlane::start(binary, Sandbox::single_threaded()?, &[])?;
        let reuse = Reuse { binary: binary.into(), baseline: Baseline::of(&plane)? };
        Ok(Self { plane: Some(plane), reuse: Some(reuse), _permit: permit })
    }

    pub fn plane(&self) -> Result<&ControlPlane> {
        self.plane.as_ref().context("the loan has ended")
    }

    /// The control plane, for stopping and starting its API server. It is then not lent again.
    pub fn plane_to_disturb(&mut self) -> Result<&mut ControlPlane> {
        self.reuse = None;
        self.plane.as_mut().context("the loan has ended")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let reusable = self.plane.take().zip(self.reuse.take());
        lock(&IDLE).extend(reusable);
    }
}
