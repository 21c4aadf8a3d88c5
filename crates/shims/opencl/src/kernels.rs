//! Which kernels still lack arguments, on NVIDIA's driver.
//!
//! That driver checks a launch's arguments only once nothing holds it. So a launch that we hold
//! would be accepted, where the program would otherwise have been told of its mistake.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_void};

use runlist_opencl::sys::{
    CL_INVALID_KERNEL_ARGS, CL_KERNEL_CONTEXT, CL_KERNEL_NUM_ARGS, CL_SUCCESS, cl_context, cl_int,
    cl_kernel, cl_program, cl_uint,
};
use runlist_opencl::{call, info};

use crate::boundary::{array, hooks, put};
use crate::devices;
use crate::process::{Handle, next, process};

hooks! {
    fn clCreateKernel(program: cl_program, name: *const c_char, error_out: *mut cl_int) -> cl_kernel {
        let kernel = call!(next(), clCreateKernel(program, name, error_out));
        note(kernel, all_arguments(kernel));
        kernel
    }

    fn clCreateKernelsInProgram(
        program: cl_program, room: cl_uint, kernels: *mut cl_kernel, count_out: *mut cl_uint,
    ) -> cl_int {
        let mut count = 0;
        let status = call!(next(), clCreateKernelsInProgram(program, room, kernels, &raw mut count));
        if status == CL_SUCCESS {
            put(count_out, count);
            for &kernel in array(kernels, count.min(room)) {
                note(kernel, all_arguments(kernel));
            }
        }
        status
    }

    fn clCloneKernel(original: cl_kernel, error_out: *mut cl_int) -> cl_kernel {
        let kernel = call!(next(), clCloneKernel(original, error_out));
        let unset = process().unset_arguments.lock().get(&Handle::of(original)).cloned();
        note(kernel, unset.unwrap_or_default());
        kernel
    }

    fn clSetKernelArg(kernel: cl_kernel, index: cl_uint, size: usize, value: *const c_void) -> cl_int {
        cross_off(kernel, index, call!(next(), clSetKernelArg(kernel, index, size, value)))
    }

    fn clSetKernelArgSVMPointer(kernel: cl_kernel, index: cl_uint, address: *const c_void) -> cl_int {
        cross_off(kernel, index, call!(next(), clSetKernelArgSVMPointer(kernel, index, address)))
    }
}

/// The error for launching `kernel` now, if it is known to lack an argument.
pub(crate) fn launch_error(kernel: cl_kernel) -> Option<cl_int> {
    process()
        .unset_arguments
        .lock()
        .contains_key(&Handle::of(kernel))
        .then_some(CL_INVALID_KERNEL_ARGS)
}

/// None for other drivers, which check at once and have ways to set arguments that we do not see.
unsafe fn all_arguments(kernel: cl_kernel) -> BTreeSet<cl_uint> {
    // SAFETY: the kernel is new or null, and its context and devices are the driver's own.
    let count = unsafe {
        info!(next(), clGetKernelInfo(kernel, CL_KERNEL_CONTEXT) as cl_context)
            .filter(|&context| {
                devices::of_context(context).into_iter().any(|device| devices::is_nvidia(device))
            })
            .and_then(|_| info!(next(), clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS) as cl_uint))
    };
    (0..count.unwrap_or(0)).collect()
}

/// Replaces whatever was known of an earlier kernel with the same handle.
fn note(kernel: cl_kernel, unset: BTreeSet<cl_uint>) {
    let mut kernels = process().unset_arguments.lock();
    if unset.is_empty() || kernel.is_null() {
        kernels.remove(&Handle::of(kernel));
    } else {
        kernels.insert(Handle::of(kernel), unset);
    }
}

fn cross_off(kernel: cl_kernel, index: cl_uint, status: cl_int) -> cl_int {
    let mut kernels = process().unset_arguments.lock();
    if status == CL_SUCCESS
        && let Some(unset) = kernels.get_mut(&Handle::of(kernel))
        && unset.remove(&index)
        && unset.is_empty()
    {
        kernels.remove(&Handle::of(kernel));
    }
    status
}
