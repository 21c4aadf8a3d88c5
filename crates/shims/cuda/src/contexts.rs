//! Contexts. Making one binds to its device, and destroying one frees most of what was made in it.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use parking_lot::Mutex;
use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;

use crate::devices::Device;
use crate::driver::{self, Entered, Handle, Result, check, current_context, output, status};
use crate::process::process;

hooks! {
    fn cuCtxCreate @ 2000, cuCtxCreate_v2 @ 3020 (
        context: *mut CUcontext, flags: c_uint, device: CUdevice,
    ) |forward| {
        status(|| create(context, device, forward))
    }

    fn cuCtxCreate_v3 @ 11040 (
        context: *mut CUcontext, affinities: *mut CUexecAffinityParam, count: c_int, flags: c_uint,
        device: CUdevice,
    ) |forward| {
        status(|| create(context, device, forward))
    }

    fn cuCtxCreate_v4 @ 12050 (
        context: *mut CUcontext, parameters: *mut CUctxCreateParams, flags: c_uint,
        device: CUdevice,
    ) |forward| {
        status(|| create(context, device, forward))
    }

    fn cuDevicePrimaryCtxRetain @ 7000 (context: *mut CUcontext, ordinal: CUdevice) |forward| {
        status(|| {
            let device = process().devices.bind(ordinal)?;
            let was_active = is_primary_active(ordinal);
            check(forward())?;
            if was_active || device.account.admit_context(Handle::of(*context)) {
                return Ok(());
            }
            destroy_primary(ordinal, || driver::cuDevicePrimaryCtxRelease_v2(ordinal), false);
            Err(CUDA_ERROR_OUT_OF_MEMORY)
        })
    }

    fn cuDevicePrimaryCtxRelease @ 7000, cuDevicePrimaryCtxRelease_v2 @ 11000 (
        device: CUdevice,
    ) |forward| {
        destroy_primary(device, forward, false)
    }

    fn cuDevicePrimaryCtxReset @ 7000, cuDevicePrimaryCtxReset_v2 @ 11000 (
        device: CUdevice,
    ) |forward| {
        destroy_primary(device, forward, true)
    }

    fn cuCtxDestroy @ 2000, cuCtxDestroy_v2 @ 4000, cuCtxDetach @ 2000 (
        context: CUcontext,
    ) |forward| {
        destroy_one(Handle::of(context), forward)
    }

    fn cuGreenCtxDestroy @ 12040 (green: CUgreenCtx) |forward| {
        let context = output(|context| driver::cuCtxFromGreenCtx(context, green));
        destroy_one(Handle::of(context.unwrap_or_default()), forward)
    }

    fn cuCtxSynchronize @ 2000 () |forward| {
        after_waiting(forward())
    }

    fn cuCtxSynchronize_v2 @ 13000 (context: CUcontext) |forward| {
        after_waiting(forward())
    }
}

pub(crate) struct Context {
    pub(crate) handle: Handle,
    pub(crate) device: &'static Device,
    /// It came from `cuCtxCreate`. Any other is the primary context, or is carved out of that.
    is_own: bool,
    /// Our events that mark nothing at present. The driver destroys them with the context.
    pub(crate) spare_events: Mutex<Vec<Handle>>,
}

impl Context {
    pub(crate) fn current() -> Result<Arc<Self>> {
        // SAFETY: the context is current, or null.
        unsafe { Self::find(current_context()) }
    }

    /// A context is met wherever it is first used, since not every way to make one can be hooked.
    pub(crate) unsafe fn find(handle: Handle) -> Result<Arc<Self>> {
        if let Some(context) = process().contexts.read().get(&handle) {
            return Ok(Arc::clone(context));
        }
        // SAFETY: the caller's contract, and the output outlives the call.
        let ordinal = unsafe {
            let _entered = Entered::new(handle)?;
            output(|device| driver::cuCtxGetDevice(device))?
        };
        Ok(Self::register(handle, process().devices.bind(ordinal)?, false))
    }

    fn register(handle: Handle, device: &'static Device, is_own: bool) -> Arc<Self> {
        let make = || Arc::new(Self { handle, device, is_own, spare_events: Mutex::default() });
        Arc::clone(process().contexts.write().entry(handle).or_insert_with(make))
    }
}

/// A wait that has returned is the earliest news of the work's end.
pub(crate) fn after_waiting(status: CUresult) -> CUresult {
    if status == CUDA_SUCCESS {
        process().devices.bound().for_each(|device| device.turnstile.sweep());
    }
    status
}

unsafe fn create(
    context: *mut CUcontext,
    ordinal: CUdevice,
    make: impl FnOnce() -> CUresult,
) -> Result {
    let device = process().devices.bind(ordinal)?;
    check(make())?;
    // SAFETY: the driver has just written the context.
    unsafe {
        let handle = Handle::of(*context);
        Context::register(handle, device, true);
        if device.account.admit_context(handle) {
            return Ok(());
        }
        destroy_one(handle, || driver::cuCtxDestroy_v2(handle.raw()));
    }
    Err(CUDA_ERROR_OUT_OF_MEMORY)
}

fn is_primary_active(ordinal: CUdevice) -> bool {
    let mut flags = 0;
    // SAFETY: the outputs outlive the call.
    output(|active| unsafe { driver::cuDevicePrimaryCtxGetState(ordinal, &raw mut flags, active) })
        .is_ok_and(|active| active != 0)
}

fn destroy_one(handle: Handle, call: impl FnOnce() -> CUresult) -> CUresult {
    let device = process().contexts.read().get(&handle).map(|context| context.device);
    destroy(device, call, || true, |context| context.handle == handle)
}

/// The driver counts the retains, so it is asked whether a release was the last.
fn destroy_primary(ordinal: CUdevice, call: impl FnOnce() -> CUresult, is_reset: bool) -> CUresult {
    let device = process().devices.bound().find(|device| device.ordinal == ordinal);
    let is_primary = |context: &Context| context.device.ordinal == ordinal && !context.is_own;
    destroy(device, call, || is_reset || !is_primary_active(ordinal), is_primary)
}

/// Makes a call that may destroy contexts, and forgets the `affected` ones if it has.
fn destroy(
    device: Option<&Device>,
    call: impl FnOnce() -> CUresult,
    took_effect: impl FnOnce() -> bool,
    affected: impl Fn(&Context) -> bool,
) -> CUresult {
    let Some(device) = device else { return call() };
    let destroyed = Cell::new(false);
    let call_and_forget = || {
        let status = call();
        destroyed.set(status == CUDA_SUCCESS && took_effect());
        if destroyed.get() {
            let process = process();
            process.contexts.write().retain(|_, context| !affected(context));
            process.streams.write().retain(|_, stream| !affected(&stream.context));
            process.blocks.forget(&affected);
        }
        status
    };
    let status = device
        .turnstile
        .destroying(call_and_forget, |stream| destroyed.get() && affected(&stream.context));
    if destroyed.get() {
        device.account.settle();
    }
    status
}
