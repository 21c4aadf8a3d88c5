//! What all enqueue calls have in common.

use runlist_gate::Shape;
use runlist_opencl::sys::{CL_SUCCESS, cl_command_queue, cl_event, cl_int, cl_uint};

use crate::boundary::array;
use crate::queues;

/// The arguments that every enqueue call has. Its methods trust them as the driver would.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) queue: cl_command_queue,
    pub(crate) wait_count: cl_uint,
    pub(crate) waits: *const cl_event,
    pub(crate) event_out: *mut cl_event,
}

/// The driver's enqueue call, given a wait list and a place for the event.
pub(crate) trait Enqueue: FnOnce(cl_uint, *const cl_event, *mut cl_event) -> cl_int {}

impl<F: FnOnce(cl_uint, *const cl_event, *mut cl_event) -> cl_int> Enqueue for F {}

/// What a command needs from the device.
#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    /// The turn. The shape is worked out only for a held command that the driver has accepted.
    Compute(&'a dyn Fn() -> Shape),
    /// A copy engine at most.
    Transfer { blocking: bool },
    /// Nothing, but on an in-order queue later commands wait for it.
    Marker,
    /// Nothing, but later commands wait for it.
    Barrier,
}

impl Request {
    /// Enqueues the command, and holds it if the gate says so.
    pub(crate) unsafe fn enqueue(self, kind: Kind<'_>, call: impl Enqueue) -> cl_int {
        // Adding to a malformed wait list would hide the driver's complaint about it.
        let well_formed = (self.wait_count == 0) == self.waits.is_null();
        // SAFETY: the caller's contract.
        let result = unsafe {
            match queues::stream(self.queue).filter(|_| well_formed) {
                Some(stream) => stream.enqueue(self, kind, call),
                None => return self.pass(call),
            }
        };
        result.err().unwrap_or(CL_SUCCESS)
    }

    /// Makes the call as the program made it.
    pub(crate) fn pass(self, call: impl Enqueue) -> cl_int {
        call(self.wait_count, self.waits, self.event_out)
    }

    pub(crate) unsafe fn wait_list<'a>(self) -> &'a [cl_event] {
        // SAFETY: the caller's contract.
        unsafe { array(self.waits, self.wait_count) }
    }
}
