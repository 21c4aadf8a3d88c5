//! Charges buffers, images, pipes and SVM to the tenant for as long as the driver keeps them.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{ptr, thread};

use parking_lot::Mutex;
use runlist_gate::Charge;
use runlist_opencl::sys::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_MEM_SIZE, CL_SUCCESS,
    cl_command_queue, cl_context, cl_event, cl_image_desc, cl_image_format, cl_int, cl_mem,
    cl_mem_flags, cl_mem_properties, cl_pipe_properties, cl_svm_mem_flags, cl_uint,
};
use runlist_opencl::{call, info};
use rustc_hash::FxHashMap;

use crate::boundary::{array, contain, explain, hooks, refuse};
use crate::devices;
use crate::event::Event;
use crate::process::{Handle, next, process};
use crate::request::{Kind, Request};
use crate::watcher::Method;

/// A driver may destroy an object a moment after the program's last release and wait. An
/// allocation that follows a release is given this many milliseconds before it is refused.
const RELEASE_GRACE_MILLIS: u32 = 20;

type FreeCallback =
    Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void)>;

#[derive(Default)]
pub(crate) struct Allocations {
    /// By object or SVM address. A driver may place it on any device of its context.
    charges: Mutex<FxHashMap<Handle, Vec<Charge>>>,
    released_since_refusal: AtomicBool,
}

hooks! {
    fn clCreateBuffer(
        context: cl_context, flags: cl_mem_flags, size: usize, host: *mut c_void, error_out: *mut cl_int,
    ) -> cl_mem {
        buffer(context, size, error_out, || call!(next(), clCreateBuffer(context, flags, size, host, error_out)))
    }

    fn clCreateBufferWithProperties(
        context: cl_context, properties: *const cl_mem_properties, flags: cl_mem_flags,
        size: usize, host: *mut c_void, error_out: *mut cl_int,
    ) -> cl_mem {
        buffer(context, size, error_out, || {
            call!(next(), clCreateBufferWithProperties(context, properties, flags, size, host, error_out))
        })
    }

    fn clCreateImage(
        context: cl_context, flags: cl_mem_flags, format: *const cl_image_format,
        description: *const cl_image_desc, host: *mut c_void, error_out: *mut cl_int,
    ) -> cl_mem {
        let image = call!(next(), clCreateImage(context, flags, format, description, host, error_out));
        if is_view(description) { image } else { laid_out(context, image, error_out) }
    }

    fn clCreateImageWithProperties(
        context: cl_context, properties: *const cl_mem_properties, flags: cl_mem_flags,
        format: *const cl_image_format, description: *const cl_image_desc,
        host: *mut c_void, error_out: *mut cl_int,
    ) -> cl_mem {
        let image = call!(
            next(), clCreateImageWithProperties(context, properties, flags, format, description, host, error_out)
        );
        if is_view(description) { image } else { laid_out(context, image, error_out) }
    }

    fn clCreateImage2D(
        context: cl_context, flags: cl_mem_flags, format: *const cl_image_format,
        width: usize, height: usize, pitch: usize, host: *mut c_void, error_out: *mut cl_int,
    ) -> cl_mem {
        let image = call!(next(), clCreateImage2D(context, flags, format, width, height, pitch, host, error_out));
        laid_out(context, image, error_out)
    }

    fn clCreateImage3D(
        context: cl_context, flags: cl_mem_flags, format: *const cl_image_format,
        width: usize, height: usize, depth: usize, row_pitch: usize, slice_pitch: usize,
        host: *mut c_void, error_out: *mut cl_int,
    ) -> cl_mem {
        let image = call!(
            next(),
            clCreateImage3D(context, flags, format, width, height, depth, row_pitch, slice_pitch, host, error_out)
        );
        laid_out(context, image, error_out)
    }

    fn clCreatePipe(
        context: cl_context, flags: cl_mem_flags, packet_size: cl_uint, packets: cl_uint,
        properties: *const cl_pipe_properties, error_out: *mut cl_int,
    ) -> cl_mem {
        let pipe = call!(next(), clCreatePipe(context, flags, packet_size, packets, properties, error_out));
        laid_out(context, pipe, error_out)
    }

    fn clReleaseMemObject(object: cl_mem) -> cl_int {
        process().allocations.released_since_refusal.store(true, Relaxed);
        call!(next(), clReleaseMemObject(object))
    }

    fn clSVMAlloc(context: cl_context, flags: cl_svm_mem_flags, size: usize, alignment: cl_uint) -> *mut c_void {
        let Some(charges) = charge(context, size) else { return ptr::null_mut() };
        let address = call!(next(), clSVMAlloc(context, flags, size, alignment));
        if !address.is_null() {
            remember(address, charges);
        }
        address
    }

    fn clSVMFree(context: cl_context, address: *mut c_void) {
        // Taken first, because another thread may be given the address as soon as it is free.
        let _charges = forget(address);
        call!(next(), clSVMFree(context, address));
    }

    fn clEnqueueSVMFree(
        queue: cl_command_queue, count: cl_uint, addresses: *mut *mut c_void,
        free: FreeCallback, user_data: *mut c_void,
        wait_count: cl_uint, waits: *const cl_event, event_out: *mut cl_event,
    ) -> cl_int {
        // With a callback, it is the callback that calls `clSVMFree`.
        let freed = if free.is_none() { array(addresses, count) } else { &[] };
        let charges: Vec<_> = freed.iter().filter_map(|&address| Some((Handle::of(address), forget(address)?))).collect();
        process().allocations.released_since_refusal.store(true, Relaxed);
        let enqueued = Event::capture(event_out, |event_out| {
            Request { queue, wait_count, waits, event_out }.enqueue(Kind::Marker, |wait_count, waits, event| {
                call!(next(), clEnqueueSVMFree(queue, count, addresses, free, user_data, wait_count, waits, event))
            })
        });
        match enqueued {
            Ok(event) => {
                process().watcher.watch(event, Method::PollUnhurried, || drop(charges));
                CL_SUCCESS
            }
            Err(error) => {
                process().allocations.charges.lock().extend(charges);
                error
            }
        }
    }
}

/// Charges for a buffer before the driver makes it.
pub(crate) unsafe fn buffer(
    context: cl_context,
    size: usize,
    error_out: *mut cl_int,
    create: impl FnOnce() -> cl_mem,
) -> cl_mem {
    // SAFETY: the caller's contract, and the driver has just made what `create` returns.
    unsafe {
        if let Some(charges) = charge(context, size) {
            return attach(create(), charges);
        }
        // A device that really had the quota's size would tell these two cases apart.
        let never_fits = |device| size as u64 > devices::largest_allocation(device);
        let oversize = devices::of_context(context).into_iter().any(never_fits);
        refuse(
            error_out,
            if oversize { CL_INVALID_BUFFER_SIZE } else { CL_MEM_OBJECT_ALLOCATION_FAILURE },
        )
    }
}

/// Charges for a new object whose size only the driver knows, or destroys it.
unsafe fn laid_out(context: cl_context, object: cl_mem, error_out: *mut cl_int) -> cl_mem {
    if object.is_null() {
        return object;
    }
    // SAFETY: the caller's contract.
    unsafe {
        let size = info!(next(), clGetMemObjectInfo(object, CL_MEM_SIZE) as usize);
        if let Some(charges) = size.and_then(|size| charge(context, size)) {
            return attach(object, charges);
        }
        call!(next(), clReleaseMemObject(object));
        refuse(error_out, CL_MEM_OBJECT_ALLOCATION_FAILURE)
    }
}

/// Whether an image uses another object's memory.
unsafe fn is_view(description: *const cl_image_desc) -> bool {
    // SAFETY: the caller's contract.
    unsafe { description.as_ref() }.is_some_and(|description| !description.buffer.is_null())
}

unsafe fn charge(context: cl_context, size: usize) -> Option<Vec<Charge>> {
    // SAFETY: the caller's contract.
    let gates = unsafe { devices::gates(context) }?;
    let attempt = || gates.iter().map(|gate| gate.charge(size as u64)).collect::<Option<_>>();
    let charges = attempt().or_else(|| {
        let released = process().allocations.released_since_refusal.swap(false, Relaxed);
        (0..if released { RELEASE_GRACE_MILLIS } else { 0 }).find_map(|_| {
            thread::sleep(Duration::from_millis(1));
            attempt()
        })
    });
    if charges.is_none() {
        explain(format_args!("refusing {size} bytes: that would be over the tenant's memory"));
    }
    charges
}

/// Keeps `charges` until the driver destroys `object`, which queued commands and views delay.
unsafe fn attach(object: cl_mem, charges: Vec<Charge>) -> cl_mem {
    extern "C" fn destroyed(object: cl_mem, _: *mut c_void) {
        contain(|| drop(forget(object)));
    }
    if !object.is_null() {
        remember(object, charges);
        // SAFETY: the caller's contract.
        unsafe {
            call!(
                next(),
                clSetMemObjectDestructorCallback(object, Some(destroyed), ptr::null_mut())
            )
        };
    }
    object
}

fn remember(object: *mut c_void, charges: Vec<Charge>) {
    process().allocations.charges.lock().insert(Handle::of(object), charges);
}

fn forget(object: *mut c_void) -> Option<Vec<Charge>> {
    process().allocations.charges.lock().remove(&Handle::of(object))
}
