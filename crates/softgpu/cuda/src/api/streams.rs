//! Streams, and host functions in them.

use std::ops::RangeInclusive;
use std::ptr;
use std::sync::Arc;

use crate::abi::{
    Error, Handle, HostFunction, INVALID_HANDLE, INVALID_VALUE, Out, Result, StreamCallback,
    c_void, require, status,
};
use crate::channel::Marker;
use crate::driver::Call;
use crate::stream::{NON_BLOCKING, Operation, Stream};

/// From the most urgent to the least.
pub(crate) const PRIORITIES: RangeInclusive<i32> = -5..=0;

impl Call {
    fn resolved(&mut self, stream: Handle) -> Result<&mut Stream> {
        let stream = self.resolve(stream)?;
        self.stream(stream)
    }

    /// The point that a stream must reach to count as idle.
    fn end_of(&mut self, stream: Handle) -> Result<Marker> {
        let stream = self.resolve(stream)?;
        self.forbid_capture_of(stream)?;
        self.forbid_captures()?;
        let context = self.stream(stream)?.context;
        if self.context(context)?.legacy_stream == stream {
            return self.order(stream);
        }
        Ok(self.stream(stream)?.channel.tail())
    }
}

pub(crate) fn cuStreamCreate(call: &mut Call, out: Out<Handle>, flags: u32) -> Result {
    cuStreamCreateWithPriority(call, out, flags, 0)
}

pub(crate) fn cuStreamCreateWithPriority(
    call: &mut Call,
    out: Out<Handle>,
    flags: u32,
    priority: i32,
) -> Result {
    let context = call.current()?;
    require(flags <= NON_BLOCKING)?;
    let priority = priority.clamp(*PRIORITIES.start(), *PRIORITIES.end());
    out.set_with(|| call.create_stream(context, flags, priority))
}

/// Its work still runs.
pub(crate) fn cuStreamDestroy_v2(call: &mut Call, stream: Handle) -> Result {
    if call.streams.get(&stream).ok_or(INVALID_HANDLE)?.capture.is_some()
        && call.captures.values().any(|capture| capture.origin == stream)
        && let Ok(graph) = call.end_capture(stream)
    {
        call.graphs.remove(&graph);
    }
    let stream = call.stream(stream)?;
    (stream.destroyed, stream.capture) = (true, None);
    Ok(())
}

pub(crate) fn cuStreamQuery(call: &mut Call, stream: Handle) -> Result {
    call.end_of(stream)?.poll()?.then_some(()).ok_or(Error::CUDA_ERROR_NOT_READY)
}

pub(crate) fn cuStreamSynchronize(call: &mut Call, stream: Handle) -> Result {
    let end = call.end_of(stream)?;
    call.wait(&[end])?;
    call.trim_pools();
    Ok(())
}

pub(crate) fn cuStreamGetCtx(call: &mut Call, stream: Handle, out: Out<Handle>) -> Result {
    out.set(call.resolved(stream)?.context)
}

pub(crate) fn cuStreamGetCtx_v2(
    call: &mut Call,
    stream: Handle,
    out: Out<Handle>,
    green: Out<Handle>,
) -> Result {
    out.set_if_wanted(call.resolved(stream)?.context);
    green.set_if_wanted(0);
    Ok(())
}

pub(crate) fn cuStreamGetGreenCtx(call: &mut Call, stream: Handle, green: Out<Handle>) -> Result {
    call.resolve(stream)?;
    green.set(0)
}

pub(crate) fn cuStreamGetDevice(call: &mut Call, stream: Handle, out: Out<i32>) -> Result {
    let context = call.resolved(stream)?.context;
    out.set(call.context(context)?.ordinal)
}

pub(crate) fn cuStreamGetFlags(call: &mut Call, stream: Handle, out: Out<u32>) -> Result {
    out.set(call.resolved(stream)?.flags)
}

pub(crate) fn cuStreamGetPriority(call: &mut Call, stream: Handle, out: Out<i32>) -> Result {
    out.set(call.resolved(stream)?.priority)
}

pub(crate) fn cuStreamGetId(call: &mut Call, stream: Handle, out: Out<u64>) -> Result {
    out.set(call.resolve(stream)?)
}

/// Unlike a callback, a host function does not run after a failure.
pub(crate) fn host_operation(function: HostFunction, data: *mut c_void) -> Result<Operation> {
    let (function, data) = (function.ok_or(INVALID_VALUE)?, data.expose_provenance());
    Ok(Operation::Host(Arc::new(move |reached| {
        if reached.is_ok() {
            // SAFETY: the program asked for this call, on a thread of the driver's.
            unsafe { function(ptr::with_exposed_provenance_mut(data)) }
        }
    })))
}

pub(crate) fn cuLaunchHostFunc(
    call: &mut Call,
    stream: Handle,
    function: HostFunction,
    data: *mut c_void,
) -> Result {
    let stream = call.resolve(stream)?;
    call.enqueue(stream, host_operation(function, data)?)
}

pub(crate) fn cuStreamAddCallback(
    call: &mut Call,
    given: Handle,
    callback: StreamCallback,
    data: *mut c_void,
    flags: u32,
) -> Result {
    let stream = call.resolve(given)?;
    let (callback, data) = (callback.ok_or(INVALID_VALUE)?, data.expose_provenance());
    require(flags == 0)?;
    call.forbid_capture_of(stream)?;
    // SAFETY: the program asked for this call, on a thread of the driver's.
    let run = move |reached| unsafe {
        callback(given, status(reached), ptr::with_exposed_provenance_mut(data));
    };
    call.enqueue(stream, Operation::Host(Arc::new(run)))
}
