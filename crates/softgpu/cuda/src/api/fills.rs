//! Fills. Those without a stream use the default one, and wait only if they fill host memory.

use crate::abi::{Address, Handle, INVALID_VALUE, Result, require};
use crate::driver::Call;
use crate::stream::Operation;
use crate::transfer::{Fill, Region, Side};

/// `height` rows, each of `width` copies of `value`.
pub(crate) fn rows(
    start: Address,
    pitch: u64,
    value: &[u8],
    width: u64,
    height: u64,
) -> Result<Fill> {
    let element = value.len() as u64;
    let bytes = width.checked_mul(element).ok_or(INVALID_VALUE)?;
    require(start.is_multiple_of(element))?;
    require(height <= 1 || pitch.is_multiple_of(element) && pitch >= bytes)?;
    Ok(Fill {
        to: Region { pitch, ..Region::row(Side::Device, start) },
        extent: [bytes, height, 1],
        pattern: std::array::from_fn(|n| value[n % value.len()]),
    })
}

impl Call {
    fn fill(&mut self, fill: Fill, given: Option<Handle>) -> Result {
        let stream = self.resolve(given.unwrap_or(0))?;
        let must_wait = given.is_none() && {
            self.forbid_capture_of(stream)?;
            !self.plan_fill(&fill)?.stays_on_devices()
        };
        self.enqueue(stream, Operation::Fill(fill))?;
        let tail = self.stream(stream)?.channel.tail();
        self.wait(must_wait.then_some(tail).as_slice())
    }
}

pub(crate) fn cuMemsetD8_v2(call: &mut Call, to: Address, value: u8, count: u64) -> Result {
    call.fill(rows(to, 0, &value.to_ne_bytes(), count, 1)?, None)
}

pub(crate) fn cuMemsetD8Async(
    call: &mut Call,
    to: Address,
    value: u8,
    count: u64,
    stream: Handle,
) -> Result {
    call.fill(rows(to, 0, &value.to_ne_bytes(), count, 1)?, Some(stream))
}

pub(crate) fn cuMemsetD2D8_v2(
    call: &mut Call,
    to: Address,
    pitch: u64,
    value: u8,
    width: u64,
    height: u64,
) -> Result {
    call.fill(rows(to, pitch, &value.to_ne_bytes(), width, height)?, None)
}

pub(crate) fn cuMemsetD2D8Async(
    call: &mut Call,
    to: Address,
    pitch: u64,
    value: u8,
    width: u64,
    height: u64,
    stream: Handle,
) -> Result {
    call.fill(rows(to, pitch, &value.to_ne_bytes(), width, height)?, Some(stream))
}

pub(crate) fn cuMemsetD16_v2(call: &mut Call, to: Address, value: u16, count: u64) -> Result {
    call.fill(rows(to, 0, &value.to_ne_bytes(), count, 1)?, None)
}

pub(crate) fn cuMemsetD16Async(
    call: &mut Call,
    to: Address,
    value: u16,
    count: u64,
    stream: Handle,
) -> Result {
    call.fill(rows(to, 0, &value.to_ne_bytes(), count, 1)?, Some(stream))
}

pub(crate) fn cuMemsetD2D16_v2(
    call: &mut Call,
    to: Address,
    pitch: u64,
    value: u16,
    width: u64,
    height: u64,
) -> Result {
    call.fill(rows(to, pitch, &value.to_ne_bytes(), width, height)?, None)
}

pub(crate) fn cuMemsetD2D16Async(
    call: &mut Call,
    to: Address,
    pitch: u64,
    value: u16,
    width: u64,
    height: u64,
    stream: Handle,
) -> Result {
    call.fill(rows(to, pitch, &value.to_ne_bytes(), width, height)?, Some(stream))
}

pub(crate) fn cuMemsetD32_v2(call: &mut Call, to: Address, value: u32, count: u64) -> Result {
    call.fill(rows(to, 0, &value.to_ne_bytes(), count, 1)?, None)
}

pub(crate) fn cuMemsetD32Async(
    call: &mut Call,
    to: Address,
    value: u32,
    count: u64,
    stream: Handle,
) -> Result {
    call.fill(rows(to, 0, &value.to_ne_bytes(), count, 1)?, Some(stream))
}

pub(crate) fn cuMemsetD2D32_v2(
    call: &mut Call,
    to: Address,
    pitch: u64,
    value: u32,
    width: u64,
    height: u64,
) -> Result {
    call.fill(rows(to, pitch, &value.to_ne_bytes(), width, height)?, None)
}

pub(crate) fn cuMemsetD2D32Async(
    call: &mut Call,
    to: Address,
    pitch: u64,
    value: u32,
    width: u64,
    height: u64,
    stream: Handle,
) -> Result {
    call.fill(rows(to, pitch, &value.to_ne_bytes(), width, height)?, Some(stream))
}
