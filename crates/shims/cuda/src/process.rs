//! Everything that the shim knows about this process.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::{Mutex, RwLock};
use runlist_gate::{PerProcess, Tenant};
use runlist_nvidia::cuda::CUdevice;
use rustc_hash::FxHashMap;

use crate::contexts::Context;
use crate::devices::Devices;
use crate::driver::Handle;
use crate::graphs::Demand;
use crate::memory::Blocks;
use crate::streams::{Stream, StreamKey};
use crate::virtual_memory::Allocations;

static PROCESS: PerProcess<Process> = PerProcess::new(Process::new);

pub(crate) struct Process {
    /// Without a tenant there are no terms to keep, so the program is shown no devices.
    pub(crate) tenant: Option<Tenant>,
    pub(crate) devices: Devices,
    pub(crate) contexts: RwLock<FxHashMap<Handle, Arc<Context>>>,
    pub(crate) streams: RwLock<FxHashMap<StreamKey, Stream>>,
    /// How many stream captures are under way.
    pub(crate) captures: AtomicUsize,
    pub(crate) blocks: Blocks,
    /// The device of each pool that has been met. A pool of host memory has none.
    pub(crate) pools: Mutex<FxHashMap<Handle, Option<CUdevice>>>,
    /// The executable graphs that have allocation nodes.
    pub(crate) graphs: Mutex<FxHashMap<Handle, Demand>>,
    pub(crate) allocations: Mutex<Allocations>,
}

impl Process {
    fn new() -> Self {
        Self {
            tenant: Tenant::join_or_explain(),
            devices: Devices::new(),
            contexts: RwLock::default(),
            streams: RwLock::default(),
            captures: AtomicUsize::new(0),
            blocks: Blocks::default(),
            pools: Mutex::default(),
            graphs: Mutex::default(),
            allocations: Mutex::default(),
        }
    }
}

pub(crate) fn process() -> &'static Process {
    PROCESS.get()
}
