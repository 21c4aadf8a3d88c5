//! `cuGetProcAddress`, through which the runtime and most bindings find everything.
//!
//! The driver is asked first, so its errors and its gaps show through. Only an address that it has
//! given for a hooked variant is replaced.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use runlist_nvidia::cuda::*;
use runlist_stand_in::{Hook, hooks, is_per_thread};

use crate::driver::output;
use crate::exports::VENDOR;

hooks! {
    fn cuGetProcAddress @ 11030 (
        name: *const c_char, address: *mut *mut c_void, version: c_int, flags: cuuint64_t,
    ) |forward| {
        let ask = |address, version| vendor(name, address, version, flags);
        replace(forward(), name, address, version, flags, ask)
    }

    fn cuGetProcAddress_v2 @ 12000 (
        name: *const c_char, address: *mut *mut c_void, version: c_int, flags: cuuint64_t,
        result: *mut CUdriverProcAddressQueryResult,
    ) |forward| {
        let ask = |address, version| vendor(name, address, version, flags, ptr::null_mut());
        replace(forward(), name, address, version, flags, ask)
    }
}

unsafe fn replace(
    status: CUresult,
    name: *const c_char,
    address: *mut *mut c_void,
    version: c_int,
    flags: cuuint64_t,
    ask: impl FnOnce(*mut *mut c_void, c_int) -> CUresult,
) -> CUresult {
    // SAFETY: the driver has read the name and written the address.
    let (name, answer) = unsafe {
        if status != CUDA_SUCCESS || (*address).is_null() {
            return status;
        }
        (CStr::from_ptr(name).to_str().unwrap_or_default(), &mut *address)
    };
    let exported = variants(name).find(|hook| VENDOR.get(hook.index) == *answer);
    let per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM != 0;
    // A version that we do not know may have brought a new signature.
    let is_known = |_: &_| {
        version <= CUDA_VERSION || output(|address| ask(address, CUDA_VERSION)) == Ok(*answer)
    };
    if let Some(hook) = exported.or_else(|| choose(name, version, per_thread).filter(is_known)) {
        *answer = hook.address;
    }
    status
}

/// The newest variant that `version` has. A per-thread one goes first if it is asked for.
pub(crate) fn choose(name: &str, version: c_int, per_thread: bool) -> Option<&'static Hook> {
    variants(name)
        .filter(|hook| hook.signature.since <= version)
        .filter(|hook| per_thread || !is_per_thread(hook.signature.name))
        .max_by_key(|hook| (is_per_thread(hook.signature.name), hook.signature.since))
}

fn variants(name: &str) -> impl Iterator<Item = &'static Hook> {
    crate::hooks().filter(move |hook| {
        let suffix = hook.signature.name.strip_prefix(name);
        suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('_'))
    })
}
