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
use crate::sync::Lock;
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
    /// Records an event, and wakes the waker if that made work which no poller will see.
    #[inline]
    pub(crate) fn update<R>(&self, event: impl FnOnce(&mut Machine<T>) -> R) -> R {
        self.update_guarded(|guarded| event(&mut guarded.machine))
    }

    #[inline]
    fn update_guarded<R>(&self, event: impl FnOnce(&mut Guarded<T>) -> R) -> R {
        let mut wake = false;
        let answer = self.guarded.with(|guarded| {
            let answer = event(guarded);
            wake = !guarded.woken && guarded.driver.is_some() && guarded.machine.has_work();
            guarded.woken |= wake;
            answer
        });
        if wake {
            self.waker.wake_by_ref();
        }
        answer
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
        self.drive(|machine| machine.advance_clock(now))
    }

    pub(crate) fn close(self: &Arc<Self>) {
        self.drive(Machine::close);
    }

    /// Records an event, then works until nothing is left, unless another call already does.
    fn drive(self: &Arc<Self>, event: impl FnOnce(&mut Machine<T>)) -> Option<Instant> {
        let mut poller = Poller {
            shell: self,
            driver: None,
            deadline: None,
        };
        let mut step = self.guarded.with(|guarded| {
            event(&mut guarded.machine);
            poller.driver = Some(guarded.driver.take()?);
            guarded.woken = false;
            poller.next_step(guarded)
        });
        while let Some(current) = step {
            poller.carry_out(current);
            if poller.driver.is_none() {
                break;
            }
            step = self.guarded.with(|guarded| poller.next_step(guarded));
        }
        // Only a closed domain leaves the poller holding the driver.
        if let Some(driver) = poller.driver.take() {
            let closed = self.guarded.with(|guarded| guarded.closed.take());
            drop(driver);
            closed?.signal(Ok(()));
        }
        poller.deadline
    }
}

impl<T: Send + 'static> Listener for Shell<T> {
    fn signalled(&self, stream: usize, _result: Outcome) -> Option<Fence> {
        self.update(|machine| machine.dependency_signalled(stream));
        None
    }
}

struct Poller<'a, T> {
    shell: &'a Arc<Shell<T>>,
    driver: Option<Baton<T>>,
    deadline: Option<Instant>,
}

impl<T: Send + 'static> Poller<'_, T> {
    #[inline]
    fn next_step(&mut self, guarded: &mut Guarded<T>) -> Option<Step<T>> {
        let step = guarded.machine.next_step();
        if step.is_none() && !guarded.machine.is_closed() {
            self.deadline = guarded.machine.next_deadline();
            guarded.driver = self.driver.take();
        }
        step
    }

    #[inline]
    fn carry_out(&mut self, step: Step<T>) {
        let Some(driver) = &mut self.driver else {
            unreachable!("only the holder of the driver is given steps");
        };
        match step {
            Step::Run(dispatch, payload, mut fence) => {
                driver.run_job(payload, Completion::new(Arc::clone(self.shell), dispatch));
                fence.signal_scheduled(Ok(()));
            }
            Step::Retire(retired) => retired.signal(),
            Step::Stop(ring) => driver.stop(ring),
            Step::Closed(signaller) => signaller.signal(Ok(())),
            Step::Judge(suspect) => self.judge(suspect),
        }
    }

    #[cold]
    fn judge(&mut self, suspect: Suspect) {
        let Some(driver) = &mut self.driver else {
            return;
        };
        let verdict = driver.timed_out(&suspect.timeout);
        if !self.shell.update(|machine| machine.judge(suspect, verdict)) {
            return;
        }
        let recovery = driver.reset(&suspect.timeout);
        // A reset can take seconds, and a timer armed from the time before it would expire early.
        // So this poll ends here, and the waker asks for another.
        self.shell.update_guarded(|guarded| {
            guarded.machine.recover(suspect, recovery);
            if !guarded.machine.is_closed() {
                self.deadline = Some(guarded.machine.now());
                guarded.driver = self.driver.take();
            }
        });
    }
}

impl<T> Drop for Poller<'_, T> {
    /// The driver is still here only if something panicked, which leaves the hardware in an
    /// unknown state.
    fn drop(&mut self) {
        if let Some(driver) = self.driver.take() {
            self.shell.update_guarded(|guarded| {
                guarded.machine.end_all(Ending::DeviceLost);
                guarded.driver = Some(driver);
            });
        }
    }
}
