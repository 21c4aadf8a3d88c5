//! Streams: how jobs enter, become ready and retire, all in order.

use alloc::vec::Vec;

use super::record::{Phase, Record, STREAM_LIST, Submission};
use super::{JobKey, Machine, PoolKey, Step, StreamKey};
use crate::collections::{Links, List};
use crate::dependencies::Readiness;
use crate::error::{Ending, Outcome};
use crate::fence::ContextId;
use crate::policy::Account;
use crate::{Error, Fence, FenceError, Priority, RingId, Signaller};

pub(super) struct Stream {
    pub(super) pool: PoolKey,
    /// Changes only while `jobs` is empty.
    pub(super) ring: RingId,
    /// The rings that it may move to. Empty for a queue, which never moves.
    pub(super) allowed_rings: Vec<RingId>,
    pub(super) account: Account,
    pub(super) ending: Option<Ending>,
    pub(super) jobs: List<STREAM_LIST>,
    /// The oldest job that has not been dispatched.
    pub(super) front: Option<JobKey>,
    /// The front job, if it waits only for its turn and for credits.
    pub(super) ready: Option<JobKey>,
    context: ContextId,
    last_seqno: u64,
    /// The handle and the prepared jobs that know this stream's key.
    holders: usize,
    closed: Option<Signaller>,
}

impl Stream {
    pub(super) fn new(
        pool: PoolKey,
        ring: RingId,
        account: Account,
        closed: Option<Signaller>,
    ) -> Self {
        Self {
            pool,
            ring,
            allowed_rings: Vec::new(),
            account,
            ending: None,
            jobs: List::EMPTY,
            front: None,
            ready: None,
            context: ContextId::default(),
            last_seqno: 0,
            holders: 1,
            closed,
        }
    }

    /// The result that the stream's oldest job can retire with, if it has one yet.
    #[inline]
    fn result_of<T>(&self, oldest: &mut Record<T>) -> Option<Outcome> {
        match (oldest.phase, self.ending) {
            (Phase::Done(result), _) => Some(result),
            (Phase::Waiting, Some(ending)) => Some(Err(ending.failure())),
            (Phase::Waiting, None) if oldest.dependencies.readiness() == Readiness::Failed => {
                Some(Err(FenceError::DependencyFailed))
            }
            _ => None,
        }
    }
}

impl<T> Machine<T> {
    /// Makes room for one job, and returns the context that its fence belongs to.
    #[inline]
    pub(crate) fn reserve(&mut self, key: StreamKey, credits: u32) -> Result<ContextId, Error> {
        let stream = &mut self.streams[key];
        let limit = self.rings[stream.ring.0].config.credit_limit;
        match stream.ending {
            Some(ending) => return Err(ending.refusal()),
            None if credits == 0 => return Err(Error::ZeroCredits),
            None if credits > limit => return Err(Error::Oversize { credits, limit }),
            None => {}
        }
        self.jobs.reserve(self.reserved + 1);
        self.reserved += 1;
        stream.holders += 1;
        Ok(stream.context.clone())
    }

    pub(crate) fn unreserve(&mut self, key: StreamKey) {
        self.reserved -= 1;
        self.let_go(key);
    }

    /// Turns a reservation into a numbered, queued job.
    #[inline]
    pub(crate) fn submit(
        &mut self,
        key: StreamKey,
        job: Submission<T>,
    ) -> Result<Fence, (Error, Submission<T>)> {
        self.unreserve(key);
        if let Some(ending) = self.streams[key].ending {
            return Err((ending.refusal(), job));
        }
        self.balance(key);
        let stream = &mut self.streams[key];
        stream.last_seqno += 1;
        self.submissions += 1;
        let record = Record {
            payload: Some(job.payload),
            dependencies: job.dependencies,
            fence: job.fence.numbered(stream.last_seqno),
            phase: Phase::Waiting,
            stream: key,
            credits: job.credits,
            resubmissions: 0,
            arrival: self.submissions,
            in_stream: Links::DETACHED,
            on_ring: Links::DETACHED,
        };
        let fence = record.fence.clone();
        let job = self.jobs.insert(record);
        stream.jobs.push_back(&mut self.jobs, job);
        self.rings[stream.ring.0].load += 1;
        if stream.front.is_none() {
            stream.front = Some(job);
            self.examine_front(key);
        }
        Ok(fence)
    }

    /// The key may be stale, or even reused; a needless look at a stream does no harm.
    pub(crate) fn dependency_signalled(&mut self, key: StreamKey) {
        if self.streams.contains(key) {
            self.examine_front(key);
        }
    }

    pub(crate) fn set_priority(&mut self, key: StreamKey, priority: Priority) {
        let stream = &mut self.streams[key];
        let ring = stream.ring;
        if let Some(run_queue) = &mut self.rings[ring.0].run_queue {
            run_queue.set_priority(&mut stream.account, priority);
        }
        self.choose_next(ring);
    }

    pub(crate) fn close_stream(&mut self, key: StreamKey) {
        self.end_stream(key, Ending::Closed);
    }

    /// The stream's handle is gone.
    pub(crate) fn release_stream(&mut self, key: StreamKey) {
        self.close_stream(key);
        self.let_go(key);
    }

    pub(super) fn end_stream(&mut self, key: StreamKey, ending: Ending) {
        if self.streams[key].ending.is_none() {
            self.streams[key].ending = Some(ending);
            self.examine_front(key);
            self.stream_work.push(key);
        }
    }

    #[inline]
    fn let_go(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        stream.holders -= 1;
        if stream.holders == 0 {
            self.stream_work.push(key);
        }
    }

    /// Tells the ring whether the stream's front job is ready, after anything that may change that.
    #[inline]
    pub(super) fn examine_front(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        let readiness = match stream.front {
            Some(front) if stream.ending.is_none() => self.jobs[front].dependencies.readiness(),
            _ => Readiness::Blocked,
        };
        if readiness == Readiness::Failed && stream.front == stream.jobs.first() {
            self.stream_work.push(key);
        }
        let ready = stream.front.filter(|_| readiness == Readiness::Ready);
        if ready == stream.ready {
            return;
        }
        stream.ready = ready;
        let (id, account) = (stream.ring, &mut stream.account);
        let ring = &mut self.rings[id.0];
        match (&mut ring.run_queue, ready) {
            (Some(run_queue), Some(job)) => run_queue.offer(account, self.jobs[job].arrival),
            (Some(run_queue), None) => run_queue.withdraw(account),
            (None, _) => ring.chosen = ready,
        }
        self.choose_next(id);
    }

    /// Retires the stream's oldest job if it is over, or else winds up a stream that has ended.
    #[inline]
    pub(super) fn step_stream(&mut self, key: StreamKey) -> Option<Step> {
        let stream = &mut self.streams[key];
        let Some(oldest) = stream.jobs.first() else {
            return self.wind_up_stream(key);
        };
        let record = &mut self.jobs[oldest];
        if !matches!(record.phase, Phase::Done(_)) {
            record.phase = Phase::Done(stream.result_of(record)?);
        }
        Some(Step::Retire(oldest))
    }

    /// Removes a stream's oldest job, which is done.
    #[inline]
    pub(crate) fn retire(&mut self, oldest: JobKey) -> Record<T> {
        let key = self.jobs[oldest].stream;
        let stream = &mut self.streams[key];
        stream.jobs.remove(&mut self.jobs, oldest);
        self.rings[stream.ring.0].load -= 1;

        let has_more = match stream.jobs.first() {
            Some(next) => stream.result_of(&mut self.jobs[next]).is_some(),
            None => stream.ending.is_some(),
        };
        if has_more {
            self.stream_work.push(key);
        }
        if stream.front == Some(oldest) {
            stream.front = stream.jobs.first();
            self.examine_front(key);
        }
        self.jobs.remove(oldest)
    }

    fn wind_up_stream(&mut self, key: StreamKey) -> Option<Step> {
        let stream = &mut self.streams[key];
        stream.ending?;
        let closed = stream.closed.take();
        if stream.holders == 0 {
            let stream = self.streams.remove(key);
            self.leave_pool(stream.pool, stream.account.slot);
        }
        closed.map(Step::Closed)
    }
}
