//! Many clients on few rings.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use crate::machine::{PoolKey, StreamKey};
use crate::shell::Shell;
use crate::{Error, Fence, Job, Policy, Priority, Rejected, RingConfig, RingId};

/// Shares a set of rings among [entities](Entity). Made by
/// [`ResetDomain::scheduler`](crate::ResetDomain::scheduler), and driven by the domain's poll.
///
/// Each ring takes the front job of the entity that its [`Policy`] picks. If that job does not fit,
/// the ring waits for credits, so small jobs cannot starve a large one. Nothing is preempted.
/// Dropping the scheduler [closes](Self::close) it.
///
/// ```
/// use std::sync::mpsc;
/// use std::task::Waker;
/// use runlist_jobqueue::{Instant, Policy, Priority, ResetDomain, RingConfig};
/// # use runlist_jobqueue::{Completion, Driver, RingId};
/// # struct Logger(mpsc::Sender<char>);
/// # impl Driver for Logger {
/// #     type Payload = char;
/// #     fn run_job(&mut self, name: char, completion: Completion<char>) {
/// #         self.0.send(name).unwrap();
/// #         completion.complete(Ok(()));
/// #     }
/// #     fn stop(&mut self, _: RingId) {}
/// # }
///
/// let (log, ran) = mpsc::channel();
/// let domain = ResetDomain::new(Logger(log), Waker::noop().clone());
/// let scheduler = domain.scheduler(1, RingConfig::new(1), Policy::RoundRobin)?;
/// let a = scheduler.entity(Priority::Normal)?;
/// let b = scheduler.entity(Priority::Normal)?;
/// let urgent = scheduler.entity(Priority::High)?;
/// for (entity, name) in [(&a, 'a'), (&a, 'a'), (&b, 'b'), (&b, 'b'), (&urgent, '!')] {
///     entity.prepare(name, 1)?.submit()?;
/// }
/// domain.poll(Instant::ZERO);
/// assert_eq!(ran.try_iter().collect::<String>(), "!abab");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scheduler<T> {
    shell: Arc<Shell<T>>,
    pool: PoolKey,
    rings: Vec<RingId>,
    closed: Fence,
}

impl<T: Send + 'static> Scheduler<T> {
    pub(crate) fn within(
        shell: &Arc<Shell<T>>,
        rings: usize,
        config: RingConfig,
        policy: Policy,
    ) -> Result<Self, Error> {
        let (signaller, closed) = Fence::pending();
        let mut signaller = Some(signaller);
        let (pool, rings) =
            shell.update(|machine| machine.add_scheduler(rings, config, policy, &mut signaller))?;
        Ok(Self { shell: Arc::clone(shell), pool, rings, closed })
    }

    /// The scheduler's rings.
    pub fn rings(&self) -> &[RingId] {
        &self.rings
    }

    /// Adds an entity that may run on any of the rings.
    pub fn entity(&self, priority: Priority) -> Result<Entity<T>, Error> {
        let (signaller, closed) = Fence::pending();
        let mut signaller = Some(signaller);
        let stream =
            self.shell.update(|machine| machine.add_entity(self.pool, priority, &mut signaller))?;
        Ok(Entity { shell: Arc::clone(&self.shell), stream, closed })
    }

    /// The total cost of the jobs on `ring`, as of the last poll.
    pub fn credits_in_flight(&self, ring: RingId) -> Result<u32, Error> {
        self.check_owns(ring)?;
        Ok(self.shell.update(|machine| machine.credits_in_flight(ring)))
    }

    /// Does for `ring` what [`Queue::report_fault`](crate::Queue::report_fault) does.
    pub fn report_fault(&self, ring: RingId) -> Result<(), Error> {
        self.check_owns(ring)?;
        self.shell.update(|machine| machine.report_fault(ring));
        Ok(())
    }

    /// Closes every entity. The next poll [stops](crate::Driver::stop) the rings, cancels every
    /// unfinished job in order, and then signals the returned fence.
    pub fn close(&self) -> Fence {
        self.shell.update(|machine| machine.close_pool(self.pool));
        self.closed.clone()
    }

    fn check_owns(&self, ring: RingId) -> Result<(), Error> {
        if self.rings.contains(&ring) { Ok(()) } else { Err(Error::ForeignRing(ring)) }
    }
}

impl<T> Drop for Scheduler<T> {
    fn drop(&mut self) {
        self.shell.update(|machine| machine.release_pool(self.pool));
    }
}

impl<T> fmt::Debug for Scheduler<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("rings", &self.rings).finish_non_exhaustive()
    }
}

/// One client's ordered stream of jobs on a [`Scheduler`]'s rings.
///
/// Its jobs run and signal in the order of submission, and a blocked job holds up no other entity.
/// A job submitted while it has none unfinished goes to the ring with the fewest jobs; until then
/// it stays where it is, which keeps the order. Dropping the entity [closes](Self::close) it.
pub struct Entity<T> {
    shell: Arc<Shell<T>>,
    stream: StreamKey,
    closed: Fence,
}

impl<T: Send + 'static> Entity<T> {
    /// Prepares a job, as [`Queue::prepare`](crate::Queue::prepare) does.
    pub fn prepare(&self, payload: T, credits: u32) -> Result<Job<T>, Rejected<T>> {
        Job::prepare(&self.shell, self.stream, payload, credits)
    }

    /// Changes the priority at once, for jobs that are already waiting too.
    pub fn set_priority(&self, priority: Priority) {
        self.shell.update(|machine| machine.set_priority(self.stream, priority));
    }

    /// Confines the entity to some of its scheduler's rings, from the next job that is submitted
    /// while it has none unfinished.
    pub fn set_rings(&self, rings: &[RingId]) -> Result<(), Error> {
        let rings = rings.to_vec();
        self.shell.update(|machine| machine.set_rings(self.stream, rings))
    }

    /// Refuses new work, and cancels the jobs that have not been dispatched. Those on a ring carry
    /// on, since the ring is shared, and the cancelled fences signal after theirs. The returned
    /// fence signals last.
    pub fn close(&self) -> Fence {
        self.shell.update(|machine| machine.close_stream(self.stream));
        self.closed.clone()
    }
}

impl<T> Drop for Entity<T> {
    fn drop(&mut self) {
        self.shell.update(|machine| machine.release_stream(self.stream));
    }
}

impl<T> fmt::Debug for Entity<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entity").finish_non_exhaustive()
    }
}
