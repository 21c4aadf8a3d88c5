//! Decides which tenants may run on one device, and for how long.
//!
//! A device runs whatever it has been given and cannot be interrupted, so all a scheduler can do
//! is choose who may hand it more. The [`Policy`] gives one tenant at a time the *turn*, and bounds
//! how much work that tenant may have in flight so that the turn can be taken back quickly.
//!
//! In order of precedence: a paused tenant never runs; one over its limit waits; a class that has
//! been starved gets its floor; the highest class goes first; weights divide the rest.
//!
//! There is no I/O and no clock here. The caller reports what it sees with [`Policy::observe`],
//! then calls [`Policy::decide`], and does both again when a tenant's activity changes or the
//! [`Runlist`] expires.

#![forbid(unsafe_code)]

mod class;
mod limit;
mod policy;
mod tenant;
mod time;

use std::time::Duration;

use runlist_protocol::Percent;

pub use policy::Policy;
pub use time::Instant;

/// Names a tenant for as long as it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub u64);

/// What an operator may choose about the policy.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The share of the device that each outranked class keeps.
    pub floor: Option<Percent>,
}

/// What a tenant is doing on the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// It has no work.
    #[default]
    Idle,
    /// It has work, and none of it is in flight.
    Waiting,
    /// It has work in flight.
    Running,
}

/// One tenant's line of the runlist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// It may keep this much device time in flight, and always one command.
    Window(Duration),
    /// Nobody is entitled to the device before it, so it may submit freely.
    Unbounded,
    /// As `Unbounded`, and nothing that it does can change the runlist.
    Alone,
}

/// The policy's answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runlist {
    /// The tenants that may submit work. All others are held.
    pub grants: Vec<(TenantId, Grant)>,
    /// When to decide again, unless a tenant's activity changes first.
    pub expires: Option<Instant>,
}
