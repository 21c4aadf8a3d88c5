//! A process's membership of its tenant.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, io};

use parking_lot::Mutex;
use runlist_pages::{
    GrantLine, GrantPage, MemoryTerms, Permit, Ring, SeatLocks, Slot, TENANT_VARIABLE, UsagePage,
    Wake,
};

use crate::link::Link;
use crate::{Gate, fork, spawn_unsignalled};

/// The tenant that this process belongs to. Keep it in a [`PerProcess`](crate::PerProcess).
#[derive(Debug)]
pub struct Tenant {
    grants: GrantPage,
    usage: Arc<UsagePage>,
    pub(crate) link: Link,
    seating: Mutex<Seating>,
    exiting: AtomicBool,
}

#[derive(Debug)]
struct Seating {
    locks: SeatLocks,
    gates: Vec<&'static Gate>,
    listening: bool,
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// Its size.
    pub total: u64,
    /// What can still be allocated.
    pub free: u64,
}

impl Tenant {
    /// Opens the pages of the tenant that the environment names. This needs no daemon.
    pub fn join() -> io::Result<Self> {
        let folder = env::var_os(TENANT_VARIABLE).map(PathBuf::from);
        let folder =
            folder.ok_or_else(|| io::Error::other(format!("{TENANT_VARIABLE} is not set")))?;
        let grants = GrantPage::open_to_read(&folder).map_err(io::Error::other)?;
        let usage = Arc::new(UsagePage::open(&folder).map_err(io::Error::other)?);
        let locks = SeatLocks::open(&folder)?;
        fork::SEAT_LOCKS.set(Some(locks.as_fd()));
        Ok(Self {
            grants,
            usage,
            link: Link::new(folder),
            seating: Mutex::new(Seating { locks, gates: Vec::new(), listening: false }),
            exiting: AtomicBool::new(false),
        })
    }

    /// [`Self::join`] for a shim that shows the program no devices when it has no tenant.
    pub fn join_or_explain() -> Option<Self> {
        Self::join()
            .inspect_err(|error| crate::explain(format_args!("hiding every device: {error}")))
            .ok()
    }

    /// Finds a device by UUID. One that the daemon does not know is reported to it.
    pub fn find(&self, uuid: u128) -> Option<Slot> {
        let slot = self.grants.find(uuid);
        if slot.is_none() {
            self.usage.note_unknown_device();
        }
        slot
    }

    /// Whether the program may see the device.
    pub fn may_use(&self, slot: Slot) -> bool {
        self.line(slot).is_allowed()
    }

    /// The size that the device should appear to have, if not its own.
    pub fn quota(&self, slot: Slot) -> Option<u64> {
        match self.line(slot).memory() {
            MemoryTerms::Quota(bytes) => Some(bytes),
            MemoryTerms::Unlimited | MemoryTerms::Remainder(_) => None,
        }
    }

    /// What to tell the program about a device's memory, given what the driver says. Under a quota
    /// the answer depends on no other tenant.
    pub fn apparent_memory(&self, slot: Slot, actual: Memory) -> Memory {
        let left_of = |ceiling: u64| {
            self.usage.reap();
            ceiling.saturating_sub(self.usage.memory_used(slot))
        };
        match self.line(slot).memory() {
            MemoryTerms::Unlimited => actual,
            MemoryTerms::Quota(quota) => {
                let total = quota.min(actual.total);
                Memory { total, free: left_of(total) }
            }
            MemoryTerms::Remainder(rest) => {
                Memory { free: left_of(rest).min(actual.free), ..actual }
            }
        }
    }

    /// The device's gate. The first call binds the tenant's terms to the device.
    pub fn gate(&'static self, slot: Slot) -> io::Result<&'static Gate> {
        let mut seating = self.seating.lock();
        if let Some(gate) = seating.gates.iter().find(|gate| gate.slot() == slot) {
            return Ok(gate);
        }
        if !self.may_use(slot) {
            return Err(io::Error::other("the device is not among the tenant's"));
        }
        if !seating.listening {
            self.link.connect()?;
            spawn_unsignalled("runlist-gate", || self.link.listen(|wake| self.on_wake(wake)))?;
            seating.listening = true;
        }
        let seat = seating.locks.take(&self.usage, slot);
        let seat = seat.ok_or_else(|| io::Error::other("the tenant has too many processes"))?;
        let gate = Box::leak(Box::new(Gate::new(self, seat)));
        seating.gates.push(gate);
        self.link.ring(Ring::Holdings);
        Ok(gate)
    }

    /// Stops holding work, for a process that is exiting: its destructors may wait for that work
    /// after the shim has stopped watching the driver.
    pub fn let_go(&self) {
        self.exiting.store(true, SeqCst);
        self.on_wake(Wake::Permit);
    }

    /// Whether any of the tenant's processes has compute work in flight.
    pub(crate) fn is_running(&self, slot: Slot) -> bool {
        self.usage.reports(slot).any(|seat| seat.running)
    }

    pub(crate) fn line(&self, slot: Slot) -> &GrantLine {
        self.grants.line(slot)
    }

    /// Holds last only while a daemon is there to end them.
    pub(crate) fn permit(&self, slot: Slot) -> Permit {
        let governed = self.link.is_up() && !self.exiting.load(SeqCst);
        if governed { self.line(slot).permit() } else { Permit::Alone }
    }

    fn on_wake(&self, wake: Wake) {
        let gates = self.seating.lock().gates.clone();
        for gate in gates {
            gate.wake();
        }
        if wake == Wake::Ping {
            self.link.ring(Ring::Activity);
        }
    }
}
