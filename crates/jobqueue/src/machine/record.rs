//! A job on its way in, while it is queued, and on its way out.

use super::StreamKey;
use crate::Fence;
use crate::collections::{Linked, Links};
use crate::dependencies::Dependencies;
use crate::error::Outcome;

pub(super) const STREAM_LIST: u8 = 0;
pub(super) const RING_LIST: u8 = 1;

pub(crate) struct Submission<T> {
    pub(crate) payload: T,
    pub(crate) credits: u32,
    pub(crate) dependencies: Dependencies,
    pub(crate) fence: Fence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Never dispatched.
    Waiting,
    /// On its ring's `running` list. Only a completion that bears this ticket can end it.
    Running { ticket: u64 },
    /// On the `running` list, but given back during the reset in progress.
    TakenBack,
    /// On the `resubmitted` list.
    Resubmitted,
    /// On the `reported` list, with no result if the driver dropped its completion.
    Reported(Option<Outcome>),
    /// Off the ring, waiting for earlier jobs to retire.
    Done(Outcome),
}

pub(crate) struct Record<T> {
    /// Absent while the driver has it.
    pub(super) payload: Option<T>,
    pub(super) dependencies: Dependencies,
    pub(super) fence: Fence,
    pub(super) phase: Phase,
    pub(super) stream: StreamKey,
    pub(super) credits: u32,
    pub(super) resubmissions: u32,
    /// Its position among all the domain's submissions.
    pub(super) arrival: u64,
    pub(super) in_stream: Links,
    pub(super) on_ring: Links,
}

impl<T> Linked<STREAM_LIST> for Record<T> {
    fn links(&mut self) -> &mut Links {
        &mut self.in_stream
    }
}

impl<T> Linked<RING_LIST> for Record<T> {
    fn links(&mut self) -> &mut Links {
        &mut self.on_ring
    }
}

/// How a retired job is disposed of.
impl<T> Record<T> {
    /// Whether there is more to do than to set the finished fence.
    #[inline]
    pub(crate) fn needs_cleanup(&self) -> bool {
        self.payload.is_some() || !self.dependencies.is_empty() || !self.fence.was_scheduled()
    }

    /// Whoever sees the fence signalled may rely on the job's resources being gone.
    pub(crate) fn clean_up_and_signal(self) {
        let result = self.result();
        let _signal_even_after_a_panic = SignalOnDrop(&self.fence, result);
        if let Some(scheduled) = self.fence.set_scheduled(result) {
            scheduled.notify();
        }
        drop(self.dependencies);
        drop(self.payload);
    }

    /// Sets the fence of a job that needs no cleanup, and returns it if it has waiters to notify.
    #[inline]
    pub(crate) fn set_finished(self) -> Option<Fence> {
        self.fence.set(self.result()).then_some(self.fence)
    }

    #[inline]
    fn result(&self) -> Outcome {
        let Phase::Done(result) = self.phase else {
            unreachable!("only a job that is done retires");
        };
        result
    }
}

struct SignalOnDrop<'a>(&'a Fence, Outcome);

impl Drop for SignalOnDrop<'_> {
    fn drop(&mut self) {
        self.0.signal(self.1);
    }
}
