//! The behaviour of the public API, on a mock device with a virtual clock.

mod allocation;
mod fences;
mod invariants;
mod linux_basic;
mod linux_bugs;
mod linux_scheduler;
mod model;
mod queue;
mod recovery;
mod rig;
mod scheduler;
mod teardown;
mod workload;
