//! A cap on device time, as a token bucket.

use std::time::Duration;

use runlist_protocol::Percent;

use crate::time::{MAX_DEBT, earned, nanos, time_to_gain};

/// The bucket holds what the limit earns in this long. Longer lets a tenant burst further past
/// its limit; shorter wastes more time on stopping and starting it.
const BURST_PERIOD: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub(crate) rate: Percent,
    /// Nanoseconds of device time; negative after an overrun.
    balance: i64,
    /// Set when the balance runs out, cleared when the bucket is half full again.
    throttled: bool,
}

impl Limit {
    pub(crate) fn new(rate: Percent) -> Self {
        Self { rate, balance: earned(rate, BURST_PERIOD), throttled: false }
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.throttled
    }

    pub(crate) fn settle(&mut self, elapsed: Duration, used: Duration) {
        self.balance = self
            .balance
            .saturating_add(earned(self.rate, elapsed) - nanos(used))
            .clamp(-nanos(MAX_DEBT), self.capacity());
        self.throttled = self.balance <= 0 || self.throttled && self.balance < self.capacity() / 2;
    }

    /// How soon a busy tenant can be throttled, or stop being so.
    pub(crate) fn time_to_change(&self) -> Duration {
        let rate = self.rate.basis_points();
        if self.throttled {
            time_to_gain(self.capacity() / 2 - self.balance, rate)
        } else {
            time_to_gain(self.balance, Percent::WHOLE.basis_points() - rate)
        }
    }

    fn capacity(&self) -> i64 {
        earned(self.rate, BURST_PERIOD)
    }
}
