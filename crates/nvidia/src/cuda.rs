//! From `cuda.h`.

#![allow(missing_docs, non_camel_case_types, non_snake_case, reason = "NVIDIA documents these")]

use std::ffi::{c_int, c_uint, c_void};

pub type CUresult = c_int;
pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
pub type CUmemGenericAllocationHandle = u64;
pub type cuuint64_t = u64;

pub type CUarray = *mut c_void;
pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUgraph = *mut c_void;
pub type CUgraphExec = *mut c_void;
pub type CUgraphNode = *mut c_void;
pub type CUgraphRecaptureCallback = *mut c_void;
pub type CUgreenCtx = *mut c_void;
pub type CUmemoryPool = *mut c_void;
pub type CUmipmappedArray = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;

pub type CUdriverProcAddressQueryResult = c_uint;
pub type CUgraphMem_attribute = c_uint;
pub type CUgraphNodeType = c_uint;
pub type CUjit_option = c_uint;
pub type CUlimit = c_uint;
pub type CUmemPool_attribute = c_uint;
pub type CUstreamCaptureMode = c_uint;
pub type CUstreamCaptureStatus = c_uint;

// Structures that are only ever passed on.
pub type CUDA_GRAPH_INSTANTIATE_PARAMS = c_void;
pub type CUDA_MEMCPY2D = c_void;
pub type CUDA_MEMCPY3D = c_void;
pub type CUDA_MEMCPY3D_BATCH_OP = c_void;
pub type CUDA_MEMCPY3D_PEER = c_void;
pub type CUctxCreateParams = c_void;
pub type CUexecAffinityParam = c_void;
pub type CUgraphEdgeData = c_void;
pub type CUlaunchAttribute = c_void;
pub type CUmemAccessDesc = c_void;
pub type CUmemcpyAttributes = c_void;
pub type CUstreamCigCaptureParams = c_void;

/// The newest version whose entry points are known here.
pub const CUDA_VERSION: c_int = 13050;

pub const CUDA_SUCCESS: CUresult = 0;
pub const CUDA_ERROR_OUT_OF_MEMORY: CUresult = 2;
pub const CUDA_ERROR_DEVICE_UNAVAILABLE: CUresult = 46;
pub const CUDA_ERROR_NO_DEVICE: CUresult = 100;
pub const CUDA_ERROR_NOT_FOUND: CUresult = 500;
pub const CUDA_ERROR_NOT_READY: CUresult = 600;
pub const CUDA_ERROR_NOT_SUPPORTED: CUresult = 801;

pub const CU_EVENT_DISABLE_TIMING: c_uint = 2;
pub const CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM: cuuint64_t = 2;
pub const CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT: CUgraphMem_attribute = 2;
pub const CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT: CUgraphMem_attribute = 0;
pub const CU_GRAPH_NODE_TYPE_MEM_ALLOC: CUgraphNodeType = 10;
pub const CU_GRAPH_NODE_TYPE_MEM_FREE: CUgraphNodeType = 11;
pub const CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: CUmemPool_attribute = 5;
pub const CU_MEMPOOL_ATTR_USED_MEM_CURRENT: CUmemPool_attribute = 7;
pub const CU_MEM_LOCATION_TYPE_DEVICE: c_uint = 1;
pub const CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN: c_uint = 6;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: CUstreamCaptureMode = 2;
pub const CU_STREAM_CAPTURE_STATUS_NONE: CUstreamCaptureStatus = 0;
pub const CU_STREAM_LEGACY: usize = 1;
pub const CU_STREAM_PER_THREAD: usize = 2;
pub const CUDA_ARRAY3D_SPARSE: c_uint = 0x40;
pub const CUDA_ARRAY3D_DEFERRED_MAPPING: c_uint = 0x80;

pub const CU_AD_FORMAT_UNSIGNED_INT8: c_uint = 0x01;
pub const CU_AD_FORMAT_UNSIGNED_INT16: c_uint = 0x02;
pub const CU_AD_FORMAT_UNSIGNED_INT32: c_uint = 0x03;
pub const CU_AD_FORMAT_SIGNED_INT8: c_uint = 0x08;
pub const CU_AD_FORMAT_SIGNED_INT16: c_uint = 0x09;
pub const CU_AD_FORMAT_SIGNED_INT32: c_uint = 0x0a;
pub const CU_AD_FORMAT_HALF: c_uint = 0x10;
pub const CU_AD_FORMAT_FLOAT: c_uint = 0x20;

#[derive(Debug, Default)]
#[repr(C)]
pub struct CUuuid {
    pub bytes: [u8; 16],
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CUmemLocation {
    pub r#type: c_uint,
    pub id: c_int,
}

impl CUmemLocation {
    /// The device that it names, unless it is on the host.
    pub fn device(self) -> Option<CUdevice> {
        match self.r#type {
            CU_MEM_LOCATION_TYPE_DEVICE => Some(self.id),
            CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN => Some(self.id.to_ne_bytes()[0].into()),
            _ => None,
        }
    }
}

#[derive(Debug)]
#[repr(C)]
pub struct CUmemAllocationProp {
    pub r#type: c_uint,
    pub requestedHandleTypes: c_uint,
    pub location: CUmemLocation,
    pub win32HandleMetaData: *mut c_void,
    pub allocFlags: [u8; 8],
}

#[derive(Debug)]
#[repr(C)]
pub struct CUmemPoolProps {
    pub allocType: c_uint,
    pub handleTypes: c_uint,
    pub location: CUmemLocation,
    pub rest: [u64; 9],
}

#[derive(Debug)]
#[repr(C)]
pub struct CUDA_MEM_ALLOC_NODE_PARAMS {
    pub poolProps: CUmemPoolProps,
    pub accessDescs: *const CUmemAccessDesc,
    pub accessDescCount: usize,
    pub bytesize: usize,
    pub dptr: CUdeviceptr,
}

#[derive(Debug)]
#[repr(C)]
pub struct CUDA_ARRAY_DESCRIPTOR {
    pub Width: usize,
    pub Height: usize,
    pub Format: c_uint,
    pub NumChannels: c_uint,
}

#[derive(Debug)]
#[repr(C)]
pub struct CUDA_ARRAY3D_DESCRIPTOR {
    pub Width: usize,
    pub Height: usize,
    pub Depth: usize,
    pub Format: c_uint,
    pub NumChannels: c_uint,
    pub Flags: c_uint,
}

#[derive(Debug)]
#[repr(C)]
pub struct CUlaunchConfig {
    pub gridDimX: c_uint,
    pub gridDimY: c_uint,
    pub gridDimZ: c_uint,
    pub blockDimX: c_uint,
    pub blockDimY: c_uint,
    pub blockDimZ: c_uint,
    pub sharedMemBytes: c_uint,
    pub hStream: CUstream,
    pub attrs: *mut CUlaunchAttribute,
    pub numAttrs: c_uint,
}

#[derive(Debug)]
#[repr(C)]
pub struct CUDA_LAUNCH_PARAMS {
    pub function: CUfunction,
    pub gridDimX: c_uint,
    pub gridDimY: c_uint,
    pub gridDimZ: c_uint,
    pub blockDimX: c_uint,
    pub blockDimY: c_uint,
    pub blockDimZ: c_uint,
    pub sharedMemBytes: c_uint,
    pub hStream: CUstream,
    pub kernelParams: *mut *mut c_void,
}
