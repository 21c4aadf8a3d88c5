//! Everything that the layer knows about this process.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use parking_lot::{Mutex, RwLock};
use runlist_gate::{PerProcess, Slot, Tenant};
use runlist_opencl::Api;
use rustc_hash::FxHashMap;

use crate::boundary::contain;
use crate::memory::Allocations;
use crate::stream::Stream;
use crate::watcher::Watcher;

static NEXT: AtomicPtr<Api> = AtomicPtr::new(ptr::null_mut());
static PROCESS: PerProcess<Process> = PerProcess::new(Process::new);

/// An OpenCL object or SVM address, as a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(usize);

impl Handle {
    pub(crate) fn of(object: *mut c_void) -> Self {
        Self(object.expose_provenance())
    }

    pub(crate) fn raw(self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

pub(crate) struct Process {
    /// Without a tenant there are no terms to keep, so the program is shown no devices.
    pub(crate) tenant: Option<Tenant>,
    /// By root device. Those live as long as the process.
    pub(crate) slots: Mutex<FxHashMap<Handle, Option<Slot>>>,
    /// By command queue.
    pub(crate) streams: RwLock<FxHashMap<Handle, Arc<Stream>>>,
    /// The queue that each command buffer was made for.
    pub(crate) command_buffers: Mutex<FxHashMap<Handle, Handle>>,
    /// By kernel, for those that lack any.
    pub(crate) unset_arguments: Mutex<FxHashMap<Handle, BTreeSet<u32>>>,
    pub(crate) allocations: Allocations,
    pub(crate) watcher: Watcher,
}

impl Process {
    fn new() -> Self {
        Self {
            tenant: Tenant::join_or_explain(),
            slots: Mutex::default(),
            streams: RwLock::default(),
            command_buffers: Mutex::default(),
            unset_arguments: Mutex::default(),
            allocations: Allocations::default(),
            watcher: Watcher::default(),
        }
    }
}

pub(crate) fn process() -> &'static Process {
    PROCESS.get()
}

/// A process can hold two loaders. Both lead to the same drivers, so either will do.
pub(crate) fn set_next(api: Api) {
    // Our threads call into the loader, so a program that closes it must not unload it.
    if let Some(function) = api.0.clUnloadCompiler {
        // SAFETY: all zeros is a valid `Dl_info`, and the library is open already.
        unsafe {
            let mut loader: libc::Dl_info = mem::zeroed();
            if libc::dladdr(function as *const c_void, &raw mut loader) != 0 {
                libc::dlopen(
                    loader.dli_fname,
                    libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
                );
            }
        }
    }
    NEXT.store(Box::into_raw(Box::new(api)), Ordering::Release);
}

/// The functions below this layer.
pub(crate) fn next() -> &'static Api {
    // SAFETY: no hook is installed before `set_next`, and its box is never freed.
    unsafe { &*NEXT.load(Ordering::Acquire) }
}

/// Lets go of all held work, and keeps our threads out of a driver that is being torn down.
pub(crate) extern "C" fn shut_down() {
    contain(|| {
        let process = process();
        if let Some(tenant) = &process.tenant {
            tenant.let_go();
        }
        process.watcher.stop();
    });
}
