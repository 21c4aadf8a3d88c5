//! Keeps a machine's tenants and runs the scheduling loop.
//!
//! There are two threads. The control thread serves requests, follows processes and writes files,
//! all of which may be slow. The scheduling thread answers doorbells and timers, and touches only
//! memory and non-blocking sockets. They share the scheduler's state under one lock, which neither
//! holds while it waits for anything.
//!
//! Everything about a tenant is kept in its folder, so a new daemon can take over from a dead one.

#![forbid(unsafe_code)]

mod access;
mod domain;
mod process;
mod record;
mod registry;
mod scheduler;
mod server;

use anyhow::{Context, Result};
use runlist_protocol::Device;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{info, warn};

pub use domain::{Domain, RUN_TIME_VARIABLE, own_folder};
pub use runlist_policy::Config as PolicyConfig;

use crate::registry::{MAX_TENANTS, Registry};
use crate::scheduler::Scheduler;

/// How a daemon behaves.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// What the policy is told.
    pub policy: PolicyConfig,
    /// Whether to exit soon after the last tenant.
    pub exit_when_idle: bool,
}

/// Serves `domain` until told to stop, and calls `on_ready` once clients can connect.
pub fn serve(
    domain: &Domain,
    options: Options,
    discover: impl FnOnce() -> Result<Vec<Device>>,
    on_ready: impl FnOnce(),
) -> Result<()> {
    let _only_daemon = domain.lock_for_daemon()?;
    let mut devices = discover()?;
    if devices.len() > runlist_pages::MAX_DEVICES {
        warn!(
            "scheduling only the first {} of {} devices",
            runlist_pages::MAX_DEVICES,
            devices.len()
        );
        devices.truncate(runlist_pages::MAX_DEVICES);
    }
    let _claims = domain.claim(&devices)?;
    info!("serving {} with {} device(s)", domain.folder().display(), devices.len());
    for device in &devices {
        info!("device {}: {} ({})", device.index, device.name, device.uuid);
    }

    // Each tenant takes several descriptors, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!("cannot raise the limit on open files: {error}");
    }
    runlist_pages::survive_truncation(2 * MAX_TENANTS).context("cannot guard the shared pages")?;
    let scheduler =
        Scheduler::start(&devices, options.policy).context("cannot start the scheduler")?;
    let registry = Registry::adopt(domain.tenants_folder(), devices, scheduler)?;
    server::run(domain, registry, options.exit_when_idle, on_ready)
}
