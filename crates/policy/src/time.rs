//! Time as an argument.

use std::ops::{Add, Sub};
use std::time::Duration;

use runlist_protocol::Percent;

/// A reading of any monotonic clock, real or virtual, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub u64);

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_signed(nanos(duration)))
    }
}

/// Saturates at zero.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The most device time that anyone can owe. Some drivers compile a kernel inside its first
/// launch, and a tenant should not sit out minutes for that.
pub(crate) const MAX_DEBT: Duration = Duration::from_secs(2);

/// Signed, because accounts of device time go into debt.
pub(crate) fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// The nanoseconds that `rate` earns in `elapsed`.
pub(crate) fn earned(rate: Percent, elapsed: Duration) -> i64 {
    rate.of(nanos(elapsed).cast_unsigned()).cast_signed()
}

/// How long it takes to gain `amount` nanoseconds at a rate of `basis_points`, rounded up.
pub(crate) fn time_to_gain(amount: i64, basis_points: u16) -> Duration {
    let scaled = amount.max(0).cast_unsigned().saturating_mul(Percent::WHOLE.basis_points().into());
    Duration::from_nanos(scaled.div_ceil(basis_points.max(1).into()))
}
