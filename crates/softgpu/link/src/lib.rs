//! What the software GPU and its libraries share.
//!
//! As with a real driver, there are two ways in. Rare calls are [`Request`]s over a socket, which
//! stand for ioctls and can carry descriptors. Work is [`Command`]s in the [`Ring`] of a channel, in
//! shared memory, and a doorbell.

mod catalogue;
mod client;
mod command;
mod config;
mod messages;
mod rings;
pub mod socket;

pub use catalogue::{Card, Model};
pub use client::Link;
pub use command::{Command, Kernel, Length, Route};
pub use config::{Config, Fault, Preemption};
pub use messages::{Block, DeviceStatus, Failure, ProcessStatus, Refusal, Reply, Request};
pub use rings::{CHANNELS, RING_ENTRIES, Ring, Rings};

use rustix::time::{ClockId, clock_gettime};

/// Names the folder that holds the software GPU's socket.
pub const FOLDER_VARIABLE: &str = "RUNLIST_SOFTGPU";
/// The CUDA release whose driver API is offered, as `cuDriverGetVersion` writes it.
pub const CUDA_VERSION: i32 = 13020;
/// A driver release that goes with [`CUDA_VERSION`].
pub const DRIVER_VERSION: &str = "595.91.07";

/// A length of time, or a reading of [`now`].
pub type Nanos = u64;

/// The clock that every process shares.
pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned()
}
