//! Allocating and freeing in a context, and sharing that memory with other processes.

use std::process;

use runlist_softgpu_link::Request;

use crate::abi::sys::CUmemAttach_flags::{CU_MEM_ATTACH_GLOBAL, CU_MEM_ATTACH_HOST};
use crate::abi::{
    Address, Error, Handle, INVALID_HANDLE, INVALID_VALUE, IpcHandle, OUT_OF_MEMORY, Out, Result,
    require, sys,
};
use crate::api::devices::card;
use crate::driver::Call;
use crate::hardware::{hardware, refused};
use crate::heap::{ALIGNMENT, PAGE, Physical, Reservation, map_host, round_up};
use crate::memory::{Allocation, Kind};

impl Call {
    fn add_host_memory(&mut self, address: Address, bytes: u64, kind: Kind) -> Result<Address> {
        let context = Some(self.current()?);
        require(bytes > 0 && address != 0 && address.checked_add(bytes).is_some())?;
        self.forbid_captures()?;
        if self.overlaps(address, bytes) {
            return Err(Error::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        }
        self.allocations.insert(address, Allocation { kind, bytes, backing: None, context });
        Ok(address)
    }

    /// Freeing a context's memory waits for the context's work, which may be using it.
    pub(crate) fn prepare_to_free(&mut self, address: Address) -> Result<&mut Allocation> {
        let context = self.allocations.get(&address).ok_or(INVALID_VALUE)?.context;
        self.forbid_captures()?;
        if let Some(context) = context {
            self.drain_context(context)?;
            self.check_context(context)?;
        }
        self.allocations.get_mut(&address).ok_or(INVALID_VALUE)
    }

    fn remove_if(&mut self, address: Address, is_right: impl Fn(&Kind) -> bool) -> Result {
        require(is_right(&self.prepare_to_free(address)?.kind))?;
        self.allocations.remove(&address);
        Ok(())
    }
}

pub(crate) fn cuMemGetInfo_v2(call: &mut Call, free: Out<u64>, total: Out<u64>) -> Result {
    let status = hardware().link.status(call.current_context()?.device).map_err(refused)?;
    free.set_if_wanted(card().usable_bytes() - status.used_bytes);
    total.set_if_wanted(card().usable_bytes());
    Ok(())
}

pub(crate) fn cuMemAlloc_v2(call: &mut Call, out: Out<Address>, bytes: u64) -> Result {
    out.set_with(|| call.allocate(bytes))
}

pub(crate) fn cuMemAllocPitch_v2(
    call: &mut Call,
    out: Out<Address>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element: u32,
) -> Result {
    require(matches!(element, 4 | 8 | 16))?;
    let row = round_up(width, ALIGNMENT)?;
    pitch.set(row)?;
    cuMemAlloc_v2(call, out, row.checked_mul(height).ok_or(OUT_OF_MEMORY)?)
}

pub(crate) fn cuMemAllocManaged(
    call: &mut Call,
    out: Out<Address>,
    bytes: u64,
    flags: u32,
) -> Result {
    require(flags == CU_MEM_ATTACH_GLOBAL as u32 || flags == CU_MEM_ATTACH_HOST as u32)?;
    let map = map_host(bytes)?;
    out.set_with(|| call.add_host_memory(map.as_ptr() as u64, bytes, Kind::Managed { _map: map }))
}

pub(crate) fn cuMemFree_v2(call: &mut Call, address: Address) -> Result {
    if address == 0 {
        return Ok(());
    }
    call.prepare_to_free(address)?;
    call.free(address, None)
}

pub(crate) fn cuMemHostAlloc(call: &mut Call, out: Out<Address>, bytes: u64, flags: u32) -> Result {
    let known = sys::CU_MEMHOSTALLOC_PORTABLE
        | sys::CU_MEMHOSTALLOC_DEVICEMAP
        | sys::CU_MEMHOSTALLOC_WRITECOMBINED;
    require(flags & !known == 0)?;
    let map = map_host(bytes)?;
    out.set_with(|| call.add_host_memory(map.as_ptr() as u64, bytes, Kind::Pinned { _map: map }))
}

pub(crate) fn cuMemAllocHost_v2(call: &mut Call, out: Out<Address>, bytes: u64) -> Result {
    cuMemHostAlloc(call, out, bytes, 0)
}

pub(crate) fn cuMemFreeHost(call: &mut Call, address: Address) -> Result {
    if address == 0 {
        return Ok(());
    }
    call.remove_if(address, |kind| matches!(kind, Kind::Pinned { .. }))
}

pub(crate) fn cuMemHostRegister_v2(
    call: &mut Call,
    address: Address,
    bytes: u64,
    flags: u32,
) -> Result {
    require(flags & !(sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP) == 0)?;
    call.add_host_memory(address, bytes, Kind::Registered).map(drop)
}

pub(crate) fn cuMemHostUnregister(call: &mut Call, address: Address) -> Result {
    call.allocations.get(&address).ok_or(Error::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)?;
    call.remove_if(address, |kind| matches!(kind, Kind::Registered))
}

pub(crate) fn cuMemHostGetDevicePointer_v2(
    call: &mut Call,
    out: Out<Address>,
    address: Address,
    flags: u32,
) -> Result {
    let is_host = call.allocation_at(address).is_some_and(|(_, found)| found.backing.is_none());
    require(is_host && flags == 0)?;
    out.set(address)
}

pub(crate) fn cuIpcGetMemHandle(call: &mut Call, out: Out<IpcHandle>, address: Address) -> Result {
    let Some((
        _,
        &Allocation { kind: Kind::Plain, bytes, backing: Some((ref physical, offset)), .. },
    )) = call.allocation_at(address)
    else {
        return Err(INVALID_VALUE);
    };
    let (process, block) = (process::id().into(), physical.block.offset);
    out.set(IpcHandle { process, block, offset, bytes, unused: [0; 4] })
}

pub(crate) fn cuIpcOpenMemHandle_v2(
    call: &mut Call,
    out: Out<Address>,
    handle: IpcHandle,
    flags: u32,
) -> Result {
    let context: Option<Handle> = Some(call.current()?);
    require(flags <= sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32)?;
    if handle.process == u64::from(process::id()) {
        return Err(Error::CUDA_ERROR_INVALID_CONTEXT);
    }
    for (&address, allocation) in &mut call.allocations {
        if let Allocation {
            kind: Kind::Opened { opens, .. },
            backing: Some((physical, offset)),
            ..
        } = allocation
            && (allocation.context, physical.block.offset, *offset)
                == (context, handle.block, handle.offset)
        {
            return out.set(address).map(|()| *opens += 1);
        }
    }
    let physical =
        Physical::obtain(Request::Share { offset: handle.block }).map_err(|_| INVALID_HANDLE)?;
    require(handle.offset.saturating_add(handle.bytes) <= physical.block.bytes)?;
    let range = Reservation::new(handle.bytes, PAGE)?;
    let address = range.start;
    out.set(address)?;
    let opened = Allocation::of(
        Kind::Opened { _range: range, opens: 1 },
        handle.bytes,
        physical,
        handle.offset,
    );
    call.allocations.insert(address, Allocation { context, ..opened });
    Ok(())
}

pub(crate) fn cuIpcOpenMemHandle(
    call: &mut Call,
    out: Out<Address>,
    handle: IpcHandle,
    flags: u32,
) -> Result {
    cuIpcOpenMemHandle_v2(call, out, handle, flags)
}

pub(crate) fn cuIpcCloseMemHandle(call: &mut Call, address: Address) -> Result {
    let Kind::Opened { opens, .. } = &mut call.prepare_to_free(address)?.kind else {
        return Err(INVALID_VALUE);
    };
    *opens -= 1;
    if *opens == 0 {
        call.allocations.remove(&address);
    }
    Ok(())
}
