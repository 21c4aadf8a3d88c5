//! The caller's clock.

use core::time::Duration;

/// A reading of the caller's monotonic clock, in nanoseconds from any origin.
///
/// The crate never reads a clock to schedule, so the same code runs on hardware and in a
/// simulation. A caller with no timeouts and no [`Policy::Fair`](crate::Policy::Fair) can always
/// pass [`Instant::ZERO`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);

    /// The instant `nanos` nanoseconds after the origin.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The instant `elapsed` after the origin, or the end of the clock's range of 584 years.
    pub fn from_elapsed(elapsed: Duration) -> Self {
        Self::ZERO.checked_add(elapsed).unwrap_or(Self(u64::MAX))
    }

    /// Nanoseconds since the origin.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The instant `duration` later, or `None` beyond the clock's range.
    pub fn checked_add(self, duration: Duration) -> Option<Self> {
        let nanos = u64::try_from(duration.as_nanos()).ok()?;
        self.0.checked_add(nanos).map(Self)
    }

    /// The time since `earlier`, or zero if that is later.
    pub const fn saturating_duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
