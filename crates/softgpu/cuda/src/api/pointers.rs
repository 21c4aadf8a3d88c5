//! Questions about an address.

use crate::abi::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use crate::abi::{Address, Error, INVALID_VALUE, Out, Pointer, Result, UNSUPPORTED, select};
use crate::driver::Call;
use crate::memory::Kind;

/// The ordinal of memory that is on no device.
const NO_DEVICE: i32 = -2;

impl Call {
    /// An attribute's bytes. Those of an address that CUDA does not know are zero.
    fn attribute(&self, attribute: u32, address: Address) -> Result<Vec<u8>> {
        let found = self.allocation_at(address);
        let allocation = found.map(|(_, allocation)| allocation);
        let (kind, context) = (allocation.map(|a| &a.kind), allocation.and_then(|a| a.context));
        let block = allocation.and_then(|a| a.backing.as_ref()).map(|(physical, _)| physical.block);
        let is_managed = matches!(kind, Some(Kind::Managed { .. }));
        let word = |value: u32| value.to_ne_bytes().to_vec();
        let wide = |value: Option<u64>| value.unwrap_or(0).to_ne_bytes().to_vec();
        Ok(select!(attribute, CUpointer_attribute {
            CU_POINTER_ATTRIBUTE_CONTEXT => wide(context),
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE => word(match found {
                Some(_) if block.is_some() || is_managed => CU_MEMORYTYPE_DEVICE as u32,
                Some(_) => CU_MEMORYTYPE_HOST as u32,
                None => 0,
            }),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER => wide(found.map(|_| address)),
            CU_POINTER_ATTRIBUTE_HOST_POINTER => wide(found.filter(|_| block.is_none()).map(|_| address)),
            CU_POINTER_ATTRIBUTE_IS_MANAGED => vec![is_managed.into()],
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
                let own = context.map(|context| self.contexts[&context].ordinal);
                let ordinal = block.and_then(|block| self.ordinal_of(block.device?)).or(own);
                word(ordinal.unwrap_or(NO_DEVICE).cast_unsigned())
            },
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => wide(found.map(|(start, _)| start)),
            CU_POINTER_ATTRIBUTE_RANGE_SIZE => wide(allocation.map(|allocation| allocation.bytes)),
            CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => wide(match kind {
                Some(Kind::Pooled(pool)) => Some(*pool),
                _ => None,
            }),
            _ => return Err(UNSUPPORTED),
        }))
    }
}

pub(crate) fn cuPointerGetAttribute(
    call: &mut Call,
    out: Pointer<u8>,
    attribute: u32,
    address: Address,
) -> Result {
    call.allocation_at(address).ok_or(INVALID_VALUE)?;
    out.write(&call.attribute(attribute, address)?)
}

pub(crate) fn cuPointerGetAttributes(
    call: &mut Call,
    count: u32,
    attributes: Pointer<u32>,
    outs: Pointer<Pointer<u8>>,
    address: Address,
) -> Result {
    let mut pairs = attributes.items(count as usize)?.iter().zip(outs.items(count as usize)?);
    pairs.try_for_each(|(&attribute, out)| out.write(&call.attribute(attribute, address)?))
}

pub(crate) fn cuMemGetAddressRange_v2(
    call: &mut Call,
    start: Out<Address>,
    bytes: Out<u64>,
    address: Address,
) -> Result {
    let (found, allocation) = call.allocation_at(address).ok_or(Error::CUDA_ERROR_NOT_FOUND)?;
    start.set_if_wanted(found);
    bytes.set_if_wanted(allocation.bytes);
    Ok(())
}
