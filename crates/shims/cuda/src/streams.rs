//! Streams as the turnstile sees them, and capture.
//!
//! Work in a capturing stream does not run, so it is neither held nor followed. Polling such a
//! stream would break its capture, and any stream can be drawn into one. So every stream is marked
//! before a capture begins, and until it ends only marks are polled.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use runlist_gate::{DriverStream, Shape};
use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;

use crate::contexts::{Context, after_waiting};
use crate::driver::{self, Entered, Handle, Result, check, current_context, output, status};
use crate::process::process;

thread_local! {
    /// Where this thread last submitted compute work.
    static LAST_USED: RefCell<Option<Stream>> = const { RefCell::new(None) };
}

hooks! {
    fn cuStreamDestroy @ 2000, cuStreamDestroy_v2 @ 4000 (stream: CUstream) |forward| {
        // Its work goes on, so it is marked while it can be.
        let known = process().streams.write().remove(&StreamKey::Created(Handle::of(stream)));
        if let Some(known) = known {
            known.context.device.turnstile.close(|stream| *stream == known);
        }
        forward()
    }

    fn cuStreamSynchronize @ 2000, cuStreamSynchronize_ptsz @ 7000 (stream: CUstream) |forward| {
        after_waiting(forward())
    }

    fn cuEventSynchronize @ 2000 (event: CUevent) |forward| {
        after_waiting(forward())
    }

    fn cuStreamBeginCapture @ 10000, cuStreamBeginCapture_ptsz @ 10000 (
        stream: CUstream,
    ) |forward| {
        begin_capture(forward)
    }

    fn cuStreamBeginCapture_v2 @ 10010, cuStreamBeginCapture_v2_ptsz @ 10010 (
        stream: CUstream, mode: CUstreamCaptureMode,
    ) |forward| {
        begin_capture(forward)
    }

    fn cuStreamBeginCaptureToGraph @ 12030, cuStreamBeginCaptureToGraph_ptsz @ 12030 (
        stream: CUstream, graph: CUgraph, after: *const CUgraphNode, edges: *const CUgraphEdgeData,
        count: usize, mode: CUstreamCaptureMode,
    ) |forward| {
        begin_capture(forward)
    }

    fn cuStreamBeginRecaptureToGraph @ 13030, cuStreamBeginRecaptureToGraph_ptsz @ 13030 (
        stream: CUstream, mode: CUstreamCaptureMode, graph: CUgraph,
        callback: CUgraphRecaptureCallback, user_data: *mut c_void,
    ) |forward| {
        begin_capture(forward)
    }

    fn cuStreamBeginCaptureToCig @ 13010, cuStreamBeginCaptureToCig_ptsz @ 13010 (
        stream: CUstream, parameters: *mut CUstreamCigCaptureParams,
    ) |forward| {
        begin_capture(forward)
    }

    fn cuStreamEndCapture @ 10000, cuStreamEndCapture_ptsz @ 10000 (
        stream: CUstream, graph: *mut CUgraph,
    ) |forward| {
        end_capture(Target::new(stream, PER_THREAD), forward)
    }

    fn cuStreamEndCaptureToCig @ 13010, cuStreamEndCaptureToCig_ptsz @ 13010 (
        stream: CUstream,
    ) |forward| {
        end_capture(Target::new(stream, PER_THREAD), forward)
    }
}

/// A stream as a call names it, with the null stream spelled out.
#[derive(Clone, Copy)]
pub(crate) struct Target(Handle);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum StreamKey {
    Created(Handle),
    Legacy { context: Handle },
    PerThread { context: Handle, thread: libc::pthread_t },
}

impl Target {
    /// The stream must stay as valid as the program's call needs it to be.
    #[inline]
    pub(crate) unsafe fn new(stream: CUstream, per_thread: bool) -> Self {
        let default = if per_thread { CU_STREAM_PER_THREAD } else { CU_STREAM_LEGACY };
        Self(if stream.is_null() { Handle(default) } else { Handle::of(stream) })
    }

    pub(crate) fn raw(self) -> CUstream {
        self.0.raw()
    }

    /// Submits compute work when the gate allows it.
    #[inline]
    pub(crate) fn compute(
        self,
        shape: impl FnOnce() -> Shape,
        submit: impl Fn() -> CUresult,
    ) -> CUresult {
        let ran_free = LAST_USED.try_with(|last| {
            let last = last.try_borrow().ok()?;
            let stream =
                last.as_ref().filter(|stream| stream.runs_free() && stream.key == self.key())?;
            let status = submit();
            if !stream.free_running.load(SeqCst) && status == CUDA_SUCCESS {
                stream.context.device.turnstile.add_unreported(stream);
            }
            Some(status)
        });
        ran_free.ok().flatten().unwrap_or_else(|| self.pass_turnstile(shape(), &submit))
    }

    #[inline(never)]
    fn pass_turnstile(self, shape: Shape, submit: &dyn Fn() -> CUresult) -> CUresult {
        let Some(stream) = self.running() else { return submit() };
        let turnstile = stream.context.device.turnstile;
        let status = status(|| turnstile.compute(&stream, shape, || check(submit())));
        let _ =
            LAST_USED.try_with(|last| last.try_borrow_mut().map(|mut last| last.replace(stream)));
        status
    }

    /// Submits a copy that does not need the compute turn.
    pub(crate) fn transfer(self, submit: impl FnOnce() -> CUresult) -> CUresult {
        let Some(stream) = self.running() else { return submit() };
        status(|| stream.context.device.turnstile.transfer(&stream, || check(submit())))
    }

    /// The stream, unless work would not run in it: it is capturing, or the driver will refuse it.
    pub(crate) fn running(self) -> Option<Stream> {
        if self.is_capturing() == Ok(false) { self.find().ok() } else { None }
    }

    pub(crate) fn is_capturing(self) -> Result<bool> {
        // SAFETY: the contract of `new`, and the output outlives the call.
        let status = output(|status| unsafe { driver::cuStreamIsCapturing(self.raw(), status) })?;
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    pub(crate) fn find(self) -> Result<Stream> {
        let key = self.key();
        if let Some(stream) = process().streams.read().get(&key) {
            return Ok(stream.clone());
        }
        // SAFETY: the contract of `new`, and the context is the driver's own.
        let context = unsafe {
            let own = output(|context| driver::cuStreamGetCtx(self.raw(), context));
            Context::find(own.map_or_else(|_| current_context(), Handle::of))?
        };
        let state =
            StreamState { key, target: self, context, free_running: AtomicBool::new(false) };
        Ok(process().streams.write().entry(key).or_insert(Stream(Arc::new(state))).clone())
    }

    #[inline]
    fn key(self) -> StreamKey {
        match self.0.0 {
            CU_STREAM_LEGACY => StreamKey::Legacy { context: current_context() },
            CU_STREAM_PER_THREAD => {
                // SAFETY: this cannot fail.
                let thread = unsafe { libc::pthread_self() };
                StreamKey::PerThread { context: current_context(), thread }
            }
            _ => StreamKey::Created(self.0),
        }
    }
}

/// A stream that work has been submitted to.
#[derive(Clone)]
pub(crate) struct Stream(Arc<StreamState>);

pub(crate) struct StreamState {
    key: StreamKey,
    target: Target,
    pub(crate) context: Arc<Context>,
    free_running: AtomicBool,
}

impl Stream {
    #[inline]
    fn runs_free(&self) -> bool {
        self.free_running.load(SeqCst) && self.context.device.gate.permit().is_unbounded()
    }

    fn enter(&self) -> Option<Entered> {
        // SAFETY: the turnstile forgets a context's streams before it lets go of its destruction.
        unsafe { Entered::new(self.context.handle) }.ok()
    }

    /// Guards against a capture that was begun by a call which is not hooked.
    fn enter_unless_capturing(&self) -> Option<Entered> {
        self.enter().filter(|_| self.target.is_capturing() == Ok(false))
    }
}

impl Deref for Stream {
    type Target = StreamState;

    fn deref(&self) -> &StreamState {
        &self.0
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl DriverStream for Stream {
    type Mark = Mark;

    fn mark(&self) -> Option<Mark> {
        let _entered = self.enter_unless_capturing()?;
        let spare = self.context.spare_events.lock().pop();
        // SAFETY: the context is current, and a stream is closed before it is destroyed.
        unsafe {
            let create = || output(|event| driver::cuEventCreate(event, CU_EVENT_DISABLE_TIMING));
            let event = spare.or_else(|| create().ok().map(Handle::of))?;
            let mark = Mark { event, context: Arc::clone(&self.context) };
            check(driver::cuEventRecord(event.raw(), self.target.raw())).ok().map(|()| mark)
        }
    }

    fn has_passed(&self, mark: &Mark) -> bool {
        // SAFETY: the event lives as long as its context.
        self.enter().is_none_or(|_entered| unsafe {
            driver::cuEventQuery(mark.event.raw()) != CUDA_ERROR_NOT_READY
        })
    }

    fn is_idle(&self) -> bool {
        // SAFETY: a stream is closed before it is destroyed, and is not asked this once closed.
        self.enter_unless_capturing().is_none_or(|_entered| unsafe {
            driver::cuStreamQuery(self.target.raw()) != CUDA_ERROR_NOT_READY
        })
    }

    /// No other thread can name a per-thread stream.
    fn needs_marks(&self) -> bool {
        matches!(self.key, StreamKey::PerThread { .. }) || process().captures.load(SeqCst) > 0
    }

    fn set_free_running(&self, free_running: bool) {
        self.free_running.store(free_running, SeqCst);
    }
}

/// A recorded event of ours.
pub(crate) struct Mark {
    event: Handle,
    context: Arc<Context>,
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.context.spare_events.lock().push(self.event);
    }
}

fn begin_capture(begin: impl FnOnce() -> CUresult) -> CUresult {
    let process = process();
    process.captures.fetch_add(1, SeqCst);
    process.devices.bound().for_each(|device| device.turnstile.close(|_| true));
    let status = begin();
    if status != CUDA_SUCCESS {
        process.captures.fetch_sub(1, SeqCst);
    }
    status
}

/// A call that fails may have ended the capture all the same.
fn end_capture(target: Target, end: impl FnOnce() -> CUresult) -> CUresult {
    let was_capturing = target.is_capturing() == Ok(true);
    let status = end();
    if was_capturing && target.is_capturing() == Ok(false) {
        let _ = process().captures.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
    status
}
