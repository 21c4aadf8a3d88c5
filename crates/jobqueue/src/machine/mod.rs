//! The state machine behind a reset domain. It takes no lock, reads no clock and runs none of the
//! caller's code: events go in through its methods, and [`Step`]s come out of
//! [`Machine::next_step`] for the shell to carry out.
//!
//! - A *stream* is the ordered jobs of one queue or entity.
//! - A *ring* holds the jobs that the driver has been given.
//! - A *pool* is the rings and streams that close together: a queue's one of each, or a scheduler's.
//!
//! A job stays on its stream's list from submission until it retires from the front, which is the
//! only way out, so every fence signals once and in order. While dispatched it is also on one of
//! its ring's lists. Events only note which stream or ring needs attention, so the cost of a poll
//! does not depend on how many are idle. Only steps remove jobs, streams and rings, so keys stay
//! valid while the poller is away in the driver.

mod pool;
mod record;
mod recovery;
mod ring;
mod stream;

use slab::Slab;

pub(crate) use pool::QueueKeys;
pub(crate) use record::Submission;
pub(crate) use recovery::Suspect;
pub(crate) use ring::Dispatch;

use crate::collections::{MinTree, WorkList};
use crate::error::Ending;
use crate::{Instant, RingId, Signaller};
use pool::Pool;
use record::Record;
use ring::Ring;
use stream::Stream;

type JobKey = usize;
pub(crate) type StreamKey = usize;
pub(crate) type PoolKey = usize;

/// Something that must happen outside the lock before the next step is asked for.
pub(crate) enum Step {
    /// [`Machine::dispatch`] the job before unlocking, and hand it to the driver.
    Run(JobKey),
    /// [`Machine::retire`] the job before unlocking, and signal its fence.
    Retire(JobKey),
    Judge(Suspect),
    Stop(RingId),
    Closed(Signaller),
}

pub(crate) struct Machine<T> {
    jobs: Slab<Record<T>>,
    streams: Slab<Stream>,
    rings: Slab<Ring>,
    pools: Slab<Pool>,

    stream_work: WorkList,
    ring_work: WorkList,
    pool_work: WorkList,
    timers: MinTree<(Instant, RingId)>,

    now: Instant,
    /// Prepared jobs, for which `jobs` keeps spare capacity.
    reserved: usize,
    submissions: u64,
    dispatches: u64,
    epoch: u64,
    resetting: bool,
    ending: Option<Ending>,
    closed: bool,
}

impl<T> Machine<T> {
    pub(crate) fn new() -> Self {
        // Exact sizes for a queue that stands alone, of which there may be thousands.
        Self {
            jobs: Slab::new(),
            streams: Slab::with_capacity(1),
            rings: Slab::with_capacity(1),
            pools: Slab::with_capacity(1),
            stream_work: WorkList::default(),
            ring_work: WorkList::default(),
            pool_work: WorkList::default(),
            timers: MinTree::new(),
            now: Instant::ZERO,
            reserved: 0,
            submissions: 0,
            dispatches: 0,
            epoch: 0,
            resetting: false,
            ending: None,
            closed: false,
        }
    }

    pub(crate) fn advance_clock(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn has_work(&self) -> bool {
        !(self.stream_work.is_empty() && self.ring_work.is_empty() && self.pool_work.is_empty())
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        if self.has_work() {
            return Some(self.now);
        }
        self.timers.min().map(|(deadline, _)| deadline)
    }

    /// The order matters. Fences signal before a ring picks a job, so that those they release can
    /// compete. A pool has finished closing once its streams and rings need nothing more. Timers
    /// come last, so that a job which has completed is never taken for hung.
    #[inline]
    pub(crate) fn next_step(&mut self) -> Option<Step> {
        loop {
            let step = if let Some(stream) = self.stream_work.pop() {
                self.step_stream(stream)
            } else if let Some(ring) = self.ring_work.pop() {
                self.step_ring(RingId(ring))
            } else if let Some(pool) = self.pool_work.pop() {
                self.step_pool(pool)
            } else {
                return self.expired_timer();
            };
            if step.is_some() {
                return step;
            }
        }
    }
}
