//! Copies. Those without a stream use the default one, and wait if the host takes part.

use crate::abi::{
    Address, Copy2D, Copy3D, End2D, End3D, Handle, INVALID_VALUE, Result, require, select,
};
use crate::driver::Call;
use crate::stream::Operation;
use crate::transfer::Side::{Device, Either, Host};
use crate::transfer::{Region, Side, Transfer};

impl Call {
    fn copy(&mut self, transfer: Transfer, given: Option<Handle>) -> Result {
        let stream = self.resolve(given.unwrap_or(0))?;
        if given.is_none() {
            self.forbid_capture_of(stream)?;
        } else if self.is_capturing(stream)? {
            // Its memory may not exist until the graph is launched.
            return self.capture(stream, Operation::Copy(transfer));
        }
        let plan = self.plan_copy(&transfer)?;
        self.enqueue(stream, Operation::Copy(transfer))?;
        let must_wait = plan.pageable || given.is_none() && !plan.stays_on_devices();
        let tail = self.stream(stream)?.channel.tail();
        self.wait(must_wait.then_some(tail).as_slice())
    }

    fn copy_row(
        &mut self,
        to: (Side, Address),
        from: (Side, Address),
        bytes: u64,
        stream: Option<Handle>,
    ) -> Result {
        let (from, to) = (Region::row(from.0, from.1), Region::row(to.0, to.1));
        self.copy(Transfer { from, to, extent: [bytes, 1, 1] }, stream)
    }

    fn array_row(&self, array: Handle, offset: u64, bytes: u64) -> Result<(Side, Address)> {
        Ok((Device, self.array_region(array, [offset, 0, 0], [bytes, 1, 1])?.start + offset))
    }

    fn region(&self, end: &End3D, extent: [u64; 3]) -> Result<Region> {
        let End3D { origin, storage, pitch, height, .. } = *end;
        let linear = |side, start| {
            let fits =
                |n: usize, room| extent[n + 1] <= 1 || origin[n].saturating_add(extent[n]) <= room;
            require(fits(0, pitch) && fits(1, height))?;
            Ok(Region { side, start, pitch, layer_pitch: pitch.saturating_mul(height) })
        };
        let whole = select!(storage.memory_type, CUmemorytype {
            CU_MEMORYTYPE_HOST => linear(Host, storage.host),
            CU_MEMORYTYPE_DEVICE => linear(Device, storage.device),
            CU_MEMORYTYPE_UNIFIED => linear(Either, storage.device),
            CU_MEMORYTYPE_ARRAY => self.array_region(storage.array, origin, extent),
            _ => Err(INVALID_VALUE),
        })?;
        Ok(Region { start: whole.address(origin)?, ..whole })
    }

    pub(crate) fn transfer_3d(&self, shape: Option<&Copy3D>) -> Result<Transfer> {
        let &Copy3D { ref from, ref to, extent } = shape.ok_or(INVALID_VALUE)?;
        Ok(Transfer { from: self.region(from, extent)?, to: self.region(to, extent)?, extent })
    }

    fn transfer_2d(&self, shape: Option<&Copy2D>) -> Result<Transfer> {
        let &Copy2D { from, to, extent: [width, height] } = shape.ok_or(INVALID_VALUE)?;
        let [from, to] = [from, to].map(|End2D { origin: [x, y], storage, pitch }| End3D {
            origin: [x, y, 0],
            level: 0,
            storage,
            reserved: 0,
            pitch,
            height: 0,
        });
        self.transfer_3d(Some(&Copy3D { from, to, extent: [width, height, 1] }))
    }
}

pub(crate) fn cuMemcpy(call: &mut Call, to: Address, from: Address, bytes: u64) -> Result {
    call.copy_row((Either, to), (Either, from), bytes, None)
}

pub(crate) fn cuMemcpyAsync(
    call: &mut Call,
    to: Address,
    from: Address,
    bytes: u64,
    stream: Handle,
) -> Result {
    call.copy_row((Either, to), (Either, from), bytes, Some(stream))
}

pub(crate) fn cuMemcpyHtoD_v2(call: &mut Call, to: Address, from: Address, bytes: u64) -> Result {
    call.copy_row((Device, to), (Host, from), bytes, None)
}

pub(crate) fn cuMemcpyHtoDAsync_v2(
    call: &mut Call,
    to: Address,
    from: Address,
    bytes: u64,
    stream: Handle,
) -> Result {
    call.copy_row((Device, to), (Host, from), bytes, Some(stream))
}

pub(crate) fn cuMemcpyDtoH_v2(call: &mut Call, to: Address, from: Address, bytes: u64) -> Result {
    call.copy_row((Host, to), (Device, from), bytes, None)
}

pub(crate) fn cuMemcpyDtoHAsync_v2(
    call: &mut Call,
    to: Address,
    from: Address,
    bytes: u64,
    stream: Handle,
) -> Result {
    call.copy_row((Host, to), (Device, from), bytes, Some(stream))
}

pub(crate) fn cuMemcpyDtoD_v2(call: &mut Call, to: Address, from: Address, bytes: u64) -> Result {
    call.copy_row((Device, to), (Device, from), bytes, None)
}

pub(crate) fn cuMemcpyDtoDAsync_v2(
    call: &mut Call,
    to: Address,
    from: Address,
    bytes: u64,
    stream: Handle,
) -> Result {
    call.copy_row((Device, to), (Device, from), bytes, Some(stream))
}

pub(crate) fn cuMemcpyPeer(
    call: &mut Call,
    to: Address,
    to_context: Handle,
    from: Address,
    from_context: Handle,
    bytes: u64,
) -> Result {
    call.context(to_context)?;
    call.context(from_context)?;
    call.copy_row((Device, to), (Device, from), bytes, None)
}

pub(crate) fn cuMemcpyPeerAsync(
    call: &mut Call,
    to: Address,
    to_context: Handle,
    from: Address,
    from_context: Handle,
    bytes: u64,
    stream: Handle,
) -> Result {
    call.context(to_context)?;
    call.context(from_context)?;
    call.copy_row((Device, to), (Device, from), bytes, Some(stream))
}

pub(crate) fn cuMemcpyHtoA_v2(
    call: &mut Call,
    to: Handle,
    offset: u64,
    from: Address,
    bytes: u64,
) -> Result {
    call.copy_row(call.array_row(to, offset, bytes)?, (Host, from), bytes, None)
}

pub(crate) fn cuMemcpyHtoAAsync_v2(
    call: &mut Call,
    to: Handle,
    offset: u64,
    from: Address,
    bytes: u64,
    stream: Handle,
) -> Result {
    call.copy_row(call.array_row(to, offset, bytes)?, (Host, from), bytes, Some(stream))
}

pub(crate) fn cuMemcpyDtoA_v2(
    call: &mut Call,
    to: Handle,
    offset: u64,
    from: Address,
    bytes: u64,
) -> Result {
    call.copy_row(call.array_row(to, offset, bytes)?, (Device, from), bytes, None)
}

pub(crate) fn cuMemcpyAtoH_v2(
    call: &mut Call,
    to: Address,
    from: Handle,
    offset: u64,
    bytes: u64,
) -> Result {
    call.copy_row((Host, to), call.array_row(from, offset, bytes)?, bytes, None)
}

pub(crate) fn cuMemcpyAtoHAsync_v2(
    call: &mut Call,
    to: Address,
    from: Handle,
    offset: u64,
    bytes: u64,
    stream: Handle,
) -> Result {
    call.copy_row((Host, to), call.array_row(from, offset, bytes)?, bytes, Some(stream))
}

pub(crate) fn cuMemcpyAtoD_v2(
    call: &mut Call,
    to: Address,
    from: Handle,
    offset: u64,
    bytes: u64,
) -> Result {
    call.copy_row((Device, to), call.array_row(from, offset, bytes)?, bytes, None)
}

pub(crate) fn cuMemcpy2D_v2(call: &mut Call, shape: Option<&Copy2D>) -> Result {
    call.copy(call.transfer_2d(shape)?, None)
}

pub(crate) fn cuMemcpy2DAsync_v2(
    call: &mut Call,
    shape: Option<&Copy2D>,
    stream: Handle,
) -> Result {
    call.copy(call.transfer_2d(shape)?, Some(stream))
}

pub(crate) fn cuMemcpy2DUnaligned_v2(call: &mut Call, shape: Option<&Copy2D>) -> Result {
    cuMemcpy2D_v2(call, shape)
}

pub(crate) fn cuMemcpy3D_v2(call: &mut Call, shape: Option<&Copy3D>) -> Result {
    call.copy(call.transfer_3d(shape)?, None)
}

pub(crate) fn cuMemcpy3DAsync_v2(
    call: &mut Call,
    shape: Option<&Copy3D>,
    stream: Handle,
) -> Result {
    call.copy(call.transfer_3d(shape)?, Some(stream))
}
