//! One process's gate on one device, and the guards through which a shim reports to it.

mod account;
mod callers;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::{fmt, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};
use runlist_jobqueue::{
    Completion, Driver, Fence, Instant, OnFailure, Queue, ResetDomain, RingConfig, RingId,
    Signaller,
};
use runlist_pages::{MemoryTerms, Permit, Ring, Seat, Slot, now};

use self::callers::Callers;
use crate::thread::this_thread;
use crate::window::{Activity, BatchId, LaneId, Ready, Window};
use crate::{Shape, Tenant};

/// The commands that one lane may have ready or in flight. It is twice what the widest window
/// admits, and it keeps a deep lane from burying the process's other lanes.
const LANE_CREDITS: u32 = 128;

/// A command that the driver has accepted, and that the shim is keeping from running.
pub trait Command: Send {
    /// Lets the command run. If there is a `batch`, drop it when the command has ended.
    fn release(self: Box<Self>, batch: Option<InFlight>);
}

struct Job {
    /// Dropping a lane would cancel its jobs, so each job keeps its lane.
    lane: Lane,
    shape: Option<Shape>,
    command: Box<dyn Command>,
}

/// A job whose dependencies are met.
struct Dispatched {
    command: Box<dyn Command>,
    completion: Completion<Job>,
    lane: Lane,
}

/// Holds one device's work back until there is a grant, and accounts for its time and memory.
pub struct Gate {
    tenant: &'static Tenant,
    seat: Seat,
    lanes: ResetDomain<Job>,
    lanes_made: AtomicU64,
    state: Arc<Mutex<State>>,
    unpaused: Condvar,
}

struct State {
    window: Window<Dispatched>,
    callers: Callers,
    /// The thread that is releasing commands with the lock dropped. It looks again when it is done.
    releaser: Option<libc::pthread_t>,
    /// What the seat says.
    published: Activity,
    transfers: usize,
    copying_since: Option<u64>,
}

/// To the job queue, the window is the hardware.
struct WindowDriver(Arc<Mutex<State>>);

impl Driver for WindowDriver {
    type Payload = Job;

    fn run_job(&mut self, Job { lane, shape, command }: Job, completion: Completion<Job>) {
        let ready =
            Ready { lane: lane.id, shape, command: Dispatched { command, completion, lane } };
        self.0.lock().window.push(ready);
    }

    /// A lane closes only when its last job has ended, so there is nothing to stop.
    fn stop(&mut self, _: RingId) {}
}

impl Gate {
    pub(crate) fn new(tenant: &'static Tenant, seat: Seat) -> Self {
        let state = Arc::new(Mutex::new(State {
            window: Window::new(),
            callers: Callers::default(),
            releaser: None,
            published: Activity::Idle,
            transfers: 0,
            copying_since: None,
        }));
        // Nothing needs waking, because everything that makes work for the lanes polls them next.
        let lanes = ResetDomain::new(WindowDriver(Arc::clone(&state)), Waker::noop().clone());
        Self { tenant, seat, lanes, lanes_made: AtomicU64::new(0), state, unpaused: Condvar::new() }
    }

    /// The device that the gate is for.
    pub fn slot(&self) -> Slot {
        self.seat.slot()
    }

    /// What may be done with new work. This takes no lock and makes no system call.
    pub fn permit(&self) -> Permit {
        self.tenant.permit(self.slot())
    }

    /// A lane for commands that the driver runs in order. There is none after an internal fault.
    pub fn lane(&self) -> Option<Lane> {
        let queue = Arc::new(self.lanes.queue(RingConfig::new(LANE_CREDITS)).ok()?);
        Some(Lane { id: LaneId(self.lanes_made.fetch_add(1, Relaxed)), queue })
    }

    /// Releases whatever may go. Call it after submitting, with no lock held.
    pub fn advance(&'static self) {
        self.poll_lanes();
        self.release_ready(self.state.lock());
    }

    /// Counts the process as running in `lane` until the guard is dropped.
    pub fn run_free(&'static self, lane: &Lane) -> InFlight {
        let mut state = self.state.lock();
        let now = now();
        let batch = state.window.start_unsized(lane.id, now);
        let ring = self.publish(&mut state, now);
        drop(state);
        self.ring_if(ring);
        InFlight { gate: self, batch, jobs: Vec::new() }
    }

    /// Waits out any pause, then counts a host transfer until the guard is dropped.
    pub fn begin_transfer(&'static self) -> Transfer {
        let mut state = self.state.lock();
        // A callback that runs inside a release may be on the thread that would hear of the resume.
        self.unpaused.wait_while(&mut state, |state| {
            self.permit() == Permit::Paused && state.releaser != Some(this_thread())
        });
        state.transfers += 1;
        self.meter_copies(&mut state, now());
        Transfer(self)
    }

    /// A fence for commands to depend on, which signals when the guard is dropped.
    pub fn dependency(&'static self) -> (Dependency, Fence) {
        let (signaller, fence) = Fence::pending();
        (Dependency { gate: self, signaller: Some(signaller) }, fence)
    }

    /// Charges memory to the tenant until the guard is dropped, unless that is over its quota.
    pub fn charge(&'static self, bytes: u64) -> Option<Charge> {
        let ceiling = self.tenant.line(self.slot()).memory().ceiling();
        self.seat.charge(bytes, ceiling).then(|| {
            self.report_memory();
            Charge { gate: self, bytes }
        })
    }

    pub(crate) fn wake(&'static self) {
        self.seat.show_life(now());
        let state = self.state.lock();
        self.unpaused.notify_all();
        self.release_ready(state);
    }

    fn poll_lanes(&self) {
        // Lanes have no time-outs, so the time is of no concern to them.
        self.lanes.poll(Instant::ZERO);
    }

    fn release_ready(&'static self, mut state: MutexGuard<'_, State>) {
        // One thread releases at a time. That keeps batches in order, and keeps a driver that
        // calls back inline from recursing.
        if state.releaser.is_some() {
            return;
        }
        state.releaser = Some(this_thread());
        loop {
            let (permit, now) = (self.permit(), now());
            let batch = state.window.next_batch(permit, now);
            let ring = self.publish(&mut state, now);
            // The daemon wakes only those whom it sees waiting. If it changed the permit before it
            // could see us, we see the change here.
            if batch.is_none() && !ring && self.permit() == permit {
                break;
            }
            MutexGuard::unlocked(&mut state, || {
                if let Some((id, jobs)) = batch {
                    self.release(id, jobs);
                }
                self.ring_if(ring);
            });
        }
        state.releaser = None;
    }

    fn release(&'static self, batch: BatchId, dispatched: Vec<Dispatched>) {
        let (mut commands, jobs): (Vec<_>, _) =
            dispatched.into_iter().map(|job| (job.command, (job.completion, job.lane))).unzip();
        let last = commands.pop();
        for command in commands {
            command.release(None);
        }
        if let Some(last) = last {
            last.release(Some(InFlight { gate: self, batch, jobs }));
        }
    }

    /// Brings the seat up to date, and returns whether the daemon should hear of it.
    fn publish(&self, state: &mut State, now: u64) -> bool {
        let activity = state.window.activity().max(state.callers.activity());
        let before = mem::replace(&mut state.published, activity);
        // In this order, so that the seat never looks idle on its way between the other two.
        if activity == Activity::Running && before != activity {
            self.seat.start_running(now);
        }
        self.seat.set_waiting(state.window.is_waiting() || state.callers.waiting > 0);
        if before == Activity::Running && before != activity {
            self.seat.stop_running(now);
        }
        self.seat.show_life(now);
        self.meter_copies(state, now);
        before != activity && (before, activity) != (Activity::Waiting, Activity::Running)
    }

    fn ring_if(&self, changed: bool) {
        if changed && self.permit() != Permit::Alone {
            self.tenant.link.ring(Ring::Activity);
        }
    }

    /// A transfer that has compute work beside it is most likely queued behind that work.
    fn meter_copies(&self, state: &mut State, now: u64) {
        let copying =
            (state.transfers > 0 || state.callers.copying) && state.published == Activity::Idle;
        if let Some(since) = mem::replace(&mut state.copying_since, copying.then_some(now)) {
            self.seat.add_copy_time(now.saturating_sub(since));
        }
    }

    /// Tenants that share what is not reserved each need to know what the others hold.
    fn report_memory(&self) {
        if let MemoryTerms::Remainder(_) = self.tenant.line(self.slot()).memory() {
            self.tenant.link.ring(Ring::Holdings);
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("slot", &self.slot()).finish_non_exhaustive()
    }
}

/// Commands that the driver runs in the order in which they are submitted here.
#[derive(Clone)]
pub struct Lane {
    id: LaneId,
    queue: Arc<Queue<Job>>,
}

impl Lane {
    /// Holds `command` until the fences in `after` have signalled and the gate has room for it.
    /// Nothing is released before [`Gate::advance`].
    ///
    /// A command with no `shape` is one that the shim could not hold, and so cannot be timed.
    pub fn submit<'a>(
        &self,
        command: Box<dyn Command>,
        shape: Option<Shape>,
        after: impl IntoIterator<Item = &'a Fence>,
    ) {
        let submitted = self.queue.prepare(Job { lane: self.clone(), shape, command }, 1).and_then(
            |mut job| {
                for fence in after {
                    // What a failed dependency means is for the driver to say.
                    job.depend_on(fence, OnFailure::RunAnyway);
                }
                job.submit()
            },
        );
        if let Err(rejected) = submitted {
            // Lanes refuse work only after an internal fault, which must not hang the program.
            rejected.payload.command.release(None);
        }
    }
}

/// Work in flight, until dropped.
#[must_use]
pub struct InFlight {
    gate: &'static Gate,
    batch: BatchId,
    jobs: Vec<(Completion<Job>, Lane)>,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let ended = now();
        // The lanes refill the window first, or the process would seem idle in between.
        for (completion, _lane) in self.jobs.drain(..) {
            completion.complete(Ok(()));
        }
        self.gate.poll_lanes();
        let mut state = self.gate.state.lock();
        state.window.finish(self.batch, ended);
        self.gate.release_ready(state);
    }
}

/// A host transfer in flight, until dropped.
#[must_use]
pub struct Transfer(&'static Gate);

impl Drop for Transfer {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.transfers -= 1;
        self.0.meter_copies(&mut state, now());
    }
}

/// Something that commands wait for, until dropped.
#[must_use]
pub struct Dependency {
    gate: &'static Gate,
    signaller: Option<Signaller>,
}

impl Drop for Dependency {
    fn drop(&mut self) {
        if let Some(signaller) = self.signaller.take() {
            signaller.signal(Ok(()));
        }
        self.gate.advance();
    }
}

/// Memory on the tenant's account, until dropped.
#[must_use]
pub struct Charge {
    gate: &'static Gate,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.gate.seat.refund(self.bytes);
        self.gate.report_memory();
    }
}
