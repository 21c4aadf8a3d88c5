//! Stream-ordered allocation.

use crate::abi::{
    Access, Address, Handle, INVALID_VALUE, Location, Out, Pointer, Properties, Result,
    UNSUPPORTED, require, select,
};
use crate::driver::Call;
use crate::graph::GraphAllocation;
use crate::memory::Kind;
use crate::pool::Pool;
use crate::stream::Operation;

pub(crate) fn cuMemAllocAsync(
    call: &mut Call,
    out: Out<Address>,
    bytes: u64,
    stream: Handle,
) -> Result {
    let resolved = call.resolve(stream)?;
    let context = call.stream(resolved)?.context;
    let ordinal = call.context(context)?.ordinal;
    let pool = call.device(ordinal)?.current_pool;
    cuMemAllocFromPoolAsync(call, out, bytes, pool, stream)
}

/// In a capture it becomes a node, whose memory comes from the graph and not from the pool.
pub(crate) fn cuMemAllocFromPoolAsync(
    call: &mut Call,
    out: Out<Address>,
    bytes: u64,
    pool: Handle,
    stream: Handle,
) -> Result {
    let (stream, device) = (call.resolve(stream)?, call.pool(pool)?.device);
    out.set_with(|| {
        if bytes == 0 {
            return Ok(0);
        }
        if !call.is_capturing(stream)? {
            return call.allocate_from_pool(pool, stream, bytes);
        }
        let ordinal = device.and_then(|index| call.ordinal_of(index)).ok_or(UNSUPPORTED)?;
        let node = GraphAllocation::new(ordinal, bytes)?;
        let address = node.range.start;
        call.capture(stream, Operation::Allocate(node)).map(|()| address)
    })
}

pub(crate) fn cuMemFreeAsync(call: &mut Call, address: Address, stream: Handle) -> Result {
    let stream = call.resolve(stream)?;
    if address == 0 {
        return Ok(());
    }
    if call.is_capturing(stream)? {
        call.check_graph_address(address)?;
        return call.capture(stream, Operation::Free(address));
    }
    let tail = call.order(stream)?;
    let kind = &call.allocations.get(&address).ok_or(INVALID_VALUE)?.kind;
    // Other memory could be handed out again at once, so its stream must be done with it.
    if !matches!(kind, Kind::Pooled(_) | Kind::Graph(_)) {
        call.wait(&[tail])?;
    }
    call.free(address, Some(tail))
}

pub(crate) fn cuDeviceGetDefaultMemPool(call: &mut Call, out: Out<Handle>, device: i32) -> Result {
    out.set(call.device(device)?.default_pool)
}

pub(crate) fn cuDeviceGetMemPool(call: &mut Call, out: Out<Handle>, device: i32) -> Result {
    out.set(call.device(device)?.current_pool)
}

pub(crate) fn cuDeviceSetMemPool(call: &mut Call, device: i32, pool: Handle) -> Result {
    let index = call.device(device)?.index;
    require(call.pool(pool)?.device == Some(index))?;
    call.device(device)?.current_pool = pool;
    Ok(())
}

/// Only devices have pools of their own here.
fn device_at(call: &mut Call, location: Option<&Location>, kind: u32) -> Result<i32> {
    let location = *location.ok_or(INVALID_VALUE)?;
    call.place(&Properties { kind, location, ..Properties::default() })?.ok_or(UNSUPPORTED)?;
    Ok(location.id)
}

pub(crate) fn cuMemGetDefaultMemPool(
    call: &mut Call,
    out: Out<Handle>,
    location: Option<&Location>,
    kind: u32,
) -> Result {
    device_at(call, location, kind).and_then(|device| cuDeviceGetDefaultMemPool(call, out, device))
}

pub(crate) fn cuMemGetMemPool(
    call: &mut Call,
    out: Out<Handle>,
    location: Option<&Location>,
    kind: u32,
) -> Result {
    device_at(call, location, kind).and_then(|device| cuDeviceGetMemPool(call, out, device))
}

pub(crate) fn cuMemSetMemPool(
    call: &mut Call,
    location: Option<&Location>,
    kind: u32,
    pool: Handle,
) -> Result {
    device_at(call, location, kind).and_then(|device| cuDeviceSetMemPool(call, device, pool))
}

pub(crate) fn cuMemPoolCreate(
    call: &mut Call,
    out: Out<Handle>,
    properties: Option<&Properties>,
) -> Result {
    let properties = properties.ok_or(INVALID_VALUE)?;
    let device = call.place(properties)?.filter(|_| properties.handle_types == 0);
    let pool = Pool::new(Some(device.ok_or(UNSUPPORTED)?), properties.detail);
    out.set_with(|| {
        let handle = call.new_handle();
        call.pools.insert(handle, pool);
        Ok(handle)
    })
}

pub(crate) fn cuMemPoolDestroy(call: &mut Call, pool: Handle) -> Result {
    require(call.devices.iter().all(|device| device.default_pool != pool))?;
    call.pool(pool)?.destroyed = true;
    for device in call.devices.iter_mut().filter(|device| device.current_pool == pool) {
        device.current_pool = device.default_pool;
    }
    call.trim_pools();
    Ok(())
}

pub(crate) fn cuMemPoolTrimTo(call: &mut Call, pool: Handle, keep: u64) -> Result {
    call.pool(pool).map(|pool| pool.trim(keep))
}

pub(crate) fn cuMemPoolGetAttribute(
    call: &mut Call,
    pool: Handle,
    attribute: u32,
    out: Out<u64>,
) -> Result {
    let pool = call.pool(pool)?;
    out.set(select!(attribute, CUmemPool_attribute {
        CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold,
        CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.heap.reserved,
        CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => pool.most_reserved,
        CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used,
        CU_MEMPOOL_ATTR_USED_MEM_HIGH => pool.most_used,
        _ => return Err(UNSUPPORTED),
    }))
}

pub(crate) fn cuMemPoolSetAttribute(
    call: &mut Call,
    pool: Handle,
    attribute: u32,
    value: Pointer<u64>,
) -> Result {
    let (pool, value) = (call.pool(pool)?, || value.items(1).map(|value| value[0]));
    select!(attribute, CUmemPool_attribute {
        CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => value().map(|value| pool.release_threshold = value),
        CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => {
            require(value()? == 0).map(|()| pool.most_reserved = pool.heap.reserved)
        },
        CU_MEMPOOL_ATTR_USED_MEM_HIGH => require(value()? == 0).map(|()| pool.most_used = pool.used),
        CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT | CU_MEMPOOL_ATTR_USED_MEM_CURRENT => Err(INVALID_VALUE),
        _ => Err(UNSUPPORTED),
    })
}

/// Access matters only to kernels, and they touch no memory.
pub(crate) fn cuMemPoolSetAccess(
    call: &mut Call,
    pool: Handle,
    access: Pointer<Access>,
    count: usize,
) -> Result {
    call.pool(pool)?;
    access.items(count)?.iter().try_for_each(|access| call.locate(access.location).map(drop))
}
