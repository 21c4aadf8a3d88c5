//! The rings that one reset affects.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::task::Waker;

use crate::error::Ending;
use crate::shell::Shell;
use crate::{Driver, Error, Fence, Instant, Policy, Queue, RingConfig, Scheduler};

/// A driver and the rings that are reset together: usually one device.
///
/// Its [queues](Self::queue) and [schedulers](Self::scheduler) share one waker and one
/// [`poll`](Self::poll), which is why a reset cannot race with a dispatch or with another reset.
/// Dropping the domain [closes](Self::close) it.
pub struct ResetDomain<T: Send + 'static> {
    pub(crate) shell: Arc<Shell<T>>,
    closed: Fence,
}

impl<T: Send + 'static> ResetDomain<T> {
    /// A domain with no rings yet.
    ///
    /// `waker` is woken when a [`poll`](Self::poll) would make progress, and then not again until
    /// one has begun. It is woken with no lock held, on the thread that submitted, completed or
    /// signalled, and may itself poll.
    pub fn new(driver: impl Driver<Payload = T>, waker: Waker) -> Self {
        let (signaller, closed) = Fence::pending();
        let shell = Shell::new(Box::new(driver), waker, signaller);
        Self { shell, closed }
    }

    /// Adds a ring that is fed by one queue.
    pub fn queue(&self, config: RingConfig) -> Result<Queue<T>, Error> {
        Queue::within(&self.shell, config)
    }

    /// Adds `rings` interchangeable rings, which entities share according to `policy`.
    pub fn scheduler(
        &self,
        rings: usize,
        config: RingConfig,
        policy: Policy,
    ) -> Result<Scheduler<T>, Error> {
        Scheduler::within(&self.shell, rings, config, policy)
    }

    /// Does all the work that is possible at `now`: signals the fences of finished jobs, dispatches
    /// ready ones and handles timeouts. Returns when to poll next if the waker stays quiet, or
    /// `None` if no timer runs.
    ///
    /// Any thread may poll at any time, even from a driver method or a callback. If a poll is
    /// already under way, that one takes over the work and reports the deadline, and this one
    /// returns `None` at once. A poll that resets the device ends there, wakes the waker and
    /// returns `now`, so that the rings restart with a fresh reading of the clock. A `now` earlier
    /// than one seen before counts as that one.
    pub fn poll(&self, now: Instant) -> Option<Instant> {
        self.shell.poll(now)
    }

    /// How many resets the domain has been through.
    pub fn epoch(&self) -> u64 {
        self.shell.update(|machine| machine.epoch())
    }

    /// Declares the device gone, as on an unplug, with the consequences of
    /// [`Verdict::DeviceGone`](crate::Verdict::DeviceGone) at the next poll.
    pub fn report_device_lost(&self) {
        self.shell
            .update(|machine| machine.end_all(Ending::DeviceLost));
    }

    /// Refuses new work, [stops](Driver::stop) every ring, cancels every unfinished job in order,
    /// and drops the driver. The returned fence signals when all that is done.
    ///
    /// It is done before this returns, unless a poll is under way, which then does it. So closing
    /// never blocks and is safe anywhere, even in a driver method.
    pub fn close(&self) -> Fence {
        self.shell.close();
        self.closed.clone()
    }
}

impl<T: Send + 'static> Drop for ResetDomain<T> {
    fn drop(&mut self) {
        self.shell.close();
    }
}

impl<T: Send + 'static> fmt::Debug for ResetDomain<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResetDomain")
            .field("epoch", &self.epoch())
            .finish_non_exhaustive()
    }
}
