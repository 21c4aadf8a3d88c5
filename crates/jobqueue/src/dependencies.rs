//! What a job waits for before it may run.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::fence::Registration;

/// What a failed dependency does to the job that waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnFailure {
    /// The job never runs. Once all its dependencies and earlier jobs are over, it ends with
    /// [`FenceError::DependencyFailed`](crate::FenceError::DependencyFailed).
    Fail,
    /// The job runs as if the dependency had succeeded.
    RunAnyway,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readiness {
    Blocked,
    Ready,
    Failed,
}

/// Boxed on first use, since most jobs have none.
#[derive(Default)]
pub(crate) struct Dependencies(Option<Box<Watched>>);

#[derive(Default)]
struct Watched {
    fences: Vec<(Registration, OnFailure)>,
    /// How many of `fences` are known to have signalled, so that each is read once.
    settled: usize,
    failed: bool,
}

impl Dependencies {
    pub(crate) fn push(&mut self, registration: Registration, on_failure: OnFailure) {
        let watched = self.0.get_or_insert_default();
        watched.fences.push((registration, on_failure));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn fail(&mut self) {
        self.0.get_or_insert_default().failed = true;
    }

    #[inline]
    pub(crate) fn readiness(&mut self) -> Readiness {
        self.0.as_deref_mut().map_or(Readiness::Ready, Watched::readiness)
    }
}

impl Watched {
    fn readiness(&mut self) -> Readiness {
        while let Some((registration, on_failure)) = self.fences.get(self.settled) {
            let Some(result) = registration.fence().result() else {
                return Readiness::Blocked;
            };
            self.failed |= result.is_err() && *on_failure == OnFailure::Fail;
            self.settled += 1;
        }
        if self.failed { Readiness::Failed } else { Readiness::Ready }
    }
}
