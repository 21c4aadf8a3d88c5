//! Taking a seat, and emptying the seats of the dead.
//!
//! Seat `n` belongs to whoever locks byte `n` of the usage file. The kernel drops the lock when the
//! process exits or execs, so this works without a daemon and across PID namespaces.

use std::fs::{File, OpenOptions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};
use std::{io, mem};

use crate::mapping::Layout;
use crate::usage::{SeatFields, Usage};
use crate::{MAX_SEATS, Slot, UsagePage, now};

/// The descriptor that keeps a process's seats alive. A forked child must close its copy.
#[derive(Debug)]
pub struct SeatLocks {
    /// Opened apart from the mapping, which a child inherits and which would keep the locks.
    file: File,
    /// A descriptor can always lock a byte that it holds already, so these are skipped.
    taken: Vec<u32>,
}

/// One process's figures for one device.
#[derive(Debug)]
pub struct Seat {
    pub(crate) page: Arc<UsagePage>,
    pub(crate) slot: Slot,
    index: u32,
}

impl SeatLocks {
    /// Holds no seats yet.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).open(folder.join(Usage::FILE))?;
        Ok(Self { file, taken: Vec::new() })
    }

    /// Takes a seat until `self` is closed, unless all are taken.
    pub fn take(&mut self, page: &Arc<UsagePage>, slot: Slot) -> Option<Seat> {
        let mut others = (0..).take(MAX_SEATS).filter(|index| !self.taken.contains(index));
        let index = others.find(|&index| set_lock(&self.file, index, libc::F_WRLCK))?;
        self.taken.push(index);
        let seat = Seat { page: Arc::clone(page), slot, index };
        page.empty(seat.fields());
        page.usage.seats_used.fetch_max(index + 1, SeqCst);
        seat.show_life(now());
        seat.fields().device.store(u32::from(slot.0) + 1, SeqCst);
        Some(seat)
    }
}

impl AsFd for SeatLocks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Seat {
    /// The device that the seat is for.
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// Says whether the process holds work that is ready to run.
    pub fn set_waiting(&self, waiting: bool) {
        self.fields().waiting.store(waiting.into(), SeqCst);
    }

    /// Shows that the process is not stopped.
    pub fn show_life(&self, now: u64) {
        self.fields().heard_at.store(now, SeqCst);
    }

    pub(crate) fn fields(&self) -> &SeatFields {
        &self.page.usage.seats[self.index as usize]
    }
}

impl UsagePage {
    /// Empties the seats of processes that have gone, and returns how many are still taken.
    pub fn reap(&self) -> usize {
        let reaper = self.reaper.lock().unwrap_or_else(PoisonError::into_inner);
        let mut living = 0;
        for (index, seat) in (0..).zip(self.used_seats()).filter(|(_, seat)| seat.slot().is_some())
        {
            // Holding the lock keeps a newcomer from taking the seat while it is being emptied.
            if set_lock(&reaper, index, libc::F_WRLCK) {
                self.empty(seat);
                set_lock(&reaper, index, libc::F_UNLCK);
            } else {
                living += 1;
            }
        }
        living
    }

    fn empty(&self, seat: &SeatFields) {
        if let Some(slot) = seat.slot() {
            // Nobody knows when it died, so its work is billed up to its last sign of life.
            self.meter_until(slot, seat.heard_at.load(SeqCst).min(now()));
        }
        seat.running_since.store(0, SeqCst);
        seat.waiting.store(0, SeqCst);
        seat.memory.store(0, SeqCst);
        seat.device.store(0, SeqCst);
    }
}

/// Whether the lock on one byte could be changed without waiting.
#[expect(clippy::cast_possible_truncation, reason = "the lock types are tiny constants")]
fn set_lock(file: &File, byte: u32, kind: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `flock`.
    let mut lock: libc::flock = unsafe { mem::zeroed() };
    lock.l_type = kind as libc::c_short;
    lock.l_start = byte.into();
    lock.l_len = 1;
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) == 0 }
}
