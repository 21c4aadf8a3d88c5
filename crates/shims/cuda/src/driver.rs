//! The calls that the shim makes for its own purposes.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use runlist_nvidia::cuda::*;

runlist_stand_in::imports! {
    fn cuArrayDestroy @ 2000 (array: CUarray);
    fn cuCtxDestroy_v2 @ 4000 (context: CUcontext);
    fn cuCtxFromGreenCtx @ 12040 (context: *mut CUcontext, green: CUgreenCtx);
    fn cuCtxGetCurrent @ 4000 (context: *mut CUcontext);
    fn cuCtxGetDevice @ 2000 (device: *mut CUdevice);
    fn cuCtxPopCurrent_v2 @ 4000 (context: *mut CUcontext);
    fn cuCtxPushCurrent_v2 @ 4000 (context: CUcontext);
    fn cuDeviceGetCount @ 2000 (count: *mut c_int);
    fn cuDeviceGetDefaultMemPool @ 11020 (pool: *mut CUmemoryPool, device: CUdevice);
    fn cuDeviceGetGraphMemAttribute @ 11040 (
        device: CUdevice, name: CUgraphMem_attribute, value: *mut c_void,
    );
    fn cuDeviceGetMemPool @ 11020 (pool: *mut CUmemoryPool, device: CUdevice);
    fn cuDeviceGetUuid @ 9020 (uuid: *mut CUuuid, device: CUdevice);
    fn cuDeviceGraphMemTrim @ 11040 (device: CUdevice);
    fn cuDevicePrimaryCtxGetState @ 7000 (device: CUdevice, flags: *mut c_uint, active: *mut c_int);
    fn cuDevicePrimaryCtxRelease_v2 @ 11000 (device: CUdevice);
    fn cuEventCreate @ 2000 (event: *mut CUevent, flags: c_uint);
    fn cuEventQuery @ 2000 (event: CUevent);
    fn cuEventRecord @ 2000 (event: CUevent, stream: CUstream);
    fn cuGraphGetNodes @ 10000 (graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    fn cuGraphMemAllocNodeGetParams @ 11040 (
        node: CUgraphNode, allocation: *mut CUDA_MEM_ALLOC_NODE_PARAMS,
    );
    fn cuGraphMemFreeNodeGetParams @ 11040 (node: CUgraphNode, address: *mut CUdeviceptr);
    fn cuGraphNodeGetType @ 10000 (node: CUgraphNode, kind: *mut CUgraphNodeType);
    fn cuGraphUpload @ 11010 (graph: CUgraphExec, stream: CUstream);
    fn cuMemAlloc_v2 @ 3020 (address: *mut CUdeviceptr, bytes: usize);
    fn cuMemFree_v2 @ 3020 (address: CUdeviceptr);
    fn cuMemFreeAsync @ 11020 (address: CUdeviceptr, stream: CUstream);
    fn cuMemPoolGetAttribute @ 11020 (
        pool: CUmemoryPool, name: CUmemPool_attribute, value: *mut c_void,
    );
    fn cuMemPoolTrimTo @ 11020 (pool: CUmemoryPool, keep: usize);
    fn cuMipmappedArrayDestroy @ 5000 (array: CUmipmappedArray);
    fn cuModuleUnload @ 2000 (module: CUmodule);
    fn cuStreamGetCtx @ 9020 (stream: CUstream, context: *mut CUcontext);
    fn cuStreamIsCapturing @ 10000 (stream: CUstream, status: *mut CUstreamCaptureStatus);
    fn cuStreamQuery @ 2000 (stream: CUstream);
    fn cuStreamSynchronize @ 2000 (stream: CUstream);
    fn cuThreadExchangeStreamCaptureMode @ 10010 (mode: *mut CUstreamCaptureMode);
}

pub(crate) type Result<T = ()> = std::result::Result<T, CUresult>;

/// An object of the driver's, as a key that any thread may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) usize);

impl Handle {
    pub(crate) fn of(object: *mut c_void) -> Self {
        Self(object.expose_provenance())
    }

    pub(crate) fn raw(self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

pub(crate) fn check(status: CUresult) -> Result {
    if status == CUDA_SUCCESS { Ok(()) } else { Err(status) }
}

pub(crate) fn status(body: impl FnOnce() -> Result) -> CUresult {
    body().err().unwrap_or(CUDA_SUCCESS)
}

/// What a call writes to its one output.
pub(crate) fn output<T: Default>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = T::default();
    check(call(&raw mut value)).map(|()| value)
}

/// The calling thread's context, which is null if it has none.
#[inline]
pub(crate) fn current_context() -> Handle {
    // SAFETY: the output outlives the call.
    Handle::of(output(|context| unsafe { cuCtxGetCurrent(context) }).unwrap_or_default())
}

/// Keeps this thread's calls from breaking a capture in another stream, until dropped.
pub(crate) struct Relaxed(CUstreamCaptureMode);

impl Relaxed {
    pub(crate) fn enter() -> Self {
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the mode outlives the call.
        unsafe { cuThreadExchangeStreamCaptureMode(&raw mut mode) };
        Self(mode)
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the mode outlives the call.
        unsafe { cuThreadExchangeStreamCaptureMode(&raw mut self.0) };
    }
}

/// Keeps a context current, and the thread [`Relaxed`], until dropped.
pub(crate) struct Entered {
    pushed: bool,
    _relaxed: Relaxed,
}

impl Entered {
    /// The context must not have been destroyed.
    pub(crate) unsafe fn new(context: Handle) -> Result<Self> {
        let pushed = current_context() != context;
        if pushed {
            // SAFETY: the caller's contract.
            check(unsafe { cuCtxPushCurrent_v2(context.raw()) })?;
        }
        Ok(Self { pushed, _relaxed: Relaxed::enter() })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: the output outlives the call.
            let _ = output(|context| unsafe { cuCtxPopCurrent_v2(context) });
        }
    }
}
