//! What a turnstile tells the gate, and how its threads wait for a grant.

use std::time::Duration;

use runlist_pages::{Permit, now};

use super::Gate;
use crate::window::Activity;

/// The work that did not come through the gate's lanes.
#[derive(Default)]
pub(super) struct Callers {
    pub(super) waiting: usize,
    pub(super) copying: bool,
    computing: bool,
}

impl Callers {
    pub(super) fn activity(&self) -> Activity {
        match (self.computing, self.waiting) {
            (true, _) => Activity::Running,
            (false, 0) => Activity::Idle,
            (false, _) => Activity::Waiting,
        }
    }
}

impl Gate {
    pub(crate) fn report_in_flight(&self, computing: bool, copying: bool) {
        self.change_callers(|callers| (callers.computing, callers.copying) = (computing, copying));
    }

    pub(crate) fn tenant_is_running(&self) -> bool {
        self.tenant.is_running(self.slot())
    }

    /// Asks for the turn until the guard is dropped.
    pub(crate) fn begin_waiting(&self) -> Waiting<'_> {
        self.change_callers(|callers| callers.waiting += 1);
        Waiting(self)
    }

    fn change_callers(&self, change: impl FnOnce(&mut Callers)) {
        let mut state = self.state.lock();
        change(&mut state.callers);
        let ring = self.publish(&mut state, now());
        drop(state);
        self.ring_if(ring);
    }
}

pub(crate) struct Waiting<'a>(&'a Gate);

impl Waiting<'_> {
    /// Sleeps while the permit is `permit`, for at most `limit`. It may return early.
    pub(crate) fn outlast(&self, permit: Permit, limit: Duration) {
        let mut state = self.0.state.lock();
        // The daemon wakes only those whom it sees waiting. If it changed the permit before it
        // could see us, we see the change here.
        if self.0.permit() == permit {
            self.0.unpaused.wait_for(&mut state, limit);
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.change_callers(|callers| callers.waiting -= 1);
    }
}
