//! Fences: one-shot completions with one producer and any number of observers.

mod callback;
mod composite;
mod context;
mod latch;
#[cfg(feature = "std")]
mod wait;

use alloc::sync::Arc;
use core::cmp::Ordering;
use core::fmt;

pub use callback::CallbackGuard;
pub use context::{FenceContext, Signaller};
#[cfg(feature = "std")]
pub use wait::FenceFuture;

pub(crate) use callback::Registration;
pub(crate) use latch::{Listener, Waiter};

use crate::FenceError;
use crate::error::Outcome;
use latch::Latch;

/// Observes a one-shot completion. Clones are cheap, and none of them can signal.
///
/// A fence goes from pending to signalled once, and its result becomes visible with that change,
/// as does everything its producer wrote before. It borrows nothing, so it can outlive its queue.
///
/// ```
/// use runlist_jobqueue::{Fence, FenceError};
///
/// let (signaller, fence) = Fence::pending();
/// assert_eq!(fence.result(), None);
/// signaller.signal(Err(FenceError::Driver(-5)));
/// assert_eq!(fence.result(), Some(Err(FenceError::Driver(-5))));
/// ```
///
/// An observer cannot signal:
///
/// ```compile_fail,E0624
/// let (_signaller, fence) = runlist_jobqueue::Fence::pending();
/// fence.signal(Ok(()));
/// ```
#[derive(Clone)]
pub struct Fence {
    cell: Arc<Cell>,
    /// The sequence number, perhaps with [`SCHEDULED`]. Kept in the handle, so that a job's cell can
    /// be allocated before it has a number.
    position: u64,
}

/// The one allocation behind both fences of a job.
struct Cell {
    context: Option<ContextId>,
    is_job: bool,
    /// Used only by jobs.
    scheduled: Latch,
    finished: Latch,
}

/// Marks a handle to a cell's scheduled fence. Sharing a word lets a `Fence` travel in two
/// registers, and no count of jobs will ever reach this bit.
const SCHEDULED: u64 = 1 << 63;

/// Identifies a context by an address that its fences keep alive, which needs no global counter.
#[derive(Clone, Default)]
pub(crate) struct ContextId(Arc<()>);

impl Fence {
    /// A pending fence in a context of its own, and the only means to signal it.
    pub fn pending() -> (Signaller, Self) {
        let fence = Self::allocate(None, false);
        (Signaller::unordered(fence.clone()), fence)
    }

    /// A fence that has already signalled `result`.
    pub fn signalled(result: Result<(), FenceError>) -> Self {
        let fence = Self::allocate(None, false);
        fence.signal(result);
        fence
    }

    /// The result, or `None` while the fence is pending. Takes no lock.
    #[inline]
    pub fn result(&self) -> Option<Result<(), FenceError>> {
        self.latch().result()
    }

    /// Whether the fence has signalled, with success or not. Takes no lock.
    #[inline]
    pub fn is_signalled(&self) -> bool {
        self.result().is_some()
    }

    /// The fence's position in its context, counted from 1.
    #[inline]
    pub fn seqno(&self) -> u64 {
        self.position & !SCHEDULED
    }

    /// Compares two fences of one context, where the greater never signals before the lesser.
    /// Fences of different contexts have no order.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        let related = match (&self.cell.context, &other.cell.context) {
            (Some(ours), Some(theirs)) => Arc::ptr_eq(&ours.0, &theirs.0),
            _ => Arc::ptr_eq(&self.cell, &other.cell),
        };
        (related && self.is_scheduled() == other.is_scheduled())
            .then(|| self.seqno().cmp(&other.seqno()))
    }

    /// For a job's fence, the one that signals once the job has been handed to its ring, or with
    /// the job's error if it never is. `None` for fences that belong to no job.
    ///
    /// A ring keeps order, so a job bound for the same ring can depend on this fence instead, and
    /// follow with no gap. It then starts before the earlier job's result is known.
    pub fn scheduled(&self) -> Option<Self> {
        self.cell
            .is_job
            .then(|| Self { cell: Arc::clone(&self.cell), position: self.position | SCHEDULED })
    }

    /// A job's fence, to be [numbered](Self::numbered) before anyone sees it.
    #[inline]
    pub(crate) fn for_job(context: ContextId) -> Self {
        Self::allocate(Some(context), true)
    }

    #[inline]
    pub(crate) fn numbered(self, seqno: u64) -> Self {
        Self { position: seqno, ..self }
    }

    /// Only the fence's one producer may call this, once, with no lock held.
    #[inline]
    pub(crate) fn signal(&self, result: Outcome) {
        if self.set(result) {
            self.notify();
        }
    }

    /// The half of signalling that runs no callback, and so may happen under a lock. Says whether
    /// the other half, [`notify`](Self::notify), must follow.
    #[inline]
    #[must_use]
    pub(crate) fn set(&self, result: Outcome) -> bool {
        self.latch().set(result)
    }

    #[inline]
    pub(crate) fn was_scheduled(&self) -> bool {
        self.cell.scheduled.result().is_some()
    }

    /// Sets a job's scheduled fence, unless an earlier dispatch did, and returns it if it has
    /// waiters to notify.
    #[inline]
    pub(crate) fn set_scheduled(&self, result: Outcome) -> Option<Self> {
        let latch = &self.cell.scheduled;
        if latch.result().is_none() && latch.set(result) { self.scheduled() } else { None }
    }

    #[inline]
    fn allocate(context: Option<ContextId>, is_job: bool) -> Self {
        Self {
            cell: Arc::new(Cell {
                context,
                is_job,
                scheduled: Latch::new(),
                finished: Latch::new(),
            }),
            position: 1,
        }
    }

    #[inline]
    fn is_scheduled(&self) -> bool {
        self.position & SCHEDULED != 0
    }

    #[inline]
    fn latch(&self) -> &Latch {
        if self.is_scheduled() { &self.cell.scheduled } else { &self.cell.finished }
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence")
            .field("seqno", &self.seqno())
            .field("result", &self.result())
            .finish_non_exhaustive()
    }
}
