//! The software GPU's hardware, as a function of time.
//!
//! Nothing here reads a clock or does I/O. A [`Machine`] is given commands and told to
//! [advance](Machine::advance), and [reports](Report) what finished and when.
//!
//! Each device is a reset domain of the job queue, and each channel one of its queues. The job queue
//! keeps a channel's order, holds commands back for their dependencies, times the watchdog and
//! drives resets. What it dispatches goes to the engines: one for compute, which contexts take in
//! turns, and three for copies.

#![forbid(unsafe_code)]

mod channel;
mod compute;
mod copy;
mod device;
mod machine;
mod memory;
mod utilisation;

pub use compute::{CONTEXT_SWITCH, TIME_SLICE};
pub use machine::{Machine, Report};
pub use utilisation::SAMPLING_PERIOD;

/// One user of the machine: a process, for as long as it is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId {
    /// Never used twice.
    pub serial: u64,
    /// What to call it in a status.
    pub pid: u32,
}

/// A context, which is one time-slice group on its device's runlist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId {
    /// Its owner.
    pub client: ClientId,
    /// Never used twice.
    pub serial: u64,
}

/// A channel, by its owner's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId {
    /// Its owner.
    pub client: ClientId,
    /// The number.
    pub index: u32,
}
