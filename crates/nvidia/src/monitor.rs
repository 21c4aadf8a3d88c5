//! The few questions that runlist itself asks NVML.

use std::ffi::{CStr, c_char, c_uint};
use std::{mem, ptr};

use crate::Library;
use crate::nvml::{
    NVML_DEVICE_NAME_V2_BUFFER_SIZE, NVML_DEVICE_UUID_V2_BUFFER_SIZE,
    NVML_ERROR_FUNCTION_NOT_FOUND, NVML_ERROR_INSUFFICIENT_SIZE, NVML_SUCCESS,
    NVML_VALUE_NOT_AVAILABLE, nvmlDevice_t, nvmlMemory_v2, nvmlMemory_v2_t, nvmlPciInfo_t,
    nvmlProcessInfo_v2_t, nvmlReturn_t,
};

/// Defines functions that call a library's export of the same name.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)+) => {
        $(
            #[allow(non_snake_case, reason = "its name in C")]
            unsafe fn $name(library: Library, $($argument: $type),*) -> nvmlReturn_t {
                type Function = unsafe extern "C" fn($($type),*) -> nvmlReturn_t;
                let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                let Some(address) = name.ok().and_then(|name| library.symbol(name)) else {
                    return NVML_ERROR_FUNCTION_NOT_FOUND;
                };
                // SAFETY: that is the export's signature, and the caller keeps its contract.
                unsafe { mem::transmute::<ptr::NonNull<_>, Function>(address)($($argument),*) }
            }
        )+

        /// The name and parameter types of each function that a [`Monitor`] calls.
        pub const MONITOR_CALLS: &[(&str, &[&str])] =
            &[$((stringify!($name), &[$(stringify!($type)),*])),+];
    };
}

functions! {
    fn nvmlInit_v2();
    fn nvmlDeviceGetCount_v2(count: *mut c_uint);
    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: *mut nvmlDevice_t);
    fn nvmlDeviceGetDeviceHandleFromMigDeviceHandle(part: nvmlDevice_t, whole: *mut nvmlDevice_t);
    fn nvmlDeviceGetUUID(device: nvmlDevice_t, text: *mut c_char, room: c_uint);
    fn nvmlDeviceGetName(device: nvmlDevice_t, text: *mut c_char, room: c_uint);
    fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, info: *mut nvmlPciInfo_t);
    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, memory: *mut nvmlMemory_v2_t);
    fn nvmlDeviceGetComputeRunningProcesses_v3(
        device: nvmlDevice_t, count: *mut c_uint, list: *mut nvmlProcessInfo_v2_t,
    );
}

/// An NVML that has been initialised, and is never shut down.
#[derive(Clone, Copy, Debug)]
pub struct Monitor(Library);

/// A device of NVML's.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    library: Library,
    handle: nvmlDevice_t,
}

// SAFETY: NVML is thread-safe, and its handles belong to the whole process.
unsafe impl Send for Gpu {}

impl Monitor {
    /// Fails if the library is there but the kernel's driver is not.
    pub fn start(library: Library) -> Result<Self, nvmlReturn_t> {
        // SAFETY: the function takes nothing.
        check(unsafe { nvmlInit_v2(library) }).map(|()| Self(library))
    }

    /// The devices by index. One that has failed, or that we may not open, is `None`.
    pub fn gpus(self) -> impl Iterator<Item = Option<Gpu>> {
        let mut count = 0;
        // SAFETY: the output outlives the call.
        let status = unsafe { nvmlDeviceGetCount_v2(self.0, &raw mut count) };
        (0..check(status).map_or(0, |()| count)).map(move |index| {
            let mut handle = ptr::null_mut();
            // SAFETY: the output outlives the call.
            let status = unsafe { nvmlDeviceGetHandleByIndex_v2(self.0, index, &raw mut handle) };
            check(status).ok().map(|()| Gpu { library: self.0, handle })
        })
    }
}

impl Gpu {
    /// The physical device behind a handle, which may be one of its MIG instances.
    ///
    /// # Safety
    ///
    /// `library` must have given out the handle.
    pub unsafe fn behind(library: Library, handle: nvmlDevice_t) -> Self {
        let mut parent = ptr::null_mut();
        // SAFETY: the caller's contract, and the output outlives the call.
        let status = unsafe {
            nvmlDeviceGetDeviceHandleFromMigDeviceHandle(library, handle, &raw mut parent)
        };
        Self { library, handle: if status == NVML_SUCCESS { parent } else { handle } }
    }

    /// The UUID that CUDA and OpenCL give it too.
    pub fn uuid(self) -> Option<u128> {
        let text = text::<NVML_DEVICE_UUID_V2_BUFFER_SIZE>(|buffer, size| {
            // SAFETY: the buffer has that size.
            unsafe { nvmlDeviceGetUUID(self.library, self.handle, buffer, size) }
        })?;
        u128::from_str_radix(&text.strip_prefix("GPU-")?.replace('-', ""), 16).ok()
    }

    /// What the driver calls it.
    pub fn name(self) -> Option<String> {
        // SAFETY: the buffer has that size.
        text::<NVML_DEVICE_NAME_V2_BUFFER_SIZE>(|buffer, size| unsafe {
            nvmlDeviceGetName(self.library, self.handle, buffer, size)
        })
    }

    /// Its domain, bus, device and function numbers.
    pub fn pci_address(self) -> Option<[u32; 4]> {
        let mut info = nvmlPciInfo_t::default();
        // SAFETY: the output outlives the call.
        let status = unsafe { nvmlDeviceGetPciInfo_v3(self.library, self.handle, &raw mut info) };
        check(status).ok().map(|()| [info.domain, info.bus, info.device, 0])
    }

    /// The bytes that programs can have: its memory, less what the driver keeps for itself.
    pub fn capacity(self) -> Option<u64> {
        let mut memory = nvmlMemory_v2_t { version: nvmlMemory_v2, ..Default::default() };
        // SAFETY: the output outlives the call.
        let status =
            unsafe { nvmlDeviceGetMemoryInfo_v2(self.library, self.handle, &raw mut memory) };
        check(status).ok().map(|()| memory.total.saturating_sub(memory.reserved))
    }

    /// Each process that has a compute context on it, with the bytes that it holds if NVML knows.
    pub fn processes(self) -> Option<Vec<(u32, u64)>> {
        // SAFETY: the list has room for `count` entries.
        let list = read_list(|count, list| unsafe {
            nvmlDeviceGetComputeRunningProcesses_v3(self.library, self.handle, count, list)
        });
        let figures = list.ok()?.into_iter().map(|process| (process.pid, process.usedGpuMemory));
        Some(figures.filter(|&(_, bytes)| bytes != NVML_VALUE_NOT_AVAILABLE).collect())
    }
}

/// Reads one of NVML's lists, with more room each time until it fits.
pub fn read_list<T: Clone + Default>(
    mut read: impl FnMut(&mut c_uint, *mut T) -> nvmlReturn_t,
) -> Result<Vec<T>, nvmlReturn_t> {
    const MOST_ENTRIES: c_uint = 1 << 16;
    let mut room = 128;
    loop {
        let (mut list, mut count) = (vec![T::default(); room as usize], room);
        let status = read(&mut count, list.as_mut_ptr());
        if status != NVML_ERROR_INSUFFICIENT_SIZE || room >= MOST_ENTRIES {
            list.truncate(count as usize);
            return check(status).map(|()| list);
        }
        room = count.max(room).saturating_mul(2).min(MOST_ENTRIES);
    }
}

fn text<const SIZE: usize>(
    read: impl FnOnce(*mut c_char, c_uint) -> nvmlReturn_t,
) -> Option<String> {
    let mut buffer = [0_u8; SIZE];
    check(read(buffer.as_mut_ptr().cast(), SIZE.try_into().ok()?)).ok()?;
    Some(CStr::from_bytes_until_nul(&buffer).ok()?.to_string_lossy().into())
}

fn check(status: nvmlReturn_t) -> Result<(), nvmlReturn_t> {
    if status == NVML_SUCCESS { Ok(()) } else { Err(status) }
}
