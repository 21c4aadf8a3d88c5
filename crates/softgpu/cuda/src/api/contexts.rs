//! Contexts, primary and otherwise.

use crate::abi::{Error, Handle, Out, Result, UNSUPPORTED, c_void, require, select, sys};
use crate::api::devices::{card, residency};
use crate::api::streams::PRIORITIES;
use crate::context::with_stack;
use crate::driver::Call;
use crate::heap::Physical;

const INVALID_CONTEXT: Error = Error::CUDA_ERROR_INVALID_CONTEXT;

fn check_flags(flags: u32) -> Result {
    let scheduling = flags & sys::CUctx_flags::CU_CTX_SCHED_MASK as u32;
    require(flags <= sys::CUctx_flags::CU_CTX_FLAGS_MASK as u32 && scheduling.count_ones() <= 1)
}

impl Call {
    /// A primary context can be made current even between a reset and the next retain.
    fn check_known(&self, context: Handle) -> Result {
        let is_primary = self.devices.iter().any(|device| device.primary == context);
        (is_primary || self.contexts.contains_key(&context)).then_some(()).ok_or(INVALID_CONTEXT)
    }

    fn given_or_current(&mut self, context: Handle) -> Result<Handle> {
        if context == 0 { self.current() } else { self.context(context).map(|_| context) }
    }
}

pub(crate) fn cuCtxCreate_v2(call: &mut Call, out: Out<Handle>, flags: u32, device: i32) -> Result {
    check_flags(flags)?;
    out.set_with(|| {
        let context = call.new_handle();
        call.create_context(context, device, flags)?;
        with_stack(|stack| stack.push(context)).map(|()| context)
    })
}

pub(crate) fn cuCtxCreate_v3(
    call: &mut Call,
    out: Out<Handle>,
    _affinities: *const c_void,
    count: i32,
    flags: u32,
    device: i32,
) -> Result {
    if count == 0 { cuCtxCreate_v2(call, out, flags, device) } else { Err(UNSUPPORTED) }
}

pub(crate) fn cuCtxCreate_v4(
    call: &mut Call,
    out: Out<Handle>,
    params: Option<&sys::CUctxCreateParams>,
    flags: u32,
    device: i32,
) -> Result {
    if params.is_some_and(|params| params.numExecAffinityParams != 0 || !params.cigParams.is_null())
    {
        return Err(UNSUPPORTED);
    }
    cuCtxCreate_v2(call, out, flags, device)
}

pub(crate) fn cuCtxDestroy_v2(call: &mut Call, context: Handle) -> Result {
    require(context != 0)?;
    let ordinal = call.context(context)?.ordinal;
    if call.device(ordinal)?.primary == context {
        return Err(INVALID_CONTEXT);
    }
    call.destroy_context(context);
    with_stack(|stack| _ = stack.pop_if(|top| *top == context))
}

pub(crate) fn cuDevicePrimaryCtxRetain(call: &mut Call, out: Out<Handle>, ordinal: i32) -> Result {
    out.set_with(|| {
        let device = call.device(ordinal)?;
        let (primary, flags) = (device.primary, device.primary_flags);
        if !call.contexts.contains_key(&primary) {
            call.create_context(primary, ordinal, flags)?;
        }
        call.device(ordinal)?.primary_retains += 1;
        Ok(primary)
    })
}

pub(crate) fn cuDevicePrimaryCtxRelease_v2(call: &mut Call, ordinal: i32) -> Result {
    let device = call.device(ordinal)?;
    device.primary_retains = device.primary_retains.checked_sub(1).ok_or(INVALID_CONTEXT)?;
    if device.primary_retains == 0 { cuDevicePrimaryCtxReset_v2(call, ordinal) } else { Ok(()) }
}

pub(crate) fn cuDevicePrimaryCtxRelease(call: &mut Call, ordinal: i32) -> Result {
    cuDevicePrimaryCtxRelease_v2(call, ordinal)
}

/// Those who have retained the context still have to release it.
pub(crate) fn cuDevicePrimaryCtxReset_v2(call: &mut Call, ordinal: i32) -> Result {
    let primary = call.device(ordinal)?.primary;
    call.destroy_context(primary);
    Ok(())
}

pub(crate) fn cuDevicePrimaryCtxReset(call: &mut Call, ordinal: i32) -> Result {
    cuDevicePrimaryCtxReset_v2(call, ordinal)
}

pub(crate) fn cuDevicePrimaryCtxSetFlags_v2(call: &mut Call, ordinal: i32, flags: u32) -> Result {
    check_flags(flags)?;
    let device = call.device(ordinal)?;
    device.primary_flags = flags;
    let primary = device.primary;
    call.contexts.entry(primary).and_modify(|context| context.flags = flags);
    Ok(())
}

pub(crate) fn cuDevicePrimaryCtxGetState(
    call: &mut Call,
    ordinal: i32,
    flags: Out<u32>,
    active: Out<i32>,
) -> Result {
    let device = call.device(ordinal)?;
    let primary = device.primary;
    flags.set(device.primary_flags).and(active.set(call.contexts.contains_key(&primary).into()))
}

pub(crate) fn cuCtxGetCurrent(_: &mut Call, out: Out<Handle>) -> Result {
    out.set(with_stack(|stack| stack.last().copied().unwrap_or(0))?)
}

pub(crate) fn cuCtxSetCurrent(call: &mut Call, context: Handle) -> Result {
    let new = (context != 0).then(|| call.check_known(context).map(|()| context)).transpose()?;
    with_stack(|stack| {
        stack.pop();
        stack.extend(new);
    })
}

pub(crate) fn cuCtxPushCurrent_v2(call: &mut Call, context: Handle) -> Result {
    call.check_known(context)?;
    with_stack(|stack| stack.push(context))
}

pub(crate) fn cuCtxPopCurrent_v2(_: &mut Call, out: Out<Handle>) -> Result {
    out.set_if_wanted(with_stack(Vec::pop)?.ok_or(INVALID_CONTEXT)?);
    Ok(())
}

pub(crate) fn cuCtxGetDevice(call: &mut Call, out: Out<i32>) -> Result {
    cuCtxGetDevice_v2(call, out, 0)
}

pub(crate) fn cuCtxGetDevice_v2(call: &mut Call, out: Out<i32>, context: Handle) -> Result {
    let context = call.given_or_current(context)?;
    out.set(call.context(context)?.ordinal)
}

pub(crate) fn cuCtxGetFlags(call: &mut Call, out: Out<u32>) -> Result {
    out.set(call.current_context()?.flags)
}

pub(crate) fn cuCtxGetId(call: &mut Call, context: Handle, out: Out<u64>) -> Result {
    let context = call.given_or_current(context)?;
    out.set(call.context(context)?.serial)
}

/// That of `cuCtxCreate_v2`, as with a real driver.
pub(crate) fn cuCtxGetApiVersion(call: &mut Call, context: Handle, out: Out<u32>) -> Result {
    call.given_or_current(context)?;
    out.set(3020)
}

pub(crate) fn cuCtxSynchronize(call: &mut Call) -> Result {
    cuCtxSynchronize_v2(call, 0)
}

pub(crate) fn cuCtxSynchronize_v2(call: &mut Call, context: Handle) -> Result {
    let context = call.given_or_current(context)?;
    let mut streams = call.contexts[&context].streams.iter();
    let capture = streams.find_map(|stream| call.streams[stream].capture.as_ref());
    if let Some(graph) = capture.map(|position| position.graph) {
        return Err(call.break_capture(graph, Error::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    }
    call.drain_context(context)?;
    call.trim_pools();
    call.check_context(context)
}

pub(crate) fn cuCtxGetStreamPriorityRange(
    call: &mut Call,
    least: Out<i32>,
    greatest: Out<i32>,
) -> Result {
    call.current()?;
    least.set_if_wanted(*PRIORITIES.end());
    greatest.set_if_wanted(*PRIORITIES.start());
    Ok(())
}

/// A limit's default, and how many times over the device must hold it.
fn describe_limit(limit: u32) -> Result<(u64, u32)> {
    select!(limit, CUlimit {
        CU_LIMIT_STACK_SIZE => Ok((1 << 10, residency().0 * card().multiprocessors)),
        CU_LIMIT_PRINTF_FIFO_SIZE => Ok((1 << 20, 1)),
        CU_LIMIT_MALLOC_HEAP_SIZE => Ok((8 << 20, 1)),
        _ => Err(Error::CUDA_ERROR_UNSUPPORTED_LIMIT),
    })
}

pub(crate) fn cuCtxGetLimit(call: &mut Call, out: Out<u64>, limit: u32) -> Result {
    let (default, _) = describe_limit(limit)?;
    out.set(call.current_context()?.limits.get(&limit).map_or(default, |&(value, _)| value))
}

pub(crate) fn cuCtxSetLimit(call: &mut Call, limit: u32, value: u64) -> Result {
    let ((default, copies), context) = (describe_limit(limit)?, call.current_context()?);
    let extra = value.saturating_sub(default).saturating_mul(copies.into());
    let memory =
        (extra > 0).then(|| Physical::allocate(Some(context.device), extra)).transpose()?;
    context.limits.insert(limit, (value, memory));
    Ok(())
}

pub(crate) fn cuCtxEnablePeerAccess(call: &mut Call, peer: Handle, flags: u32) -> Result {
    require(flags == 0)?;
    let theirs = call.context(peer)?.device;
    let context = call.current_context()?;
    if context.device == theirs {
        return Err(Error::CUDA_ERROR_INVALID_DEVICE);
    }
    if context.peers.contains(&peer) {
        return Err(Error::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    }
    context.peers.push(peer);
    Ok(())
}

pub(crate) fn cuCtxDisablePeerAccess(call: &mut Call, peer: Handle) -> Result {
    let removed = call.current_context()?.peers.extract_if(.., |known| *known == peer).next();
    removed.map(drop).ok_or(Error::CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
}
