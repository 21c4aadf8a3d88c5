//! Rings: credits, dispatch, completion and the timer.

use alloc::boxed::Box;

use super::record::{Phase, RING_LIST};
use super::{JobKey, Machine, PoolKey, Step};
use crate::collections::List;
use crate::error::{Ending, Outcome};
use crate::policy::RunQueue;
use crate::{Fence, FenceError, Instant, RingConfig, RingId};

/// Identifies one trip of a job to the driver.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch {
    pub(crate) ring: RingId,
    pub(crate) seqno: u64,
    pub(super) job: JobKey,
    /// Never repeats, so it tells this trip from those of another epoch or another job.
    pub(super) ticket: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RingState {
    Open,
    MustStop(Ending),
    /// The driver has been told, and the jobs are yet to be failed.
    Stopping(Ending),
    Stopped,
}

/// The job that a ring's timer runs for.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    pub(super) ticket: u64,
    pub(super) extensions: u32,
}

pub(super) struct Ring {
    pub(super) pool: PoolKey,
    pub(super) config: RingConfig,
    pub(super) state: RingState,
    /// Chooses between entities. A queue's ring has one stream, and nothing to choose.
    pub(super) run_queue: Option<Box<RunQueue>>,
    /// The ready job whose turn it is.
    pub(super) chosen: Option<JobKey>,
    /// In the driver's hands, oldest first.
    pub(super) running: List<RING_LIST>,
    /// Completed since the last poll.
    pub(super) reported: List<RING_LIST>,
    /// Wiped by a reset and due to run again, oldest first.
    pub(super) resubmitted: List<RING_LIST>,
    /// The cost of `running` and `reported`.
    pub(super) credits: u32,
    /// The unretired jobs of all streams on this ring.
    pub(super) load: usize,
    pub(super) watch: Option<Watch>,
    /// The ticket of the job that a fault was reported against.
    pub(super) fault: Option<u64>,
    /// Device time up to here has been charged.
    charged_until: Instant,
}

impl Ring {
    pub(super) fn new(pool: PoolKey, config: RingConfig, run_queue: Option<RunQueue>) -> Self {
        Self {
            pool,
            config,
            state: RingState::Open,
            run_queue: run_queue.map(Box::new),
            chosen: None,
            running: List::EMPTY,
            reported: List::EMPTY,
            resubmitted: List::EMPTY,
            credits: 0,
            load: 0,
            watch: None,
            fault: None,
            charged_until: Instant::ZERO,
        }
    }
}

impl<T> Machine<T> {
    pub(crate) fn credits_in_flight(&self, ring: RingId) -> u32 {
        self.rings[ring.0].credits
    }

    /// Notes a job's end, with no result if the driver dropped its completion.
    #[inline]
    pub(crate) fn complete(&mut self, dispatch: Dispatch, result: Option<Outcome>) {
        if !self.is_running(dispatch) {
            return;
        }
        self.jobs[dispatch.job].phase = Phase::Reported(result);
        let ring = &mut self.rings[dispatch.ring.0];
        ring.running.remove(&mut self.jobs, dispatch.job);
        ring.reported.push_back(&mut self.jobs, dispatch.job);
        self.ring_work.push(dispatch.ring.0);
    }

    #[inline]
    pub(super) fn is_running(&self, Dispatch { job, ticket, .. }: Dispatch) -> bool {
        self.jobs.get(job).is_some_and(|job| job.phase == Phase::Running { ticket })
    }

    #[inline]
    pub(super) fn step_ring(&mut self, id: RingId) -> Option<Step> {
        let ring = &mut self.rings[id.0];
        match ring.state {
            RingState::Open => {}
            RingState::MustStop(ending) => {
                ring.state = RingState::Stopping(ending);
                self.ring_work.push(id.0);
                return Some(Step::Stop(id));
            }
            RingState::Stopping(ending) => {
                ring.state = RingState::Stopped;
                self.abandon_ring(id, ending);
                return None;
            }
            RingState::Stopped => return None,
        }
        if !ring.reported.is_empty() {
            self.collect_reports(id);
            return None;
        }
        if let Some(step) = self.reported_fault(id) {
            return Some(step);
        }
        self.dispatchable(id).map(Step::Run)
    }

    /// Asks for a step if the ring can dispatch, after any change to readiness, ranks or credits.
    #[inline]
    pub(super) fn choose_next(&mut self, id: RingId) {
        let ring = &mut self.rings[id.0];
        if let Some(run_queue) = &ring.run_queue {
            let stream = run_queue.first().map(|slot| self.pools[ring.pool].streams[slot]);
            ring.chosen = stream.and_then(|stream| self.streams[stream].ready);
        }
        if self.dispatchable(id).is_some() {
            self.ring_work.push(id.0);
        }
    }

    /// The next job, if it fits. No other job may pass it.
    #[inline]
    fn dispatchable(&self, id: RingId) -> Option<JobKey> {
        let ring = &self.rings[id.0];
        let job = ring.resubmitted.first().or(ring.chosen)?;
        (self.jobs[job].credits <= ring.config.credit_limit - ring.credits).then_some(job)
    }

    #[inline]
    pub(crate) fn dispatch(&mut self, job: JobKey) -> (Dispatch, T) {
        self.dispatches += 1;
        let ticket = self.dispatches;
        let record = &mut self.jobs[job];
        let was = core::mem::replace(&mut record.phase, Phase::Running { ticket });
        let (stream, next, seqno) = (record.stream, record.in_stream.next(), record.fence.seqno());
        let id = self.streams[stream].ring;
        let Some(payload) = record.payload.take() else {
            unreachable!("a job that is not with the driver has its payload");
        };

        let ring = &mut self.rings[id.0];
        ring.credits += record.credits;
        if ring.running.is_empty() {
            ring.charged_until = self.now;
        }
        if was == Phase::Resubmitted {
            ring.resubmitted.remove(&mut self.jobs, job);
        }
        ring.running.push_back(&mut self.jobs, job);
        self.watch_oldest(id);
        if was == Phase::Resubmitted {
            self.choose_next(id);
        } else {
            self.streams[stream].front = next;
            self.examine_front(stream);
        }
        let dispatch = Dispatch { ring: id, seqno, job, ticket };
        (dispatch, payload)
    }

    /// Sets the job's scheduled fence, and returns it if it has waiters to notify.
    #[inline]
    pub(crate) fn mark_scheduled(&self, job: JobKey) -> Option<Fence> {
        self.jobs[job].fence.set_scheduled(Ok(()))
    }

    /// Refunds and charges the jobs that have completed, and lets their streams retire them.
    #[inline]
    fn collect_reports(&mut self, id: RingId) {
        let ring = &mut self.rings[id.0];
        let since = core::mem::replace(&mut ring.charged_until, self.now);
        let reports = u32::try_from(ring.reported.len()).unwrap_or(u32::MAX);
        while let Some(job) = ring.reported.pop_front(&mut self.jobs) {
            let record = &mut self.jobs[job];
            if let Phase::Reported(result) = record.phase {
                record.phase = Phase::Done(result.unwrap_or(Err(FenceError::Cancelled)));
            }
            ring.credits -= record.credits;
            if let Some(run_queue) = &mut ring.run_queue {
                let runtime = self.now.saturating_duration_since(since) / reports;
                run_queue.charge(&mut self.streams[record.stream].account, runtime);
            }
            self.stream_work.push(record.stream);
        }
        if ring.fault.is_some() {
            self.ring_work.push(id.0);
        }
        self.watch_oldest(id);
        self.choose_next(id);
    }
}
