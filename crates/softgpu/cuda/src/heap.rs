//! Physical memory, address ranges, and the dividing of the two together into allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use runlist_softgpu_link::{Block, Reply, Request};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::abi::{Address, Error, OUT_OF_MEMORY, Result};
use crate::hardware::hardware;

/// The unit of physical memory.
pub(crate) const PAGE: u64 = 2 << 20;
/// The unit of allocations.
pub(crate) const ALIGNMENT: u64 = 512;

pub(crate) fn round_up(bytes: u64, unit: u64) -> Result<u64> {
    bytes.checked_next_multiple_of(unit).ok_or(OUT_OF_MEMORY)
}

/// One reference to a block.
pub(crate) struct Physical {
    pub(crate) block: Block,
}

impl Physical {
    pub(crate) fn allocate(device: Option<u8>, bytes: u64) -> Result<Arc<Self>> {
        Self::obtain(Request::Allocate { device, bytes })
    }

    pub(crate) fn obtain(request: Request) -> Result<Arc<Self>> {
        match hardware().ask(request)? {
            Reply::Block(block) => Ok(Arc::new(Self { block })),
            _ => Err(Error::CUDA_ERROR_UNKNOWN),
        }
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        // If the device has gone, so has the block.
        let _ = hardware().ask(Request::Release { offset: self.block.offset });
    }
}

/// Host memory that takes up nothing until it is touched.
pub(crate) fn map_host(bytes: u64) -> Result<MmapRaw> {
    let map = MmapOptions::new().len(bytes as usize).no_reserve_swap().map_anon();
    map.map(MmapRaw::from).map_err(|_| OUT_OF_MEMORY)
}

/// Addresses that the host can neither touch nor use for anything else.
pub(crate) struct Reservation {
    /// The address and length of the mapping, which has room to spare for the alignment.
    mapping: (usize, usize),
    pub(crate) start: Address,
    pub(crate) bytes: u64,
}

impl Reservation {
    pub(crate) fn new(bytes: u64, alignment: u64) -> Result<Self> {
        let length = bytes.checked_add(alignment).ok_or(OUT_OF_MEMORY)? as usize;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let mapped = unsafe {
            mmap_anonymous(ptr::null_mut(), length, ProtFlags::empty(), MapFlags::PRIVATE)
        };
        let address = mapped.map_err(|_| OUT_OF_MEMORY)?.addr();
        let start = (address as u64).next_multiple_of(alignment);
        Ok(Self { mapping: (address, length), start, bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing can refer to its contents.
        let _ = unsafe { munmap(ptr::without_provenance_mut(self.mapping.0), self.mapping.1) };
    }
}

struct Chunk {
    range: Reservation,
    physical: Arc<Physical>,
    used: u64,
}

/// A best-fit allocator. Reservations never touch, so neither do two chunks' gaps.
#[derive(Default)]
pub(crate) struct Heap {
    chunks: BTreeMap<Address, Chunk>,
    gaps: BTreeMap<Address, u64>,
    gaps_by_size: BTreeSet<(u64, Address)>,
    pub(crate) reserved: u64,
}

impl Heap {
    pub(crate) fn grow(&mut self, device: Option<u8>, bytes: u64) -> Result {
        let physical = Physical::allocate(device, bytes)?;
        let range = Reservation::new(physical.block.bytes, PAGE)?;
        self.reserved += range.bytes;
        self.add_gap(range.start, range.bytes);
        self.chunks.insert(range.start, Chunk { range, physical, used: 0 });
        Ok(())
    }

    pub(crate) fn take(&mut self, bytes: u64) -> Option<Address> {
        let &(size, address) = self.gaps_by_size.range((bytes, 0)..).next()?;
        self.remove_gap(address);
        if size > bytes {
            self.add_gap(address + bytes, size - bytes);
        }
        self.chunks.range_mut(..=address).next_back()?.1.used += bytes;
        Some(address)
    }

    /// The block that an address lies in, and how far in.
    pub(crate) fn backing(&self, address: Address) -> Option<(Arc<Physical>, u64)> {
        let (start, chunk) = self.chunks.range(..=address).next_back()?;
        Some((Arc::clone(&chunk.physical), address - start))
    }

    /// Returns whether that leaves a chunk empty.
    pub(crate) fn give_back(&mut self, address: Address, bytes: u64) -> bool {
        let before = self.gaps.range(..address).next_back();
        let before = before.filter(|&(start, size)| start + size == address);
        let start = before.map_or(address, |(&start, _)| start);
        let size = self.remove_gap(start) + bytes + self.remove_gap(address + bytes);
        self.add_gap(start, size);
        self.chunks.range_mut(..=address).next_back().is_some_and(|(_, chunk)| {
            chunk.used -= bytes;
            chunk.used == 0
        })
    }

    /// Releases empty chunks, as far as it can while keeping at least `keep` bytes.
    pub(crate) fn trim(&mut self, keep: u64) {
        let spare = self.chunks.extract_if(.., |_, chunk| {
            let is_spare = chunk.used == 0 && self.reserved - chunk.range.bytes >= keep;
            self.reserved -= if is_spare { chunk.range.bytes } else { 0 };
            is_spare
        });
        for (start, chunk) in spare {
            self.gaps.remove(&start);
            self.gaps_by_size.remove(&(chunk.range.bytes, start));
        }
    }

    fn add_gap(&mut self, address: Address, bytes: u64) {
        self.gaps.insert(address, bytes);
        self.gaps_by_size.insert((bytes, address));
    }

    /// Returns the size of the gap that began there, if one did.
    fn remove_gap(&mut self, address: Address) -> u64 {
        let bytes = self.gaps.remove(&address);
        bytes.inspect(|&bytes| _ = self.gaps_by_size.remove(&(bytes, address))).unwrap_or(0)
    }
}
