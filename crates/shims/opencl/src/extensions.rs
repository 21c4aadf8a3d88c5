//! Functions that programs look up by name, which bypass the loader's table.

use std::ffi::{CStr, c_char, c_void};
use std::{mem, ptr};

use runlist_gate::{Shape, Slot};
use runlist_opencl::sys::{
    CL_DEVICE_PLATFORM, CL_INVALID_COMMAND_BUFFER_KHR, CL_INVALID_COMMAND_QUEUE,
    CL_INVALID_CONTEXT, CL_INVALID_DEVICE, CL_INVALID_VALUE, CL_QUEUE_DEVICE, cl_bitfield,
    cl_command_buffer_khr, cl_command_buffer_properties_khr, cl_command_queue, cl_context,
    cl_device_id, cl_event, cl_int, cl_mem, cl_mem_flags, cl_platform_id, cl_queue_properties,
    cl_uint,
};
use runlist_opencl::{call, info};

use crate::boundary::{array, explain, hook, hooks, refuse};
use crate::process::{Handle, next, process};
use crate::request::{Kind, Request};
use crate::{devices, memory, queues};

/// These allocate device memory that we would not count, so a tenant with a quota cannot have them.
const UNMETERED_ALLOCATORS: [&CStr; 5] = [
    c"clCreateBufferWithPropertiesINTEL",
    c"clDeviceMemAllocINTEL",
    c"clSVMAllocARM",
    c"clSVMAllocWithPropertiesKHR",
    c"clSharedMemAllocINTEL",
];

/// The driver's version of one of our hooks, for a valid device or for null. This is unsafe.
macro_rules! driver_function {
    ($device:expr, $name:literal as fn($($type:ty),+) -> $result:ty) => {
        mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),+) -> $result>>(look_up($device, $name))
    };
}

hooks! {
    fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
        substitute(name, call!(next(), clGetExtensionFunctionAddress(name)))
    }

    fn clGetExtensionFunctionAddressForPlatform(platform: cl_platform_id, name: *const c_char) -> *mut c_void {
        substitute(name, call!(next(), clGetExtensionFunctionAddressForPlatform(platform, name)))
    }
}

hook! {
    fn clCreateCommandQueueWithPropertiesKHR(
        context: cl_context, device: cl_device_id, properties: *const cl_queue_properties, error_out: *mut cl_int,
    ) -> cl_command_queue {
        let create = driver_function!(device, c"clCreateCommandQueueWithPropertiesKHR" as
            fn(cl_context, cl_device_id, *const cl_queue_properties, *mut cl_int) -> cl_command_queue);
        let Some(create) = create else { return refuse(error_out, CL_INVALID_DEVICE) };
        queues::adopt(create(context, device, properties, error_out))
    }
}

hook! {
    fn clCreateBufferNV(
        context: cl_context, flags: cl_mem_flags, nv_flags: cl_bitfield,
        size: usize, host: *mut c_void, error_out: *mut cl_int,
    ) -> cl_mem {
        let device = devices::of_context(context).first().copied().unwrap_or_default();
        let create = driver_function!(device, c"clCreateBufferNV" as
            fn(cl_context, cl_mem_flags, cl_bitfield, usize, *mut c_void, *mut cl_int) -> cl_mem);
        let Some(create) = create else { return refuse(error_out, CL_INVALID_CONTEXT) };
        memory::buffer(context, size, error_out, || create(context, flags, nv_flags, size, host, error_out))
    }
}

hook! {
    fn clCreateCommandBufferKHR(
        count: cl_uint, queues: *const cl_command_queue,
        properties: *const cl_command_buffer_properties_khr, error_out: *mut cl_int,
    ) -> cl_command_buffer_khr {
        let Some(&queue) = array(queues, count).first() else { return refuse(error_out, CL_INVALID_VALUE) };
        let create = driver_function!(device_of(queue), c"clCreateCommandBufferKHR" as
            fn(cl_uint, *const cl_command_queue, *const cl_command_buffer_properties_khr, *mut cl_int)
                -> cl_command_buffer_khr);
        let Some(create) = create else { return refuse(error_out, CL_INVALID_COMMAND_QUEUE) };
        let buffer = create(count, queues, properties, error_out);
        if !buffer.is_null() {
            process().command_buffers.lock().insert(Handle::of(buffer), Handle::of(queue));
        }
        buffer
    }
}

hook! {
    fn clEnqueueCommandBufferKHR(
        count: cl_uint, queues: *mut cl_command_queue, buffer: cl_command_buffer_khr,
        wait_count: cl_uint, waits: *const cl_event, event_out: *mut cl_event,
    ) -> cl_int {
        let made_for = process().command_buffers.lock().get(&Handle::of(buffer)).copied();
        let Some(made_for) = made_for.map(Handle::raw) else { return CL_INVALID_COMMAND_BUFFER_KHR };
        let enqueue = driver_function!(device_of(made_for), c"clEnqueueCommandBufferKHR" as
            fn(cl_uint, *mut cl_command_queue, cl_command_buffer_khr, cl_uint, *const cl_event, *mut cl_event) -> cl_int);
        let Some(enqueue) = enqueue else { return CL_INVALID_COMMAND_BUFFER_KHR };
        let queue = array(queues, count).first().copied().unwrap_or(made_for);
        Request { queue, wait_count, waits, event_out }.enqueue(
            Kind::Compute(&|| Shape::of(buffer)),
            |wait_count, waits, event| enqueue(count, queues, buffer, wait_count, waits, event),
        )
    }
}

/// What the program gets in place of the function that the driver found for `name`.
unsafe fn substitute(name: *const c_char, found: *mut c_void) -> *mut c_void {
    if found.is_null() {
        return found;
    }
    // SAFETY: the driver has found the name, so it is a string.
    let name = unsafe { CStr::from_ptr(name) };
    match name.to_bytes() {
        b"clCreateBufferNV" => clCreateBufferNV as _,
        b"clCreateCommandBufferKHR" => clCreateCommandBufferKHR as _,
        b"clCreateCommandQueueWithPropertiesKHR" => clCreateCommandQueueWithPropertiesKHR as _,
        b"clEnqueueCommandBufferKHR" => clEnqueueCommandBufferKHR as _,
        _ if UNMETERED_ALLOCATORS.contains(&name) && has_quota() => {
            explain(format_args!(
                "withholding {}: its memory cannot be counted",
                name.to_string_lossy()
            ));
            ptr::null_mut()
        }
        _ => found,
    }
}

fn has_quota() -> bool {
    let tenant = process().tenant.as_ref();
    tenant.is_some_and(|tenant| {
        Slot::all().any(|slot| tenant.may_use(slot) && tenant.quota(slot).is_some())
    })
}

unsafe fn device_of(queue: cl_command_queue) -> cl_device_id {
    // SAFETY: the caller's contract.
    unsafe { info!(next(), clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE) as cl_device_id) }
        .unwrap_or_default()
}

unsafe fn look_up(device: cl_device_id, name: &CStr) -> *mut c_void {
    // SAFETY: the caller's contract, and the platform is the driver's own.
    unsafe {
        info!(next(), clGetDeviceInfo(device, CL_DEVICE_PLATFORM) as cl_platform_id).map_or(
            ptr::null_mut(),
            |platform| {
                call!(next(), clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr()))
            },
        )
    }
}
