//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use runlist_protocol::{Cap, Class, DeviceSelection, Name, Percent, Size, TermsChange, Weight};
use runlist_softgpu_link::{Fault, Model, Preemption};

use crate::demo::Workload;

/// Share GPUs between unmodified programs, with memory limits, priorities, weights and caps.
#[derive(Debug, Parser)]
#[command(name = "runlist", version, max_term_width = 100)]
pub(crate) enum Cli {
    /// Run a command, and all its descendants, as one tenant
    Run(Run),
    /// Change a running tenant's terms
    #[command(group(clap::ArgGroup::new("change").args(["device", "memory", "class", "weight", "limit"]).required(true).multiple(true)))]
    Set {
        /// The tenant
        name: Name,
        #[command(flatten)]
        terms: Terms,
    },
    /// Hold a tenant's work until it is resumed
    Pause {
        /// The tenant
        name: Name,
    },
    /// Let a paused tenant go on
    Resume {
        /// The tenant
        name: Name,
    },
    /// Show the devices and the tenants
    Status(Report),
    /// List the devices that the drivers offer
    Devices(Report),
    /// Show a service beside three hogs, first unscheduled and then scheduled
    Demo(Report),
    /// Run a command with software GPUs as its NVIDIA driver
    Softgpu(Softgpu),
    /// Run the daemon in the foreground; otherwise `run` starts one when it is needed
    Daemon(Daemon),
    /// What runlist runs as its own children. Not for scripts.
    #[command(hide = true, subcommand)]
    Internal(Internal),
}

#[derive(Debug, Args)]
pub(crate) struct Run {
    /// What to call the tenant [default: the command's name]
    #[arg(long)]
    pub(crate) name: Option<Name>,
    #[command(flatten)]
    pub(crate) terms: Terms,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Terms")]
pub(crate) struct Terms {
    /// The devices it may use: all (the default), or indices or UUIDs between commas
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    device: Option<DeviceSelection>,
    /// Cap and reserve its memory on each device: 512MiB, 8GiB, 25% or none
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<Cap<Size>>,
    /// Its priority: realtime, high, normal (the default) or batch
    #[arg(long)]
    class: Option<Class>,
    /// Its part of the device time within its class, from 1 to 10000 (100 by default)
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    weight: Option<Weight>,
    /// Cap its device time, even on an idle device: 30% or none
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true)]
    limit: Option<Cap<Percent>>,
}

impl From<Terms> for TermsChange {
    fn from(Terms { device, memory, class, weight, limit }: Terms) -> Self {
        Self { devices: device, class, weight, limit, memory }
    }
}

#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct Report {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct Daemon {
    /// The device time that each outranked class keeps, or none
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = floor)]
    pub(crate) floor: Cap<Percent>,
    /// Detach, and exit soon after the last tenant
    #[arg(long, hide = true)]
    pub(crate) on_demand: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Softgpu {
    #[command(flatten)]
    pub(crate) gpus: Gpus,
    /// First make a GPU (0 by default) fail: ecc, lost, hang, or an Xid such as xid31
    #[arg(long, value_name = "FAULT[@GPU]", value_parser = injection)]
    pub(crate) inject: Vec<(Fault, u8)>,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct Gpus {
    /// The product: h100 (the default), a100-40gb, a100-80gb, a30 or t4
    #[arg(long)]
    pub(crate) model: Option<Model>,
    /// How many, from 1 (the default) to 16
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=16))]
    pub(crate) count: Option<u8>,
    /// Where a time slice can end: kernel, block or instruction [default: the model's]
    #[arg(long, value_name = "LEVEL")]
    pub(crate) preemption: Option<Preemption>,
    /// Kill the context of a kernel that has run for this many milliseconds
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) watchdog: Option<u32>,
    /// Let calls and ordinary kernels take no modelled time, to measure what is above the driver
    #[arg(long)]
    pub(crate) instant: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Internal {
    Probe,
    Softgpu {
        config: String,
        remove: Option<PathBuf>,
    },
    #[command(subcommand)]
    Workload(Workload),
}

fn injection(text: &str) -> Result<(Fault, u8), &'static str> {
    let (fault, device) = text.split_once('@').unwrap_or((text, "0"));
    Ok((fault.parse()?, device.parse().map_err(|_| "a GPU's index must follow the @")?))
}

fn floor(text: &str) -> anyhow::Result<Cap<Percent>> {
    let floor = text.parse()?;
    // With three classes below the top one, more than this would invert the order.
    let too_high = matches!(floor, Cap::<Percent>::At(floor) if floor.basis_points() > 2500);
    anyhow::ensure!(!too_high, "the floor can be at most 25%");
    Ok(floor)
}
