//! How big the devices look, and binding to them.

use std::ffi::c_uint;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use runlist_gate::{Gate, Memory, Slot, Tenant, Turnstile, explain, spawn_unsignalled};
use runlist_nvidia::cuda::*;
use runlist_stand_in::{contain, hooks};

use crate::account::Account;
use crate::contexts::Context;
use crate::driver::{self, Result, check, output, status};
use crate::process::process;
use crate::streams::Stream;

const MOST_DEVICES: usize = 64;
/// A launch can load code or grow a stack, and so take memory without any call that says so.
const AUDIT_INTERVAL: Duration = Duration::from_secs(1);

hooks! {
    fn cuInit @ 2000 (flags: c_uint) |forward| {
        if process().tenant.is_some() { forward() } else { CUDA_ERROR_NO_DEVICE }
    }

    fn cuDeviceTotalMem_v2 @ 3020 (total: *mut usize, device: CUdevice) |forward| {
        status(|| check(forward()).map(|()| *total = (*total).min(quota(device))))
    }

    fn cuDeviceTotalMem @ 2000 (total: *mut c_uint, device: CUdevice) |forward| {
        status(|| check(forward()).map(|()| *total = (*total).min(narrow(quota(device)))))
    }

    fn cuMemGetInfo_v2 @ 3020 (free: *mut usize, total: *mut usize) |_| {
        let mut actual = (0, 0);
        status(|| {
            check(vendor(&raw mut actual.0, &raw mut actual.1))?;
            let shown = apparent_memory(Memory { free: actual.0 as u64, total: actual.1 as u64 })?;
            put(free, shown.free.try_into().unwrap_or(usize::MAX));
            put(total, shown.total.try_into().unwrap_or(usize::MAX));
            Ok(())
        })
    }

    fn cuMemGetInfo @ 2000 (free: *mut c_uint, total: *mut c_uint) |_| {
        let mut actual = (0, 0);
        status(|| {
            check(vendor(&raw mut actual.0, &raw mut actual.1))?;
            let shown = apparent_memory(Memory { free: actual.0.into(), total: actual.1.into() })?;
            put(free, narrow(shown.free));
            put(total, narrow(shown.total));
            Ok(())
        })
    }
}

/// A device that this process has used.
pub(crate) struct Device {
    pub(crate) ordinal: CUdevice,
    pub(crate) gate: &'static Gate,
    pub(crate) turnstile: &'static Turnstile<Stream>,
    pub(crate) account: Account,
}

pub(crate) struct Devices {
    by_ordinal: [OnceLock<Device>; MOST_DEVICES],
    /// Held while a device is bound or audited.
    stage: Mutex<Stage>,
}

#[derive(PartialEq, Eq)]
enum Stage {
    Unused,
    Auditing,
    Exiting,
}

impl Devices {
    pub(crate) fn new() -> Self {
        Self {
            by_ordinal: [const { OnceLock::new() }; MOST_DEVICES],
            stage: Mutex::new(Stage::Unused),
        }
    }

    pub(crate) fn bound(&self) -> impl Iterator<Item = &Device> {
        self.by_ordinal.iter().filter_map(OnceLock::get)
    }

    /// The first call binds the tenant's terms to the device. One that cannot be gated is refused.
    pub(crate) fn bind(&'static self, ordinal: CUdevice) -> Result<&'static Device> {
        let cell = usize::try_from(ordinal).ok().and_then(|index| self.by_ordinal.get(index));
        if let Some(device) = cell.and_then(OnceLock::get) {
            return Ok(device);
        }
        let uuid = uuid(ordinal)?;
        let cell = cell.ok_or(CUDA_ERROR_DEVICE_UNAVAILABLE)?;
        let mut stage = self.stage.lock();
        if let Some(device) = cell.get() {
            return Ok(device);
        }
        let device = self.open(&mut stage, ordinal, uuid).map_err(|error| {
            explain(format_args!("refusing CUDA device {ordinal}: {error}"));
            CUDA_ERROR_DEVICE_UNAVAILABLE
        })?;
        Ok(cell.get_or_init(|| device))
    }

    fn open(&'static self, stage: &mut Stage, ordinal: CUdevice, uuid: u128) -> io::Result<Device> {
        let (tenant, slot) =
            locate(uuid).ok_or_else(|| io::Error::other("the daemon does not know it"))?;
        let gate = tenant.gate(slot)?;
        if *stage == Stage::Unused {
            spawn_unsignalled("runlist-audit", || self.audit())?;
            // The driver has registered its own handlers by now, so this one runs before them.
            // SAFETY: the shim is never unloaded.
            unsafe { libc::atexit(shut_down) };
            *stage = Stage::Auditing;
        }
        let account = Account::new(gate, ordinal, uuid);
        Ok(Device { ordinal, gate, turnstile: Turnstile::start(gate)?, account })
    }

    fn audit(&self) {
        loop {
            thread::sleep(AUDIT_INTERVAL);
            let stage = self.stage.lock();
            if *stage == Stage::Exiting {
                return;
            }
            for device in self.bound() {
                device.account.audit(device.turnstile.take_stirred());
            }
        }
    }
}

/// Lets go of all held threads, and keeps ours out of a driver that is being torn down.
extern "C" fn shut_down() {
    contain(|| {
        let process = process();
        if let Some(tenant) = &process.tenant {
            tenant.let_go();
        }
        *process.devices.stage.lock() = Stage::Exiting;
        process.devices.bound().for_each(|device| device.turnstile.stop());
        CUDA_SUCCESS
    });
}

/// This variant names the physical device, even when the program has only a MIG instance of it.
fn uuid(ordinal: CUdevice) -> Result<u128> {
    // SAFETY: the output outlives the call.
    let uuid = output(|uuid| unsafe { driver::cuDeviceGetUuid(uuid, ordinal) })?;
    Ok(u128::from_be_bytes(uuid.bytes))
}

fn locate(uuid: u128) -> Option<(&'static Tenant, Slot)> {
    let tenant = process().tenant.as_ref()?;
    Some((tenant, tenant.find(uuid)?))
}

/// Asking a device's size does not bind to it.
fn quota(ordinal: CUdevice) -> usize {
    let quota = uuid(ordinal).ok().and_then(locate).and_then(|(tenant, slot)| tenant.quota(slot));
    quota.and_then(|quota| quota.try_into().ok()).unwrap_or(usize::MAX)
}

fn apparent_memory(actual: Memory) -> Result<Memory> {
    let device = Context::current()?.device;
    device.account.settle();
    let tenant = process().tenant.as_ref().ok_or(CUDA_ERROR_NO_DEVICE)?;
    Ok(tenant.apparent_memory(device.gate.slot(), actual))
}

fn narrow(bytes: impl TryInto<c_uint>) -> c_uint {
    bytes.try_into().unwrap_or(c_uint::MAX)
}

/// Writes to an output that the program may have left null.
unsafe fn put<T>(output: *mut T, value: T) {
    if !output.is_null() {
        // SAFETY: the caller's contract.
        unsafe { output.write(value) };
    }
}
