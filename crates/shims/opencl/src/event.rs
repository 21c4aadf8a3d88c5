//! An owned reference to an OpenCL event.

use std::ptr;

use runlist_opencl::sys::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_COMMAND_QUEUE, cl_command_queue,
    cl_context, cl_event, cl_int,
};
use runlist_opencl::{call, check, info};

use crate::process::{Handle, next};

#[derive(Debug)]
pub(crate) struct Event(Handle);

impl Event {
    /// Runs an enqueue call for its event. The program gets a reference too, if it asked for one.
    pub(crate) unsafe fn capture(
        event_out: *mut cl_event,
        enqueue: impl FnOnce(*mut cl_event) -> cl_int,
    ) -> Result<Self, cl_int> {
        let mut event = cl_event::default();
        check(enqueue(&raw mut event))?;
        if !event_out.is_null() {
            // SAFETY: the driver has just made the event, and the caller vouches for the output.
            unsafe {
                call!(next(), clRetainEvent(event));
                *event_out = event;
            }
        }
        Ok(Self(Handle::of(event)))
    }

    /// A reference of our own to a valid event.
    pub(crate) unsafe fn retain(event: cl_event) -> Self {
        // SAFETY: the caller's contract.
        unsafe { call!(next(), clRetainEvent(event)) };
        Self(Handle::of(event))
    }

    /// A user event in a valid context.
    pub(crate) unsafe fn user(context: cl_context) -> Result<Self, cl_int> {
        let mut error = 0;
        // SAFETY: the caller's contract.
        let event = unsafe { call!(next(), clCreateUserEvent(context, &raw mut error)) };
        check(error).map(|()| Self(Handle::of(event)))
    }

    /// The end of everything in a valid queue so far.
    pub(crate) unsafe fn marker(queue: cl_command_queue) -> Result<Self, cl_int> {
        // SAFETY: the caller's contract.
        unsafe {
            Self::capture(ptr::null_mut(), |event| {
                call!(next(), clEnqueueMarkerWithWaitList(queue, 0, ptr::null(), event))
            })
        }
    }

    pub(crate) fn raw(&self) -> cl_event {
        self.0.raw()
    }

    /// Completes a user event.
    pub(crate) fn complete(self) {
        // SAFETY: we hold a reference.
        unsafe { call!(next(), clSetUserEventStatus(self.raw(), CL_COMPLETE)) };
    }

    pub(crate) fn has_ended(&self) -> bool {
        // SAFETY: we hold a reference.
        unsafe { has_ended(self.raw()) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: we hold a reference, and give it up.
        unsafe { call!(next(), clReleaseEvent(self.raw())) };
    }
}

/// Whether an event has succeeded or failed. One that the driver does not know counts as ended.
pub(crate) unsafe fn has_ended(event: cl_event) -> bool {
    // SAFETY: the caller's contract.
    let status = unsafe {
        info!(next(), clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS) as cl_int)
    };
    status.is_none_or(|status| status <= CL_COMPLETE)
}

/// The queue of an event's command. A user event has none.
pub(crate) unsafe fn queue_of(event: cl_event) -> cl_command_queue {
    // SAFETY: the caller's contract.
    unsafe { info!(next(), clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE) as cl_command_queue) }
        .unwrap_or_default()
}
