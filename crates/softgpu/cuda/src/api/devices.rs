//! Devices and their attributes.

use runlist_softgpu_link::{Card, Model, Preemption};

use crate::abi::{Error, INVALID_VALUE, Out, Pointer, Result, select, sys};
use crate::driver::Call;
use crate::hardware::hardware;

pub(crate) const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX.cast_unsigned(), 65535, 65535];
/// What a block can have without opting in to more.
pub(crate) const SHARED_MEMORY: i32 = 48 << 10;

pub(crate) fn card() -> &'static Card {
    hardware().config.model.card()
}

/// How many threads, and how many blocks, a multiprocessor holds.
pub(crate) fn residency() -> (u32, u32) {
    if card().compute_capability < (8, 0) { (1024, 16) } else { (2048, 32) }
}

pub(crate) fn cuDeviceGetCount(call: &mut Call, out: Out<u32>) -> Result {
    out.set(call.devices.len() as u32)
}

pub(crate) fn cuDeviceGet(call: &mut Call, out: Out<i32>, ordinal: i32) -> Result {
    call.device(ordinal)?;
    out.set(ordinal)
}

pub(crate) fn cuDeviceGetName(call: &mut Call, out: Pointer<u8>, room: i32, device: i32) -> Result {
    call.device(device)?;
    out.write_text(room, card().name)
}

pub(crate) fn cuDeviceGetUuid_v2(call: &mut Call, out: Out<[u8; 16]>, device: i32) -> Result {
    out.set(hardware().config.model.uuid(call.device(device)?.index))
}

pub(crate) fn cuDeviceGetUuid(call: &mut Call, out: Out<[u8; 16]>, device: i32) -> Result {
    cuDeviceGetUuid_v2(call, out, device)
}

pub(crate) fn cuDeviceGetPCIBusId(
    call: &mut Call,
    out: Pointer<u8>,
    room: i32,
    device: i32,
) -> Result {
    out.write_text(room, &format!("0000:{:02X}:00.0", Model::pci_bus(call.device(device)?.index)))
}

pub(crate) fn cuDeviceGetByPCIBusId(call: &mut Call, out: Out<i32>, id: Pointer<u8>) -> Result {
    let index = Model::index_at(&id.text()?.to_string_lossy());
    out.set(index.and_then(|index| call.ordinal_of(index)).ok_or(Error::CUDA_ERROR_INVALID_DEVICE)?)
}

pub(crate) fn cuDeviceTotalMem_v2(call: &mut Call, out: Out<u64>, device: i32) -> Result {
    call.device(device)?;
    out.set(card().usable_bytes())
}

pub(crate) fn cuDeviceComputeCapability(
    call: &mut Call,
    major: Out<i32>,
    minor: Out<i32>,
    device: i32,
) -> Result {
    call.device(device)?;
    major.set(card().compute_capability.0).and(minor.set(card().compute_capability.1))
}

pub(crate) fn cuDeviceCanAccessPeer(
    call: &mut Call,
    out: Out<i32>,
    device: i32,
    peer: i32,
) -> Result {
    out.set((call.device(device)?.index != call.device(peer)?.index).into())
}

/// An attribute that is not listed belongs to a feature that the software GPU lacks, and is zero.
pub(crate) fn cuDeviceGetAttribute(
    call: &mut Call,
    out: Out<u32>,
    attribute: u32,
    device: i32,
) -> Result {
    let (index, card, config) = (call.device(device)?.index, card(), hardware().config);
    let known = 1..sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX as u32;
    out.set(select!(attribute, CUdevice_attribute {
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS_PER_BLOCK,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => MAX_BLOCK[0],
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => MAX_BLOCK[1],
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => MAX_BLOCK[2],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X | CU_DEVICE_ATTRIBUTE_MAX_PITCH => MAX_GRID[0],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => MAX_GRID[1],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => MAX_GRID[2],
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => SHARED_MEMORY.cast_unsigned(),
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        | CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
            card.shared_memory_bytes.cast_unsigned()
        },
        CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY
        | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
        | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => 65536,
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT => 512,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => residency().0,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => residency().1,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => card.multiprocessors,
        CU_DEVICE_ATTRIBUTE_CLOCK_RATE => card.clock_mhz * 1000,
        CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => card.memory_clock_mhz * 1000,
        CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => card.memory_bus_bits,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => card.compute_capability.0.cast_unsigned(),
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => card.compute_capability.1.cast_unsigned(),
        CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => Model::pci_bus(index).into(),
        CU_DEVICE_ATTRIBUTE_GPU_PCI_DEVICE_ID => card.pci_id,
        CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT => 3,
        CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT => config.watchdog.is_some().into(),
        CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED => {
            (config.preemption == Preemption::Instruction).into()
        },
        CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
        | CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
        | CU_DEVICE_ATTRIBUTE_ECC_ENABLED
        | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
        | CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS
        | CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR
        | CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        | CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => 1,
        _ => known.contains(&attribute).then_some(0).ok_or(INVALID_VALUE)?,
    }))
}
