//! The settings of a ring.

use core::time::Duration;

/// How much a ring holds, and how it treats a job that does not finish.
///
/// ```
/// # use core::time::Duration;
/// # use runlist_jobqueue::RingConfig;
/// // A job is hung after ten seconds at most, however busy it looks.
/// let config = RingConfig::new(64).timeout(Duration::from_secs(2)).max_extensions(4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RingConfig {
    pub(crate) credit_limit: u32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_extensions: Option<u32>,
    pub(crate) max_resubmissions: u32,
}

impl RingConfig {
    /// A ring whose jobs in flight cost at most `credit_limit` in all, with no timeout.
    ///
    /// A credit is whatever the ring runs out of: slots, bytes or command words.
    pub const fn new(credit_limit: u32) -> Self {
        Self { credit_limit, timeout: None, max_extensions: None, max_resubmissions: 1 }
    }

    /// Calls [`Driver::timed_out`](crate::Driver::timed_out) once a job has been the oldest on
    /// the ring for this long. Waiting for dependencies, credits or earlier jobs does not count.
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        // With no length at all, an extension would expire within the poll that granted it.
        self.timeout = Some(if timeout.is_zero() { Duration::from_nanos(1) } else { timeout });
        self
    }

    /// Believes [`Verdict::Progressing`](crate::Verdict::Progressing) only this many times for
    /// one job, since an endless loop can look like progress. The default is no cap.
    pub const fn max_extensions(mut self, extensions: u32) -> Self {
        self.max_extensions = Some(extensions);
        self
    }

    /// Honours [`Completion::resubmit`](crate::Completion::resubmit) only this many times for one
    /// job. The default is once.
    pub const fn max_resubmissions(mut self, resubmissions: u32) -> Self {
        self.max_resubmissions = resubmissions;
        self
    }
}
