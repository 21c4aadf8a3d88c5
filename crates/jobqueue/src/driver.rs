//! What a driver implements, and what it is handed.

use alloc::sync::Arc;
use core::fmt;

use crate::FenceError;
use crate::machine::Dispatch;
use crate::shell::Shell;

/// The hardware's side of a [`Queue`](crate::Queue) or [`ResetDomain`](crate::ResetDomain).
///
/// Methods are called from within `poll` or `close`, one at a time, with no lock held. They may
/// call back into this crate, but must not wait for a fence of their own domain. If one panics,
/// or anything else does during a poll, the device counts as lost. The driver is dropped when its
/// domain has closed.
pub trait Driver: Send + 'static {
    /// What a job carries, such as a command buffer with the memory that it uses.
    type Payload: Send + 'static;

    /// Puts a job on [`completion.ring()`](Completion::ring). Its dependencies have signalled
    /// and the ring has credits for it.
    ///
    /// Keep `completion` for as long as the device may touch the job. To refuse the job, complete
    /// it at once with an error.
    fn run_job(&mut self, payload: Self::Payload, completion: Completion<Self::Payload>);

    /// Halts a ring for good, because it is closing or the device is lost. Called once for each
    /// ring, as the last call about that ring.
    ///
    /// The ring's unfinished jobs fail when this returns, so the device must be done with them by
    /// then. A job completed before that keeps its result; later completions are ignored.
    fn stop(&mut self, ring: RingId);

    /// Judges a ring's oldest unfinished job, which has outlasted the
    /// [timeout](crate::RingConfig::timeout) or drawn a [fault](crate::Queue::report_fault).
    /// By default it is hung.
    fn timed_out(&mut self, timeout: &Timeout) -> Verdict {
        let _ = timeout;
        Verdict::Hung
    }

    /// Resets the hardware after a hang. No job is dispatched to any ring of the domain meanwhile.
    ///
    /// For each job that the reset wipes, either [resubmit](Completion::resubmit) it or drop its
    /// completion. By default there is no way to recover, and the device is lost.
    fn reset(&mut self, hang: &Timeout) -> Recovery {
        let _ = hang;
        Recovery::DeviceGone
    }
}

/// Names a ring within its domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RingId(pub(crate) usize);

impl RingId {
    /// A small number fit to index a table. A new domain counts from 0, and reuses a number only
    /// after [`Driver::stop`] for it, once every handle to the old ring is gone.
    pub fn index(self) -> usize {
        self.0
    }
}

impl fmt::Display for RingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ring {}", self.0)
    }
}

/// The job that a driver is asked to judge or to recover from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeout {
    /// The ring on which it is the oldest unfinished job.
    pub ring: RingId,
    /// Its number within its queue or entity.
    pub seqno: u64,
    /// How often it has been judged [`Verdict::Progressing`].
    pub extensions: u32,
    /// Whether a reported fault raised the question, rather than the timer.
    pub fault: bool,
}

/// A driver's answer to a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The job is slow but advancing. Its timer restarts, up to
    /// [`max_extensions`](crate::RingConfig::max_extensions) times, after which this means `Hung`.
    Progressing,
    /// The job will not finish. [`Driver::reset`] follows, then the job and all others of its
    /// queue or entity end with [`FenceError::Guilty`], unless it has succeeded after all.
    Hung,
    /// Every ring is [stopped](Driver::stop), and every unfinished job ends with
    /// [`FenceError::DeviceLost`].
    DeviceGone,
}

/// What a [reset](Driver::reset) did. Jobs that were never dispatched survive it, unless their
/// client is guilty or the device is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Recovery {
    /// The hung ring was wiped and is ready for work. The others kept running.
    Ring,
    /// Every ring of the domain was wiped and is ready for work.
    Domain,
    /// The reset failed, with the consequences of [`Verdict::DeviceGone`].
    DeviceGone,
}

/// The driver's duty to report the end of one job, from any thread.
///
/// Dropping it declares that the device is done with the job, which then ends with
/// [`FenceError::Cancelled`], or with the error of the reset or teardown in progress. A completion
/// from before a reset or [`Driver::stop`] of its ring is ignored.
///
/// A job cannot be both finished and run again:
///
/// ```compile_fail,E0382
/// # fn both(completion: runlist_jobqueue::Completion<()>) {
/// completion.complete(Ok(()));
/// completion.resubmit(());
/// # }
/// ```
#[must_use = "dropping a completion cancels its job"]
pub struct Completion<T> {
    shell: Arc<Shell<T>>,
    dispatch: Dispatch,
    reported: bool,
}

impl<T> Completion<T> {
    pub(crate) fn new(shell: Arc<Shell<T>>, dispatch: Dispatch) -> Self {
        Self { shell, dispatch, reported: false }
    }

    /// The ring that the job is to run on.
    pub fn ring(&self) -> RingId {
        self.dispatch.ring
    }

    /// The job's number within its queue or entity, which its fence also bears.
    pub fn seqno(&self) -> u64 {
        self.dispatch.seqno
    }

    /// Records that the device is done with the job, and wakes the domain's waker.
    ///
    /// The next poll refunds the job's credits. Jobs may complete in any order, but the fences of
    /// one queue or entity signal in the order of submission.
    #[inline]
    pub fn complete(mut self, result: Result<(), FenceError>) {
        self.reported = true;
        self.shell.update(|machine| machine.complete(self.dispatch, Some(result)));
    }

    /// During [`Driver::reset`], hands back a wiped job that is safe to run again from the start.
    ///
    /// After the reset it is dispatched again, in its old order and ahead of new jobs, unless its
    /// client is guilty or it has used up its
    /// [resubmissions](crate::RingConfig::max_resubmissions). At any other time, or if the
    /// completion is stale, this returns the payload and acts like dropping the completion.
    ///
    /// `Ok` means only that the payload was taken. The job's fence tells whether it ran again.
    pub fn resubmit(mut self, payload: T) -> Result<(), T> {
        self.shell.update(|machine| machine.take_back(self.dispatch, payload))?;
        self.reported = true;
        Ok(())
    }
}

impl<T> Drop for Completion<T> {
    fn drop(&mut self) {
        if !self.reported {
            self.shell.update(|machine| machine.complete(self.dispatch, None));
        }
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("ring", &self.ring())
            .field("seqno", &self.seqno())
            .finish_non_exhaustive()
    }
}
