//! Contexts, and each thread's stack of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::ThreadId;

use runlist_softgpu_link::{Reply, Request};
use rustc_hash::FxHashMap;

use crate::abi::{Error, Handle, Result};
use crate::channel::Marker;
use crate::driver::{Call, Driver};
use crate::hardware::hardware;
use crate::heap::{Heap, Physical};

thread_local! {
    static STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// Programs call CUDA from `atexit` handlers too, after the thread's stack has been destroyed.
pub(crate) fn with_stack<T>(use_stack: impl FnOnce(&mut Vec<Handle>) -> T) -> Result<T> {
    let result = STACK.try_with(|stack| use_stack(&mut stack.borrow_mut()));
    result.map_err(|_| Error::CUDA_ERROR_DEINITIALIZED)
}

pub(crate) struct Context {
    /// The device's number for it.
    pub(crate) serial: u64,
    pub(crate) ordinal: i32,
    pub(crate) device: u8,
    pub(crate) flags: u32,
    pub(crate) legacy_stream: Handle,
    pub(crate) thread_streams: FxHashMap<ThreadId, Handle>,
    /// All of them, including those that were destroyed and wait to be used again.
    pub(crate) streams: Vec<Handle>,
    pub(crate) heap: Heap,
    /// Those that were set, each with the memory that it takes beyond its default.
    pub(crate) limits: BTreeMap<u32, (u64, Option<Arc<Physical>>)>,
    pub(crate) peers: Vec<Handle>,
}

impl Driver {
    pub(crate) fn create_context(&mut self, handle: Handle, ordinal: i32, flags: u32) -> Result {
        let device = self.device(ordinal)?.index;
        let Reply::Context(serial) = hardware().ask(Request::CreateContext { device })? else {
            return Err(Error::CUDA_ERROR_UNKNOWN);
        };
        let context = Context {
            serial,
            ordinal,
            device,
            flags,
            legacy_stream: 0,
            thread_streams: FxHashMap::default(),
            streams: Vec::new(),
            heap: Heap::default(),
            limits: BTreeMap::new(),
            peers: Vec::new(),
        };
        self.contexts.insert(handle, context);
        let legacy =
            self.create_stream(handle, 0, 0).inspect_err(|_| self.remove_context(handle))?;
        self.context(handle)?.legacy_stream = legacy;
        Ok(())
    }

    /// A context, whether or not it has been killed.
    pub(crate) fn context(&mut self, handle: Handle) -> Result<&mut Context> {
        self.contexts.get_mut(&handle).ok_or(Error::CUDA_ERROR_INVALID_CONTEXT)
    }

    /// The calling thread's context. Once that is killed, this gives the reason for good.
    pub(crate) fn current(&self) -> Result<Handle> {
        let handle = with_stack(|stack| stack.last().copied())?;
        let handle = handle.ok_or(Error::CUDA_ERROR_INVALID_CONTEXT)?;
        self.check_context(handle).map(|()| handle)
    }

    pub(crate) fn current_context(&mut self) -> Result<&mut Context> {
        self.context(self.current()?)
    }

    pub(crate) fn check_context(&self, handle: Handle) -> Result {
        let context = self.contexts.get(&handle).ok_or(Error::CUDA_ERROR_CONTEXT_IS_DESTROYED)?;
        self.streams[&context.legacy_stream].channel.check()
    }

    /// Takes with it all that belongs to a context. Pools and virtual memory do not.
    fn remove_context(&mut self, handle: Handle) {
        let Some(context) = self.contexts.remove(&handle) else { return };
        for stream in context.streams.iter().filter_map(|stream| self.streams.remove(stream)) {
            self.free_channels.push(stream.channel.index);
        }
        // If the device has gone, so has the context.
        let _ = hardware().ask(Request::DestroyContext { context: context.serial });
        self.captures.retain(|_, capture| !context.streams.contains(&capture.origin));
        self.events.retain(|_, event| event.context != handle);
        self.modules.retain(|_, module| module.context != Some(handle));
        self.functions.retain(|_, function| function.context != Some(handle));
        self.arrays.retain(|_, array| array.context != handle);
        self.allocations.retain(|_, allocation| allocation.context != Some(handle));
    }
}

impl Call {
    /// Waits for all the work that a context has been given so far.
    pub(crate) fn drain_context(&mut self, handle: Handle) -> Result {
        let streams = self.contexts.get(&handle).into_iter().flat_map(|context| &context.streams);
        let tails = streams.map(|stream| self.streams[stream].channel.tail());
        let pending: Vec<Marker> = tails.filter(|tail| !tail.is_reached()).collect();
        self.wait(&pending)
    }

    pub(crate) fn destroy_context(&mut self, handle: Handle) {
        // Destroying a context is how a program recovers from its failure.
        let _ = self.drain_context(handle);
        self.remove_context(handle);
    }
}
