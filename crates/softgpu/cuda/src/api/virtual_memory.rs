//! Virtual memory management. Memory lasts until its last handle, mapping and export have gone.

use std::fs;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use runlist_softgpu_link::Request;

use crate::abi::{
    Access, Address, Handle, INVALID_VALUE, Location, Out, Pointer, Properties, Result,
    UNSUPPORTED, require, sys,
};
use crate::driver::Call;
use crate::hardware::{hardware, refused};
use crate::heap::{PAGE, Physical, Reservation};
use crate::memory::{Allocation, Kind};

const DESCRIPTOR: u32 = sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.0;

/// What a `CUmemGenericAllocationHandle` stands for.
pub(crate) struct Generic {
    physical: Arc<Physical>,
    properties: Properties,
    retains: u32,
    mappings: u32,
}

fn whole_pages(bytes: u64) -> Result {
    require(bytes > 0 && bytes.is_multiple_of(PAGE))
}

impl Call {
    fn add_generic(&mut self, physical: Arc<Physical>, properties: Properties) -> Handle {
        let handle = self.new_handle();
        self.generics.insert(handle, Generic { physical, properties, retains: 1, mappings: 0 });
        handle
    }

    fn generic(&mut self, handle: Handle) -> Result<&mut Generic> {
        self.generics.get_mut(&handle).filter(|generic| generic.retains > 0).ok_or(INVALID_VALUE)
    }

    fn let_go(&mut self, handle: Handle, count: impl Fn(&mut Generic) -> &mut u32) {
        if let Some(generic) = self.generics.get_mut(&handle) {
            *count(generic) -= 1;
            if generic.retains + generic.mappings == 0 {
                self.generics.remove(&handle);
            }
        }
    }

    /// The mappings that make up a range exactly, each with its handle.
    fn mappings(&self, start: Address, bytes: u64) -> Result<Vec<(Address, Handle)>> {
        let (mut found, mut covered) = (Vec::new(), 0);
        while covered < bytes {
            let Some(&Allocation { kind: Kind::Mapped { handle, .. }, bytes, .. }) =
                self.allocations.get(&(start + covered))
            else {
                return Err(INVALID_VALUE);
            };
            found.push((start + covered, handle));
            covered += bytes;
        }
        require(covered == bytes && bytes > 0).map(|()| found)
    }
}

pub(crate) fn cuMemGetAllocationGranularity(
    call: &mut Call,
    out: Out<u64>,
    properties: Option<&Properties>,
    option: u32,
) -> Result {
    call.place(properties.ok_or(INVALID_VALUE)?)?;
    require(
        option
            <= sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED as u32,
    )?;
    out.set(PAGE)
}

pub(crate) fn cuMemAddressReserve(
    call: &mut Call,
    out: Out<Address>,
    bytes: u64,
    alignment: u64,
    _hint: Address,
    flags: u64,
) -> Result {
    whole_pages(bytes).and(require(flags == 0 && alignment.count_ones() <= 1))?;
    let range = Reservation::new(bytes, alignment.max(PAGE))?;
    out.set(range.start)?;
    call.reservations.insert(range.start, range);
    Ok(())
}

pub(crate) fn cuMemAddressFree(call: &mut Call, start: Address, bytes: u64) -> Result {
    let is_whole = call.reservations.get(&start).is_some_and(|range| range.bytes == bytes);
    require(is_whole && !call.overlaps(start, bytes))?;
    call.reservations.remove(&start);
    Ok(())
}

pub(crate) fn cuMemCreate(
    call: &mut Call,
    out: Out<Handle>,
    bytes: u64,
    properties: Option<&Properties>,
    flags: u64,
) -> Result {
    let properties = properties.ok_or(INVALID_VALUE)?;
    let device = call.place(properties)?;
    whole_pages(bytes).and(require(flags == 0))?;
    if properties.handle_types & !DESCRIPTOR != 0 {
        return Err(UNSUPPORTED);
    }
    out.set_with(|| Ok(call.add_generic(Physical::allocate(device, bytes)?, *properties)))
}

pub(crate) fn cuMemRelease(call: &mut Call, handle: Handle) -> Result {
    call.generic(handle)?;
    call.let_go(handle, |generic| &mut generic.retains);
    Ok(())
}

pub(crate) fn cuMemMap(
    call: &mut Call,
    start: Address,
    bytes: u64,
    offset: u64,
    handle: Handle,
    flags: u64,
) -> Result {
    whole_pages(bytes).and(require(start.is_multiple_of(PAGE) && offset == 0 && flags == 0))?;
    let (_, range) = call.reservations.range(..=start).next_back().ok_or(INVALID_VALUE)?;
    require(
        (start - range.start).saturating_add(bytes) <= range.bytes && !call.overlaps(start, bytes),
    )?;
    let generic = call.generic(handle)?;
    require(bytes <= generic.physical.block.bytes)?;
    generic.mappings += 1;
    let kind = Kind::Mapped { handle, accessible: false };
    let mapping = Allocation::of(kind, bytes, Arc::clone(&generic.physical), 0);
    call.allocations.insert(start, mapping);
    Ok(())
}

pub(crate) fn cuMemUnmap(call: &mut Call, start: Address, bytes: u64) -> Result {
    for (address, handle) in call.mappings(start, bytes)? {
        call.allocations.remove(&address);
        call.let_go(handle, |generic| &mut generic.mappings);
    }
    Ok(())
}

pub(crate) fn cuMemSetAccess(
    call: &mut Call,
    start: Address,
    bytes: u64,
    access: Pointer<Access>,
    count: usize,
) -> Result {
    let access = access.items(count)?;
    access.iter().try_for_each(|access| call.locate(access.location).map(drop))?;
    require(count > 0)?;
    for (address, handle) in call.mappings(start, bytes)? {
        let kind = Kind::Mapped { handle, accessible: access.iter().any(|a| a.flags != 0) };
        call.allocations.entry(address).and_modify(|mapping| mapping.kind = kind);
    }
    Ok(())
}

pub(crate) fn cuMemRetainAllocationHandle(
    call: &mut Call,
    out: Out<Handle>,
    address: Address,
) -> Result {
    let Some((_, &Allocation { kind: Kind::Mapped { handle, .. }, .. })) =
        call.allocation_at(address)
    else {
        return Err(INVALID_VALUE);
    };
    out.set(handle)?;
    call.generics.entry(handle).and_modify(|generic| generic.retains += 1);
    Ok(())
}

pub(crate) fn cuMemGetAllocationPropertiesFromHandle(
    call: &mut Call,
    out: Out<Properties>,
    handle: Handle,
) -> Result {
    out.set(call.generic(handle)?.properties)
}

pub(crate) fn cuMemExportToShareableHandle(
    call: &mut Call,
    out: Out<i32>,
    handle: Handle,
    kind: u32,
    flags: u64,
) -> Result {
    let generic = call.generic(handle)?;
    require(kind == DESCRIPTOR && generic.properties.handle_types == kind && flags == 0)?;
    let export = Request::Export { offset: generic.physical.block.offset };
    out.set_with(|| Ok(hardware().link.ask_for_descriptor(export).map_err(refused)?.into_raw_fd()))
}

pub(crate) fn cuMemImportFromShareableHandle(
    call: &mut Call,
    out: Out<Handle>,
    descriptor: usize,
    kind: u32,
) -> Result {
    require(kind == DESCRIPTOR)?;
    let file = fs::metadata(format!("/proc/thread-self/fd/{descriptor}"));
    let physical =
        Physical::obtain(Request::Import { inode: file.map_err(|_| INVALID_VALUE)?.ino() })?;
    let location = match physical.block.device {
        Some(index) => Location {
            kind: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32,
            id: call.ordinal_of(index).ok_or(sys::CUresult::CUDA_ERROR_INVALID_DEVICE)?,
        },
        None => Location { kind: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST as u32, id: 0 },
    };
    let pinned = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as u32;
    let properties =
        Properties { kind: pinned, handle_types: kind, location, ..Properties::default() };
    out.set_with(|| Ok(call.add_generic(physical, properties)))
}
