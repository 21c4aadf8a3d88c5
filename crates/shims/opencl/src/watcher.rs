//! Finds out when events end.
//!
//! Callbacks are the quickest way, but they cannot be relied on alone. PoCL never calls back for a
//! command that fails. NVIDIA's driver calls back up to 20 ms late, and sometimes early. So a
//! thread also polls: rarely where callbacks work, and often where they do not.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use parking_lot::{Condvar, Mutex, MutexGuard, ReentrantMutex};
use runlist_gate::spawn_unsignalled;
use runlist_opencl::call;
use runlist_opencl::sys::{CL_COMPLETE, cl_event, cl_int};

use crate::boundary::contain;
use crate::event::Event;
use crate::process::{next, process, shut_down};

const SHORTEST_INTERVAL: Duration = Duration::from_micros(10);
const UNHURRIED_INTERVAL: Duration = Duration::from_millis(1);
const BACKSTOP_INTERVAL: Duration = Duration::from_millis(50);
/// A prompt poll is late by at most this fraction of the time since anything last happened.
const LATENESS_DIVISOR: u32 = 64;

/// How to learn of an event's end, from the least work for the thread to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Method {
    Callback,
    /// Only the accounts depend on the answer.
    PollUnhurried,
    /// The device may be idle until the answer comes.
    PollPromptly,
}

struct Watch {
    event: Arc<Event>,
    method: Method,
    then: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
pub(crate) struct Watcher {
    state: Mutex<State>,
    changed: Condvar,
    /// Held while the thread is in the driver.
    sweeping: ReentrantMutex<()>,
}

#[derive(Default)]
struct State {
    /// Oldest first, which is the order in which they mostly end.
    watches: BTreeMap<usize, Watch>,
    watches_made: usize,
    /// The most demanding method that the thread's present sleep allows for.
    pace: Option<Method>,
    started: bool,
    stopped: bool,
}

impl Watcher {
    pub(crate) fn start(&'static self) -> io::Result<()> {
        let mut state = self.state.lock();
        if !state.started {
            spawn_unsignalled("runlist-watch", || contain(|| self.run()))?;
            // The driver has registered its own handlers by now, so this one runs before them.
            // SAFETY: the layer is never unloaded.
            unsafe { libc::atexit(shut_down) };
            state.started = true;
        }
        Ok(())
    }

    /// Calls `then` once `event` has ended, on any thread, and perhaps before returning.
    pub(crate) fn watch(&self, event: Event, method: Method, then: impl FnOnce() + Send + 'static) {
        let event = Arc::new(event);
        let mut state = self.state.lock();
        if state.stopped {
            drop(state);
            return then();
        }
        state.watches_made += 1;
        let id = state.watches_made;
        state.watches.insert(id, Watch { event: Arc::clone(&event), method, then: Box::new(then) });
        if state.pace < Some(method) || method == Method::PollPromptly {
            self.changed.notify_one();
        }
        drop(state);
        if method == Method::Callback {
            // An id rather than a pointer, because the thread may finish the watch first. It also
            // does if this fails.
            let id = ptr::without_provenance_mut(id);
            // SAFETY: we hold a reference to the event.
            unsafe {
                call!(next(), clSetEventCallback(event.raw(), CL_COMPLETE, Some(on_end), id))
            };
        }
    }

    /// Treats every event, now and later, as ended.
    pub(crate) fn stop(&self) {
        let _sweeping = self.sweeping.lock();
        let mut state = self.state.lock();
        state.stopped = true;
        let watches = mem::take(&mut state.watches);
        drop(state);
        for watch in watches.into_values() {
            (watch.then)();
        }
    }

    fn finish(&self, id: usize) {
        let watch = self.state.lock().watches.remove(&id);
        if let Some(watch) = watch {
            (watch.then)();
        }
    }

    fn run(&self) {
        // The default slack is several times the shortest interval.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1000));
        let mut state = self.state.lock();
        let (mut seen, mut quiet_since) = (0, Instant::now());
        while !state.stopped {
            let began = Instant::now();
            MutexGuard::unlocked(&mut state, || self.sweep());
            let fresh = mem::replace(&mut seen, state.watches_made) != state.watches_made;
            if fresh {
                quiet_since = began;
            }
            // While watches come and go, staying awake is cheaper than being woken for each.
            let lately = state.pace.filter(|_| fresh).min(Some(Method::PollUnhurried));
            state.pace = state.watches.values().map(|watch| watch.method).max().max(lately);
            let interval = match state.pace {
                None if !fresh => {
                    self.changed.wait(&mut state);
                    continue;
                }
                None | Some(Method::Callback) => BACKSTOP_INTERVAL,
                Some(Method::PollUnhurried) => UNHURRIED_INTERVAL,
                Some(Method::PollPromptly) => (quiet_since.elapsed() / LATENESS_DIVISOR)
                    .clamp(SHORTEST_INTERVAL, UNHURRIED_INTERVAL),
            };
            state.pace = state.pace.max(Some(Method::Callback));
            self.changed.wait_for(&mut state, interval);
        }
    }

    fn sweep(&self) {
        let _sweeping = self.sweeping.lock();
        let state = self.state.lock();
        let events: Vec<_> =
            state.watches.iter().map(|(&id, watch)| (id, Arc::clone(&watch.event))).collect();
        drop(state);
        for (id, event) in events {
            if event.has_ended() {
                self.finish(id);
            }
        }
    }
}

extern "C" fn on_end(_: cl_event, _: cl_int, id: *mut c_void) {
    contain(|| process().watcher.finish(id.addr()));
}
