//! Memory, utilisation and processes.

use std::time::{Duration, SystemTime};

use runlist_softgpu_link::{ProcessStatus, now};

use crate::Call;
use crate::abi::{Buffer, Device, INVALID_ARGUMENT, NOT_FOUND, Out, Result, sys};

/// The instance of a process that is not under MIG.
const NO_INSTANCE: u32 = u32::MAX;

/// This version counts what the driver keeps as used.
pub(crate) fn nvmlDeviceGetMemoryInfo(
    call: &mut Call,
    device: Device,
    out: Out<sys::nvmlMemory_t>,
) -> Result {
    let card = call.card(device)?;
    let (total, used) = (card.memory_bytes, card.reserved_bytes + call.status(device)?.used_bytes);
    out.set(sys::nvmlMemory_t { total, free: total - used, used })
}

pub(crate) fn nvmlDeviceGetMemoryInfo_v2(
    call: &mut Call,
    device: Device,
    memory: Option<&mut sys::nvmlMemory_v2_t>,
) -> Result {
    let (card, used) = (call.card(device)?, call.status(device)?.used_bytes);
    let memory = memory.ok_or(INVALID_ARGUMENT)?;
    if memory.version as usize != size_of_val(memory) | 2 << 24 {
        return Err(sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    }
    (memory.total, memory.reserved) = (card.memory_bytes, card.reserved_bytes);
    (memory.free, memory.used) = (card.usable_bytes() - used, used);
    Ok(())
}

/// Kernels touch no memory, so its utilisation is nil.
pub(crate) fn nvmlDeviceGetUtilizationRates(
    call: &mut Call,
    device: Device,
    out: Out<sys::nvmlUtilization_t>,
) -> Result {
    out.set(sys::nvmlUtilization_t { gpu: call.status(device)?.utilisation, memory: 0 })
}

pub(crate) fn nvmlDeviceGetProcessUtilization(
    call: &mut Call,
    device: Device,
    out: Buffer<sys::nvmlProcessUtilizationSample_t>,
    count: Option<&mut u32>,
    last_seen: u64,
) -> Result {
    let status = call.status(device)?;
    let period_end =
        SystemTime::now() - Duration::from_nanos(now().saturating_sub(status.sampled_at));
    // Whole tenths of a second, so that the jitter between two clocks does not make a sample new.
    let since_epoch = period_end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let stamp = u64::try_from(since_epoch.as_micros() / 100_000 * 100_000).unwrap_or(u64::MAX);
    let busy = status.processes.iter().filter(|process| process.utilisation > 0);
    let sample = |process: &ProcessStatus| sys::nvmlProcessUtilizationSample_t {
        pid: process.pid,
        timeStamp: stamp,
        smUtil: process.utilisation,
        memUtil: 0,
        encUtil: 0,
        decUtil: 0,
    };
    let samples: Vec<_> = busy.map(sample).collect();
    if samples.is_empty() || stamp <= last_seen {
        return Err(NOT_FOUND);
    }
    out.set_counted(count, &samples)
}

pub(crate) fn nvmlDeviceGetComputeRunningProcesses(
    call: &mut Call,
    device: Device,
    count: Option<&mut u32>,
    out: Buffer<sys::nvmlProcessInfo_v1_t>,
) -> Result {
    let describe = |process: &ProcessStatus| sys::nvmlProcessInfo_v1_t {
        pid: process.pid,
        usedGpuMemory: process.used_bytes,
    };
    out.set_counted(count, &call.status(device)?.processes.iter().map(describe).collect::<Vec<_>>())
}

pub(crate) fn nvmlDeviceGetComputeRunningProcesses_v2(
    call: &mut Call,
    device: Device,
    count: Option<&mut u32>,
    out: Buffer<sys::nvmlProcessInfo_t>,
) -> Result {
    let describe = |process: &ProcessStatus| sys::nvmlProcessInfo_t {
        pid: process.pid,
        usedGpuMemory: process.used_bytes,
        gpuInstanceId: NO_INSTANCE,
        computeInstanceId: NO_INSTANCE,
    };
    out.set_counted(count, &call.status(device)?.processes.iter().map(describe).collect::<Vec<_>>())
}

pub(crate) fn nvmlDeviceGetComputeRunningProcesses_v3(
    call: &mut Call,
    device: Device,
    count: Option<&mut u32>,
    out: Buffer<sys::nvmlProcessInfo_t>,
) -> Result {
    nvmlDeviceGetComputeRunningProcesses_v2(call, device, count, out)
}

/// Nothing can draw on the software GPU, so the list is empty.
pub(crate) fn nvmlDeviceGetGraphicsRunningProcesses(
    call: &mut Call,
    device: Device,
    count: Option<&mut u32>,
    out: Buffer<sys::nvmlProcessInfo_v1_t>,
) -> Result {
    call.status(device)?;
    out.set_counted(count, &[])
}

pub(crate) fn nvmlDeviceGetGraphicsRunningProcesses_v2(
    call: &mut Call,
    device: Device,
    count: Option<&mut u32>,
    out: Buffer<sys::nvmlProcessInfo_t>,
) -> Result {
    call.status(device)?;
    out.set_counted(count, &[])
}

pub(crate) fn nvmlDeviceGetGraphicsRunningProcesses_v3(
    call: &mut Call,
    device: Device,
    count: Option<&mut u32>,
    out: Buffer<sys::nvmlProcessInfo_t>,
) -> Result {
    nvmlDeviceGetGraphicsRunningProcesses_v2(call, device, count, out)
}

pub(crate) fn nvmlDeviceGetTotalEccErrors(
    call: &mut Call,
    device: Device,
    kind: u32,
    counter: u32,
    out: Out<u64>,
) -> Result {
    let uncorrected = call.status(device)?.ecc_errors;
    if counter >= sys::nvmlEccCounterType_enum_NVML_ECC_COUNTER_TYPE_COUNT {
        return Err(INVALID_ARGUMENT);
    }
    match kind {
        sys::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED => out.set(0),
        sys::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED => out.set(uncorrected),
        _ => Err(INVALID_ARGUMENT),
    }
}
