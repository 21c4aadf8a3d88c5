//! A mock device on a virtual clock.
//!
//! The rig polls only when the waker or a returned deadline tells it to, so a lost wake-up fails
//! whichever test meets it. On drop it checks that every payload was dropped exactly once.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Wake, Waker};
use std::time::Duration;

use runlist_jobqueue::{
    Completion, Driver, Entity, Fence, FenceError, Instant, Job, OnFailure, Policy, Priority,
    Queue, Recovery, Rejected, ResetDomain, RingConfig, RingId, Scheduler, Timeout, Verdict,
};

pub(crate) type Outcome = Option<Result<(), FenceError>>;
pub(crate) const PENDING: Outcome = None;
pub(crate) const OK: Outcome = Some(Ok(()));
pub(crate) const CANCELLED: Outcome = Some(Err(FenceError::Cancelled));
pub(crate) const DEPENDENCY_FAILED: Outcome = Some(Err(FenceError::DependencyFailed));
pub(crate) const GUILTY: Outcome = Some(Err(FenceError::Guilty));
pub(crate) const INNOCENT: Outcome = Some(Err(FenceError::Innocent));
pub(crate) const DEVICE_LOST: Outcome = Some(Err(FenceError::DeviceLost));

pub(crate) const POLICIES: [Policy; 3] = [Policy::Fifo, Policy::RoundRobin, Policy::Fair];

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

/// One credit, and a timeout of 100 ms.
pub(crate) const WATCHED: RingConfig = RingConfig::new(1).timeout(ms(100));

pub(crate) fn results<'a>(fences: impl IntoIterator<Item = &'a Fence>) -> Vec<Outcome> {
    fences.into_iter().map(Fence::result).collect()
}

/// A waker that remembers.
#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, SeqCst)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

pub(crate) struct Work {
    pub(crate) id: usize,
    /// `None` runs until the test finishes it.
    duration: Option<Duration>,
    credits: u32,
    live: Arc<AtomicUsize>,
}

impl Work {
    pub(crate) fn lasting(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    pub(crate) fn costing(mut self, credits: u32) -> Self {
        self.credits = credits;
        self
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.live.fetch_sub(1, SeqCst);
    }
}

/// A queue or an entity.
pub(crate) trait Client {
    fn job(&self, work: Work) -> Result<Job<Work>, Rejected<Work>>;

    fn push(&self, work: Work) -> Fence {
        self.job(work).unwrap().submit().unwrap()
    }

    fn push_after(&self, work: Work, fence: &Fence, on_failure: OnFailure) -> Fence {
        let mut job = self.job(work).unwrap();
        job.depend_on(fence, on_failure);
        job.submit().unwrap()
    }
}

impl Client for Queue<Work> {
    fn job(&self, work: Work) -> Result<Job<Work>, Rejected<Work>> {
        let credits = work.credits;
        self.prepare(work, credits)
    }
}

impl Client for Entity<Work> {
    fn job(&self, work: Work) -> Result<Job<Work>, Rejected<Work>> {
        let credits = work.credits;
        self.prepare(work, credits)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) id: usize,
    pub(crate) ring: RingId,
    pub(crate) at: Duration,
}

pub(crate) type OnRing = (Work, Completion<Work>);
type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct MockRing {
    pub(crate) jobs: VecDeque<OnRing>,
    /// When the front job began.
    began: Duration,
}

#[derive(Default)]
pub(crate) struct Hardware {
    now: Duration,
    pub(crate) rings: BTreeMap<RingId, MockRing>,

    pub(crate) runs: Vec<Run>,
    pub(crate) timeouts: Vec<(Duration, Timeout)>,
    pub(crate) stops: Vec<RingId>,
    pub(crate) resets: usize,
    pub(crate) driver_dropped: bool,

    /// `Hung` once these run out.
    pub(crate) verdicts: VecDeque<Verdict>,
    /// `Domain` by default.
    pub(crate) recovery: Option<Recovery>,
    pub(crate) resubmit: bool,
    /// Leaves the completions of wiped jobs in `stale`, rather than dropping them.
    pub(crate) keep_stale: bool,
    pub(crate) stale: Vec<OnRing>,
    pub(crate) during_run: Option<Hook>,
    pub(crate) during_timeout: Option<Hook>,
}

#[derive(Clone, Default)]
pub(crate) struct Device(Arc<Mutex<Hardware>>);

impl Device {
    pub(crate) fn get(&self) -> MutexGuard<'_, Hardware> {
        self.0.lock().unwrap()
    }

    /// Completes the job at `index` on the ring.
    pub(crate) fn complete(&self, ring: RingId, index: usize, result: Result<(), FenceError>) {
        let mut hardware = self.get();
        let now = hardware.now;
        let ring = hardware.rings.get_mut(&ring).unwrap();
        if index == 0 {
            ring.began = now;
        }
        let (_work, completion) = ring.jobs.remove(index).expect("no such job on the ring");
        drop(hardware);
        completion.complete(result);
    }

    /// The ring whose front job ends next, and when.
    fn next_end(&self) -> Option<(Duration, RingId)> {
        let hardware = self.get();
        let ends = hardware
            .rings
            .iter()
            .filter_map(|(&id, ring)| Some((ring.began + ring.jobs.front()?.0.duration?, id)));
        ends.min()
    }

    fn wipe(&self, affected: impl Fn(RingId) -> bool, resubmit: bool) {
        let mut hardware = self.get();
        let rings = hardware.rings.iter_mut().filter(|(id, _)| affected(**id));
        let wiped: Vec<_> = rings.flat_map(|(_, ring)| ring.jobs.drain(..)).collect();
        if hardware.keep_stale {
            hardware.stale.extend(wiped);
        } else if resubmit {
            // Backwards, since the order of resubmission must not matter.
            for (work, completion) in wiped.into_iter().rev() {
                assert!(completion.resubmit(work).is_ok());
            }
        }
    }
}

struct MockDriver(Device);

impl Driver for MockDriver {
    type Payload = Work;

    fn run_job(&mut self, work: Work, completion: Completion<Work>) {
        let mut hardware = self.0.get();
        let (id, ring, at) = (work.id, completion.ring(), hardware.now);
        hardware.runs.push(Run { id, ring, at });
        let ring = hardware.rings.entry(ring).or_default();
        if ring.jobs.is_empty() {
            ring.began = at;
        }
        ring.jobs.push_back((work, completion));
        let hook = hardware.during_run.take();
        drop(hardware);
        if let Some(hook) = hook {
            hook();
        }
    }

    fn stop(&mut self, ring: RingId) {
        self.0.get().stops.push(ring);
        self.0.wipe(|id| id == ring, false);
    }

    fn timed_out(&mut self, timeout: &Timeout) -> Verdict {
        let hook = self.0.get().during_timeout.take();
        if let Some(hook) = hook {
            hook();
        }
        let mut hardware = self.0.get();
        let now = hardware.now;
        hardware.timeouts.push((now, *timeout));
        hardware.verdicts.pop_front().unwrap_or(Verdict::Hung)
    }

    fn reset(&mut self, hang: &Timeout) -> Recovery {
        let mut hardware = self.0.get();
        hardware.resets += 1;
        let (recovery, resubmit) =
            (hardware.recovery.unwrap_or(Recovery::Domain), hardware.resubmit);
        drop(hardware);
        self.0.wipe(|id| recovery != Recovery::Ring || id == hang.ring, resubmit);
        recovery
    }
}

impl Drop for MockDriver {
    fn drop(&mut self) {
        self.0.get().driver_dropped = true;
    }
}

pub(crate) struct Rig {
    pub(crate) domain: Arc<ResetDomain<Work>>,
    pub(crate) device: Device,
    pub(crate) woken: Arc<Flag>,
    deadline: Mutex<Option<Duration>>,
    live: Arc<AtomicUsize>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let (device, woken) = (Device::default(), Arc::new(Flag::default()));
        let waker = Waker::from(Arc::clone(&woken));
        Self {
            domain: Arc::new(ResetDomain::new(MockDriver(device.clone()), waker)),
            device,
            woken,
            deadline: Mutex::default(),
            live: Arc::default(),
        }
    }

    pub(crate) fn with_queue(config: RingConfig) -> (Self, Queue<Work>) {
        let rig = Self::new();
        let queue = rig.queue(config);
        (rig, queue)
    }

    /// A scheduler of one ring.
    pub(crate) fn with_scheduler(config: RingConfig, policy: Policy) -> (Self, Scheduler<Work>) {
        let rig = Self::new();
        let scheduler = rig.domain.scheduler(1, config, policy).unwrap();
        (rig, scheduler)
    }

    pub(crate) fn queue(&self, config: RingConfig) -> Queue<Work> {
        self.domain.queue(config).unwrap()
    }

    /// One credit's worth of work, which runs until the test finishes it.
    pub(crate) fn work(&self, id: usize) -> Work {
        self.live.fetch_add(1, SeqCst);
        Work { id, duration: None, credits: 1, live: Arc::clone(&self.live) }
    }

    pub(crate) fn timed(&self, id: usize, duration: Duration) -> Work {
        self.work(id).lasting(duration)
    }

    pub(crate) fn live_payloads(&self) -> usize {
        self.live.load(SeqCst)
    }

    pub(crate) fn now(&self) -> Duration {
        self.device.get().now
    }

    /// The ids of all jobs dispatched so far, in order.
    pub(crate) fn ran(&self) -> Vec<usize> {
        self.settle();
        self.device.get().runs.iter().map(|run| run.id).collect()
    }

    /// When the driver was asked about a job.
    pub(crate) fn timeouts(&self) -> Vec<Duration> {
        self.device.get().timeouts.iter().map(|&(at, _)| at).collect()
    }

    pub(crate) fn poll(&self) {
        let now = Instant::from_elapsed(self.now());
        let deadline = self.domain.poll(now);
        *self.deadline.lock().unwrap() = deadline.map(|at| Duration::from_nanos(at.as_nanos()));
    }

    /// Polls for as long as the waker asks.
    pub(crate) fn settle(&self) {
        while self.woken.take() {
            self.poll();
        }
    }

    /// Lets the ring's front job succeed.
    pub(crate) fn finish(&self, ring: RingId) {
        self.settle();
        self.device.complete(ring, 0, Ok(()));
        self.settle();
    }

    /// Moves to the next completion or deadline, if there is one by `limit`.
    pub(crate) fn step(&self, limit: Duration) -> bool {
        self.settle();
        let deadline = *self.deadline.lock().unwrap();
        let end = self.device.next_end();
        let next = deadline.into_iter().chain(end.map(|(at, _)| at)).min();
        let Some(now) = next.filter(|&at| at <= limit) else {
            return false;
        };
        self.device.get().now = now;
        while let Some((_, ring)) = self.device.next_end().filter(|&(at, _)| at <= now) {
            self.device.complete(ring, 0, Ok(()));
        }
        if deadline == Some(now) {
            self.poll();
        }
        self.settle();
        true
    }

    pub(crate) fn run_until(&self, time: Duration) {
        while self.step(time) {}
        self.device.get().now = time;
    }

    /// Runs until nothing more can happen, and returns the time.
    pub(crate) fn drain(&self) -> Duration {
        while self.step(Duration::MAX) {}
        self.now()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        assert_eq!(self.domain.close().result(), OK);
        let stale = mem::take(&mut self.device.get().stale);
        drop(stale);
        assert_eq!(self.live_payloads(), 0, "payloads leaked");
    }
}

pub(crate) fn entities<const N: usize>(scheduler: &Scheduler<Work>) -> [Entity<Work>; N] {
    [Priority::Normal; N].map(|priority| scheduler.entity(priority).unwrap())
}
