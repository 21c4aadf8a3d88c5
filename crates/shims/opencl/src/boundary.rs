//! What it takes to be called from C in somebody else's process.

use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

pub(crate) use runlist_gate::{explain, silence_panics};
use runlist_opencl::sys::{CL_OUT_OF_RESOURCES, cl_int};

/// Defines hooks whose bodies may make any OpenCL call and cannot unwind into the program, and an
/// `install` function that puts them in a dispatch table.
macro_rules! hooks {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    )+) => {
        $($crate::boundary::hook! {
            $(#[$attribute])* fn $name($($argument: $type),*) $(-> $result)? $body
        })+

        pub(crate) fn install(table: &mut runlist_opencl::sys::cl_icd::cl_icd_dispatch) {
            $(table.$name = Some($name);)+
        }
    };
}

/// One such function, for those that are not in the table.
macro_rules! hook {
    ($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block) => {
        $(#[$attribute])*
        #[allow(non_snake_case, reason = "named after the function that it stands in for")]
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller keeps the contract of the OpenCL function; see the crate's docs.
            $crate::boundary::contain(|| unsafe { $body })
        }
    };
}

pub(crate) use {hook, hooks};

/// What a hook returns after a panic.
pub(crate) trait Failure {
    const FAILURE: Self;
}

impl Failure for cl_int {
    const FAILURE: Self = CL_OUT_OF_RESOURCES;
}

impl Failure for *mut c_void {
    const FAILURE: Self = ptr::null_mut();
}

impl Failure for () {
    const FAILURE: Self = ();
}

pub(crate) fn contain<T: Failure>(body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(T::FAILURE)
}

/// Writes to an output that the program may have left null.
pub(crate) unsafe fn put<T>(output: *mut T, value: T) {
    if !output.is_null() {
        // SAFETY: the caller's contract.
        unsafe { output.write_unaligned(value) };
    }
}

/// Fails a call that makes an object.
pub(crate) unsafe fn refuse(error_out: *mut cl_int, error: cl_int) -> *mut c_void {
    // SAFETY: the caller's contract.
    unsafe { put(error_out, error) };
    ptr::null_mut()
}

/// An array that the program may have left null.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller's contract.
    if first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count as usize) } }
}
