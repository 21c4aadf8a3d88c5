//! All of a process's objects, and one call's hold on them.

use std::collections::BTreeMap;
use std::env;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};
use runlist_softgpu_link::{CHANNELS, Config};
use rustc_hash::FxHashMap;

use crate::State;
use crate::abi::{
    Address, Error, Handle, INVALID_VALUE, Location, Properties, Result, require, select, sys,
};
use crate::api::arrays::Array;
use crate::api::modules::{Function, Module};
use crate::api::virtual_memory::Generic;
use crate::capture::Capture;
use crate::channel::{self, Marker};
use crate::context::Context;
use crate::graph::{Executable, Graph, GraphMemory};
use crate::hardware;
use crate::heap::Reservation;
use crate::memory::Allocations;
use crate::pool::Pool;
use crate::stream::{Event, Stream};

static DRIVER: OnceLock<Result<Mutex<Driver>>> = OnceLock::new();

pub(crate) type Table<T> = FxHashMap<Handle, T>;

/// A device as this process sees it.
#[derive(Default)]
pub(crate) struct Device {
    /// Its place in PCI order.
    pub(crate) index: u8,
    /// The primary context keeps this handle however often it is reset.
    pub(crate) primary: Handle,
    pub(crate) primary_retains: u32,
    pub(crate) primary_flags: u32,
    pub(crate) default_pool: Handle,
    pub(crate) current_pool: Handle,
    pub(crate) graph_memory: GraphMemory,
}

#[derive(Default)]
pub(crate) struct Driver {
    handles_made: u64,
    pub(crate) devices: Vec<Device>,
    pub(crate) free_channels: Vec<u32>,
    pub(crate) contexts: Table<Context>,
    pub(crate) streams: Table<Stream>,
    pub(crate) events: Table<Event>,
    pub(crate) modules: Table<Module>,
    pub(crate) functions: Table<Function>,
    pub(crate) allocations: Allocations,
    pub(crate) pools: Table<Pool>,
    pub(crate) arrays: Table<Array>,
    pub(crate) generics: Table<Generic>,
    pub(crate) reservations: BTreeMap<Address, Reservation>,
    pub(crate) graphs: Table<Graph>,
    pub(crate) executables: Table<Executable>,
    /// By the graph that each is making.
    pub(crate) captures: Table<Capture>,
}

pub(crate) fn initialise() -> Result {
    if hardware::is_forked() {
        return Err(Error::CUDA_ERROR_NOT_INITIALIZED);
    }
    DRIVER.get_or_init(|| Driver::new().map(Mutex::new)).as_ref().map(drop).map_err(|error| *error)
}

/// The devices that `CUDA_VISIBLE_DEVICES` names. The list ends at its first bad entry.
fn visible(Config { model, count, .. }: Config) -> Result<Vec<u8>> {
    let Some(mask) = env::var_os("CUDA_VISIBLE_DEVICES") else { return Ok((0..count).collect()) };
    let find = |entry: &str| {
        let mut named = (0..count).filter(|&index| {
            entry.parse() == Ok(index)
                || entry.starts_with("GPU-") && model.uuid_text(index).starts_with(entry)
        });
        named.next().filter(|_| named.next().is_none())
    };
    let found: Vec<_> = mask.to_string_lossy().split(',').map(str::trim).map_while(find).collect();
    if (1..found.len()).any(|n| found[..n].contains(&found[n])) {
        return Err(Error::CUDA_ERROR_INVALID_DEVICE);
    }
    Ok(found)
}

impl Driver {
    fn new() -> Result<Self> {
        let hardware = hardware::connect().ok_or(Error::CUDA_ERROR_NO_DEVICE)?;
        let mut driver = Self { free_channels: (0..CHANNELS).rev().collect(), ..Self::default() };
        for index in visible(hardware.config)? {
            let (primary, pool) = (driver.new_handle(), driver.new_handle());
            driver.pools.insert(pool, Pool::new(Some(index), 0));
            let pools = Device { default_pool: pool, current_pool: pool, ..Device::default() };
            driver.devices.push(Device { index, primary, ..pools });
        }
        if driver.devices.is_empty() { Err(Error::CUDA_ERROR_NO_DEVICE) } else { Ok(driver) }
    }

    /// Spaced like pointers, and clear of the small numbers that stand for default streams.
    pub(crate) fn new_handle(&mut self) -> Handle {
        self.handles_made += 1;
        0x1_0000 + self.handles_made * 16
    }

    pub(crate) fn device(&mut self, ordinal: i32) -> Result<&mut Device> {
        let device = usize::try_from(ordinal).ok().and_then(|n| self.devices.get_mut(n));
        device.ok_or(Error::CUDA_ERROR_INVALID_DEVICE)
    }

    pub(crate) fn ordinal_of(&self, index: u8) -> Option<i32> {
        (0..).zip(&self.devices).find_map(|(n, device)| (device.index == index).then_some(n))
    }

    /// The index of the device at a location, or `None` for the host.
    pub(crate) fn locate(&mut self, location: Location) -> Result<Option<u8>> {
        select!(location.kind, CUmemLocationType {
            CU_MEM_LOCATION_TYPE_DEVICE => Ok(Some(self.device(location.id)?.index)),
            CU_MEM_LOCATION_TYPE_HOST | CU_MEM_LOCATION_TYPE_HOST_NUMA => Ok(None),
            _ => Err(INVALID_VALUE),
        })
    }

    /// Where memory with these properties goes.
    pub(crate) fn place(&mut self, properties: &Properties) -> Result<Option<u8>> {
        require(properties.kind == sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as u32)?;
        self.locate(properties.location)
    }
}

/// The state of an entry point that needs `cuInit`.
pub(crate) struct Call {
    driver: MutexGuard<'static, Driver>,
    /// Whether stream 0 is the thread's own, rather than the legacy stream.
    pub(crate) per_thread: bool,
}

impl State for Call {
    fn begin(per_thread: bool) -> Result<Self> {
        match DRIVER.get() {
            _ if channel::is_worker() => Err(Error::CUDA_ERROR_NOT_PERMITTED),
            Some(Ok(driver)) if !hardware::is_forked() => {
                Ok(Self { driver: driver.lock(), per_thread })
            }
            _ => Err(Error::CUDA_ERROR_NOT_INITIALIZED),
        }
    }
}

impl Call {
    /// Lets other threads in meanwhile, so any object may be gone afterwards.
    pub(crate) fn wait(&mut self, markers: &[Marker]) -> Result {
        if markers.iter().all(|marker| marker.is_reached()) {
            return Ok(());
        }
        MutexGuard::unlocked(&mut self.driver, || markers.iter().try_for_each(|m| m.wait()))
    }
}

impl Deref for Call {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.driver
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Driver {
        &mut self.driver
    }
}
