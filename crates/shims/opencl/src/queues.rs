//! Keeps a [`Stream`] for each command queue that the program holds.

use std::sync::Arc;

use runlist_opencl::call;
use runlist_opencl::sys::{
    CL_SUCCESS, cl_command_queue, cl_command_queue_properties, cl_context, cl_device_id, cl_int,
    cl_queue_properties,
};

use crate::boundary::hooks;
use crate::process::{Handle, next, process};
use crate::stream::Stream;

hooks! {
    fn clCreateCommandQueue(
        context: cl_context, device: cl_device_id, properties: cl_command_queue_properties, error_out: *mut cl_int,
    ) -> cl_command_queue {
        adopt(call!(next(), clCreateCommandQueue(context, device, properties, error_out)))
    }

    fn clCreateCommandQueueWithProperties(
        context: cl_context, device: cl_device_id, properties: *const cl_queue_properties, error_out: *mut cl_int,
    ) -> cl_command_queue {
        adopt(call!(next(), clCreateCommandQueueWithProperties(context, device, properties, error_out)))
    }

    fn clRetainCommandQueue(queue: cl_command_queue) -> cl_int {
        let status = call!(next(), clRetainCommandQueue(queue));
        if status == CL_SUCCESS {
            match known(queue) {
                Some(stream) => stream.retain(),
                // The program had let go of the queue, and has got it back from an event.
                None => drop(adopt(queue)),
            }
        }
        status
    }

    fn clReleaseCommandQueue(queue: cl_command_queue) -> cl_int {
        if known(queue).is_some_and(|stream| stream.release()) {
            let _stream = process().streams.write().remove(&Handle::of(queue));
        }
        call!(next(), clReleaseCommandQueue(queue))
    }
}

/// The stream of a queue, which may have been made where we could not see it.
pub(crate) unsafe fn stream(queue: cl_command_queue) -> Option<Arc<Stream>> {
    // SAFETY: the caller's contract.
    known(queue).or_else(|| known(unsafe { adopt(queue) }))
}

/// Starts a stream for a queue that the program holds one reference to.
pub(crate) unsafe fn adopt(queue: cl_command_queue) -> cl_command_queue {
    // SAFETY: the caller's contract.
    if let Some(stream) = unsafe { Stream::new(queue) } {
        let _stale = process().streams.write().insert(Handle::of(queue), Arc::new(stream));
    }
    queue
}

fn known(queue: cl_command_queue) -> Option<Arc<Stream>> {
    process().streams.read().get(&Handle::of(queue)).cloned()
}
