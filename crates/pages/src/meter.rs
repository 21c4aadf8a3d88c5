//! Device time: the union of the intervals in which any of the tenant's processes had work in flight.
//!
//! At any moment, all the time since the earliest start among the running seats has been busy.
//! Whoever ends an interval bills that stretch, less what has been billed already.

use std::sync::atomic::Ordering::SeqCst;

use crate::{Seat, Slot, UsagePage};

impl Seat {
    /// The process now has work in flight, and had none.
    pub fn start_running(&self, now: u64) {
        self.show_life(now);
        self.fields().running_since.store(now.max(1), SeqCst);
    }

    /// The process's last work in flight has ended.
    pub fn stop_running(&self, now: u64) {
        self.page.meter_until(self.slot, now);
        self.fields().running_since.store(0, SeqCst);
    }

    /// Adds time that was spent on host transfers.
    pub fn add_copy_time(&self, nanos: u64) {
        self.page.account(self.slot).copy_ns.fetch_add(nanos, SeqCst);
    }
}

impl UsagePage {
    /// The tenant's busy nanoseconds up to `now`. A read that races a writer may fall short, and
    /// the next one makes up for it.
    pub fn busy_time(&self, slot: Slot, now: u64) -> u64 {
        let account = self.account(slot);
        let metered = account.busy_ns.load(SeqCst);
        let open =
            self.earliest_start(slot).map(|start| start.max(account.metered_until.load(SeqCst)));
        metered.saturating_add(now.saturating_sub(open.unwrap_or(now)))
    }

    /// The nanoseconds that the tenant has spent on host transfers.
    pub fn copy_time(&self, slot: Slot) -> u64 {
        self.account(slot).copy_ns.load(SeqCst)
    }

    pub(crate) fn meter_until(&self, slot: Slot, end: u64) {
        if let Some(start) = self.earliest_start(slot) {
            let account = self.account(slot);
            let billed_until = account.metered_until.fetch_max(end, SeqCst);
            account.busy_ns.fetch_add(end.saturating_sub(start.max(billed_until)), SeqCst);
        }
    }

    fn earliest_start(&self, slot: Slot) -> Option<u64> {
        let starts = self.seats_on(slot).map(|seat| seat.running_since.load(SeqCst));
        starts.filter(|&start| start != 0).min()
    }
}
