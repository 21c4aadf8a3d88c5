//! What the tenants of one class have in common: a virtual clock and a floor.

use std::time::Duration;

use runlist_protocol::{Percent, Weight};

use crate::time::{MAX_DEBT, earned, nanos, time_to_gain};

/// A floor is paid out in pieces of this size: each one delays the classes above by as much.
const FLOOR_QUANTUM: Duration = Duration::from_millis(2);

/// Device time divided by weight. Within a class, whoever has the least goes next.
pub(crate) type VirtualTime = i128;

pub(crate) fn virtual_time(device_time: Duration, weight: Weight) -> VirtualTime {
    // Scaled so that the heaviest weight loses nothing to rounding.
    (i128::from(nanos(device_time)) << 14) / i128::from(weight.get())
}

/// The device time owed to a class for having waited behind higher ones.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Floor {
    /// Nanoseconds; negative after an overrun.
    owed: i64,
}

impl Floor {
    pub(crate) fn accrue(&mut self, rate: Percent, waited: Duration) {
        self.owed = self.owed.saturating_add(earned(rate, waited)).min(nanos(MAX_DEBT));
    }

    /// Time that the class took from a higher one. An overrun is debt.
    pub(crate) fn pay_out(&mut self, used: Duration) {
        self.owed = self.owed.saturating_sub(nanos(used)).max(-nanos(MAX_DEBT));
    }

    /// Time that the class got because nobody above wanted it. That counts towards its floor too,
    /// so a service with idle gaps is never interrupted, but it runs up no debt.
    pub(crate) fn offset(&mut self, used: Duration) {
        self.owed -= nanos(used).min(self.owed.max(0));
    }

    pub(crate) fn is_due(self) -> bool {
        self.owed >= nanos(FLOOR_QUANTUM)
    }

    pub(crate) fn remaining(self) -> Duration {
        Duration::from_nanos(self.owed.max(0).cast_unsigned())
    }

    pub(crate) fn time_until_due(self, rate: Percent) -> Duration {
        time_to_gain(nanos(FLOOR_QUANTUM) - self.owed, rate.basis_points())
    }
}
