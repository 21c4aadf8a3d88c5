//! A job between preparation and submission.

use alloc::sync::Arc;
use core::fmt;

use crate::dependencies::Dependencies;
use crate::fence::Waiter;
use crate::machine::{StreamKey, Submission};
use crate::shell::Shell;
use crate::{Fence, OnFailure, Rejected};

/// A job with everything allocated that it will need, but no place in the order yet.
///
/// Made by [`Queue::prepare`](crate::Queue::prepare) or [`Entity::prepare`](crate::Entity::prepare).
/// It has no fence until it is submitted, so jobs cannot depend on each other in a cycle, and
/// dropping it leaves no trace. Submission consumes it:
///
/// ```compile_fail,E0382
/// # fn twice(job: runlist_jobqueue::Job<()>) {
/// job.submit();
/// job.submit();
/// # }
/// ```
#[must_use = "a job does nothing until it is submitted"]
pub struct Job<T> {
    reservation: Reservation<T>,
    submission: Submission<T>,
}

/// Holds room in the domain's job table, and keeps the stream's key valid.
struct Reservation<T> {
    shell: Arc<Shell<T>>,
    stream: StreamKey,
    used: bool,
}

impl<T: Send + 'static> Job<T> {
    #[inline]
    pub(crate) fn prepare(
        shell: &Arc<Shell<T>>,
        stream: StreamKey,
        payload: T,
        credits: u32,
    ) -> Result<Self, Rejected<T>> {
        let context = match shell.update(|machine| machine.reserve(stream, credits)) {
            Ok(context) => context,
            Err(error) => return Err(Rejected { error, payload }),
        };
        Ok(Self {
            submission: Submission {
                payload,
                credits,
                dependencies: Dependencies::default(),
                fence: Fence::for_job(context),
            },
            reservation: Reservation { shell: Arc::clone(shell), stream, used: false },
        })
    }

    /// Holds the job back, and all behind it, until `fence` signals. The fence may come from
    /// anywhere. This is part of preparation, and allocates.
    pub fn depend_on(&mut self, fence: &Fence, on_failure: OnFailure) -> &mut Self {
        let Reservation { shell, stream, .. } = &self.reservation;
        let dependencies = &mut self.submission.dependencies;
        match fence.register(shell, |shell| Waiter::Listener(shell.clone(), *stream)) {
            Ok(registration) => dependencies.push(registration, on_failure),
            Err(_) if on_failure == OnFailure::Fail && fence.result() != Some(Ok(())) => {
                dependencies.fail();
            }
            Err(_) => {}
        }
        self
    }

    /// The payload, to finish it off before submission.
    pub fn payload_mut(&mut self) -> &mut T {
        &mut self.submission.payload
    }

    /// Abandons the job and returns its payload.
    pub fn into_payload(self) -> T {
        self.submission.payload
    }

    /// Numbers the job, puts it at the back of its queue or entity, and returns the fence that
    /// signals when it is over. From here on nothing allocates on the job's behalf.
    ///
    /// Fails, handing the payload back, only if the queue or entity no longer takes work.
    #[inline]
    pub fn submit(self) -> Result<Fence, Rejected<T>> {
        let Self { mut reservation, submission } = self;
        reservation.used = true;
        reservation
            .shell
            .update(|machine| machine.submit(reservation.stream, submission))
            .map_err(|(error, Submission { payload, .. })| Rejected { error, payload })
    }
}

impl<T> Drop for Reservation<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.used {
            self.shell.update(|machine| machine.unreserve(self.stream));
        }
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("credits", &self.submission.credits).finish_non_exhaustive()
    }
}
