//! Fences.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::time::Duration;

use runlist_jobqueue::{Fence, FenceContext};

use crate::handle::{self, Object, Shared, Slot};
use crate::status::{array, required, status};
use crate::values::Opaque;
use crate::{FenceResult, Handle, NEVER, NULL, Status};

pub(crate) fn get_fence(handle: Handle) -> Result<Fence, Status> {
    match Shared::get(handle)? {
        Shared::Fence(fence) => Ok(fence),
        _ => Err(Status::WrongHandle),
    }
}

/// Gives C a value that is worked out from a fence.
fn derive<T>(
    fence: Handle,
    out: Option<&mut MaybeUninit<T>>,
    value: impl FnOnce(Fence) -> Result<T, Status>,
) -> Status {
    status(|| {
        required(out)?.write(value(get_fence(fence)?)?);
        Ok(())
    })
}

/// Makes a context, whose fences signal in the order that they were made.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_fence_context_new(context: Option<&mut MaybeUninit<Handle>>) -> Status {
    status(|| {
        required(context)?.write(Shared::Context(FenceContext::new()).issue());
        Ok(())
    })
}

/// Makes a pending fence and the only means to signal it. `context` may be `RLJQ_NULL`.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_fence_new(
    context: Handle,
    signaller: Option<&mut MaybeUninit<Handle>>,
    fence: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    status(|| {
        let (signaller_out, fence_out) = (required(signaller)?, required(fence)?);
        let (signaller, fence) =
            match (context != NULL).then(|| Shared::get(context)).transpose()? {
                None => Fence::pending(),
                Some(Shared::Context(context)) => context.next_fence(),
                Some(_) => return Err(Status::WrongHandle),
            };
        signaller_out.write(Slot::new().fill(Object::Signaller(signaller)));
        fence_out.write(Shared::Fence(fence).issue());
        Ok(())
    })
}

/// Consumes a signaller, and signals its fence.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_signal(signaller: Handle, result: FenceResult) -> Status {
    status(|| {
        let result = result.decode()?;
        let (signaller, _) = handle::take(signaller, |object| match object {
            Object::Signaller(signaller) => Ok(signaller),
            other => Err(other),
        })?;
        signaller.signal(result);
        Ok(())
    })
}

/// Gives a second handle to a fence.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_fence_clone(
    fence: Handle,
    clone: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    derive(fence, clone, |fence| Ok(Shared::Fence(fence).issue()))
}

/// For a job's fence, gives the one that signals once the job has been handed to its ring.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_fence_scheduled(
    fence: Handle,
    scheduled: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    derive(fence, scheduled, |fence| {
        Ok(Shared::Fence(fence.scheduled().ok_or(Status::NotAJob)?).issue())
    })
}

/// Gives a fence's position in its context, queue or entity, counted from 1.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_fence_seqno(fence: Handle, seqno: Option<&mut MaybeUninit<u64>>) -> Status {
    derive(fence, seqno, |fence| Ok(fence.seqno()))
}

/// Gives a fence's result, or `RLJQ_OUTCOME_PENDING` once `timeout_ns` has passed. The timeout may
/// be zero or `RLJQ_NEVER`. Waiting does not poll.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_fence_wait(
    fence: Handle,
    timeout_ns: u64,
    result: Option<&mut MaybeUninit<FenceResult>>,
) -> Status {
    derive(fence, result, |fence| {
        Ok(FenceResult::encode(match timeout_ns {
            0 => fence.result(),
            NEVER => Some(fence.wait()),
            nanos => fence.wait_timeout(Duration::from_nanos(nanos)),
        }))
    })
}

/// Makes a fence that signals once `all` of `count` fences have, with the first error among them,
/// or else with the result of the first to signal.
///
/// # Safety
///
/// `fences` must point to `count` handles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rljq_fence_combine(
    fences: *const Handle,
    count: usize,
    all: bool,
    combined: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    status(|| {
        // SAFETY: the caller's promise.
        let handles = unsafe { array(fences, count) }?.iter().copied();
        let members = handles.map(get_fence).collect::<Result<Vec<_>, _>>()?;
        let out = required(combined)?;
        let fence = if all { Fence::all(&members) } else { Fence::any(&members) };
        out.write(Shared::Fence(fence).issue());
        Ok(())
    })
}

/// Has `function` called when a fence signals, or fails with `RLJQ_STATUS_ALREADY_SIGNALLED`.
/// Unless `callback` is null, it receives a handle for `rljq_callback_cancel`.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_fence_on_signal(
    fence: Handle,
    function: Option<extern "C" fn(context: *mut c_void, result: FenceResult)>,
    context: *mut c_void,
    callback: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    status(|| {
        let (function, context) = (required(function)?, Opaque::new(context));
        let guard = get_fence(fence)?
            .on_signal(move |result| function(context.get(), FenceResult::encode(Some(result))))
            .map_err(|_| Status::AlreadySignalled)?;
        match callback {
            Some(out) => _ = out.write(Slot::new().fill(Object::Callback(guard))),
            None => guard.detach(),
        }
        Ok(())
    })
}

/// Consumes a callback's handle. On success the function will never be called. On
/// `RLJQ_STATUS_ALREADY_SIGNALLED` it has been called or is about to be, and still needs its context.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_callback_cancel(callback: Handle) -> Status {
    status(|| {
        let (guard, _) = handle::take(callback, |object| match object {
            Object::Callback(guard) => Ok(guard),
            other => Err(other),
        })?;
        guard.cancel().then_some(()).ok_or(Status::AlreadySignalled)
    })
}
