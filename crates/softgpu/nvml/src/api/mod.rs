//! The functions that are implemented, under NVML's names.

#![expect(non_snake_case, reason = "the names are NVML's")]

pub(crate) mod events;
pub(crate) mod identity;
pub(crate) mod system;
pub(crate) mod usage;
