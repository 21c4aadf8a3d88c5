//! Timeouts, verdicts and resets.

use core::mem;

use super::record::Phase;
use super::ring::{RingState, Watch};
use super::{Dispatch, JobKey, Machine, Step, StreamKey};
use crate::collections::List;
use crate::error::{Ending, Outcome};
use crate::{FenceError, Priority, Recovery, RingId, Timeout, Verdict};

/// The job that the driver is asked about. It cannot retire before the poller acts on the answer.
#[derive(Clone, Copy)]
pub(crate) struct Suspect {
    pub(crate) timeout: Timeout,
    job: JobKey,
}

impl<T> Machine<T> {
    pub(crate) fn report_fault(&mut self, id: RingId) {
        if let Some((_, ticket)) = self.oldest_running(id) {
            self.rings[id.0].fault = Some(ticket);
            self.ring_work.push(id.0);
        }
    }

    /// Acts on a verdict, and says whether the driver must now reset.
    pub(crate) fn judge(&mut self, Suspect { timeout, .. }: Suspect, verdict: Verdict) -> bool {
        let ring = &mut self.rings[timeout.ring.0];
        let cap = ring.config.max_extensions;
        match verdict {
            Verdict::Progressing if cap.is_none_or(|cap| timeout.extensions < cap) => {
                if let Some(watch) = &mut ring.watch {
                    watch.extensions = watch.extensions.saturating_add(1);
                }
                self.restart_timer(timeout.ring);
            }
            Verdict::Progressing | Verdict::Hung => self.resetting = true,
            Verdict::DeviceGone => self.end_all(Ending::DeviceLost),
        }
        self.resetting
    }

    pub(crate) fn take_back(&mut self, dispatch: Dispatch, payload: T) -> Result<(), T> {
        if !(self.resetting && self.is_running(dispatch)) {
            return Err(payload);
        }
        let record = &mut self.jobs[dispatch.job];
        record.phase = Phase::TakenBack;
        record.payload = Some(payload);
        Ok(())
    }

    /// Begins a new epoch: blames the suspect, and settles every job that the reset wiped.
    pub(crate) fn recover(&mut self, suspect: Suspect, recovery: Recovery) {
        self.resetting = false;
        self.epoch += 1;
        if recovery == Recovery::DeviceGone {
            return self.end_all(Ending::DeviceLost);
        }
        let hung = &self.jobs[suspect.job];
        let stream = hung.stream;
        let blamed = hung.phase != Phase::Reported(Some(Ok(())));
        let banned = blamed && self.streams[stream].account.priority != Priority::Kernel;
        if banned {
            self.end_stream(stream, Ending::Guilty);
        }
        for id in (0..self.rings.capacity()).map(RingId) {
            if self.rings.contains(id.0) {
                let wiped = recovery == Recovery::Domain || id == suspect.timeout.ring;
                self.settle_ring(id, wiped, |job, owner| {
                    if job == suspect.job || (banned && owner == stream) {
                        FenceError::Guilty
                    } else {
                        FenceError::Innocent
                    }
                });
            }
        }
    }

    /// Fails all that is left on a ring which the driver has stopped.
    pub(super) fn abandon_ring(&mut self, id: RingId, ending: Ending) {
        self.settle_ring(id, true, |_, _| ending.failure());
    }

    /// Takes off the ring the jobs that the driver gave back and, if it was `wiped`, all others.
    /// `blame` maps a job and its stream to the error that it ends with if it does not run again.
    fn settle_ring(
        &mut self,
        id: RingId,
        wiped: bool,
        blame: impl Fn(JobKey, StreamKey) -> FenceError,
    ) {
        // Left over if this reset struck while the last one's jobs were still going back out.
        let mut younger = mem::replace(&mut self.rings[id.0].resubmitted, List::EMPTY);
        let mut next = self.rings[id.0].running.first();
        while let Some(job) = next {
            let (ring, record) = (&mut self.rings[id.0], &mut self.jobs[job]);
            next = record.on_ring.next();
            let taken_back = record.phase == Phase::TakenBack;
            if !(wiped || taken_back) {
                continue;
            }
            let error = blame(job, record.stream);
            let runs_again = taken_back
                && error == FenceError::Innocent
                && record.resubmissions < ring.config.max_resubmissions;
            ring.credits -= record.credits;
            ring.running.remove(&mut self.jobs, job);
            if runs_again {
                self.jobs[job].resubmissions += 1;
                self.jobs[job].phase = Phase::Resubmitted;
                ring.resubmitted.push_back(&mut self.jobs, job);
            } else {
                self.finish(job, Err(error));
            }
        }
        while let Some(job) = younger.pop_front(&mut self.jobs) {
            match blame(job, self.jobs[job].stream) {
                FenceError::Innocent => self.rings[id.0].resubmitted.push_back(&mut self.jobs, job),
                error => self.finish(job, Err(error)),
            }
        }
        while wiped && let Some(job) = self.rings[id.0].reported.pop_front(&mut self.jobs) {
            let record = &self.jobs[job];
            let result = match record.phase {
                Phase::Reported(Some(result)) => result,
                _ => Err(blame(job, record.stream)),
            };
            self.rings[id.0].credits -= record.credits;
            self.finish(job, result);
        }
        self.watch_oldest(id);
        self.choose_next(id);
    }

    fn finish(&mut self, job: JobKey, result: Outcome) {
        self.jobs[job].phase = Phase::Done(result);
        self.stream_work.push(self.jobs[job].stream);
    }

    /// Keeps the timer on the ring's oldest unfinished job, whatever order jobs complete in.
    #[inline]
    pub(super) fn watch_oldest(&mut self, id: RingId) {
        let ticket = self.oldest_running(id).map(|(_, ticket)| ticket);
        let ring = &mut self.rings[id.0];
        if ring.watch.map(|watch| watch.ticket) != ticket {
            ring.watch = ticket.map(|ticket| Watch { ticket, extensions: 0 });
            self.restart_timer(id);
        }
    }

    #[inline]
    fn restart_timer(&mut self, id: RingId) {
        let ring = &self.rings[id.0];
        if let Some(timeout) = ring.config.timeout {
            let deadline = ring.watch.and_then(|_| self.now.checked_add(timeout));
            self.timers.set(id.0, deadline.map(|at| (at, id)));
        }
    }

    #[inline]
    pub(super) fn expired_timer(&self) -> Option<Step> {
        let (_, id) = self.timers.min().filter(|&(at, _)| at <= self.now)?;
        self.accuse(id, false)
    }

    #[inline]
    pub(super) fn reported_fault(&mut self, id: RingId) -> Option<Step> {
        let accused = self.rings[id.0].fault.take()?;
        self.oldest_running(id).filter(|&(_, ticket)| ticket == accused)?;
        // The ring may also have had a job to dispatch.
        self.ring_work.push(id.0);
        self.accuse(id, true)
    }

    fn accuse(&self, id: RingId, fault: bool) -> Option<Step> {
        let ring = &self.rings[id.0];
        debug_assert!(ring.state == RingState::Open && ring.reported.is_empty());
        let job = ring.running.first()?;
        let timeout = Timeout {
            ring: id,
            seqno: self.jobs[job].fence.seqno(),
            extensions: ring.watch?.extensions,
            fault,
        };
        Some(Step::Judge(Suspect { timeout, job }))
    }

    #[inline]
    fn oldest_running(&self, id: RingId) -> Option<(JobKey, u64)> {
        let job = self.rings[id.0].running.first()?;
        match self.jobs[job].phase {
            Phase::Running { ticket } => Some((job, ticket)),
            _ => None,
        }
    }
}
