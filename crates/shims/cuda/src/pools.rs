//! Stream-ordered allocation. A pool is charged all that it keeps, whether or not that is in use.

use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;

use crate::devices::Device;
use crate::driver::{self, Handle, Result, check, output, status};
use crate::process::process;
use crate::streams::Target;

hooks! {
    fn cuMemAllocAsync @ 11020, cuMemAllocAsync_ptsz @ 11020 (
        address: *mut CUdeviceptr, bytes: usize, stream: CUstream,
    ) |forward| {
        let target = Target::new(stream, PER_THREAD);
        let Ok(stream) = target.find() else { return forward() };
        let device = stream.context.device;
        status(|| {
            let pool = output(|pool| driver::cuDeviceGetMemPool(pool, device.ordinal))?;
            allocate(device, Handle::of(pool), address, bytes, target, forward)
        })
    }

    fn cuMemAllocFromPoolAsync @ 11020, cuMemAllocFromPoolAsync_ptsz @ 11020 (
        address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream,
    ) |forward| {
        let Some(ordinal) = device_of(Handle::of(pool)) else { return forward() };
        let target = Target::new(stream, PER_THREAD);
        status(|| {
            let device = process().devices.bind(ordinal)?;
            allocate(device, Handle::of(pool), address, bytes, target, forward)
        })
    }

    fn cuMemPoolCreate @ 11020 (
        pool: *mut CUmemoryPool, properties: *const CUmemPoolProps,
    ) |forward| {
        status(|| {
            check(forward())?;
            process().pools.lock().insert(Handle::of(*pool), (*properties).location.device());
            Ok(())
        })
    }

    fn cuMemPoolDestroy @ 11020 (pool: CUmemoryPool) |forward| {
        let (process, pool) = (process(), Handle::of(pool));
        // It is taken out first, because another thread may be given its handle at once.
        let Some(ordinal) = process.pools.lock().remove(&pool) else { return forward() };
        let device = process.devices.bound().find(|device| Some(device.ordinal) == ordinal);
        let status = match device {
            Some(device) => status(|| device.account.destroy_pool(pool, forward)),
            None => forward(),
        };
        if status != CUDA_SUCCESS {
            process.pools.lock().insert(pool, ordinal);
        }
        status
    }
}

/// A pool that was not made here is a device's default one, or else holds no memory of ours.
fn device_of(pool: Handle) -> Option<CUdevice> {
    if let Some(&known) = process().pools.lock().get(&pool) {
        return known;
    }
    // SAFETY: the outputs outlive the calls.
    let ordinal = unsafe {
        let default = |ordinal| output(|pool| driver::cuDeviceGetDefaultMemPool(pool, ordinal));
        let count = output(|count| driver::cuDeviceGetCount(count)).ok()?;
        (0..count).find(|&ordinal| default(ordinal) == Ok(pool.raw()))?
    };
    process().pools.lock().insert(pool, Some(ordinal));
    Some(ordinal)
}

unsafe fn allocate(
    device: &Device,
    pool: Handle,
    address: *mut CUdeviceptr,
    bytes: usize,
    target: Target,
    call: impl FnOnce() -> CUresult,
) -> Result {
    if target.is_capturing()? {
        // It becomes a node, and takes memory only when its graph does.
        return check(call());
    }
    // SAFETY: the caller's contract, and the address is read only once the driver has written it.
    unsafe {
        // A pool cannot give up a block until its stream has reached the free.
        let undo = || {
            driver::cuMemFreeAsync(*address, target.raw());
            driver::cuStreamSynchronize(target.raw());
        };
        device.account.allocate_in_pool(pool, bytes as u64, call, undo)
    }
}
