//! What the user chooses.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Model, Nanos};

/// A machine's software GPUs, which are all alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// The product.
    pub model: Model,
    /// How many there are.
    pub count: u8,
    /// Where a kernel can be stopped at the end of a time slice.
    pub preemption: Preemption,
    /// The device time after which a kernel counts as hung.
    pub watchdog: Option<Nanos>,
    /// Whether calls and ordinary kernels take no modelled time.
    pub instant: bool,
}

impl Config {
    /// One such card, as it is sold.
    pub fn of(model: Model) -> Self {
        let preemption = model.card().preemption;
        Self { model, count: 1, preemption, watchdog: None, instant: false }
    }
}

/// Where a running kernel can be stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preemption {
    /// Only at its end.
    Kernel,
    /// Between two waves of thread blocks.
    Block,
    /// Anywhere.
    Instruction,
}

impl FromStr for Preemption {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "kernel" => Ok(Self::Kernel),
            "block" => Ok(Self::Block),
            "instruction" => Ok(Self::Instruction),
            _ => Err("the levels are kernel, block and instruction"),
        }
    }
}

/// Something that can be made to go wrong with a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// Reports this Xid, and kills the context that is running.
    Xid(u32),
    /// An uncorrectable memory error, which kills every context.
    Ecc,
    /// The device falls off the bus.
    Lost,
    /// The kernel that is running, or else the next, never ends.
    Hang,
}

impl FromStr for Fault {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "ecc" => Ok(Self::Ecc),
            "lost" => Ok(Self::Lost),
            "hang" => Ok(Self::Hang),
            _ => (text.strip_prefix("xid").and_then(|number| number.parse().ok()).map(Self::Xid))
                .ok_or("the faults are ecc, lost, hang, and xid with a number, such as xid31"),
        }
    }
}
