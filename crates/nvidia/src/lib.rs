//! The parts of the CUDA driver API and NVML that runlist uses, under their names in C.
//!
//! The shims' tests check them against NVIDIA's headers.

pub mod cuda;
mod library;
mod monitor;
pub mod nvml;

pub use library::{CUDA, Library, NVML, Names, VENDOR_FOLDER};
pub use monitor::{Gpu, MONITOR_CALLS, Monitor, read_list};
