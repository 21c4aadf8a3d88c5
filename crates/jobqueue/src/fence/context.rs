//! Producers of fences, alone or in sequence.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::fmt;

use super::{ContextId, Fence};
use crate::FenceError;
use crate::error::Outcome;
use crate::sync::Lock;
use crate::unwind::resume_after_panic;

/// The only means to signal one fence. Dropping it signals [`FenceError::Cancelled`], so that no
/// observer waits for ever.
///
/// It cannot signal twice:
///
/// ```compile_fail,E0382
/// let (signaller, _fence) = runlist_jobqueue::Fence::pending();
/// signaller.signal(Ok(()));
/// signaller.signal(Ok(()));
/// ```
#[must_use = "dropping a signaller cancels its fence"]
pub struct Signaller {
    /// `None` once signalled.
    fence: Option<Fence>,
    sequence: Option<Arc<Lock<Sequence>>>,
}

impl Signaller {
    pub(super) fn unordered(fence: Fence) -> Self {
        Self { fence: Some(fence), sequence: None }
    }

    /// Signals the fence and runs its callbacks on this thread. Allocates nothing.
    ///
    /// In a [`FenceContext`], the result is held back until every earlier fence has signalled.
    pub fn signal(mut self, result: Result<(), FenceError>) {
        self.finish(result);
    }

    fn finish(&mut self, result: Outcome) {
        let Some(fence) = self.fence.take() else {
            return;
        };
        let Some(sequence) = &self.sequence else {
            return fence.signal(result);
        };
        sequence.with(|sequence| sequence.record(fence.seqno(), result));
        resume_after_panic(|| {
            while let Some(watched) = sequence.with(Sequence::publish) {
                watched.notify();
            }
        });
    }
}

impl Drop for Signaller {
    fn drop(&mut self) {
        self.finish(Err(FenceError::Cancelled));
    }
}

impl fmt::Debug for Signaller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signaller").field("fence", &self.fence).finish_non_exhaustive()
    }
}

/// Issues fences that signal in the order of issue, whatever order their signallers are used in.
/// So one signalled fence vouches for all before it. Clones issue from the same sequence.
///
/// Every queue and entity has a context built in. This type is for other ordered work.
///
/// ```
/// let context = runlist_jobqueue::FenceContext::new();
/// let (signal_first, first) = context.next_fence();
/// let (signal_second, second) = context.next_fence();
///
/// signal_second.signal(Ok(()));
/// assert!(!second.is_signalled());
/// signal_first.signal(Ok(()));
/// assert!(first.is_signalled() && second.is_signalled());
/// ```
#[derive(Clone)]
pub struct FenceContext {
    id: ContextId,
    sequence: Arc<Lock<Sequence>>,
}

impl FenceContext {
    /// A context that has issued no fence.
    pub fn new() -> Self {
        Self { id: ContextId::default(), sequence: Arc::new(Lock::new(Sequence::default())) }
    }

    /// Issues the next fence, with its signaller.
    pub fn next_fence(&self) -> (Signaller, Fence) {
        let fence = Fence::allocate(Some(self.id.clone()), false);
        let fence = self.sequence.with(|sequence| sequence.append(fence));
        let signaller =
            Signaller { fence: Some(fence.clone()), sequence: Some(Arc::clone(&self.sequence)) };
        (signaller, fence)
    }
}

impl Default for FenceContext {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FenceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FenceContext").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Sequence {
    issued: u64,
    /// Unpublished fences, oldest first, with the results that are being held back.
    pending: VecDeque<(Fence, Option<Outcome>)>,
}

impl Sequence {
    fn append(&mut self, fence: Fence) -> Fence {
        self.issued += 1;
        let fence = fence.numbered(self.issued);
        self.pending.push_back((fence.clone(), None));
        fence
    }

    fn record(&mut self, seqno: u64, result: Outcome) {
        let index = self.pending.partition_point(|(fence, _)| fence.seqno() < seqno);
        self.pending[index].1 = Some(result);
    }

    /// Sets fences in order, as far as results go. Pauses at one whose waiters need notifying.
    fn publish(&mut self) -> Option<Fence> {
        loop {
            let result = self.pending.front()?.1?;
            let (fence, _) = self.pending.pop_front()?;
            if fence.set(result) {
                return Some(fence);
            }
        }
    }
}
