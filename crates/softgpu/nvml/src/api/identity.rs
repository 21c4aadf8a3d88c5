//! Finding devices, and what never changes about them.

use runlist_softgpu_link::{Config, Model};

use crate::Call;
use crate::abi::{Buffer, Device, INVALID_ARGUMENT, NOT_FOUND, Out, Result, Text, c_char, sys};

pub(crate) fn nvmlDeviceGetCount_v2(call: &mut Call, out: Out<u32>) -> Result {
    out.set(call.session()?.config.count.into())
}

pub(crate) fn nvmlDeviceGetCount(call: &mut Call, out: Out<u32>) -> Result {
    nvmlDeviceGetCount_v2(call, out)
}

pub(crate) fn nvmlDeviceGetHandleByIndex_v2(
    call: &mut Call,
    index: u32,
    out: Out<Device>,
) -> Result {
    let device = Device::at(index.try_into().unwrap_or(u8::MAX));
    call.status(device)?;
    out.set(device)
}

pub(crate) fn nvmlDeviceGetHandleByIndex(call: &mut Call, index: u32, out: Out<Device>) -> Result {
    nvmlDeviceGetHandleByIndex_v2(call, index, out)
}

pub(crate) fn nvmlDeviceGetHandleByUUID(call: &mut Call, uuid: Text, out: Out<Device>) -> Result {
    let (Config { model, count, .. }, uuid) = (call.session()?.config, uuid.get()?);
    let index = (0..count).find(|&index| model.uuid_text(index) == uuid);
    nvmlDeviceGetHandleByIndex_v2(call, index.ok_or(NOT_FOUND)?.into(), out)
}

pub(crate) fn nvmlDeviceGetHandleByPciBusId_v2(
    call: &mut Call,
    id: Text,
    out: Out<Device>,
) -> Result {
    let count = call.session()?.config.count;
    let index = Model::index_at(id.get()?).filter(|&index| index < count);
    nvmlDeviceGetHandleByIndex_v2(call, index.ok_or(NOT_FOUND)?.into(), out)
}

pub(crate) fn nvmlDeviceGetIndex(call: &mut Call, device: Device, out: Out<u32>) -> Result {
    out.set(call.index(device)?.into())
}

pub(crate) fn nvmlDeviceGetMinorNumber(call: &mut Call, device: Device, out: Out<u32>) -> Result {
    nvmlDeviceGetIndex(call, device, out)
}

pub(crate) fn nvmlDeviceGetName(
    call: &mut Call,
    device: Device,
    out: Buffer<u8>,
    room: u32,
) -> Result {
    out.set_text(room, call.card(device)?.name)
}

pub(crate) fn nvmlDeviceGetUUID(
    call: &mut Call,
    device: Device,
    out: Buffer<u8>,
    room: u32,
) -> Result {
    let index = call.index(device)?;
    out.set_text(room, &call.session()?.config.model.uuid_text(index))
}

pub(crate) fn nvmlDeviceGetPciInfo_v3(
    call: &mut Call,
    device: Device,
    out: Out<sys::nvmlPciInfo_t>,
) -> Result {
    fn field<const N: usize>(text: &str) -> [c_char; N] {
        std::array::from_fn(|n| c_char::from_ne_bytes([*text.as_bytes().get(n).unwrap_or(&0)]))
    }
    let bus = Model::pci_bus(call.index(device)?);
    out.set(sys::nvmlPciInfo_t {
        busIdLegacy: field(&format!("0000:{bus:02X}:00.0")),
        domain: 0,
        bus: bus.into(),
        device: 0,
        pciDeviceId: call.card(device)?.pci_id,
        pciSubSystemId: 0,
        busId: field(&format!("00000000:{bus:02X}:00.0")),
    })
}

pub(crate) fn nvmlDeviceGetCudaComputeCapability(
    call: &mut Call,
    device: Device,
    major: Out<i32>,
    minor: Out<i32>,
) -> Result {
    let capability = call.card(device)?.compute_capability;
    major.set(capability.0).and(minor.set(capability.1))
}

pub(crate) fn nvmlDeviceGetArchitecture(call: &mut Call, device: Device, out: Out<u32>) -> Result {
    out.set(match call.card(device)?.compute_capability {
        (7, 5) => sys::NVML_DEVICE_ARCH_TURING,
        (8, 0) => sys::NVML_DEVICE_ARCH_AMPERE,
        (9, 0) => sys::NVML_DEVICE_ARCH_HOPPER,
        _ => sys::NVML_DEVICE_ARCH_UNKNOWN,
    })
}

pub(crate) fn nvmlDeviceGetComputeMode(call: &mut Call, device: Device, out: Out<u32>) -> Result {
    call.status(device)?;
    out.set(sys::nvmlComputeMode_enum_NVML_COMPUTEMODE_DEFAULT)
}

pub(crate) fn nvmlDeviceGetMaxClockInfo(
    call: &mut Call,
    device: Device,
    clock: u32,
    out: Out<u32>,
) -> Result {
    let card = call.card(device)?;
    out.set(match clock {
        sys::nvmlClockType_enum_NVML_CLOCK_GRAPHICS | sys::nvmlClockType_enum_NVML_CLOCK_SM => {
            card.clock_mhz
        }
        sys::nvmlClockType_enum_NVML_CLOCK_MEM => card.memory_clock_mhz,
        sys::nvmlClockType_enum_NVML_CLOCK_VIDEO => return Err(crate::NOT_SUPPORTED),
        _ => return Err(INVALID_ARGUMENT),
    })
}

pub(crate) fn nvmlDeviceGetMaxPcieLinkGeneration(
    call: &mut Call,
    device: Device,
    out: Out<u32>,
) -> Result {
    out.set(call.card(device)?.pcie_generation)
}

pub(crate) fn nvmlDeviceGetPowerManagementLimit(
    call: &mut Call,
    device: Device,
    out: Out<u32>,
) -> Result {
    out.set(call.card(device)?.watts * 1000)
}

pub(crate) fn nvmlDeviceGetEnforcedPowerLimit(
    call: &mut Call,
    device: Device,
    out: Out<u32>,
) -> Result {
    nvmlDeviceGetPowerManagementLimit(call, device, out)
}
