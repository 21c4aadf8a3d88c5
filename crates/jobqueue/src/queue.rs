//! One ring, fed in order by one client.

use alloc::sync::Arc;
use core::fmt;
use core::task::Waker;

use crate::machine::QueueKeys;
use crate::shell::Shell;
use crate::{Driver, Error, Fence, Instant, Job, Rejected, ResetDomain, RingConfig, RingId};

/// An ordered stream of jobs with a ring to itself, as under firmware scheduling.
///
/// Jobs reach the driver in the order of submission, each once its dependencies have signalled and
/// the ring has credits for it. Their fences signal in that order too. A queue has no thread: all
/// this happens in [`poll`](Self::poll). Dropping the queue [closes](Self::close) it.
///
/// See the [crate's documentation](crate) for an example.
pub struct Queue<T: Send + 'static> {
    shell: Arc<Shell<T>>,
    keys: QueueKeys,
    closed: Fence,
    /// Present if the queue stands alone.
    own_domain: Option<ResetDomain<T>>,
}

impl<T: Send + 'static> Queue<T> {
    /// A queue that is a [`ResetDomain`] by itself; see [`ResetDomain::new`] for `waker`.
    /// For queues that are reset together, use [`ResetDomain::queue`].
    pub fn new(driver: impl Driver<Payload = T>, config: RingConfig, waker: Waker) -> Self {
        let domain = ResetDomain::new(driver, waker);
        let Ok(mut queue) = domain.queue(config) else {
            unreachable!("a new domain is open");
        };
        queue.own_domain = Some(domain);
        queue
    }

    pub(crate) fn within(shell: &Arc<Shell<T>>, config: RingConfig) -> Result<Self, Error> {
        let (signaller, closed) = Fence::pending();
        let mut signaller = Some(signaller);
        Ok(Self {
            keys: shell.update(|machine| machine.add_queue(config, &mut signaller))?,
            shell: Arc::clone(shell),
            closed,
            own_domain: None,
        })
    }

    /// Allocates all that a job costing `credits` will need. Fails, handing the payload back, if
    /// the cost is zero or above the ring's limit, or if the queue no longer takes work.
    pub fn prepare(&self, payload: T, credits: u32) -> Result<Job<T>, Rejected<T>> {
        Job::prepare(&self.shell, self.keys.stream, payload, credits)
    }

    /// Polls the queue's domain, as [`ResetDomain::poll`] describes.
    pub fn poll(&self, now: Instant) -> Option<Instant> {
        self.shell.poll(now)
    }

    /// The ring that the queue feeds.
    pub fn ring(&self) -> RingId {
        self.keys.ring
    }

    /// The total cost of the jobs on the ring, as of the last poll.
    pub fn credits_in_flight(&self) -> u32 {
        self.shell.update(|machine| machine.credits_in_flight(self.keys.ring))
    }

    /// Makes the next poll call [`Driver::timed_out`] about the ring's oldest unfinished job
    /// without waiting for the timer, unless that job completes first.
    pub fn report_fault(&self) {
        self.shell.update(|machine| machine.report_fault(self.keys.ring));
    }

    /// Refuses new work, [stops](Driver::stop) the ring, and cancels every unfinished job in order.
    /// The returned fence signals when all that is done. To let the jobs finish instead, wait for
    /// the last one's fence first.
    ///
    /// A queue made by [`Queue::new`] closes as [`ResetDomain::close`] does. One in a shared domain
    /// wakes the waker, and leaves the work to the next poll.
    pub fn close(&self) -> Fence {
        if let Some(domain) = &self.own_domain {
            return domain.close();
        }
        self.shell.update(|machine| machine.close_pool(self.keys.pool));
        self.closed.clone()
    }
}

impl<T: Send + 'static> Drop for Queue<T> {
    fn drop(&mut self) {
        if self.own_domain.is_none() {
            self.shell.update(|machine| {
                machine.release_pool(self.keys.pool);
                machine.release_stream(self.keys.stream);
            });
        }
    }
}

impl<T: Send + 'static> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("ring", &self.ring()).finish_non_exhaustive()
    }
}
