//! Holds the thread that is about to submit work, until there is a grant and room in the window.
//!
//! Nothing is deferred or replayed, so the driver sees each call on the thread that made it. A held
//! thread polls for room itself, since the device may be idle until it finds some. A watcher
//! notices the end of work that no thread is waiting for.
//!
//! The lock is held while streams are marked and polled, but never while work is submitted. It is
//! taken before the gate's.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};
use std::{hint, io, mem};

use parking_lot::{Condvar, Mutex};
use runlist_pages::{Permit, now};

use crate::pipeline::{DriverStream, Pipeline, Work};
use crate::window::PATIENCE;
use crate::{Gate, Shape, spawn_unsignalled};

const SHORTEST_INTERVAL: Duration = Duration::from_micros(10);
const LONGEST_INTERVAL: Duration = Duration::from_millis(1);
/// The program's threads have the default timer slack, so they cannot sleep for less.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
/// How long it spins between polls instead, so that other threads get at the driver too.
const SPIN: Duration = Duration::from_micros(2);
/// A thread that was here this recently is likely to be back, and polling would get in its way.
const BUSY_CALLER: Duration = Duration::from_micros(100);
/// Another process's kernel that outlasts a hold by this much may be waiting for ours. Any less,
/// and two processes with long kernels could keep letting each other past their limit.
const SIBLING_PATIENCE: Duration = Duration::from_secs(2);

/// One process's way onto one device.
pub struct Turnstile<S: DriverStream> {
    gate: &'static Gate,
    state: Mutex<State<S>>,
    work_arrived: Condvar,
}

struct State<S: DriverStream> {
    pipeline: Pipeline<S>,
    /// Whether the gate has been told of compute work, and of any work.
    reported: (bool, bool),
    caller_seen_at: u64,
    /// The watcher sleeps until it is woken.
    parked: bool,
    stirred: bool,
    stopped: bool,
}

impl<S: DriverStream<Mark: Send> + Send + 'static> Turnstile<S> {
    /// Starts watching the gate's device, for as long as the process lives.
    pub fn start(gate: &'static Gate) -> io::Result<&'static Self> {
        let state = Mutex::new(State {
            pipeline: Pipeline::new(),
            reported: (false, false),
            caller_seen_at: 0,
            parked: false,
            stirred: false,
            stopped: false,
        });
        let turnstile = &*Box::leak(Box::new(Self { gate, state, work_arrived: Condvar::new() }));
        spawn_unsignalled("runlist-watch", || turnstile.watch())?;
        Ok(turnstile)
    }

    /// Calls `submit` when compute work may go to `stream`, and follows the work if it succeeds.
    pub fn compute<E>(
        &self,
        stream: &S,
        shape: Shape,
        submit: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut waiting, mut sibling_running_since) = (None, None);
        let permit = loop {
            let mut state = self.state.lock();
            let (permit, now) = (self.gate.permit(), now());
            state.caller_seen_at = now;
            let pipeline = &mut state.pipeline;
            let mut admitted = pipeline.admit(stream, shape, permit, now);
            if !admitted {
                // If this empties the device, the gate is not told: more is on its way.
                pipeline.sweep(now);
                admitted = pipeline.admit(stream, shape, permit, now);
            }
            let behind_sibling = !admitted
                && permit == Permit::Held
                && !pipeline.is_computing()
                && self.gate.tenant_is_running();
            sibling_running_since = behind_sibling.then(|| sibling_running_since.unwrap_or(now));
            let is_overdue = |since| Duration::from_nanos(now - since) > SIBLING_PATIENCE;
            if admitted || sibling_running_since.is_some_and(is_overdue) {
                pipeline.separate(stream, false);
                break permit;
            }
            let leeway = pipeline.leeway(now).map(|leeway| leeway.min(LONGEST_INTERVAL));
            let waiting = waiting.get_or_insert_with(|| self.gate.begin_waiting());
            self.report(&mut state);
            drop(state);
            match (permit, leeway) {
                (Permit::Window(_), Some(leeway)) if leeway < SHORTEST_NAP => spin(),
                (Permit::Window(_), Some(leeway)) => waiting.outlast(permit, leeway),
                (Permit::Held, Some(_)) => waiting.outlast(permit, LONGEST_INTERVAL),
                _ => waiting.outlast(permit, PATIENCE),
            }
        };
        let work = match permit {
            Permit::Window(window) => Work::Sized { shape, window },
            _ => Work::Unsized,
        };
        let result = submit();
        self.add(stream, result.is_ok().then_some(work));
        result
    }

    /// Calls `submit` once any pause is over, and follows the transfer if it succeeds.
    pub fn transfer<E>(&self, stream: &S, submit: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let _while_it_blocks = self.gate.begin_transfer();
        self.state.lock().pipeline.separate(stream, true);
        let result = submit();
        self.add(stream, result.is_ok().then_some(Work::Transfer));
        result
    }

    /// Follows compute work that was submitted as its stream stopped running free.
    pub fn add_unreported(&self, stream: &S) {
        self.add(stream, Some(Work::Unsized));
    }

    /// Looks now for work that has ended, as a thread that has just waited for some should.
    pub fn sweep(&self) {
        let mut state = self.state.lock();
        state.pipeline.sweep(now());
        self.report(&mut state);
    }

    /// Whether any work has been in flight since the last call.
    pub fn take_stirred(&self) -> bool {
        let mut state = self.state.lock();
        let is_busy = !state.pipeline.is_empty();
        mem::replace(&mut state.stirred, is_busy)
    }

    /// Marks the chosen streams, which are then not touched until more is submitted to them.
    pub fn close(&self, chosen: impl Fn(&S) -> bool) {
        self.state.lock().pipeline.close(chosen);
    }

    /// Runs `destroy` while no stream is being touched, then forgets the streams that are `gone`.
    pub fn destroying<T>(&self, destroy: impl FnOnce() -> T, gone: impl Fn(&S) -> bool) -> T {
        let mut state = self.state.lock();
        let result = destroy();
        state.pipeline.forget(gone);
        self.report(&mut state);
        result
    }

    /// Never touches a stream again, for a process whose driver is about to be torn down.
    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.destroying(|| (), |_| true);
    }

    fn add(&self, stream: &S, work: Option<Work>) {
        let mut state = self.state.lock();
        let was_computing = state.reported.0;
        if let Some(work) = work.filter(|_| !state.stopped) {
            let now = now();
            state.pipeline.add(stream, work, now);
            (state.caller_seen_at, state.stirred) = (now, true);
        }
        self.report(&mut state);
        let is_urgent = state.reported.0 && !was_computing && self.gate.permit() != Permit::Alone;
        if mem::take(&mut state.parked) || is_urgent {
            self.work_arrived.notify_one();
        }
    }

    fn report(&self, state: &mut State<S>) {
        let in_flight = (state.pipeline.is_computing(), !state.pipeline.is_empty());
        if mem::replace(&mut state.reported, in_flight) != in_flight {
            self.gate.report_in_flight(in_flight.0, in_flight.1 && !in_flight.0);
        }
    }

    fn watch(&self) {
        // The default slack is several times the shortest interval.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1000));
        let mut state = self.state.lock();
        loop {
            let (permit, now) = (self.gate.permit(), now());
            let unattended = Duration::from_nanos(now.saturating_sub(state.caller_seen_at));
            if matches!(permit, Permit::Window(_)) && unattended < BUSY_CALLER {
                self.work_arrived.wait_for(&mut state, BUSY_CALLER);
                continue;
            }
            state.pipeline.sweep(now);
            self.report(&mut state);
            // While work comes and goes, staying awake is cheaper than being woken for each.
            if state.pipeline.is_empty() && unattended > LONGEST_INTERVAL {
                state.parked = true;
                self.work_arrived.wait(&mut state);
                continue;
            }
            // With nobody else on the device, only the accounts depend on the answer.
            let leeway = state.pipeline.leeway(now).filter(|_| permit != Permit::Alone);
            let interval = leeway.unwrap_or(LONGEST_INTERVAL);
            self.work_arrived
                .wait_for(&mut state, interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL));
        }
    }
}

/// Yielding would cost a whole time slice on a busy host, with the device idle meanwhile.
fn spin() {
    let began = Instant::now();
    while began.elapsed() < SPIN {
        hint::spin_loop();
    }
}
