//! The memory that a tenant and the daemon share, and the doorbell between them.
//!
//! A tenant is a folder with two mapped files and a socket. The daemon writes the [`GrantPage`];
//! the tenant's processes write the [`UsagePage`]. Any of them may die at any instruction, so there
//! are no locks in shared memory and no totals that could go stale: each process keeps its own
//! figures in a [`Seat`], totals are sums over the seats, and whoever finds a dead process's seat
//! empties it.
//!
//! Every field is an atomic for which any bits are valid, so a corrupt page gives wrong numbers and
//! nothing worse. All accesses are sequentially consistent, because each side writes its own page
//! and then reads the other's to decide whether a wake-up is needed.

mod doorbell;
mod grants;
mod ledger;
mod mapping;
mod meter;
mod seats;
mod truncation;
mod usage;

use rustix::time::{ClockId, clock_gettime};

pub use doorbell::{Ring, Wake, connect_doorbell, listen_for_doorbell, socket_path};
pub use grants::{GrantLine, GrantPage, MemoryTerms, Permit};
pub use mapping::PageError;
pub use seats::{Seat, SeatLocks};
pub use truncation::survive_truncation;
pub use usage::{SeatReport, UsagePage};

/// The environment variable that gives a process the path of its tenant's folder.
pub const TENANT_VARIABLE: &str = "RUNLIST_TENANT";

/// The most devices that a tenant's pages describe.
pub const MAX_DEVICES: usize = 64;

/// The most seats in a tenant. A process takes one for each device that it opens.
pub const MAX_SEATS: usize = 1024;

/// A device's position in a tenant's pages. It stays the same when the daemon is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(u8);

impl Slot {
    /// Every slot, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).take(MAX_DEVICES).map(Self)
    }

    /// Less than [`MAX_DEVICES`].
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The clock that all timestamps in the pages are read from, in nanoseconds.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned()
}
