//! Kernel launches. Launches of one function with one geometry are expected to take equally long.

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use runlist_gate::Shape;
use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;

use crate::streams::Target;

hooks! {
    fn cuLaunchKernel @ 4000, cuLaunchKernel_ptsz @ 7000 (
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) |forward| {
        let shape = || Shape::of((function, [grid_x, grid_y, grid_z, block_x, block_y, block_z]));
        Target::new(stream, PER_THREAD).compute(shape, forward)
    }

    fn cuLaunchCooperativeKernel @ 9000, cuLaunchCooperativeKernel_ptsz @ 9000 (
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void,
    ) |forward| {
        let shape = || Shape::of((function, [grid_x, grid_y, grid_z, block_x, block_y, block_z]));
        Target::new(stream, PER_THREAD).compute(shape, forward)
    }

    fn cuLaunchKernelEx @ 11060, cuLaunchKernelEx_ptsz @ 11060 (
        config: *const CUlaunchConfig, function: CUfunction,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) |forward| {
        let Some(config) = config.as_ref() else { return forward() };
        let shape = || Shape::of((function, [
            config.gridDimX, config.gridDimY, config.gridDimZ,
            config.blockDimX, config.blockDimY, config.blockDimZ,
        ]));
        Target::new(config.hStream, PER_THREAD).compute(shape, forward)
    }

    fn cuLaunchCooperativeKernelMultiDevice @ 9000 (
        launches: *mut CUDA_LAUNCH_PARAMS, count: c_uint, flags: c_uint,
    ) |forward| {
        if launches.is_null() {
            return forward();
        }
        pass_each(slice::from_raw_parts(launches, count as usize), &forward)
    }

    fn cuLaunch @ 2000 (function: CUfunction) |forward| {
        Target::new(ptr::null_mut(), false).compute(|| Shape::of(function), forward)
    }

    fn cuLaunchGrid @ 2000 (function: CUfunction, width: c_int, height: c_int) |forward| {
        let shape = || Shape::of((function, width, height));
        Target::new(ptr::null_mut(), false).compute(shape, forward)
    }

    fn cuLaunchGridAsync @ 2000 (
        function: CUfunction, width: c_int, height: c_int, stream: CUstream,
    ) |forward| {
        Target::new(stream, false).compute(|| Shape::of((function, width, height)), forward)
    }
}

/// Passes each device's turnstile in turn, and submits inside the last.
unsafe fn pass_each(launches: &[CUDA_LAUNCH_PARAMS], submit: &dyn Fn() -> CUresult) -> CUresult {
    let Some((first, rest)) = launches.split_first() else { return submit() };
    let shape = || Shape::of((first.function, [first.gridDimX, first.gridDimY, first.gridDimZ]));
    // SAFETY: the caller's contract.
    unsafe { Target::new(first.hStream, false).compute(shape, || pass_each(rest, submit)) }
}
