//! How work fails, and why a request is refused.

use core::fmt;

use crate::RingId;

/// Why the work behind a fence did not succeed. The device is done with it all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum FenceError {
    /// Its queue closed, or its [`Signaller`](crate::Signaller) or
    /// [`Completion`](crate::Completion) was dropped.
    #[error("cancelled")]
    Cancelled,
    /// It never ran, because a dependency marked [`OnFailure::Fail`](crate::OnFailure) failed.
    #[error("a dependency failed")]
    DependencyFailed,
    /// It hung the device, or belongs to the queue or entity that did.
    #[error("its client hung the device")]
    Guilty,
    /// It was on the device during a reset that another job caused, and may have run in part.
    #[error("lost in a reset that another job caused")]
    Innocent,
    /// The device is gone for good.
    #[error("the device is lost")]
    DeviceLost,
    /// The driver reported a failure, with a code of its own.
    #[error("the driver reported error {0}")]
    Driver(i32),
}

/// Why a request was refused. A refused request changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A job that cost nothing would escape flow control.
    #[error("a job must cost at least one credit")]
    ZeroCredits,
    /// The job could never fit on the ring.
    #[error("the job costs {credits} credits but the ring's limit is {limit}")]
    Oversize {
        /// The job's cost.
        credits: u32,
        /// The ring's credit limit.
        limit: u32,
    },
    /// The queue or entity is closed, or what it belongs to is.
    #[error("closed to new work")]
    Closed,
    /// The queue or entity hung the device. Its client needs a new one.
    #[error("banned for hanging the device")]
    Guilty,
    /// The device is gone for good.
    #[error("the device is lost")]
    DeviceLost,
    /// A scheduler or entity was given no ring to run on.
    #[error("at least one ring is needed")]
    NoRings,
    /// The ring is not one of this scheduler's.
    #[error("{0} does not belong to this scheduler")]
    ForeignRing(RingId),
}

/// A refused job: the reason, and the payload handed back.
#[derive(thiserror::Error)]
#[error("job rejected: {error}")]
#[non_exhaustive]
pub struct Rejected<T> {
    /// Why it was refused.
    pub error: Error,
    /// The payload, untouched.
    pub payload: T,
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("error", &self.error).finish_non_exhaustive()
    }
}

/// Why a stream, ring or domain takes no more work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Closed,
    Guilty,
    DeviceLost,
}

impl Ending {
    /// What new requests are told.
    pub(crate) fn refusal(self) -> Error {
        match self {
            Self::Closed => Error::Closed,
            Self::Guilty => Error::Guilty,
            Self::DeviceLost => Error::DeviceLost,
        }
    }

    /// What unfinished jobs end with.
    pub(crate) fn failure(self) -> FenceError {
        match self {
            Self::Closed => FenceError::Cancelled,
            Self::Guilty => FenceError::Guilty,
            Self::DeviceLost => FenceError::DeviceLost,
        }
    }
}

/// What a fence signals.
pub(crate) type Outcome = Result<(), FenceError>;
