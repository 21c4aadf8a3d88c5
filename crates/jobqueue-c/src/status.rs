//! What a call returns.

use std::ffi::{CStr, c_char};

use runlist_jobqueue::Error;

/// Whether a call was carried out, and if not, why.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was.
    Ok,
    /// A handle is `RLJQ_NULL`.
    NullHandle,
    /// A handle has been released or consumed, or never existed.
    StaleHandle,
    /// A handle names another kind of object.
    WrongHandle,
    /// A required pointer or callback is null.
    NullPointer,
    /// A number is none of its enumeration's values.
    UnknownValue,
    /// A job costs no credits.
    ZeroCredits,
    /// A job costs more than the ring's limit.
    Oversize,
    /// The object is closed, or what it belongs to is.
    Closed,
    /// The queue or entity hung the device.
    Guilty,
    /// The device is gone for good.
    DeviceLost,
    /// No ring was given.
    NoRings,
    /// A ring does not belong to the queue or scheduler.
    ForeignRing,
    /// The fence has already signalled.
    AlreadySignalled,
    /// The fence belongs to no job.
    NotAJob,
    /// No reset is in progress for the job.
    NotResetting,
    /// The request was refused for a reason that this header has no name for.
    Refused,
}

const MESSAGES: [(Status, &CStr); 17] = [
    (Status::Ok, c"success"),
    (Status::NullHandle, c"the handle is null"),
    (Status::StaleHandle, c"the handle has been released or consumed"),
    (Status::WrongHandle, c"the handle names another kind of object"),
    (Status::NullPointer, c"a required pointer is null"),
    (Status::UnknownValue, c"a number is outside its enumeration"),
    (Status::ZeroCredits, c"a job must cost at least one credit"),
    (Status::Oversize, c"the job costs more than the ring's credit limit"),
    (Status::Closed, c"closed to new work"),
    (Status::Guilty, c"banned for hanging the device"),
    (Status::DeviceLost, c"the device is lost"),
    (Status::NoRings, c"at least one ring is needed"),
    (Status::ForeignRing, c"the ring belongs to something else"),
    (Status::AlreadySignalled, c"the fence has already signalled"),
    (Status::NotAJob, c"the fence belongs to no job"),
    (Status::NotResetting, c"no reset is in progress for the job"),
    (Status::Refused, c"the request was refused"),
];

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::ZeroCredits => Self::ZeroCredits,
            Error::Oversize { .. } => Self::Oversize,
            Error::Closed => Self::Closed,
            Error::Guilty => Self::Guilty,
            Error::DeviceLost => Self::DeviceLost,
            Error::NoRings => Self::NoRings,
            Error::ForeignRing(_) => Self::ForeignRing,
            _ => Self::Refused,
        }
    }
}

/// Describes an `rljq_status`, in a string that is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_status_message(status: u32) -> *const c_char {
    let known = MESSAGES.iter().find(|&&(known, _)| known as u32 == status);
    known.map_or(c"unknown status", |&(_, message)| message).as_ptr()
}

/// Lets an exported function use `?`.
pub(crate) fn status(call: impl FnOnce() -> Result<(), Status>) -> Status {
    call().err().unwrap_or(Status::Ok)
}

pub(crate) fn required<T>(pointer: Option<T>) -> Result<T, Status> {
    pointer.ok_or(Status::NullPointer)
}

/// # Safety
///
/// Unless `first` is null or `len` is zero, it must point to `len` elements that outlive `'a`.
pub(crate) unsafe fn array<'a, T>(first: *const T, len: usize) -> Result<&'a [T], Status> {
    match (first.is_null(), len) {
        (_, 0) => Ok(&[]),
        (true, _) => Err(Status::NullPointer),
        // SAFETY: the caller's promise, for a pointer that is not null.
        (false, _) => Ok(unsafe { std::slice::from_raw_parts(first, len) }),
    }
}
