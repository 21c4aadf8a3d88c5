//! What works before, and including, initialisation.

use std::ffi::CStr;
use std::ptr;

use runlist_softgpu_link::CUDA_VERSION;

use crate::abi::sys::CUdriverProcAddressQueryResult as Outcome;
use crate::abi::{Out, Pointer, Result, c_char, c_void, require, sys};
use crate::exports::LOOKUPS;
use crate::{Anytime, driver};

pub(crate) fn cuInit(_: &mut Anytime, flags: u32) -> Result {
    require(flags == 0)?;
    driver::initialise()
}

pub(crate) fn cuDriverGetVersion(_: &mut Anytime, out: Out<i32>) -> Result {
    out.set(CUDA_VERSION)
}

pub(crate) fn cuGetProcAddress(
    _: &mut Anytime,
    name: Pointer<u8>,
    out: Out<*const c_void>,
    version: i32,
    flags: u64,
) -> Result {
    let found = look_up(name.text()?, version, flags)?;
    out.set(found.unwrap_or(ptr::null()))?;
    found.map(drop).map_err(|_| sys::CUresult::CUDA_ERROR_NOT_FOUND)
}

pub(crate) fn cuGetProcAddress_v2(
    _: &mut Anytime,
    name: Pointer<u8>,
    out: Out<*const c_void>,
    version: i32,
    flags: u64,
    status: Out<u32>,
) -> Result {
    let found = look_up(name.text()?, version, flags)?;
    status.set_if_wanted(found.err().unwrap_or(Outcome::CU_GET_PROC_ADDRESS_SUCCESS) as u32);
    out.set(found.unwrap_or(ptr::null()))
}

/// The newest variant that `version` had. A per-thread one is preferred only if it is asked for.
fn look_up(
    name: &CStr,
    version: i32,
    flags: u64,
) -> Result<std::result::Result<*const c_void, Outcome>> {
    let per_thread =
        sys::CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM as u64;
    require(version <= CUDA_VERSION && flags <= per_thread)?;
    let named = LOOKUPS.iter().filter(|row| row.name.as_bytes() == name.to_bytes());
    let usable = named.clone().filter(|row| row.version <= version);
    let usable = usable.filter(|row| !row.per_thread || flags == per_thread);
    Ok(match usable.max_by_key(|row| (row.version, row.per_thread)) {
        Some(row) => Ok(row.function),
        None if named.count() > 0 => Err(Outcome::CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT),
        None => Err(Outcome::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND),
    })
}

macro_rules! errors {
    ($($name:ident $meaning:literal)*) => {
        &[$((sys::CUresult::$name, concat!(stringify!($name), "\0"), $meaning)),*]
    };
}

/// Every result that this library gives.
const ERRORS: &[(sys::CUresult, &str, &CStr)] = errors! {
    CUDA_SUCCESS c"no error"
    CUDA_ERROR_INVALID_VALUE c"invalid argument"
    CUDA_ERROR_OUT_OF_MEMORY c"out of memory"
    CUDA_ERROR_NOT_INITIALIZED c"not initialised in this process"
    CUDA_ERROR_DEINITIALIZED c"the thread is exiting"
    CUDA_ERROR_DEVICE_UNAVAILABLE c"the device is lost"
    CUDA_ERROR_NO_DEVICE c"no device is visible"
    CUDA_ERROR_INVALID_DEVICE c"no such device"
    CUDA_ERROR_INVALID_IMAGE c"not a cubin"
    CUDA_ERROR_INVALID_CONTEXT c"no valid context"
    CUDA_ERROR_ECC_UNCORRECTABLE c"an uncorrectable memory error"
    CUDA_ERROR_UNSUPPORTED_LIMIT c"no such limit"
    CUDA_ERROR_INVALID_PTX c"not PTX"
    CUDA_ERROR_FILE_NOT_FOUND c"cannot read the file"
    CUDA_ERROR_INVALID_HANDLE c"invalid handle"
    CUDA_ERROR_ILLEGAL_STATE c"not allowed in this state"
    CUDA_ERROR_NOT_FOUND c"no such name"
    CUDA_ERROR_NOT_READY c"the work has not finished"
    CUDA_ERROR_LAUNCH_TIMEOUT c"the watchdog ended a kernel"
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED c"peer access is already on"
    CUDA_ERROR_PEER_ACCESS_NOT_ENABLED c"peer access is not on"
    CUDA_ERROR_CONTEXT_IS_DESTROYED c"the context has been destroyed"
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED c"the memory is already registered"
    CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED c"the memory is not registered"
    CUDA_ERROR_LAUNCH_FAILED c"an exception on the device"
    CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE c"too many blocks for a cooperative launch"
    CUDA_ERROR_NOT_PERMITTED c"not permitted"
    CUDA_ERROR_NOT_SUPPORTED c"not supported by the software GPU"
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED c"not allowed during a capture"
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED c"an earlier call broke the capture"
    CUDA_ERROR_STREAM_CAPTURE_MERGE c"it would merge two captures"
    CUDA_ERROR_STREAM_CAPTURE_UNMATCHED c"the capture began in another stream"
    CUDA_ERROR_STREAM_CAPTURE_UNJOINED c"the capture has an unjoined stream"
    CUDA_ERROR_STREAM_CAPTURE_ISOLATION c"it would depend on work outside the capture"
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT c"the legacy stream would depend on a capture"
    CUDA_ERROR_CAPTURED_EVENT c"the event was last recorded in a capture"
    CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD c"the capture began in another thread"
    CUDA_ERROR_UNKNOWN c"unknown error"
};

pub(crate) fn cuGetErrorName(_: &mut Anytime, code: u32, out: Out<*const c_char>) -> Result {
    let row = ERRORS.iter().find(|row| row.0 as u32 == code);
    out.set(row.map_or(ptr::null(), |row| row.1.as_ptr().cast())).and(require(row.is_some()))
}

pub(crate) fn cuGetErrorString(_: &mut Anytime, code: u32, out: Out<*const c_char>) -> Result {
    let row = ERRORS.iter().find(|row| row.0 as u32 == code);
    out.set(row.map_or(ptr::null(), |row| row.2.as_ptr())).and(require(row.is_some()))
}
