//! Copies and fills.
//!
//! Fills and copies within a device can run on its processors, so they are compute work. Any copy
//! that may cross a bus is a transfer: it is accounted apart, and only a pause holds it.

use std::ffi::{c_uint, c_void};
use std::ptr;

use runlist_gate::Shape;
use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;

use crate::streams::Target;

hooks! {
    fn cuMemcpy @ 4000, cuMemcpy_ptds @ 7000 (
        to: CUdeviceptr, from: CUdeviceptr, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpyAsync @ 4000, cuMemcpyAsync_ptsz @ 7000 (
        to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyPeer @ 4000, cuMemcpyPeer_ptds @ 7000 (
        to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
        bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpyPeerAsync @ 4000, cuMemcpyPeerAsync_ptsz @ 7000 (
        to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
        bytes: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpy3DPeer @ 4000, cuMemcpy3DPeer_ptds @ 7000 (
        copy: *const CUDA_MEMCPY3D_PEER,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpy3DPeerAsync @ 4000, cuMemcpy3DPeerAsync_ptsz @ 7000 (
        copy: *const CUDA_MEMCPY3D_PEER, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyHtoD_v2 @ 3020, cuMemcpyHtoD_v2_ptds @ 7000 (
        to: CUdeviceptr, from: *const c_void, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpyHtoDAsync_v2 @ 3020, cuMemcpyHtoDAsync_v2_ptsz @ 7000 (
        to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyDtoH_v2 @ 3020, cuMemcpyDtoH_v2_ptds @ 7000 (
        to: *mut c_void, from: CUdeviceptr, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpyDtoHAsync_v2 @ 3020, cuMemcpyDtoHAsync_v2_ptsz @ 7000 (
        to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyHtoA_v2 @ 3020, cuMemcpyHtoA_v2_ptds @ 7000 (
        to: CUarray, offset: usize, from: *const c_void, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpyHtoAAsync_v2 @ 3020, cuMemcpyHtoAAsync_v2_ptsz @ 7000 (
        to: CUarray, offset: usize, from: *const c_void, bytes: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyAtoH_v2 @ 3020, cuMemcpyAtoH_v2_ptds @ 7000 (
        to: *mut c_void, from: CUarray, offset: usize, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpyAtoHAsync_v2 @ 3020, cuMemcpyAtoHAsync_v2_ptsz @ 7000 (
        to: *mut c_void, from: CUarray, offset: usize, bytes: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpy2D_v2 @ 3020, cuMemcpy2D_v2_ptds @ 7000 (copy: *const CUDA_MEMCPY2D) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpy2DAsync_v2 @ 3020, cuMemcpy2DAsync_v2_ptsz @ 7000 (
        copy: *const CUDA_MEMCPY2D, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpy2DUnaligned_v2 @ 3020, cuMemcpy2DUnaligned_v2_ptds @ 7000 (
        copy: *const CUDA_MEMCPY2D,
    ) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpy3D_v2 @ 3020, cuMemcpy3D_v2_ptds @ 7000 (copy: *const CUDA_MEMCPY3D) |forward| {
        default_stream(PER_THREAD).transfer(forward)
    }

    fn cuMemcpy3DAsync_v2 @ 3020, cuMemcpy3DAsync_v2_ptsz @ 7000 (
        copy: *const CUDA_MEMCPY3D, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyBatchAsync @ 12080, cuMemcpyBatchAsync_ptsz @ 12080 (
        to: *mut CUdeviceptr, from: *mut CUdeviceptr, sizes: *mut usize, count: usize,
        attributes: *mut CUmemcpyAttributes, indices: *mut usize, attribute_count: usize,
        failed: *mut usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyBatchAsync_v2 @ 13000, cuMemcpyBatchAsync_v2_ptsz @ 13000 (
        to: *mut CUdeviceptr, from: *mut CUdeviceptr, sizes: *mut usize, count: usize,
        attributes: *mut CUmemcpyAttributes, indices: *mut usize, attribute_count: usize,
        stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpy3DBatchAsync @ 12080, cuMemcpy3DBatchAsync_ptsz @ 12080 (
        count: usize, copies: *mut CUDA_MEMCPY3D_BATCH_OP, failed: *mut usize, flags: u64,
        stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpy3DBatchAsync_v2 @ 13000, cuMemcpy3DBatchAsync_v2_ptsz @ 13000 (
        count: usize, copies: *mut CUDA_MEMCPY3D_BATCH_OP, flags: u64, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyWithAttributesAsync @ 13020, cuMemcpyWithAttributesAsync_ptsz @ 13020 (
        to: CUdeviceptr, from: CUdeviceptr, bytes: usize, attributes: *mut CUmemcpyAttributes,
        stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpy3DWithAttributesAsync @ 13020, cuMemcpy3DWithAttributesAsync_ptsz @ 13020 (
        copy: *mut CUDA_MEMCPY3D_BATCH_OP, flags: u64, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemPrefetchAsync @ 8000, cuMemPrefetchAsync_ptsz @ 8000 (
        address: CUdeviceptr, bytes: usize, to: CUdevice, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemPrefetchAsync_v2 @ 12020, cuMemPrefetchAsync_v2_ptsz @ 12020 (
        address: CUdeviceptr, bytes: usize, to: CUmemLocation, flags: c_uint, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).transfer(forward)
    }

    fn cuMemcpyDtoD_v2 @ 3020, cuMemcpyDtoD_v2_ptds @ 7000 (
        to: CUdeviceptr, from: CUdeviceptr, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| copy_of(bytes), forward)
    }

    fn cuMemcpyDtoDAsync_v2 @ 3020, cuMemcpyDtoDAsync_v2_ptsz @ 7000 (
        to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).compute(|| copy_of(bytes), forward)
    }

    fn cuMemcpyDtoA_v2 @ 3020, cuMemcpyDtoA_v2_ptds @ 7000 (
        to: CUarray, offset: usize, from: CUdeviceptr, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| copy_of(bytes), forward)
    }

    fn cuMemcpyAtoD_v2 @ 3020, cuMemcpyAtoD_v2_ptds @ 7000 (
        to: CUdeviceptr, from: CUarray, offset: usize, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| copy_of(bytes), forward)
    }

    fn cuMemcpyAtoA_v2 @ 3020, cuMemcpyAtoA_v2_ptds @ 7000 (
        to: CUarray, to_offset: usize, from: CUarray, from_offset: usize, bytes: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| copy_of(bytes), forward)
    }

    fn cuMemsetD8_v2 @ 3020, cuMemsetD8_v2_ptds @ 7000 (
        to: CUdeviceptr, value: u8, count: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| fill_of(&value, count, 1), forward)
    }

    fn cuMemsetD8Async @ 3020, cuMemsetD8Async_ptsz @ 7000 (
        to: CUdeviceptr, value: u8, count: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).compute(|| fill_of(&value, count, 1), forward)
    }

    fn cuMemsetD2D8_v2 @ 3020, cuMemsetD2D8_v2_ptds @ 7000 (
        to: CUdeviceptr, pitch: usize, value: u8, width: usize, height: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| fill_of(&value, width, height), forward)
    }

    fn cuMemsetD2D8Async @ 3020, cuMemsetD2D8Async_ptsz @ 7000 (
        to: CUdeviceptr, pitch: usize, value: u8, width: usize, height: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).compute(|| fill_of(&value, width, height), forward)
    }

    fn cuMemsetD16_v2 @ 3020, cuMemsetD16_v2_ptds @ 7000 (
        to: CUdeviceptr, value: u16, count: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| fill_of(&value, count, 1), forward)
    }

    fn cuMemsetD16Async @ 3020, cuMemsetD16Async_ptsz @ 7000 (
        to: CUdeviceptr, value: u16, count: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).compute(|| fill_of(&value, count, 1), forward)
    }

    fn cuMemsetD2D16_v2 @ 3020, cuMemsetD2D16_v2_ptds @ 7000 (
        to: CUdeviceptr, pitch: usize, value: u16, width: usize, height: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| fill_of(&value, width, height), forward)
    }

    fn cuMemsetD2D16Async @ 3020, cuMemsetD2D16Async_ptsz @ 7000 (
        to: CUdeviceptr, pitch: usize, value: u16, width: usize, height: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).compute(|| fill_of(&value, width, height), forward)
    }

    fn cuMemsetD32_v2 @ 3020, cuMemsetD32_v2_ptds @ 7000 (
        to: CUdeviceptr, value: c_uint, count: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| fill_of(&value, count, 1), forward)
    }

    fn cuMemsetD32Async @ 3020, cuMemsetD32Async_ptsz @ 7000 (
        to: CUdeviceptr, value: c_uint, count: usize, stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).compute(|| fill_of(&value, count, 1), forward)
    }

    fn cuMemsetD2D32_v2 @ 3020, cuMemsetD2D32_v2_ptds @ 7000 (
        to: CUdeviceptr, pitch: usize, value: c_uint, width: usize, height: usize,
    ) |forward| {
        default_stream(PER_THREAD).compute(|| fill_of(&value, width, height), forward)
    }

    fn cuMemsetD2D32Async @ 3020, cuMemsetD2D32Async_ptsz @ 7000 (
        to: CUdeviceptr, pitch: usize, value: c_uint, width: usize, height: usize,
        stream: CUstream,
    ) |forward| {
        Target::new(stream, PER_THREAD).compute(|| fill_of(&value, width, height), forward)
    }
}

fn default_stream(per_thread: bool) -> Target {
    // SAFETY: the null stream is always valid.
    unsafe { Target::new(ptr::null_mut(), per_thread) }
}

/// Sizes within a factor of two share a shape, or few would ever be met twice.
fn copy_of(bytes: usize) -> Shape {
    Shape::of(("copy", bytes.leading_zeros()))
}

fn fill_of<T>(_value: &T, width: usize, height: usize) -> Shape {
    Shape::of(("fill", width.saturating_mul(height).saturating_mul(size_of::<T>()).leading_zeros()))
}
