//! The rings that one reset affects.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::task::Waker;

use crate::error::Ending;
use crate::shell::Shell;
use crate::unwind::resume_after_panic;
use crate::{Driver, Error, Fence, Instant, Policy, Queue, RingConfig, Scheduler};

/// A driver and the rings that are reset together: usually one device.
///
/// Its [queues](Self::queue) and [schedulers](Self::scheduler) share one waker and one
/// [`poll`](Self::poll), which is why a reset cannot race with a dispatch or with another reset.
/// Dropping the domain [closes](Self::close) it.
///
/// ```
/// use std::task::Waker;
/// use std::time::Duration;
/// use runlist_jobqueue::{
///     Completion, Driver, FenceError, Instant, Recovery, ResetDomain, RingConfig, RingId, Timeout,
/// };
///
/// struct Commands {
///     repeatable: bool,
/// }
///
/// /// Finishes nothing until it has been reset.
/// #[derive(Default)]
/// struct Device {
///     working: bool,
///     stuck: Vec<(Commands, Completion<Commands>)>,
/// }
///
/// impl Driver for Device {
///     type Payload = Commands;
///
///     fn run_job(&mut self, commands: Commands, completion: Completion<Commands>) {
///         if self.working {
///             completion.complete(Ok(()));
///         } else {
///             self.stuck.push((commands, completion));
///         }
///     }
///
///     fn stop(&mut self, ring: RingId) {
///         self.stuck.retain(|(_, completion)| completion.ring() != ring);
///     }
///
///     fn reset(&mut self, _hang: &Timeout) -> Recovery {
///         self.working = true;
///         for (commands, completion) in self.stuck.drain(..) {
///             if commands.repeatable {
///                 let _ = completion.resubmit(commands);
///             }
///         }
///         Recovery::Domain
///     }
/// }
///
/// let domain = ResetDomain::new(Device::default(), Waker::noop().clone());
/// let config = RingConfig::new(4).timeout(Duration::from_secs(1));
/// let (rogue, game) = (domain.queue(config)?, domain.queue(config)?);
/// let hangs = rogue.prepare(Commands { repeatable: true }, 1)?.submit()?;
/// let draws = game.prepare(Commands { repeatable: true }, 1)?.submit()?;
/// let counts = game.prepare(Commands { repeatable: false }, 1)?.submit()?;
///
/// let mut now = Instant::ZERO;
/// while let Some(deadline) = domain.poll(now) {
///     now = deadline;
/// }
/// assert_eq!(hangs.result(), Some(Err(FenceError::Guilty)));
/// assert_eq!(draws.result(), Some(Ok(())));
/// assert_eq!(counts.result(), Some(Err(FenceError::Innocent)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    ///
    /// So if rings have timeouts, every caller must pass on a deadline that it is given, to whatever
    /// keeps the timer. It is simplest to poll from one thread, and let the others only wake it.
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
        self.shell.update(|machine| machine.end_all(Ending::DeviceLost));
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
        // Nobody can poll after this, so a panic must not leave the rest of the fences pending.
        resume_after_panic(|| self.shell.close());
    }
}

impl<T: Send + 'static> fmt::Debug for ResetDomain<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResetDomain").field("epoch", &self.epoch()).finish_non_exhaustive()
    }
}
