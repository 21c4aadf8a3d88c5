//! Stream capture, and the calls that break one.

use std::cell::Cell;
use std::thread::{self, ThreadId};

use crate::abi::{Error, Handle, Result, sys};
use crate::driver::Driver;
use crate::stream::{NON_BLOCKING, Operation, Record};

pub(crate) use sys::CUstreamCaptureMode as Mode;

thread_local! {
    pub(crate) static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

pub(crate) struct Capture {
    pub(crate) origin: Handle,
    pub(crate) thread: ThreadId,
    pub(crate) mode: Mode,
    pub(crate) invalidated: bool,
}

/// A point in a capture.
#[derive(Clone)]
pub(crate) struct Position {
    pub(crate) graph: Handle,
    /// The nodes that the next one will depend on.
    pub(crate) after: Vec<Handle>,
}

impl Driver {
    /// Invalidates a capture, and returns `error` for the call that did.
    pub(crate) fn break_capture(&mut self, graph: Handle, error: Error) -> Error {
        if let Some(capture) = self.captures.get_mut(&graph) {
            capture.invalidated = true;
        }
        error
    }

    /// The capture that a use of this stream would become entangled in, if it is the legacy stream.
    pub(crate) fn implicit_capture(&self, stream: Handle) -> Option<Handle> {
        if self.captures.is_empty() {
            return None;
        }
        let context = &self.contexts[&self.streams.get(&stream)?.context];
        let others = context.streams.iter().filter(|_| context.legacy_stream == stream);
        let mut blocking = others.map(|s| &self.streams[s]).filter(|s| s.flags != NON_BLOCKING);
        blocking.find_map(|stream| Some(stream.capture.as_ref()?.graph))
    }

    /// For a stream that is about to be used.
    pub(crate) fn is_capturing(&mut self, stream: Handle) -> Result<bool> {
        if let Some(graph) = self.implicit_capture(stream) {
            return Err(self.break_capture(graph, Error::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
        }
        Ok(self.stream(stream)?.capture.is_some())
    }

    /// For a use of a stream that no graph can hold.
    pub(crate) fn forbid_capture_of(&mut self, stream: Handle) -> Result {
        self.is_capturing(stream)?;
        match self.stream(stream)?.capture {
            Some(Position { graph, .. }) => {
                Err(self.break_capture(graph, Error::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED))
            }
            None => Ok(()),
        }
    }

    /// For a call that CUDA counts as unsafe during a capture, as the modes allow.
    pub(crate) fn forbid_captures(&mut self) -> Result {
        let mode = THREAD_MODE.get();
        let mut result = Ok(());
        for capture in self.captures.values_mut() {
            let modes = [mode, capture.mode];
            let forbidden = if capture.thread == thread::current().id() {
                !modes.contains(&Mode::CU_STREAM_CAPTURE_MODE_RELAXED)
            } else {
                modes == [Mode::CU_STREAM_CAPTURE_MODE_GLOBAL; 2]
            };
            if forbidden {
                capture.invalidated = true;
                result = Err(Error::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        result
    }

    /// Where a capturing stream stands, if the capture is still good.
    fn position(&mut self, stream: Handle) -> Result<&mut Position> {
        let position = self.streams.get_mut(&stream).and_then(|stream| stream.capture.as_mut());
        let is_good = |graph| self.captures.get(&graph).is_some_and(|capture| !capture.invalidated);
        position.filter(|p| is_good(p.graph)).ok_or(Error::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    }

    pub(crate) fn capture(&mut self, stream: Handle, operation: Operation) -> Result {
        let Position { graph, after } = self.position(stream)?.clone();
        let node = self.add_node(graph, &after, operation)?;
        self.position(stream)?.after = vec![node];
        Ok(())
    }

    pub(crate) fn capture_record(&mut self, stream: Handle, event: Handle) -> Result {
        self.event(event)?.record = Some(Record::Captured(self.position(stream)?.clone()));
        Ok(())
    }

    /// Waiting for a captured event draws a stream into that capture.
    pub(crate) fn capture_wait(&mut self, stream: Handle, event: Position) -> Result {
        let context = self.stream(stream)?.context;
        if !self.captures.contains_key(&event.graph) {
            return Err(Error::CUDA_ERROR_CAPTURED_EVENT);
        }
        if self.context(context)?.legacy_stream == stream {
            return Err(self.break_capture(event.graph, Error::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
        }
        let joined = Position { graph: event.graph, after: Vec::new() };
        let own = self.stream(stream)?.capture.get_or_insert(joined).graph;
        if own != event.graph {
            let merge = self.break_capture(own, Error::CUDA_ERROR_STREAM_CAPTURE_MERGE);
            return Err(self.break_capture(event.graph, merge));
        }
        let after = &mut self.position(stream)?.after;
        after.extend(event.after);
        after.sort_unstable();
        after.dedup();
        Ok(())
    }

    /// Takes every stream out of the capture that `origin` began. Returns its graph.
    pub(crate) fn end_capture(&mut self, origin: Handle) -> Result<Handle> {
        let position = self.stream(origin)?.capture.clone();
        let Position { graph, after } = position.ok_or(Error::CUDA_ERROR_ILLEGAL_STATE)?;
        let capture = self.captures.get(&graph).ok_or(Error::CUDA_ERROR_ILLEGAL_STATE)?;
        if capture.origin != origin {
            return Err(self.break_capture(graph, Error::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED));
        }
        let is_relaxed = capture.mode == Mode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let result = if !is_relaxed && capture.thread != thread::current().id() {
            Err(Error::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
        } else if capture.invalidated {
            Err(Error::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        } else if !self.graph(graph)?.all_lead_to(&after) {
            Err(Error::CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        } else {
            Ok(graph)
        };
        self.captures.remove(&graph);
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|position| position.graph == graph);
        }
        result.inspect_err(|_| drop(self.graphs.remove(&graph)))
    }
}
