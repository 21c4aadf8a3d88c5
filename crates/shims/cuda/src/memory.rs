//! Blocks that belong to a context, and the code that is loaded into one.

use std::ffi::{c_char, c_uint, c_void};
use std::sync::Arc;

use parking_lot::Mutex;
use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;
use rustc_hash::FxHashMap;

use crate::account::{Backing, Residence};
use crate::contexts::Context;
use crate::driver::{self, Handle, Result, check, status};
use crate::process::process;

hooks! {
    fn cuMemAlloc_v2 @ 3020 (address: *mut CUdeviceptr, bytes: usize) |forward| {
        status(|| allocate(address, bytes, Residence::Device, || check(forward()).map(|()| bytes)))
    }

    fn cuMemAllocManaged @ 6000 (address: *mut CUdeviceptr, bytes: usize, flags: c_uint) |forward| {
        status(|| allocate(address, bytes, Residence::Managed, || check(forward()).map(|()| bytes)))
    }

    fn cuMemAllocPitch_v2 @ 3020 (
        address: *mut CUdeviceptr, pitch: *mut usize, width: usize, height: usize,
        element_bytes: c_uint,
    ) |forward| {
        let padded = || check(forward()).map(|()| (*pitch).saturating_mul(height));
        status(|| allocate(address, width.saturating_mul(height), Residence::Device, padded))
    }

    fn cuMemFree_v2 @ 3020 (address: CUdeviceptr) |forward| {
        process().blocks.free(BlockKey::Address(address), forward)
    }

    fn cuMemFreeAsync @ 11020, cuMemFreeAsync_ptsz @ 11020 (
        address: CUdeviceptr, stream: CUstream,
    ) |forward| {
        process().blocks.free(BlockKey::Address(address), forward)
    }

    fn cuMemAlloc @ 2000 (address: *mut c_uint, bytes: c_uint) |forward| {
        unless_limited(forward)
    }

    fn cuMemAllocPitch @ 2000 (
        address: *mut c_uint, pitch: *mut c_uint, width: c_uint, height: c_uint,
        element_bytes: c_uint,
    ) |forward| {
        unless_limited(forward)
    }

    fn cuModuleLoad @ 2000 (module: *mut CUmodule, path: *const c_char) |forward| {
        load(module, forward)
    }

    fn cuModuleLoadData @ 2000, cuModuleLoadFatBinary @ 2000 (
        module: *mut CUmodule, image: *const c_void,
    ) |forward| {
        load(module, forward)
    }

    fn cuModuleLoadDataEx @ 2010 (
        module: *mut CUmodule, image: *const c_void,
        option_count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void,
    ) |forward| {
        load(module, forward)
    }

    fn cuCtxSetLimit @ 3010 (limit: CUlimit, value: usize) |forward| {
        status(|| {
            check(forward())?;
            Context::current()?.device.account.settle();
            Ok(())
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum BlockKey {
    Address(CUdeviceptr),
    Array(Handle),
}

struct Block {
    context: Arc<Context>,
    backing: Backing,
}

/// The blocks that have been charged for. Any other is the driver's business alone.
#[derive(Default)]
pub(crate) struct Blocks(Mutex<FxHashMap<BlockKey, Block>>);

impl Blocks {
    pub(crate) fn insert(&self, key: BlockKey, context: Arc<Context>, backing: Backing) {
        self.0.lock().insert(key, Block { context, backing });
    }

    pub(crate) fn free(&self, key: BlockKey, free: impl FnOnce() -> CUresult) -> CUresult {
        // It is taken out first, because another thread may be given its address at once.
        let Some(block) = self.0.lock().remove(&key) else { return free() };
        let _changing = block.backing.account().changing();
        let status = free();
        if status == CUDA_SUCCESS {
            drop(block);
        } else {
            self.0.lock().insert(key, block);
        }
        status
    }

    /// Gives back the blocks that the driver has freed with their contexts.
    pub(crate) fn forget(&self, is_destroyed: impl Fn(&Context) -> bool) {
        self.0.lock().retain(|_, block| !is_destroyed(&block.context));
    }
}

/// The 32-bit calls from before CUDA 3.2 are not accounted for, so they are no way round a quota.
pub(crate) fn unless_limited(allocate: impl FnOnce() -> CUresult) -> CUresult {
    let is_limited = Context::current().is_ok_and(|context| context.device.gate.limits_memory());
    if is_limited { CUDA_ERROR_NOT_SUPPORTED } else { allocate() }
}

unsafe fn allocate(
    address: *mut CUdeviceptr,
    at_least: usize,
    residence: Residence,
    call: impl FnOnce() -> Result<usize>,
) -> Result {
    let context = Context::current()?;
    // SAFETY: the address is read only once the driver has written it.
    unsafe {
        let call = || call().map(|bytes| bytes as u64);
        let undo = || _ = driver::cuMemFree_v2(*address);
        let backing = context.device.account.allocate(at_least as u64, residence, call, undo)?;
        process().blocks.insert(BlockKey::Address(*address), context, backing);
    }
    Ok(())
}

/// Only NVML can tell what a module takes.
unsafe fn load(module: *mut CUmodule, call: impl FnOnce() -> CUresult) -> CUresult {
    status(|| {
        check(call())?;
        let device = Context::current()?.device;
        if device.gate.limits_memory() && !device.account.settle() {
            // SAFETY: the driver has just written the module.
            unsafe { driver::cuModuleUnload(*module) };
            device.account.settle();
            return Err(CUDA_ERROR_OUT_OF_MEMORY);
        }
        Ok(())
    })
}
