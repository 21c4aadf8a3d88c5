//! The calls that cross the socket.

use serde::{Deserialize, Serialize};

use crate::{Config, Fault, Nanos};

/// What a process asks. Devices are numbered in PCI order, and a process numbers its own channels.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are named for what they hold")]
pub enum Request {
    /// Makes the device look at the rings. It has no reply.
    Doorbell,
    /// Answered with [`Reply::Config`].
    Describe,
    /// Keeps the GPUs in being until the calling process ends, whatever it executes meanwhile.
    Hold,
    /// Answered with a descriptor of the process's [`Rings`](crate::Rings).
    OpenRings,
    /// Answered with a descriptor of the file in which every [`Block`] lies.
    OpenMemory,
    /// Answered with [`Reply::Context`].
    CreateContext { device: u8 },
    /// Cancels its work and closes its channels.
    DestroyContext { context: u64 },
    /// A lower `priority` goes first.
    OpenChannel { context: u64, channel: u32, priority: i32 },
    /// Answered with [`Reply::Block`], which is host memory if there is no device.
    Allocate { device: Option<u8>, bytes: u64 },
    /// Takes a reference to another process's block. Answered with [`Reply::Block`].
    Share { offset: u64 },
    /// Gives up one reference to a block.
    Release { offset: u64 },
    /// Answered with a descriptor that is a reference to the block until it is closed.
    Export { offset: u64 },
    /// As [`Self::Share`], given the inode of an exported descriptor.
    Import { inode: u64 },
    /// Answered with [`Reply::Status`].
    Status { device: u8 },
    /// Makes something go wrong.
    Inject { device: u8, fault: Fault },
}

/// The answer to a [`Request`] that was not refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// There is nothing to add.
    Done,
    /// The GPUs.
    Config(Config),
    /// A new context.
    Context(u64),
    /// A block to which the process now holds one more reference.
    Block(Block),
    /// A device's state.
    Status(DeviceStatus),
}

/// Why a [`Request`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// It names something that does not exist, or is not the caller's.
    Invalid,
    /// The device has too little memory, or the host ran out of something.
    Exhausted,
    /// The device is lost, or its process has died.
    Lost,
}

/// Why a context was killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The watchdog found it hung.
    Timeout = 1,
    /// It was running at an Xid, or wrote nonsense to a ring.
    Exception,
    /// The device had an uncorrectable memory error.
    Ecc,
    /// The device is lost.
    Lost,
}

/// Physical memory, which starts out as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// Its place in the memory file, which no other block ever has.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
    /// The device that it counts against.
    pub device: Option<u8>,
}

/// A device at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceStatus {
    /// Memory in use, besides what the driver keeps.
    pub used_bytes: u64,
    /// How busy it was in the last whole sampling period, in percent.
    pub utilisation: u32,
    /// When that period ended.
    pub sampled_at: Nanos,
    /// The processes that have a context on it.
    pub processes: Vec<ProcessStatus>,
    /// Every Xid so far, oldest first.
    pub xids: Vec<u32>,
    /// Uncorrectable memory errors so far.
    pub ecc_errors: u64,
    /// Whether it has fallen off the bus.
    pub lost: bool,
}

/// One process's use of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessStatus {
    /// As the device's own process sees it.
    pub pid: u32,
    /// Memory that it allocated and that still exists.
    pub used_bytes: u64,
    /// Its part of [`DeviceStatus::utilisation`].
    pub utilisation: u32,
}
