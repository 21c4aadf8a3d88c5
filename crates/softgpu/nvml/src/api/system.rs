//! Initialisation and versions.

use std::{fs, process};

use runlist_softgpu_link::{CUDA_VERSION, DRIVER_VERSION, Link};

use crate::abi::{self, Buffer, Out, Result, c_char, sys};
use crate::{Call, Session};

pub(crate) fn nvmlInit_v2(call: &mut Call) -> Result {
    if call.0.is_none() {
        let (link, config) =
            Link::inherited().ok_or(sys::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED)?;
        let pid = process::id();
        *call.0 = Some(Session { link, pid, config, initialisations: 0, event_sets: Vec::new() });
    }
    call.session()?.initialisations += 1;
    Ok(())
}

pub(crate) fn nvmlInit(call: &mut Call) -> Result {
    nvmlInit_v2(call)
}

pub(crate) fn nvmlInitWithFlags(call: &mut Call, _flags: u32) -> Result {
    nvmlInit_v2(call)
}

pub(crate) fn nvmlShutdown(call: &mut Call) -> Result {
    call.0.as_mut().ok_or(abi::UNINITIALIZED)?.initialisations -= 1;
    call.0.take_if(|session| session.initialisations == 0);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(result: sys::nvmlReturn_t) -> *const c_char {
    let text = match result {
        sys::nvmlReturn_enum_NVML_SUCCESS => c"Success",
        abi::UNINITIALIZED => c"Uninitialized",
        abi::INVALID_ARGUMENT => c"Invalid Argument",
        crate::NOT_SUPPORTED => c"Not Supported",
        abi::NOT_FOUND => c"Not Found",
        abi::INSUFFICIENT_SIZE => c"Insufficient Size",
        abi::GPU_IS_LOST => c"GPU is lost",
        sys::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED => c"Driver Not Loaded",
        sys::nvmlReturn_enum_NVML_ERROR_TIMEOUT => c"Timeout",
        sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH => c"Argument version mismatch",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}

pub(crate) fn nvmlSystemGetDriverVersion(call: &mut Call, out: Buffer<u8>, room: u32) -> Result {
    call.session()?;
    out.set_text(room, DRIVER_VERSION)
}

pub(crate) fn nvmlSystemGetNVMLVersion(_: &mut Call, out: Buffer<u8>, room: u32) -> Result {
    out.set_text(room, &format!("{}.{DRIVER_VERSION}", CUDA_VERSION / 1000))
}

pub(crate) fn nvmlSystemGetCudaDriverVersion(_: &mut Call, out: Out<i32>) -> Result {
    out.set(CUDA_VERSION)
}

pub(crate) fn nvmlSystemGetCudaDriverVersion_v2(_: &mut Call, out: Out<i32>) -> Result {
    out.set(CUDA_VERSION)
}

pub(crate) fn nvmlSystemGetProcessName(
    call: &mut Call,
    pid: u32,
    out: Buffer<u8>,
    room: u32,
) -> Result {
    call.session()?;
    let words = fs::read(format!("/proc/{pid}/cmdline")).map_err(|_| abi::NOT_FOUND)?;
    let words = String::from_utf8_lossy(&words);
    let name = words.split('\0').next().unwrap_or_default();
    out.set_text(room, &name[..name.floor_char_boundary(room.saturating_sub(1) as usize)])
}
