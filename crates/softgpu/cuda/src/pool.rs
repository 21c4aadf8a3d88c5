//! Pools, from which memory is allocated and freed in stream order.

use crate::abi::{Address, Handle, INVALID_VALUE, OUT_OF_MEMORY, Result};
use crate::channel::Marker;
use crate::driver::Driver;
use crate::heap::{ALIGNMENT, Heap, round_up};
use crate::memory::{Allocation, Kind};

/// A pool takes memory from the device in multiples of this.
const GROWTH: u64 = 32 << 20;

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) device: Option<u8>,
    /// Zero means none.
    limit: u64,
    pub(crate) heap: Heap,
    /// Ranges whose stream has not yet reached their free.
    pending: Vec<(Marker, Address, u64)>,
    pub(crate) release_threshold: u64,
    pub(crate) used: u64,
    pub(crate) most_used: u64,
    pub(crate) most_reserved: u64,
    /// A destroyed pool lasts until its allocations have been freed.
    pub(crate) destroyed: bool,
}

impl Pool {
    pub(crate) fn new(device: Option<u8>, limit: u64) -> Self {
        Self { device, limit, ..Self::default() }
    }

    pub(crate) fn trim(&mut self, keep: u64) {
        self.reclaim();
        self.heap.trim(keep);
    }

    fn reclaim(&mut self) {
        for (_, address, bytes) in self.pending.extract_if(.., |(freed, ..)| freed.is_reached()) {
            self.heap.give_back(address, bytes);
        }
    }

    fn take(&mut self, channel: u32, bytes: u64) -> Result<Address> {
        self.reclaim();
        // A stream can have at once what it freed itself.
        let own = self.pending.iter().position(|p| p.0.channel == channel && p.2 >= bytes);
        if let Some((freed, address, size)) = own.map(|place| self.pending.swap_remove(place)) {
            self.pending.extend((size > bytes).then_some((freed, address + bytes, size - bytes)));
            return Ok(address);
        }
        if let Some(address) = self.heap.take(bytes) {
            return Ok(address);
        }
        // Empty chunks that are too small make way for one that is large enough.
        self.heap.trim(0);
        let growth = round_up(bytes, GROWTH)?;
        if self.limit > 0
            && self.heap.reserved.saturating_add(growth) > round_up(self.limit, GROWTH)?
        {
            return Err(OUT_OF_MEMORY);
        }
        self.heap.grow(self.device, growth)?;
        self.most_reserved = self.most_reserved.max(self.heap.reserved);
        self.heap.take(bytes).ok_or(OUT_OF_MEMORY)
    }
}

impl Driver {
    pub(crate) fn pool(&mut self, handle: Handle) -> Result<&mut Pool> {
        self.pools.get_mut(&handle).filter(|pool| !pool.destroyed).ok_or(INVALID_VALUE)
    }

    pub(crate) fn allocate_from_pool(
        &mut self,
        handle: Handle,
        stream: Handle,
        bytes: u64,
    ) -> Result<Address> {
        let channel = self.stream(stream)?.channel.index;
        let pool = self.pool(handle)?;
        let address = pool.take(channel, round_up(bytes, ALIGNMENT)?)?;
        pool.used += bytes;
        pool.most_used = pool.most_used.max(pool.used);
        let backing = pool.heap.backing(address);
        let allocation = Allocation { kind: Kind::Pooled(handle), bytes, backing, context: None };
        self.allocations.insert(address, allocation);
        Ok(address)
    }

    pub(crate) fn free_to_pool(
        &mut self,
        handle: Handle,
        address: Address,
        bytes: u64,
        after: Option<Marker>,
    ) -> Result {
        let pool = self.pools.get_mut(&handle).ok_or(INVALID_VALUE)?;
        let size = round_up(bytes, ALIGNMENT)?;
        pool.used -= bytes;
        if let Some(freed) = after {
            pool.pending.push((freed, address, size));
        } else {
            pool.heap.give_back(address, size);
            self.trim_pools();
        }
        Ok(())
    }

    /// What every synchronisation does: pools give back what they hold above their thresholds.
    pub(crate) fn trim_pools(&mut self) {
        self.pools.retain(|_, pool| {
            pool.trim(if pool.destroyed { 0 } else { pool.release_threshold });
            !pool.destroyed || pool.heap.reserved > 0
        });
    }
}
