//! What `runlist status --json` prints. Fields may be added, never changed or removed.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Class, Device, Name, Weight};

/// A daemon's devices and tenants.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// Absent when no daemon runs.
    pub daemon: Option<DaemonStatus>,
    /// In index order.
    pub devices: Vec<Device>,
    /// In name order.
    pub tenants: Vec<TenantStatus>,
}

/// The daemon itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    /// Its process.
    pub pid: u32,
    /// Its release.
    pub version: String,
}

/// One tenant.
#[derive(Debug, Serialize, Deserialize)]
pub struct TenantStatus {
    /// Its name.
    pub name: Name,
    /// The command's process, or a descendant once that has ended.
    pub pid: i32,
    /// The user who started it.
    pub uid: u32,
    /// Its class.
    pub class: Class,
    /// Its weight.
    pub weight: Weight,
    /// Its cap on device time.
    pub limit_percent: Option<f64>,
    /// Whether its work is held by `runlist pause`.
    pub paused: bool,
    /// Whether it found a device that the daemon does not know, which was then hidden from it.
    pub met_unknown_device: bool,
    /// Each device that it may use.
    pub devices: Vec<DeviceUse>,
}

/// One tenant on one device.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceUse {
    /// The device's index.
    pub index: usize,
    /// The device's UUID.
    pub uuid: Uuid,
    /// What the tenant is doing there.
    pub state: State,
    /// How many of its processes have the device open through a shim.
    pub processes: usize,
    /// Time with compute work in flight.
    pub busy_seconds: f64,
    /// Time with nothing but host transfers in flight.
    pub copy_seconds: f64,
    /// Memory that it holds.
    pub memory_used_bytes: u64,
    /// Its quota.
    pub memory_limit_bytes: Option<u64>,
}

/// What a tenant is doing on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// No process has opened the device through a shim, so any use of it is not controlled.
    Unscheduled,
    /// It has no work.
    Idle,
    /// All its work is held.
    Waiting,
    /// It has work in flight.
    Running,
    /// It is paused, and the work that was in flight has ended.
    Paused,
    /// It has work but does not answer, as when it is stopped. Others go ahead of it.
    Stopped,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
