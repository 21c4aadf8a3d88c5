//! The lock around the state machine, and the loop that carries out its decisions.
//!
//! Any thread may record an event, but drivers, callbacks and destructors must run in order and
//! with no lock held. So the driver doubles as a baton: whoever takes it out of the lock is the
//! poller, and asks for one step after another. The poller puts it back in the same critical
//! section that finds nothing left to do, so no event can slip in between unnoticed.
//!
//! No lock is ever taken while this one is held.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::task::Waker;

use crate::error::{Ending, Outcome};
use crate::fence::Listener;
use crate::machine::{Machine, Step, Suspect};
use crate::sync::{Guard, Lock};
use crate::{Completion, Driver, Fence, Instant, Signaller};

type Baton<T> = Box<dyn Driver<Payload = T>>;

pub(crate) struct Shell<T> {
    guarded: Lock<Guarded<T>>,
    waker: Waker,
}

struct Guarded<T> {
    machine: Machine<T>,
    /// Absent during a poll, and for good once the domain has closed.
    driver: Option<Baton<T>>,
    /// The waker has been woken since the last poll began.
    woken: bool,
    closed: Option<Signaller>,
}

impl<T> Shell<T> {
    /// Records an event.
    #[inline]
    pub(crate) fn update<R>(&self, event: impl FnOnce(&mut Machine<T>) -> R) -> R {
        let mut guard = self.guarded.lock();
        let answer = event(&mut guard.machine);
        self.unlock_and_wake(guard);
        answer
    }

    /// Wakes the waker if there is work which no poller will see.
    #[inline]
    fn unlock_and_wake(&self, mut guard: Guard<'_, Guarded<T>>) {
        if !guard.woken && guard.driver.is_some() && guard.machine.has_work() {
            guard.woken = true;
            drop(guard);
            self.waker.wake_by_ref();
        }
    }
}

impl<T: Send + 'static> Shell<T> {
    pub(crate) fn new(driver: Baton<T>, waker: Waker, closed: Signaller) -> Arc<Self> {
        let guarded = Lock::new(Guarded {
            machine: Machine::new(),
            driver: Some(driver),
            woken: false,
            closed: Some(closed),
        });
        Arc::new(Self { guarded, waker })
    }

    pub(crate) fn poll(self: &Arc<Self>, now: Instant) -> Option<Instant> {
        let mut guard = self.guarded.lock();
        guard.machine.advance_clock(now);
        self.drive(guard)
    }

    pub(crate) fn close(self: &Arc<Self>) {
        let mut guard = self.guarded.lock();
        guard.machine.close();
        self.drive(guard);
    }

    /// Works until nothing is left, unless another call already does. Returns the next deadline.
    fn drive(self: &Arc<Self>, guard: Guard<'_, Guarded<T>>) -> Option<Instant> {
        let mut poller = Poller { shell: self, driver: None };
        // Bound after the poller, so that a panic unlocks before the poller's destructor locks.
        let mut guard = guard;
        poller.driver = guard.driver.take();
        let driver = poller.driver.as_deref_mut()?;
        guard.woken = false;

        let epoch = guard.machine.epoch();
        // A reset can take seconds, and a timer armed from the time before it would expire early.
        // So a reset ends the poll, and the waker asks for another.
        while (guard.machine.epoch() == epoch || guard.machine.is_closed())
            && let Some(step) = guard.machine.next_step()
        {
            guard = self.carry_out(step, driver, guard);
        }

        if guard.machine.is_closed() {
            let closed = guard.closed.take();
            drop(guard);
            drop(poller.driver.take());
            closed?.signal(Ok(()));
            return None;
        }
        let deadline = guard.machine.next_deadline();
        guard.driver = poller.driver.take();
        self.unlock_and_wake(guard);
        deadline
    }

    /// Carries out a step, unlocking for as long as the caller's code runs.
    #[inline]
    fn carry_out<'a>(
        self: &'a Arc<Self>,
        step: Step,
        driver: &mut dyn Driver<Payload = T>,
        mut guard: Guard<'a, Guarded<T>>,
    ) -> Guard<'a, Guarded<T>> {
        match step {
            Step::Run(job) => {
                let (dispatch, payload) = guard.machine.dispatch(job);
                let completion = Completion::new(Arc::clone(self), dispatch);
                drop(guard);
                driver.run_job(payload, completion);
                guard = self.guarded.lock();
                let Some(watched) = guard.machine.mark_scheduled(job) else {
                    return guard;
                };
                drop(guard);
                watched.notify();
            }
            Step::Retire(job) => {
                let record = guard.machine.retire(job);
                if record.needs_cleanup() {
                    drop(guard);
                    record.clean_up_and_signal();
                } else {
                    // The usual case, which runs none of the caller's code unless someone waits.
                    let Some(watched) = record.set_finished() else {
                        return guard;
                    };
                    drop(guard);
                    watched.notify();
                }
            }
            Step::Judge(suspect) => {
                drop(guard);
                self.judge(suspect, driver);
            }
            Step::Stop(ring) => {
                drop(guard);
                driver.stop(ring);
            }
            Step::Closed(signaller) => {
                drop(guard);
                signaller.signal(Ok(()));
            }
        }
        self.guarded.lock()
    }

    #[cold]
    fn judge(&self, suspect: Suspect, driver: &mut dyn Driver<Payload = T>) {
        let verdict = driver.timed_out(&suspect.timeout);
        if self.update(|machine| machine.judge(suspect, verdict)) {
            let recovery = driver.reset(&suspect.timeout);
            self.update(|machine| machine.recover(suspect, recovery));
        }
    }
}

impl<T: Send + 'static> Listener for Shell<T> {
    fn signalled(&self, stream: usize, _result: Outcome) -> Option<Fence> {
        self.update(|machine| machine.dependency_signalled(stream));
        None
    }
}

/// Holds the driver during a poll.
struct Poller<'a, T> {
    shell: &'a Shell<T>,
    driver: Option<Baton<T>>,
}

impl<T> Drop for Poller<'_, T> {
    /// The driver is still here only if something panicked, which leaves the hardware in an
    /// unknown state.
    #[inline]
    fn drop(&mut self) {
        if let Some(driver) = self.driver.take() {
            let mut guard = self.shell.guarded.lock();
            guard.machine.end_all(Ending::DeviceLost);
            guard.driver = Some(driver);
            self.shell.unlock_and_wake(guard);
        }
    }
}
