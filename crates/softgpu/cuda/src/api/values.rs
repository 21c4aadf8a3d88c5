//! Writing and waiting for values in memory, in stream order.

use crate::abi::{Address, Handle, INVALID_VALUE, Result, UNSUPPORTED, require, select};
use crate::api::fills::rows;
use crate::driver::Call;
use crate::stream::Operation;
use crate::value::{Awaited, Comparison};

impl Call {
    fn write_value(
        &mut self,
        stream: Handle,
        address: Address,
        value: &[u8],
        flags: u32,
    ) -> Result {
        let stream = self.resolve(stream)?;
        // The one flag leaves out a memory barrier.
        require(flags <= 1 && address.is_multiple_of(value.len() as u64))?;
        self.enqueue(stream, Operation::Fill(rows(address, 0, value, 1, 1)?))
    }

    fn await_value(
        &mut self,
        stream: Handle,
        address: Address,
        value: u64,
        bytes: u8,
        flags: u32,
    ) -> Result {
        let stream = self.resolve(stream)?;
        require(address.is_multiple_of(bytes.into()))?;
        let comparison = select!(flags, CUstreamWaitValue_flags {
            CU_STREAM_WAIT_VALUE_GEQ => Comparison::AtLeast,
            CU_STREAM_WAIT_VALUE_EQ => Comparison::Equal,
            CU_STREAM_WAIT_VALUE_AND => Comparison::And,
            CU_STREAM_WAIT_VALUE_NOR => Comparison::Nor,
            CU_STREAM_WAIT_VALUE_FLUSH => return Err(UNSUPPORTED),
            _ => return Err(INVALID_VALUE),
        });
        self.enqueue(stream, Operation::Await(Awaited { address, bytes, comparison, value }))
    }
}

pub(crate) fn cuStreamWriteValue32_v2(
    call: &mut Call,
    stream: Handle,
    address: Address,
    value: u32,
    flags: u32,
) -> Result {
    call.write_value(stream, address, &value.to_ne_bytes(), flags)
}

pub(crate) fn cuStreamWriteValue64_v2(
    call: &mut Call,
    stream: Handle,
    address: Address,
    value: u64,
    flags: u32,
) -> Result {
    call.write_value(stream, address, &value.to_ne_bytes(), flags)
}

pub(crate) fn cuStreamWaitValue32_v2(
    call: &mut Call,
    stream: Handle,
    address: Address,
    value: u32,
    flags: u32,
) -> Result {
    call.await_value(stream, address, value.into(), 4, flags)
}

pub(crate) fn cuStreamWaitValue64_v2(
    call: &mut Call,
    stream: Handle,
    address: Address,
    value: u64,
    flags: u32,
) -> Result {
    call.await_value(stream, address, value, 8, flags)
}
