//! A device's memory, as CUDA reports it to the same tenant.

use std::sync::LazyLock;

use runlist_gate::{Memory, PerProcess, Tenant, explain};
use runlist_nvidia::nvml::*;
use runlist_nvidia::{Gpu, Library, NVML};
use runlist_stand_in::hooks;

static VENDOR: LazyLock<Option<Library>> = LazyLock::new(|| Library::already_open(NVML.alias));
static TENANT: PerProcess<Option<Tenant>> = PerProcess::new(|| {
    Tenant::join()
        .inspect_err(|error| explain(format_args!("showing no free memory: {error}")))
        .ok()
});

hooks! {
    fn nvmlDeviceGetMemoryInfo (device: nvmlDevice_t, memory: *mut nvmlMemory_t) |forward| {
        let status = forward();
        if status == NVML_SUCCESS {
            let nvmlMemory_t { total, free, used } = &mut *memory;
            show(device, total, free, used);
        }
        status
    }

    fn nvmlDeviceGetMemoryInfo_v2 (device: nvmlDevice_t, memory: *mut nvmlMemory_v2_t) |forward| {
        let status = forward();
        if status == NVML_SUCCESS {
            let nvmlMemory_v2_t { total, reserved, free, used, .. } = &mut *memory;
            if show(device, total, free, used) {
                *reserved = 0;
            }
        }
        status
    }
}

/// Rewrites the driver's figures, and returns whether they had to change.
unsafe fn show(device: nvmlDevice_t, total: &mut u64, free: &mut u64, used: &mut u64) -> bool {
    let actual = Memory { total: *total, free: *free };
    // SAFETY: the driver has just accepted the handle.
    let uuid = VENDOR.and_then(|vendor| unsafe { Gpu::behind(vendor, device) }.uuid());
    let usable = TENANT.get().as_ref().zip(uuid).and_then(|(tenant, uuid)| {
        let slot = tenant.find(uuid).filter(|&slot| tenant.may_use(slot))?;
        Some(tenant.apparent_memory(slot, actual))
    });
    // A device that is not the tenant's has nothing free, so no program picks it for being empty.
    let shown = usable.unwrap_or(Memory { free: 0, ..actual });
    if shown != actual {
        (*total, *free, *used) = (shown.total, shown.free, shown.total.saturating_sub(shown.free));
    }
    shown != actual
}
