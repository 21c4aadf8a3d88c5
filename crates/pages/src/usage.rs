//! The page that a tenant's processes write: what each is doing and holding.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use crate::mapping::{Access, Layout, Mapping, PageError};
use crate::{MAX_DEVICES, MAX_SEATS, Slot};

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Usage {
    /// One more than the highest seat ever taken, which keeps scans short.
    pub(crate) seats_used: AtomicU32,
    met_unknown_device: AtomicU32,
    pub(crate) accounts: [Account; MAX_DEVICES],
    pub(crate) seats: [SeatFields; MAX_SEATS],
}

/// What the tenant's processes have in common on one device.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Account {
    pub(crate) busy_ns: AtomicU64,
    /// The moment up to which `busy_ns` is complete.
    pub(crate) metered_until: AtomicU64,
    pub(crate) copy_ns: AtomicU64,
    /// Counts the memory charges that have been made.
    pub(crate) charges: AtomicU64,
}

/// One process on one device.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct SeatFields {
    /// The device's slot plus one, or zero for an empty seat.
    pub(crate) device: AtomicU32,
    pub(crate) waiting: AtomicU32,
    /// Zero when no work is in flight.
    pub(crate) running_since: AtomicU64,
    pub(crate) heard_at: AtomicU64,
    pub(crate) memory: AtomicU64,
}

// SAFETY: `repr(C)` atomics throughout.
unsafe impl Layout for Usage {
    const FILE: &'static str = "usage";
    const MODE: u32 = 0o666;
}

const _: () = assert!(size_of::<Usage>() == 34_824, "a new layout needs a new version");

/// A tenant's seats and accounts. To the daemon, every figure in it is only a claim.
#[derive(Debug)]
pub struct UsagePage {
    pub(crate) usage: Mapping<Usage>,
    /// Tests seats for life. Threads would share its locks, so they take turns.
    pub(crate) reaper: Mutex<File>,
}

/// What one process says that it is doing on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeatReport {
    /// It holds work that is ready to run.
    pub waiting: bool,
    /// It has work in flight.
    pub running: bool,
    /// When it last showed a sign of life.
    pub heard_at: u64,
}

impl UsagePage {
    /// Creates the page, with every seat empty.
    pub fn create(folder: &Path) -> Result<Self, PageError> {
        Self::new(folder, Access::Create)
    }

    /// Opens the page.
    pub fn open(folder: &Path) -> Result<Self, PageError> {
        Self::new(folder, Access::Write)
    }

    fn new(folder: &Path, access: Access) -> Result<Self, PageError> {
        let (usage, file) = Mapping::new(folder, access)?;
        Ok(Self { usage, reaper: Mutex::new(file) })
    }

    /// A report for each process that has the device open.
    pub fn reports(&self, slot: Slot) -> impl Iterator<Item = SeatReport> {
        self.seats_on(slot).map(|seat| SeatReport {
            waiting: seat.waiting.load(SeqCst) != 0,
            running: seat.running_since.load(SeqCst) != 0,
            heard_at: seat.heard_at.load(SeqCst),
        })
    }

    /// Records that a process found a device which has no slot.
    pub fn note_unknown_device(&self) {
        self.usage.met_unknown_device.store(1, SeqCst);
    }

    /// Whether any process has found a device which has no slot.
    pub fn met_unknown_device(&self) -> bool {
        self.usage.met_unknown_device.load(SeqCst) != 0
    }

    pub(crate) fn account(&self, slot: Slot) -> &Account {
        &self.usage.accounts[slot.index()]
    }

    pub(crate) fn used_seats(&self) -> impl Iterator<Item = &SeatFields> {
        self.usage.seats.iter().take(self.usage.seats_used.load(SeqCst) as usize)
    }

    pub(crate) fn seats_on(&self, slot: Slot) -> impl Iterator<Item = &SeatFields> {
        self.used_seats().filter(move |seat| seat.slot() == Some(slot))
    }
}

impl SeatFields {
    pub(crate) fn slot(&self) -> Option<Slot> {
        Slot::all().nth((self.device.load(SeqCst) as usize).checked_sub(1)?)
    }
}
