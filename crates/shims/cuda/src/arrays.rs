//! Arrays. Their layout is the driver's secret, so they are charged the least that their elements
//! need, and NVML supplies the rest.

use std::ffi::{c_uint, c_void};

use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;

use crate::account::Residence;
use crate::contexts::Context;
use crate::driver::{self, Handle, check, status};
use crate::memory::{BlockKey, unless_limited};
use crate::process::process;

/// The descriptors from before CUDA 3.2, which are only ever passed on.
#[allow(non_camel_case_types, reason = "their names in C")]
type CUDA_ARRAY_DESCRIPTOR_v1 = c_void;
#[allow(non_camel_case_types, reason = "their names in C")]
type CUDA_ARRAY3D_DESCRIPTOR_v1 = c_void;

hooks! {
    fn cuArrayCreate_v2 @ 3020 (
        array: *mut CUarray, shape: *const CUDA_ARRAY_DESCRIPTOR,
    ) |forward| {
        let bytes = shape.as_ref().map_or(0, |shape| {
            bytes_of([shape.Width, shape.Height, 1], shape.Format, shape.NumChannels)
        });
        create(array, bytes, forward, driver::cuArrayDestroy)
    }

    fn cuArray3DCreate_v2 @ 3020 (
        array: *mut CUarray, shape: *const CUDA_ARRAY3D_DESCRIPTOR,
    ) |forward| {
        create(array, shape.as_ref().map_or(0, bytes_of_3d), forward, driver::cuArrayDestroy)
    }

    fn cuMipmappedArrayCreate @ 5000 (
        array: *mut CUmipmappedArray, shape: *const CUDA_ARRAY3D_DESCRIPTOR, levels: c_uint,
    ) |forward| {
        let first_level = shape.as_ref().map_or(0, bytes_of_3d);
        create(array, first_level, forward, driver::cuMipmappedArrayDestroy)
    }

    fn cuArrayDestroy @ 2000 (array: CUarray) |forward| {
        process().blocks.free(BlockKey::Array(Handle::of(array)), forward)
    }

    fn cuMipmappedArrayDestroy @ 5000 (array: CUmipmappedArray) |forward| {
        process().blocks.free(BlockKey::Array(Handle::of(array)), forward)
    }

    fn cuArrayCreate @ 2000 (
        array: *mut CUarray, shape: *const CUDA_ARRAY_DESCRIPTOR_v1,
    ) |forward| {
        unless_limited(forward)
    }

    fn cuArray3DCreate @ 2000 (
        array: *mut CUarray, shape: *const CUDA_ARRAY3D_DESCRIPTOR_v1,
    ) |forward| {
        unless_limited(forward)
    }
}

unsafe fn create(
    array: *mut CUarray,
    at_least: u64,
    call: impl FnOnce() -> CUresult,
    destroy: unsafe fn(CUarray) -> CUresult,
) -> CUresult {
    status(|| {
        let context = Context::current()?;
        let device = context.device;
        let call = || check(call()).map(|()| at_least);
        let backing = device.account.allocate(at_least, Residence::Device, call, || ())?;
        // SAFETY: the driver has just written the array.
        let array = unsafe { *array };
        let key = BlockKey::Array(Handle::of(array));
        process().blocks.insert(key, context, backing);
        if device.gate.limits_memory() && !device.account.settle() {
            // SAFETY: the program has not seen the array.
            process().blocks.free(key, || unsafe { destroy(array) });
            device.account.settle();
            return Err(CUDA_ERROR_OUT_OF_MEMORY);
        }
        Ok(())
    })
}

/// Sparse and deferred arrays get their memory from `cuMemCreate`.
fn bytes_of_3d(shape: &CUDA_ARRAY3D_DESCRIPTOR) -> u64 {
    if shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) != 0 {
        return 0;
    }
    bytes_of([shape.Width, shape.Height, shape.Depth], shape.Format, shape.NumChannels)
}

fn bytes_of(extents: [usize; 3], format: c_uint, channels: c_uint) -> u64 {
    let channel_bytes = match format {
        CU_AD_FORMAT_UNSIGNED_INT8 | CU_AD_FORMAT_SIGNED_INT8 => 1,
        CU_AD_FORMAT_UNSIGNED_INT16 | CU_AD_FORMAT_SIGNED_INT16 | CU_AD_FORMAT_HALF => 2,
        CU_AD_FORMAT_UNSIGNED_INT32 | CU_AD_FORMAT_SIGNED_INT32 | CU_AD_FORMAT_FLOAT => 4,
        // Compressed, planar and packed formats are left to NVML.
        _ => 0,
    };
    let elements = extents.map(|extent| extent.max(1) as u64);
    elements.into_iter().fold(channel_bytes * u64::from(channels), u64::saturating_mul)
}
