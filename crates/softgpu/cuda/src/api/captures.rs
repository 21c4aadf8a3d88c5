//! Beginning, ending and asking about stream capture.

use std::{ptr, thread};

use crate::Anytime;
use crate::abi::sys::CUstreamCaptureStatus as Status;
use crate::abi::{Error, Handle, INVALID_VALUE, Out, Result, c_void, select};
use crate::capture::{Capture, Mode, Position, THREAD_MODE};
use crate::driver::Call;
use crate::graph::Graph;

fn mode_of(number: u32) -> Result<Mode> {
    select!(number, CUstreamCaptureMode {
        CU_STREAM_CAPTURE_MODE_GLOBAL => Ok(Mode::CU_STREAM_CAPTURE_MODE_GLOBAL),
        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL => Ok(Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
        CU_STREAM_CAPTURE_MODE_RELAXED => Ok(Mode::CU_STREAM_CAPTURE_MODE_RELAXED),
        _ => Err(INVALID_VALUE),
    })
}

impl Call {
    /// Asking breaks nothing. The position is given only while the capture is good.
    fn capture_status(&mut self, stream: Handle) -> Result<(Status, Option<&Position>)> {
        let stream = self.resolve(stream)?;
        if self.implicit_capture(stream).is_some() {
            return Err(Error::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        }
        let is_good = |graph| self.captures.get(&graph).is_some_and(|capture| !capture.invalidated);
        Ok(match &self.streams[&stream].capture {
            None => (Status::CU_STREAM_CAPTURE_STATUS_NONE, None),
            Some(at) if is_good(at.graph) => (Status::CU_STREAM_CAPTURE_STATUS_ACTIVE, Some(at)),
            Some(_) => (Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED, None),
        })
    }
}

pub(crate) fn cuThreadExchangeStreamCaptureMode(_: &mut Anytime, mode: Option<&mut u32>) -> Result {
    let mode = mode.ok_or(INVALID_VALUE)?;
    *mode = THREAD_MODE.replace(mode_of(*mode)?) as u32;
    Ok(())
}

pub(crate) fn cuStreamBeginCapture_v2(call: &mut Call, stream: Handle, mode: u32) -> Result {
    let (origin, mode) = (call.resolve(stream)?, mode_of(mode)?);
    let context = call.stream(origin)?.context;
    if call.context(context)?.legacy_stream == origin {
        return Err(Error::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    if call.is_capturing(origin)? {
        return Err(Error::CUDA_ERROR_ILLEGAL_STATE);
    }
    let (graph, thread) = (call.add_graph(Graph::default()), thread::current().id());
    call.captures.insert(graph, Capture { origin, thread, mode, invalidated: false });
    call.stream(origin)?.capture = Some(Position { graph, after: Vec::new() });
    Ok(())
}

pub(crate) fn cuStreamEndCapture(call: &mut Call, stream: Handle, out: Out<Handle>) -> Result {
    let stream = call.resolve(stream)?;
    let graph = call.end_capture(stream);
    out.set_if_wanted(graph.unwrap_or(0));
    graph.map(drop)
}

pub(crate) fn cuStreamIsCapturing(call: &mut Call, stream: Handle, out: Out<u32>) -> Result {
    out.set(call.capture_status(stream)?.0 as u32)
}

pub(crate) fn cuStreamGetCaptureInfo(
    call: &mut Call,
    stream: Handle,
    out: Out<u32>,
    id: Out<u64>,
) -> Result {
    let (status, position) = call.capture_status(stream)?;
    id.set_if_wanted(position.map_or(0, |position| position.graph));
    out.set(status as u32)
}

pub(crate) fn cuStreamGetCaptureInfo_v2(
    call: &mut Call,
    stream: Handle,
    out: Out<u32>,
    id: Out<u64>,
    graph: Out<Handle>,
    after: Out<*const Handle>,
    count: Out<usize>,
) -> Result {
    let (_, position) = call.capture_status(stream)?;
    graph.set_if_wanted(position.map_or(0, |position| position.graph));
    after.set_if_wanted(position.map_or(ptr::null(), |position| position.after.as_ptr()));
    count.set_if_wanted(position.map_or(0, |position| position.after.len()));
    cuStreamGetCaptureInfo(call, stream, out, id)
}

/// Every edge is an ordinary one, so there is no data about edges.
pub(crate) fn cuStreamGetCaptureInfo_v3(
    call: &mut Call,
    stream: Handle,
    out: Out<u32>,
    id: Out<u64>,
    graph: Out<Handle>,
    after: Out<*const Handle>,
    edges: Out<*const c_void>,
    count: Out<usize>,
) -> Result {
    edges.set_if_wanted(ptr::null());
    cuStreamGetCaptureInfo_v2(call, stream, out, id, graph, after, count)
}
