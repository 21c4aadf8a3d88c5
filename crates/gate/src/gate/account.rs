//! Charges for memory that a driver takes and gives back by itself.

use runlist_pages::MemoryTerms;

use super::{Charge, Gate};

impl Gate {
    /// Whether a charge could be refused at all.
    pub fn limits_memory(&self) -> bool {
        self.tenant.line(self.slot()).memory() != MemoryTerms::Unlimited
    }

    /// A charge of no bytes, to be resized later.
    pub fn empty_charge(&'static self) -> Charge {
        Charge { gate: self, bytes: 0 }
    }
}

impl Charge {
    /// How much is charged.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Changes the charge, unless it would grow past the tenant's quota.
    #[must_use]
    pub fn try_resize(&mut self, bytes: u64) -> bool {
        self.resize_within(bytes, self.gate.tenant.line(self.gate.slot()).memory().ceiling())
    }

    /// Changes the charge to what the driver has taken already. Returns whether that was allowed.
    pub fn settle(&mut self, bytes: u64) -> bool {
        let allowed = self.try_resize(bytes);
        if !allowed {
            self.resize_within(bytes, u64::MAX);
        }
        allowed
    }

    fn resize_within(&mut self, bytes: u64, ceiling: u64) -> bool {
        if bytes == self.bytes {
            return true;
        }
        if bytes < self.bytes {
            self.gate.seat.refund(self.bytes - bytes);
        } else if !self.gate.seat.charge(bytes - self.bytes, ceiling) {
            return false;
        }
        self.bytes = bytes;
        self.gate.report_memory();
        true
    }
}
