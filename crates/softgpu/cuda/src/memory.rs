//! What lies at each address that CUDA knows of.

use std::collections::BTreeMap;
use std::sync::Arc;

use memmap2::MmapRaw;

use crate::abi::{Address, Handle, INVALID_VALUE, OUT_OF_MEMORY, Result, require};
use crate::channel::Marker;
use crate::driver::Driver;
use crate::graph::GraphAllocation;
use crate::heap::{ALIGNMENT, PAGE, Physical, Reservation, round_up};

pub(crate) type Allocations = BTreeMap<Address, Allocation>;

pub(crate) struct Allocation {
    pub(crate) kind: Kind,
    pub(crate) bytes: u64,
    /// Its block and how far in it begins, unless its bytes are at its address.
    pub(crate) backing: Option<(Arc<Physical>, u64)>,
    /// The context that it goes with, if any does.
    pub(crate) context: Option<Handle>,
}

pub(crate) enum Kind {
    Plain,
    Pooled(Handle),
    Graph(GraphAllocation),
    Mapped {
        handle: Handle,
        accessible: bool,
    },
    Opened {
        _range: Reservation,
        opens: u32,
    },
    /// It stays on the host, since no kernel ever touches it.
    Managed {
        _map: MmapRaw,
    },
    Pinned {
        _map: MmapRaw,
    },
    Registered,
}

impl Allocation {
    pub(crate) fn of(kind: Kind, bytes: u64, physical: Arc<Physical>, offset: u64) -> Self {
        Self { kind, bytes, backing: Some((physical, offset)), context: None }
    }
}

/// Small allocations share pages, and large ones have their own.
fn footprint(bytes: u64) -> Result<u64> {
    round_up(bytes, if bytes > PAGE / 2 { PAGE } else { ALIGNMENT })
}

impl Driver {
    /// The allocation that holds an address, with its start.
    pub(crate) fn allocation_at(&self, address: Address) -> Option<(Address, &Allocation)> {
        let (&start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.bytes).then_some((start, allocation))
    }

    pub(crate) fn overlaps(&self, address: Address, bytes: u64) -> bool {
        let last = self.allocations.range(..address.saturating_add(bytes)).next_back();
        last.is_some_and(|(start, allocation)| start + allocation.bytes > address)
    }

    /// Device memory of the current context.
    pub(crate) fn allocate(&mut self, bytes: u64) -> Result<Address> {
        let (owner, size) = (self.current()?, footprint(bytes)?);
        require(bytes > 0)?;
        self.forbid_captures()?;
        let context = self.context(owner)?;
        let address = if let Some(address) = context.heap.take(size) {
            address
        } else {
            context.heap.grow(Some(context.device), size)?;
            context.heap.take(size).ok_or(OUT_OF_MEMORY)?
        };
        let backing = context.heap.backing(address);
        let allocation = Allocation { kind: Kind::Plain, bytes, backing, context: Some(owner) };
        self.allocations.insert(address, allocation);
        Ok(address)
    }

    /// Frees what `cuMemFree` can. With a marker, the memory is in use until then.
    pub(crate) fn free(&mut self, address: Address, after: Option<Marker>) -> Result {
        let kind = &self.allocations.get(&address).ok_or(INVALID_VALUE)?.kind;
        require(matches!(
            kind,
            Kind::Plain | Kind::Pooled(_) | Kind::Graph(_) | Kind::Managed { .. }
        ))?;
        let Allocation { kind, bytes, backing, context } =
            self.allocations.remove(&address).ok_or(INVALID_VALUE)?;
        match (kind, backing, context) {
            (Kind::Plain, _, Some(context)) => {
                let heap = &mut self.context(context)?.heap;
                if heap.give_back(address, footprint(bytes)?) {
                    heap.trim(0);
                }
            }
            (Kind::Pooled(pool), ..) => self.free_to_pool(pool, address, bytes, after)?,
            (Kind::Graph(node), Some((physical, _)), _) => {
                let memory = &mut self.device(node.ordinal)?.graph_memory;
                memory.used -= physical.block.bytes;
                memory.idle.push((physical, after));
            }
            _ => {}
        }
        Ok(())
    }
}
