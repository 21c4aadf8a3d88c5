//! Commands that go straight to the driver, without even an event.
//!
//! Only the first command of a run is watched. If others have followed by the time it ends, a
//! marker has to be enqueued behind them and watched in turn. Otherwise the run is over, and that
//! must not wait for the stream's order lock: its holder may be blocked in the driver, behind a
//! held command that the gate will release only once the run is over.

use std::mem;

use parking_lot::Mutex;
use runlist_gate::InFlight;

#[derive(Default)]
pub(crate) struct FreeRun(Mutex<State>);

#[derive(Default)]
struct State {
    in_flight: Option<InFlight>,
    /// It has commands that no watched event covers.
    uncovered: bool,
    /// The event by which it was watched has ended.
    unwatched: bool,
}

impl FreeRun {
    /// Adds a command to the run, if there is one.
    pub(crate) fn join(&self) -> bool {
        let mut state = self.0.lock();
        state.uncovered = state.in_flight.is_some();
        state.uncovered
    }

    /// Begins a run, whose first command the caller watches.
    pub(crate) fn begin(&self, in_flight: InFlight) {
        self.0.lock().in_flight = Some(in_flight);
    }

    pub(crate) fn watch_ended(&self) {
        self.0.lock().unwatched = true;
    }

    /// Whether there are uncovered commands, which the caller then accounts for by itself.
    pub(crate) fn hand_over(&self) -> bool {
        mem::take(&mut self.0.lock().uncovered)
    }

    /// Ends the run if it is over. Returns whether it needs a marker instead.
    pub(crate) fn settle(&self) -> bool {
        let mut state = self.0.lock();
        if state.unwatched && !state.uncovered {
            let ended = mem::take(&mut *state);
            // Ending it can release held work, so that comes after the lock.
            drop(state);
            drop(ended);
            return false;
        }
        state.unwatched
    }

    /// Whether it still needs a marker, which the caller then enqueues and watches.
    pub(crate) fn claim_marker(&self) -> bool {
        let mut state = self.0.lock();
        let needed = state.unwatched && state.uncovered;
        if needed {
            (state.unwatched, state.uncovered) = (false, false);
        }
        needed
    }
}
