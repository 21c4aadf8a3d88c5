//! Waiting for Xids.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use parking_lot::MutexGuard;

use crate::Call;
use crate::abi::{Device, GPU_IS_LOST, INVALID_ARGUMENT, Out, Result, sys};

const XID_EVENTS: u64 = sys::nvmlEventTypeXidCriticalError as u64;
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// For each registered device, how many of its Xids are old news.
pub(crate) type EventSet = BTreeMap<u8, usize>;

impl Call {
    fn event_set_slot(&mut self, handle: usize) -> Result<&mut Option<EventSet>> {
        self.session()?.event_sets.get_mut(handle.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)
    }

    fn event_set(&mut self, handle: usize) -> Result<&mut EventSet> {
        self.event_set_slot(handle)?.as_mut().ok_or(INVALID_ARGUMENT)
    }
}

pub(crate) fn nvmlEventSetCreate(call: &mut Call, out: Out<usize>) -> Result {
    let sets = &mut call.session()?.event_sets;
    sets.push(Some(EventSet::new()));
    out.set(sets.len())
}

pub(crate) fn nvmlEventSetFree(call: &mut Call, set: usize) -> Result {
    call.event_set_slot(set)?.take().map(drop).ok_or(INVALID_ARGUMENT)
}

pub(crate) fn nvmlDeviceGetSupportedEventTypes(
    call: &mut Call,
    device: Device,
    out: Out<u64>,
) -> Result {
    call.status(device)?;
    out.set(XID_EVENTS)
}

pub(crate) fn nvmlDeviceRegisterEvents(
    call: &mut Call,
    device: Device,
    types: u64,
    set: usize,
) -> Result {
    let (index, past) = (call.index(device)?, call.status(device)?.xids.len());
    if types != XID_EVENTS {
        return Err(crate::NOT_SUPPORTED);
    }
    call.event_set(set)?.entry(index).or_insert(past);
    Ok(())
}

pub(crate) fn nvmlEventSetWait_v2(
    call: &mut Call,
    set: usize,
    out: Out<sys::nvmlEventData_t>,
    milliseconds: u32,
) -> Result {
    let deadline = Instant::now() + Duration::from_millis(milliseconds.into());
    loop {
        for (index, past) in call.event_set(set)?.clone() {
            let status = call.session()?.link.status(index).map_err(|_| GPU_IS_LOST)?;
            if let Some(&xid) = status.xids.get(past) {
                call.event_set(set)?.insert(index, past + 1);
                return out.set(sys::nvmlEventData_t {
                    device: ptr::without_provenance_mut(Device::at(index).0),
                    eventType: XID_EVENTS,
                    eventData: xid.into(),
                    gpuInstanceId: u32::MAX,
                    computeInstanceId: u32::MAX,
                });
            }
        }
        let left = deadline.checked_duration_since(Instant::now());
        let left = left.ok_or(sys::nvmlReturn_enum_NVML_ERROR_TIMEOUT)?;
        MutexGuard::unlocked(&mut call.0, || thread::sleep(left.min(LOOK_INTERVAL)));
    }
}
