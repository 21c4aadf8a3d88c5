//! An OpenCL loader layer that puts a program behind the gate.
//!
//! Every call reaches the driver at once, on the caller's thread, so the driver captures arguments,
//! orders commands and reports errors exactly as it would without us. To hold a command, the layer
//! adds a user event to its wait list, and completes that event when the gate says so.
//!
//! # Safety
//!
//! Each hook has the contract of the OpenCL function that it stands in for: the program vouches for
//! its handles and pointers, and they are passed on as they came.

mod boundary;
mod commands;
mod devices;
mod event;
mod extensions;
mod free_run;
mod kernels;
mod memory;
mod process;
mod queues;
mod request;
mod stream;
mod watcher;

use std::ffi::c_void;
use std::ptr;

use runlist_opencl::Api;
use runlist_opencl::sys::cl_icd::cl_icd_dispatch;
use runlist_opencl::sys::cl_layer::{
    CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME, cl_layer_info,
    cl_layer_properties,
};
use runlist_opencl::sys::{CL_INVALID_VALUE, CL_SUCCESS, cl_int, cl_uint};

const TABLE_ENTRIES: usize = size_of::<cl_icd_dispatch>() / size_of::<usize>();

/// Tells the loader what this layer is.
///
/// # Safety
///
/// `value` must be null or have room for `size` bytes, and `size_out` must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetLayerInfo(
    name: cl_layer_info,
    size: usize,
    value: *mut c_void,
    size_out: *mut usize,
) -> cl_int {
    let answer = match name {
        CL_LAYER_API_VERSION => &CL_LAYER_API_VERSION_100.to_ne_bytes()[..],
        CL_LAYER_NAME => b"runlist\0",
        _ => return CL_INVALID_VALUE,
    };
    if !value.is_null() {
        if size < answer.len() {
            return CL_INVALID_VALUE;
        }
        // SAFETY: the caller's contract, and the size has been checked.
        unsafe { ptr::copy_nonoverlapping(answer.as_ptr(), value.cast(), answer.len()) };
    }
    // SAFETY: the caller's contract.
    unsafe { boundary::put(size_out, answer.len()) };
    CL_SUCCESS
}

/// Takes the functions below this layer from the loader, and gives it ours.
///
/// # Safety
///
/// `below` must hold `entries` function pointers, and the outputs must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayer(
    entries: cl_uint,
    below: *const cl_icd_dispatch,
    entries_out: *mut cl_uint,
    table_out: *mut *const cl_icd_dispatch,
) -> cl_int {
    if below.is_null() || entries_out.is_null() || table_out.is_null() {
        return CL_INVALID_VALUE;
    }
    boundary::silence_panics();
    // An older loader has a shorter table.
    let shared = TABLE_ENTRIES.min(entries as usize);
    let mut next = Api::empty();
    // SAFETY: both tables are arrays of at least `shared` pointers.
    unsafe { ptr::copy_nonoverlapping(below.cast::<usize>(), (&raw mut next.0).cast(), shared) };
    let table = Box::leak(Box::new(next.0));
    process::set_next(next);
    commands::install(table);
    devices::install(table);
    extensions::install(table);
    kernels::install(table);
    memory::install(table);
    queues::install(table);
    // SAFETY: the caller's contract, and neither is null.
    unsafe {
        *entries_out = cl_uint::try_from(shared).unwrap_or(entries);
        *table_out = table;
    }
    CL_SUCCESS
}

/// [`clInitLayer`] for newer loaders, some of which silently skip a layer that lacks it.
///
/// # Safety
///
/// As for [`clInitLayer`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayerWithProperties(
    entries: cl_uint,
    below: *const cl_icd_dispatch,
    entries_out: *mut cl_uint,
    table_out: *mut *const cl_icd_dispatch,
    _properties: *const cl_layer_properties,
) -> cl_int {
    // SAFETY: the caller's contract.
    unsafe { clInitLayer(entries, below, entries_out, table_out) }
}

/// Tells the layer that the loader is about to unload the drivers, because the process is exiting.
#[unsafe(no_mangle)]
pub extern "C" fn clDeinitLayer() -> cl_int {
    process::shut_down();
    CL_SUCCESS
}
