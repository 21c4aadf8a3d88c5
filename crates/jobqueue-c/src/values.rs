//! Plain values, and their Rust counterparts. C can put any number in an enumeration, so what comes
//! from C is a `u32` until it has been checked.

use std::ffi::c_void;
use std::time::Duration;

use runlist_jobqueue::{self as jobqueue, FenceError};

use crate::Status;

/// A deadline or a timeout that never comes.
pub const NEVER: u64 = 0xffff_ffff_ffff_ffff;

/// The state of a fence.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Outcome {
    /// The work succeeded.
    Success,
    /// The fence has not signalled.
    Pending,
    /// Its queue closed, or its signaller or completion was released.
    Cancelled,
    /// It never ran, because a dependency marked `RLJQ_ON_FAILURE_FAIL` failed.
    DependencyFailed,
    /// It hung the device, or belongs to the queue or entity that did.
    Guilty,
    /// It was on the device during a reset that another job caused.
    Innocent,
    /// The device is gone for good.
    DeviceLost,
    /// The driver reported a failure, with a code of its own.
    DriverError,
    /// It failed for a reason that this header has no name for.
    Failed,
}

/// How the work behind a fence ended. All zeroes is success.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FenceResult {
    /// An `rljq_outcome`.
    pub outcome: u32,
    /// The driver's code for `RLJQ_OUTCOME_DRIVER_ERROR`, and otherwise zero.
    pub code: i32,
}

impl FenceResult {
    fn meanings(code: i32) -> [(u32, Result<(), FenceError>); 7] {
        [
            (Outcome::Success as u32, Ok(())),
            (Outcome::Cancelled as u32, Err(FenceError::Cancelled)),
            (Outcome::DependencyFailed as u32, Err(FenceError::DependencyFailed)),
            (Outcome::Guilty as u32, Err(FenceError::Guilty)),
            (Outcome::Innocent as u32, Err(FenceError::Innocent)),
            (Outcome::DeviceLost as u32, Err(FenceError::DeviceLost)),
            (Outcome::DriverError as u32, Err(FenceError::Driver(code))),
        ]
    }

    pub(crate) fn decode(self) -> Result<Result<(), FenceError>, Status> {
        decode(self.outcome, Self::meanings(self.code))
    }

    pub(crate) fn encode(result: Option<Result<(), FenceError>>) -> Self {
        let code = match result {
            Some(Err(FenceError::Driver(code))) => code,
            _ => 0,
        };
        let outcome = result.map_or(Outcome::Pending as u32, |result| {
            let known = Self::meanings(code).into_iter().find(|&(_, known)| known == result);
            known.map_or(Outcome::Failed as u32, |(outcome, _)| outcome)
        });
        Self { outcome, code }
    }
}

/// What a failed dependency does to the job that waits for it.
#[repr(C)]
pub enum OnFailure {
    /// The job never runs, and ends with `RLJQ_OUTCOME_DEPENDENCY_FAILED`.
    Fail,
    /// The job runs as if the dependency had succeeded.
    RunAnyway,
}

pub(crate) fn on_failure(value: u32) -> Result<jobqueue::OnFailure, Status> {
    let meanings = [
        (OnFailure::Fail as u32, jobqueue::OnFailure::Fail),
        (OnFailure::RunAnyway as u32, jobqueue::OnFailure::RunAnyway),
    ];
    decode(value, meanings)
}

/// How a ring chooses between entities that have a job ready.
#[repr(C)]
pub enum Policy {
    /// The oldest job of the highest priority.
    Fifo,
    /// The entities of the highest priority in turn.
    RoundRobin,
    /// Device time in proportion to the weight of each priority.
    Fair,
}

pub(crate) fn policy(value: u32) -> Result<jobqueue::Policy, Status> {
    let meanings = [
        (Policy::Fifo as u32, jobqueue::Policy::Fifo),
        (Policy::RoundRobin as u32, jobqueue::Policy::RoundRobin),
        (Policy::Fair as u32, jobqueue::Policy::Fair),
    ];
    decode(value, meanings)
}

/// An entity's importance.
#[repr(C)]
pub enum Priority {
    /// Weight 1.
    Low,
    /// Weight 8.
    Normal,
    /// Weight 32.
    High,
    /// Weight 64. A hang fails the one job but never bans the entity.
    Kernel,
}

pub(crate) fn priority(value: u32) -> Result<jobqueue::Priority, Status> {
    let meanings = [
        (Priority::Low as u32, jobqueue::Priority::Low),
        (Priority::Normal as u32, jobqueue::Priority::Normal),
        (Priority::High as u32, jobqueue::Priority::High),
        (Priority::Kernel as u32, jobqueue::Priority::Kernel),
    ];
    decode(value, meanings)
}

pub(crate) fn decode<T>(
    value: u32,
    meanings: impl IntoIterator<Item = (u32, T)>,
) -> Result<T, Status> {
    let known = meanings.into_iter().find(|&(known, _)| known == value);
    known.map(|(_, meaning)| meaning).ok_or(Status::UnknownValue)
}

/// How much a ring holds, and how it treats a job that does not finish.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RingConfig {
    /// How long a job may be the oldest on the ring before `timed_out` is called. Zero is for ever.
    pub timeout_ns: u64,
    /// The most that the jobs on the ring may cost together.
    pub credit_limit: u32,
    /// How often `RLJQ_VERDICT_PROGRESSING` is believed for one job.
    pub max_extensions: u32,
    /// How often `rljq_resubmit` is honoured for one job.
    pub max_resubmissions: u32,
}

impl From<&RingConfig> for jobqueue::RingConfig {
    fn from(config: &RingConfig) -> Self {
        let untimed = Self::new(config.credit_limit)
            .max_extensions(config.max_extensions)
            .max_resubmissions(config.max_resubmissions);
        match config.timeout_ns {
            0 => untimed,
            nanos => untimed.timeout(Duration::from_nanos(nanos)),
        }
    }
}

/// A pointer that belongs to C, and is only ever passed back to it.
#[derive(Clone, Copy)]
pub(crate) struct Opaque(*mut c_void);

// SAFETY: Rust never dereferences it, and the header says that callbacks run on any thread.
unsafe impl Send for Opaque {}
// SAFETY: as for `Send`.
unsafe impl Sync for Opaque {}

impl Opaque {
    pub(crate) fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub(crate) fn get(self) -> *mut c_void {
        self.0
    }
}
