//! Jobs, from preparation to completion.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};

use runlist_jobqueue::Completion;

use crate::fence::get_fence;
use crate::handle::{self, Object, Shared, Slot};
use crate::status::{required, status};
use crate::values::{self, Opaque};
use crate::{FenceResult, Handle, Status};

pub(crate) type FreeData = Option<extern "C" fn(data: *mut c_void)>;

/// A job's data, while the library owns it.
pub(crate) struct Data(Opaque, FreeData);

impl Data {
    /// Passes ownership back to C.
    pub(crate) fn disown(self) -> (*mut c_void, FreeData) {
        let this = ManuallyDrop::new(self);
        (this.0.get(), this.1)
    }
}

impl Drop for Data {
    fn drop(&mut self) {
        if let Some(free_data) = self.1 {
            free_data(self.0.get());
        }
    }
}

pub(crate) struct Payload {
    pub(crate) data: Data,
    /// For the handle to the job's completion.
    pub(crate) slot: Slot,
}

/// Allocates all that a job on a queue or entity will need.
///
/// On success the library owns `data`, until it passes it to `run_job` or, if the job never runs, to
/// `free_data`, which may be null. On failure the caller still owns it.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_job_prepare(
    client: Handle,
    credits: u32,
    data: *mut c_void,
    free_data: Option<extern "C" fn(data: *mut c_void)>,
    job: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    status(|| {
        let out = required(job)?;
        let payload = || Payload { data: Data(Opaque::new(data), free_data), slot: Slot::new() };
        let prepared = match Shared::get(client)? {
            Shared::Queue(queue) => queue.prepare(payload(), credits),
            Shared::Entity(entity, _) => entity.prepare(payload(), credits),
            _ => return Err(Status::WrongHandle),
        };
        let job = prepared.map_err(|rejected| {
            rejected.payload.data.disown();
            rejected.error
        })?;
        out.write(Slot::new().fill(Object::Job(job)));
        Ok(())
    })
}

/// Holds a prepared job back until a fence signals, with an `rljq_on_failure`. The fence's handle
/// stays the caller's, and may be released at once.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_job_depend_on(job: Handle, fence: Handle, on_failure: u32) -> Status {
    status(|| {
        let (fence, on_failure) = (get_fence(fence)?, values::on_failure(on_failure)?);
        handle::with(job, |object| {
            let Object::Job(job) = object else {
                return Err(Status::WrongHandle);
            };
            job.depend_on(&fence, on_failure);
            Ok(())
        })
    })
}

/// Consumes a prepared job, queues it, and gives the fence that signals when it is over. From here on
/// nothing allocates on the job's behalf.
///
/// If its queue or entity no longer takes work (`RLJQ_STATUS_CLOSED`, `RLJQ_STATUS_GUILTY` or
/// `RLJQ_STATUS_DEVICE_LOST`), the job is consumed all the same, and `refused` receives its data,
/// which the caller owns again.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_job_submit(
    job: Handle,
    fence: Option<&mut MaybeUninit<Handle>>,
    refused: Option<&mut MaybeUninit<*mut c_void>>,
) -> Status {
    status(|| {
        let (out, refused) = (required(fence)?, required(refused)?);
        let (job, slot) = handle::take(job, |object| match object {
            Object::Job(job) => Ok(job),
            other => Err(other),
        })?;
        let fence = job.submit().map_err(|rejected| {
            refused.write(rejected.payload.data.disown().0);
            rejected.error
        })?;
        out.write(slot.fill(Object::Shared(Shared::Fence(fence))));
        Ok(())
    })
}

fn take_completion(handle: Handle) -> Result<((Completion<Payload>, FreeData), Slot), Status> {
    handle::take(handle, |object| match object {
        Object::Completion(completion, free_data) => Ok((completion, free_data)),
        other => Err(other),
    })
}

/// Consumes a completion, and records that the device is done with its job. A completion from before
/// a reset or `stop` of its ring is consumed and ignored.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_complete(completion: Handle, result: FenceResult) -> Status {
    status(|| {
        let result = result.decode()?;
        let ((completion, _), _) = take_completion(completion)?;
        completion.complete(result);
        Ok(())
    })
}

/// During `reset`, consumes a completion and hands back the data of a wiped job that is safe to run
/// again. It goes to `run_job` again or, if the job is guilty or out of resubmissions, to `free_data`.
///
/// On failure the caller still owns `data`. `RLJQ_STATUS_NOT_RESETTING` releases the completion.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_resubmit(completion: Handle, data: *mut c_void) -> Status {
    status(|| {
        let ((completion, free_data), slot) = take_completion(completion)?;
        let data = Data(Opaque::new(data), free_data);
        completion.resubmit(Payload { data, slot }).map_err(|payload| {
            payload.data.disown();
            Status::NotResetting
        })
    })
}
