//! What this process holds of one device's memory.
//!
//! A block whose size a call states is charged before the driver sees the call. Pools and graphs
//! are charged what the driver says that it keeps for them. Whatever else NVML finds in the process
//! is *overhead*: contexts, code, stacks and rounding. Asking NVML is slow, so overhead is settled
//! only when it is likely to have changed, or when an answer depends on it.
//!
//! Lock order: `steady`, then `kept`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use runlist_gate::{Charge, Gate};
use runlist_nvidia::cuda::*;
use rustc_hash::FxHashMap;

use crate::driver::{self, Handle, Result, check, output};
use crate::meter::Meter;

/// How long settling waits for other threads. A free can block for as long as a kernel runs.
const PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct Account {
    gate: &'static Gate,
    ordinal: CUdevice,
    /// The bytes in blocks that NVML counts too.
    resident: AtomicU64,
    /// Shared by calls that change `resident`, so that settling compares like with like.
    steady: RwLock<()>,
    kept: Mutex<Kept>,
    /// Something has been allocated or freed since the last settlement.
    changed: AtomicBool,
}

/// What the driver takes and gives back by itself.
struct Kept {
    pools: FxHashMap<Handle, Charge>,
    /// Absent until a graph has an allocation in it.
    graphs: Option<Charge>,
    overhead: Charge,
    meter: Meter,
}

/// Where a block lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Residence {
    Device,
    /// It moves between host and device, so it is charged in full and NVML leaves it out.
    Managed,
}

/// A block's bytes, which are on the account until this is dropped.
pub(crate) struct Backing {
    account: &'static Account,
    resident: u64,
    _charge: Charge,
}

impl Backing {
    pub(crate) fn account(&self) -> &'static Account {
        self.account
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        self.account.resident.fetch_sub(self.resident, Relaxed);
    }
}

impl Account {
    pub(crate) fn new(gate: &'static Gate, ordinal: CUdevice, uuid: u128) -> Self {
        let (pools, overhead) = (FxHashMap::default(), gate.empty_charge());
        Self {
            gate,
            ordinal,
            resident: AtomicU64::new(0),
            steady: RwLock::new(()),
            kept: Mutex::new(Kept { pools, graphs: None, overhead, meter: Meter::new(uuid) }),
            changed: AtomicBool::new(false),
        }
    }

    /// Charges `bytes`, then calls `allocate`, which returns the true size. If that is more than
    /// the quota has room for, `undo` frees the block.
    pub(crate) fn allocate(
        &'static self,
        bytes: u64,
        residence: Residence,
        allocate: impl FnOnce() -> Result<u64>,
        undo: impl FnOnce(),
    ) -> Result<Backing> {
        let mut charge = self.with_room(|| self.gate.charge(bytes))?;
        let _changing = self.changing();
        let bytes = allocate()?;
        if !charge.try_resize(bytes) {
            undo();
            return Err(CUDA_ERROR_OUT_OF_MEMORY);
        }
        let resident = if residence == Residence::Device { bytes } else { 0 };
        self.resident.fetch_add(resident, Relaxed);
        Ok(Backing { account: self, resident, _charge: charge })
    }

    /// Hold this from before the driver frees a block until its backing is dropped.
    pub(crate) fn changing(&self) -> RwLockReadGuard<'_, ()> {
        self.changed.store(true, Relaxed);
        self.steady.read()
    }

    /// Allocates `bytes` from a pool. If the pool grew past the quota for it, `undo` frees them.
    pub(crate) unsafe fn allocate_in_pool(
        &self,
        pool: Handle,
        bytes: u64,
        allocate: impl FnOnce() -> CUresult,
        undo: impl FnOnce(),
    ) -> Result {
        // SAFETY: the caller's contract.
        let figure = |name| unsafe { pool_figure(pool, name) }.unwrap_or(0);
        let reserved = || figure(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
        let mut kept = self.with_room(|| {
            let mut kept = self.kept.lock();
            let at_least = figure(CU_MEMPOOL_ATTR_USED_MEM_CURRENT).saturating_add(bytes);
            let charge = kept.pools.entry(pool).or_insert_with(|| self.gate.empty_charge());
            charge.try_resize(at_least.max(charge.bytes())).then_some(kept)
        })?;
        self.changed.store(true, Relaxed);
        let charge = kept.pools.entry(pool).or_insert_with(|| self.gate.empty_charge());
        let allocated = check(allocate());
        if charge.settle(reserved()) || allocated.is_err() {
            return allocated;
        }
        let _relaxed = driver::Relaxed::enter();
        undo();
        // SAFETY: the caller's contract.
        unsafe { driver::cuMemPoolTrimTo(pool.raw(), 0) };
        charge.settle(reserved());
        Err(CUDA_ERROR_OUT_OF_MEMORY)
    }

    /// Destroys a pool. Blocks that outlive it become overhead.
    pub(crate) fn destroy_pool(&self, pool: Handle, destroy: impl FnOnce() -> CUresult) -> Result {
        let mut kept = self.kept.lock();
        check(destroy())?;
        let charge = kept.pools.remove(&pool);
        let bytes = kept.overhead.bytes() + charge.map_or(0, |charge| charge.bytes());
        if kept.meter.read().is_some() {
            kept.overhead.settle(bytes);
        }
        drop(kept);
        self.settle();
        Ok(())
    }

    /// Charges ahead for a graph that needs `bytes`. Only one that has been met before
    /// `may_hold_some` of what graphs are using.
    pub(crate) fn promise_to_graph(&self, bytes: u64, may_hold_some: bool) -> Result {
        self.with_room(|| {
            let mut kept = self.kept.lock();
            let others = self.graph_figure(CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT).ok();
            let at_least = bytes.saturating_add(others.filter(|_| !may_hold_some).unwrap_or(0));
            let graphs = kept.graphs.get_or_insert_with(|| self.gate.empty_charge());
            graphs.try_resize(at_least.max(graphs.bytes())).then_some(())
        })
    }

    /// Charges whatever an upload took beyond the promise. Returns false if that is past the quota.
    pub(crate) fn keeps_promise_to_graphs(&self) -> bool {
        self.kept.lock().graphs.as_mut().is_none_or(|graphs| {
            let reserved = self.graph_figure(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT).unwrap_or(0);
            graphs.settle(reserved.max(graphs.bytes()))
        })
    }

    /// Charges what the driver keeps for graphs, and no more.
    pub(crate) fn settle_graphs(&self) {
        self.settle_graphs_in(&mut self.kept.lock());
    }

    /// Charges for a new context, and returns whether the quota has room for it.
    pub(crate) unsafe fn admit_context(&self, context: Handle) -> bool {
        // SAFETY: the caller's contract.
        unsafe { self.kept.lock().meter.identify(context) };
        self.settle()
    }

    /// Brings every charge up to date. Returns false if overhead has grown past the quota.
    pub(crate) fn settle(&self) -> bool {
        self.settle_within(PATIENCE)
    }

    /// Settles if anything has happened, and if that keeps nobody waiting.
    pub(crate) fn audit(&self, has_run_work: bool) {
        if has_run_work || self.changed.load(Relaxed) {
            self.settle_within(Duration::ZERO);
        }
    }

    /// Has the driver give up what it keeps only for speed, as it would if the device were full.
    pub(crate) fn reclaim(&self) {
        let (kept, _relaxed) = (self.kept.lock(), driver::Relaxed::enter());
        // SAFETY: a pool leaves the account when it is destroyed.
        unsafe {
            for pool in kept.pools.keys() {
                driver::cuMemPoolTrimTo(pool.raw(), 0);
            }
            if kept.graphs.is_some() {
                driver::cuDeviceGraphMemTrim(self.ordinal);
            }
        }
        drop(kept);
        self.settle();
    }

    fn settle_graphs_in(&self, kept: &mut Kept) {
        if let Some(graphs) = &mut kept.graphs
            && let Ok(reserved) = self.graph_figure(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT)
        {
            graphs.settle(reserved);
        }
    }

    fn graph_figure(&self, name: CUgraphMem_attribute) -> Result<u64> {
        // SAFETY: the attributes are 64-bit numbers.
        output(|bytes: *mut u64| unsafe {
            driver::cuDeviceGetGraphMemAttribute(self.ordinal, name, bytes.cast())
        })
    }

    fn with_room<T>(&self, attempt: impl Fn() -> Option<T>) -> Result<T> {
        let retry = || {
            self.reclaim();
            attempt()
        };
        attempt().or_else(retry).ok_or(CUDA_ERROR_OUT_OF_MEMORY)
    }

    fn settle_within(&self, patience: Duration) -> bool {
        let Some(_steady) = self.steady.try_write_for(patience) else {
            self.changed.store(true, Relaxed);
            return true;
        };
        let (mut kept, _relaxed) = (self.kept.lock(), driver::Relaxed::enter());
        self.changed.store(false, Relaxed);
        let mut explained = self.resident.load(Relaxed);
        for (&pool, charge) in &mut kept.pools {
            // SAFETY: a pool leaves the account when it is destroyed.
            if let Ok(reserved) = unsafe { pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) }
            {
                charge.settle(reserved);
            }
            explained += charge.bytes();
        }
        self.settle_graphs_in(&mut kept);
        explained += kept.graphs.as_ref().map_or(0, Charge::bytes);
        kept.meter.read().is_none_or(|held| kept.overhead.settle(held.saturating_sub(explained)))
    }
}

unsafe fn pool_figure(pool: Handle, name: CUmemPool_attribute) -> Result<u64> {
    // SAFETY: the caller's contract, and the attributes that are asked for are 64-bit numbers.
    output(|bytes: *mut u64| unsafe {
        driver::cuMemPoolGetAttribute(pool.raw(), name, bytes.cast())
    })
}
