//! From `nvml.h`.

#![allow(missing_docs, non_camel_case_types, non_snake_case, reason = "NVIDIA documents these")]

use std::ffi::{c_char, c_int, c_uint, c_void};

pub type nvmlReturn_t = c_int;
pub type nvmlDevice_t = *mut c_void;
/// Only ever passed on.
pub type nvmlAccountingStats_t = c_void;

pub const NVML_SUCCESS: nvmlReturn_t = 0;
pub const NVML_ERROR_NOT_FOUND: nvmlReturn_t = 6;
pub const NVML_ERROR_INSUFFICIENT_SIZE: nvmlReturn_t = 7;
pub const NVML_ERROR_FUNCTION_NOT_FOUND: nvmlReturn_t = 13;

pub const NVML_DEVICE_NAME_V2_BUFFER_SIZE: usize = 96;
pub const NVML_DEVICE_UUID_V2_BUFFER_SIZE: usize = 96;
pub const NVML_VALUE_NOT_AVAILABLE: u64 = u64::MAX;
#[allow(non_upper_case_globals, reason = "its name in C")]
pub const nvmlMemory_v2: c_uint = 0x0200_0028;

#[derive(Debug, Default)]
#[repr(C)]
pub struct nvmlMemory_t {
    pub total: u64,
    pub free: u64,
    pub used: u64,
}

#[derive(Debug, Default)]
#[repr(C)]
pub struct nvmlMemory_v2_t {
    pub version: c_uint,
    pub total: u64,
    pub reserved: u64,
    pub free: u64,
    pub used: u64,
}

#[derive(Debug, Default)]
#[repr(C)]
pub struct nvmlPciInfo_t {
    pub busIdLegacy: [c_char; 16],
    pub domain: c_uint,
    pub bus: c_uint,
    pub device: c_uint,
    pub pciDeviceId: c_uint,
    pub pciSubSystemId: c_uint,
    pub busId: [c_char; 32],
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct nvmlProcessInfo_v1_t {
    pub pid: c_uint,
    pub usedGpuMemory: u64,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct nvmlProcessInfo_v2_t {
    pub pid: c_uint,
    pub usedGpuMemory: u64,
    pub gpuInstanceId: c_uint,
    pub computeInstanceId: c_uint,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct nvmlProcessDetail_v1_t {
    pub pid: c_uint,
    pub usedGpuMemory: u64,
    pub gpuInstanceId: c_uint,
    pub computeInstanceId: c_uint,
    pub usedGpuCcProtectedMemory: u64,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct nvmlProcessDetailList_t {
    pub version: c_uint,
    pub mode: c_uint,
    pub numProcArrayEntries: c_uint,
    pub procArray: *mut nvmlProcessDetail_v1_t,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct nvmlProcessUtilizationSample_t {
    pub pid: c_uint,
    pub timeStamp: u64,
    pub smUtil: c_uint,
    pub memUtil: c_uint,
    pub encUtil: c_uint,
    pub decUtil: c_uint,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct nvmlProcessUtilizationInfo_v1_t {
    pub timeStamp: u64,
    pub pid: c_uint,
    pub smUtil: c_uint,
    pub memUtil: c_uint,
    pub encUtil: c_uint,
    pub decUtil: c_uint,
    pub jpgUtil: c_uint,
    pub ofaUtil: c_uint,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct nvmlProcessesUtilizationInfo_t {
    pub version: c_uint,
    pub processSamplesCount: c_uint,
    pub lastSeenTimeStamp: u64,
    pub procUtilArray: *mut nvmlProcessUtilizationInfo_v1_t,
}
