//! Device memory: the sum of what the tenant's processes hold.

use std::sync::atomic::Ordering::SeqCst;

use crate::{Seat, Slot, UsagePage};

impl Seat {
    /// Adds `bytes` if the tenant then holds at most `ceiling`. Of several processes that race for
    /// the last of it, exactly one wins.
    #[must_use]
    pub fn charge(&self, bytes: u64, ceiling: u64) -> bool {
        self.try_charge(bytes, ceiling) || {
            self.page.reap();
            self.try_charge(bytes, ceiling)
        }
    }

    /// Gives back bytes that were charged.
    pub fn refund(&self, bytes: u64) {
        self.fields().memory.fetch_sub(bytes, SeqCst);
    }

    fn try_charge(&self, bytes: u64, ceiling: u64) -> bool {
        let charges = &self.page.account(self.slot).charges;
        loop {
            let seen = charges.load(SeqCst);
            if self.page.memory_used(self.slot).checked_add(bytes).is_none_or(|sum| sum > ceiling) {
                return false;
            }
            // The bytes go in first, so anyone who sees the new count sees them too. They stand
            // only if nobody else has charged since the sum was taken.
            self.fields().memory.fetch_add(bytes, SeqCst);
            if charges.compare_exchange(seen, seen.wrapping_add(1), SeqCst, SeqCst).is_ok() {
                return true;
            }
            self.refund(bytes);
        }
    }
}

impl UsagePage {
    /// The bytes that the tenant holds on a device.
    pub fn memory_used(&self, slot: Slot) -> u64 {
        self.seats_on(slot).map(|seat| seat.memory.load(SeqCst)).fold(0, u64::saturating_add)
    }
}
