//! A stand-in for `libnvidia-ml.so.1` that shows a tenant its quota and hides its neighbours.
//!
//! Every device keeps its index, because programs map CUDA's devices to NVML's through
//! `CUDA_VISIBLE_DEVICES`, and some fail if any index cannot be opened. Nothing here binds the
//! tenant to a device.
//!
//! # Safety
//!
//! A hook's caller keeps the contract of the NVML function, and the unsafe functions here ask no
//! more than that: the handles and pointers that they take are the program's own arguments.

#![allow(clippy::wildcard_imports, reason = "the hooks' signatures read as they do in C")]

mod exports;
mod memory;
mod processes;
#[cfg(test)]
mod tests;

use runlist_nvidia::nvml::{NVML_ERROR_FUNCTION_NOT_FOUND, nvmlReturn_t};
use runlist_nvidia::{Library, NVML};
use runlist_stand_in::Hook;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    #[cfg(not(test))]
    runlist_gate::silence_panics();
    exports::connect(Library::already_open(NVML.alias), hooks(), missing);
}

/// Answers for a function that the driver is too old to have.
extern "C" fn missing() -> nvmlReturn_t {
    NVML_ERROR_FUNCTION_NOT_FOUND
}

fn hooks() -> impl Iterator<Item = &'static Hook> {
    memory::HOOKS.iter().chain(processes::HOOKS).copied().flatten()
}
