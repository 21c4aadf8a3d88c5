//! Every enqueue call, and what each needs from the device.
//!
//! Fills and copies within the device count as compute, because drivers run them as kernels.
//! `clEnqueueMarker` waits for nothing new and needs no hook, and `clEnqueueSVMFree` is in `memory`.

use std::ffi::c_void;
use std::ptr;

use runlist_gate::Shape;
use runlist_opencl::sys::{
    CL_KERNEL_FUNCTION_NAME, CL_SUCCESS, cl_bool, cl_command_queue, cl_event, cl_int, cl_kernel,
    cl_map_flags, cl_mem, cl_mem_migration_flags, cl_uint,
};
use runlist_opencl::{call, info_list};

use crate::boundary::{array, hooks, put};
use crate::kernels::launch_error;
use crate::process::next;
use crate::request::{Kind, Request};

/// Three coordinates or lengths.
type Triple = *const usize;
type NativeKernel = Option<unsafe extern "C" fn(*mut c_void)>;

const ASYNCHRONOUS: Kind<'_> = Kind::Transfer { blocking: false };

/// Defines hooks from the arguments between the queue and the wait list, and the kind of command.
macro_rules! commands {
    (
        $($name:ident($($argument:ident: $type:ty),*) => $kind:expr $(, unless $error:expr)?;)+
        @maps $($map:ident($($map_argument:ident: $map_type:ty),*) => $map_kind:expr;)+
        @irregular $($irregular:tt)+
    ) => {
        hooks! {
            $(fn $name(
                queue: cl_command_queue, $($argument: $type,)*
                wait_count: cl_uint, waits: *const cl_event, event_out: *mut cl_event,
            ) -> cl_int {
                $(if let Some(error) = $error {
                    return error;
                })?
                Request { queue, wait_count, waits, event_out }.enqueue($kind, |wait_count, waits, event| {
                    call!(next(), $name(queue, $($argument,)* wait_count, waits, event))
                })
            })+

            $(fn $map(
                queue: cl_command_queue, $($map_argument: $map_type,)*
                wait_count: cl_uint, waits: *const cl_event, event_out: *mut cl_event, error_out: *mut cl_int,
            ) -> *mut c_void {
                let mut mapped = ptr::null_mut();
                let request = Request { queue, wait_count, waits, event_out };
                put(error_out, request.enqueue($map_kind, |wait_count, waits, event| {
                    let mut error = CL_SUCCESS;
                    mapped = call!(next(), $map(queue, $($map_argument,)* wait_count, waits, event, &raw mut error));
                    error
                }));
                mapped
            })+

            $($irregular)+
        }
    };
}

/// Compute work whose length depends on these features.
macro_rules! compute {
    ($($feature:expr),+) => {
        Kind::Compute(&|| Shape::of(($($feature),+)))
    };
}

commands! {
    clEnqueueNDRangeKernel(
        kernel: cl_kernel, dimensions: cl_uint, offset: *const usize, global: *const usize, local: *const usize
    ) => compute!(name_of(kernel), array(global, dimensions)), unless launch_error(kernel);
    clEnqueueTask(kernel: cl_kernel) => compute!("task", name_of(kernel)), unless launch_error(kernel);
    clEnqueueNativeKernel(
        function: NativeKernel, arguments: *mut c_void, size: usize,
        object_count: cl_uint, objects: *const cl_mem, places: *mut *const c_void
    ) => compute!("native", function);

    clEnqueueFillBuffer(buffer: cl_mem, pattern: *const c_void, pattern_size: usize, offset: usize, size: usize)
        => compute!("fill", size);
    clEnqueueSVMMemFill(address: *mut c_void, pattern: *const c_void, pattern_size: usize, size: usize)
        => compute!("fill", size);
    clEnqueueFillImage(image: cl_mem, colour: *const c_void, origin: Triple, region: Triple)
        => compute!("fill image", array(region, 3));
    clEnqueueCopyBuffer(from: cl_mem, to: cl_mem, from_offset: usize, to_offset: usize, size: usize)
        => compute!("copy", size);
    clEnqueueCopyBufferRect(
        from: cl_mem, to: cl_mem, from_origin: Triple, to_origin: Triple, region: Triple,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize
    ) => compute!("copy", array(region, 3));
    clEnqueueCopyImage(from: cl_mem, to: cl_mem, from_origin: Triple, to_origin: Triple, region: Triple)
        => compute!("copy image", array(region, 3));
    clEnqueueCopyImageToBuffer(from: cl_mem, to: cl_mem, origin: Triple, region: Triple, offset: usize)
        => compute!("copy image", array(region, 3));
    clEnqueueCopyBufferToImage(from: cl_mem, to: cl_mem, offset: usize, origin: Triple, region: Triple)
        => compute!("copy image", array(region, 3));

    clEnqueueReadBuffer(buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, host: *mut c_void)
        => transfer(blocking);
    clEnqueueWriteBuffer(buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, host: *const c_void)
        => transfer(blocking);
    clEnqueueReadBufferRect(
        buffer: cl_mem, blocking: cl_bool, origin: Triple, host_origin: Triple, region: Triple,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: *mut c_void
    ) => transfer(blocking);
    clEnqueueWriteBufferRect(
        buffer: cl_mem, blocking: cl_bool, origin: Triple, host_origin: Triple, region: Triple,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: *const c_void
    ) => transfer(blocking);
    clEnqueueReadImage(
        image: cl_mem, blocking: cl_bool, origin: Triple, region: Triple, row: usize, slice: usize, host: *mut c_void
    ) => transfer(blocking);
    clEnqueueWriteImage(
        image: cl_mem, blocking: cl_bool, origin: Triple, region: Triple, row: usize, slice: usize, host: *const c_void
    ) => transfer(blocking);
    clEnqueueSVMMemcpy(blocking: cl_bool, to: *mut c_void, from: *const c_void, size: usize) => transfer(blocking);
    clEnqueueSVMMap(blocking: cl_bool, flags: cl_map_flags, address: *mut c_void, size: usize) => transfer(blocking);
    clEnqueueSVMUnmap(address: *mut c_void) => ASYNCHRONOUS;
    clEnqueueUnmapMemObject(object: cl_mem, mapped: *mut c_void) => ASYNCHRONOUS;
    clEnqueueMigrateMemObjects(count: cl_uint, objects: *const cl_mem, flags: cl_mem_migration_flags) => ASYNCHRONOUS;
    clEnqueueSVMMigrateMem(
        count: cl_uint, addresses: *mut *const c_void, sizes: *const usize, flags: cl_mem_migration_flags
    ) => ASYNCHRONOUS;
    clEnqueueAcquireGLObjects(count: cl_uint, objects: *const cl_mem) => ASYNCHRONOUS;
    clEnqueueReleaseGLObjects(count: cl_uint, objects: *const cl_mem) => ASYNCHRONOUS;
    clEnqueueAcquireEGLObjectsKHR(count: cl_uint, objects: *const cl_mem) => ASYNCHRONOUS;
    clEnqueueReleaseEGLObjectsKHR(count: cl_uint, objects: *const cl_mem) => ASYNCHRONOUS;

    clEnqueueMarkerWithWaitList() => Kind::Marker;
    clEnqueueBarrierWithWaitList() => Kind::Barrier;

    @maps
    clEnqueueMapBuffer(buffer: cl_mem, blocking: cl_bool, flags: cl_map_flags, offset: usize, size: usize)
        => transfer(blocking);
    clEnqueueMapImage(
        image: cl_mem, blocking: cl_bool, flags: cl_map_flags, origin: Triple, region: Triple,
        row_out: *mut usize, slice_out: *mut usize
    ) => transfer(blocking);

    @irregular
    fn clEnqueueBarrier(queue: cl_command_queue) -> cl_int {
        eventless_barrier(queue, 0, ptr::null(), || call!(next(), clEnqueueBarrier(queue)))
    }

    fn clEnqueueWaitForEvents(queue: cl_command_queue, count: cl_uint, events: *const cl_event) -> cl_int {
        eventless_barrier(queue, count, events, || call!(next(), clEnqueueWaitForEvents(queue, count, events)))
    }
}

fn transfer(blocking: cl_bool) -> Kind<'static> {
    Kind::Transfer { blocking: blocking != 0 }
}

/// Programs make new kernel objects for the same code, and drivers reuse handles for other code.
unsafe fn name_of(kernel: cl_kernel) -> Vec<u8> {
    // SAFETY: the caller's contract.
    unsafe { info_list!(next(), clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME) as [u8]) }
}

/// OpenCL 1.1's barriers give no event, so a marker behind them stands in for one.
unsafe fn eventless_barrier(
    queue: cl_command_queue,
    wait_count: cl_uint,
    waits: *const cl_event,
    barrier: impl FnOnce() -> cl_int,
) -> cl_int {
    let request = Request { queue, wait_count, waits, event_out: ptr::null_mut() };
    // SAFETY: the caller's contract.
    unsafe {
        request.enqueue(Kind::Barrier, |wait_count, waits, event: *mut cl_event| match barrier() {
            CL_SUCCESS if !event.is_null() => {
                call!(next(), clEnqueueMarkerWithWaitList(queue, wait_count, waits, event))
            }
            status => status,
        })
    }
}
