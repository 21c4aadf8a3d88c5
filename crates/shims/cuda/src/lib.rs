//! A stand-in for `libcuda.so.1` that puts a program behind the gate.
//!
//! Calls that allocate are charged to the device's `Account`, and calls that submit work pass its
//! turnstile. Everything else jumps straight to the driver.
//!
//! # Safety
//!
//! A hook's caller keeps the contract of the CUDA function, and the unsafe functions here ask no
//! more than that: the handles and pointers that they take are the program's own arguments.

#![allow(clippy::wildcard_imports, reason = "the hooks' signatures read as they do in C")]

mod account;
mod arrays;
mod contexts;
mod copies;
mod devices;
mod driver;
mod exports;
mod graphs;
mod launches;
mod lookup;
mod memory;
mod meter;
mod pools;
mod process;
mod streams;
#[cfg(test)]
mod tests;
mod virtual_memory;

use runlist_nvidia::cuda::{CUDA_ERROR_NOT_FOUND, CUresult};
use runlist_nvidia::{CUDA, Library};
use runlist_stand_in::Hook;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    #[cfg(not(test))]
    runlist_gate::silence_panics();
    exports::connect(Library::already_open(CUDA.alias), hooks(), missing);
}

/// Answers for a function that the driver is too old to have.
extern "C" fn missing() -> CUresult {
    CUDA_ERROR_NOT_FOUND
}

fn hooks() -> impl Iterator<Item = &'static Hook> + Clone {
    [
        arrays::HOOKS,
        contexts::HOOKS,
        copies::HOOKS,
        devices::HOOKS,
        graphs::HOOKS,
        launches::HOOKS,
        lookup::HOOKS,
        memory::HOOKS,
        pools::HOOKS,
        streams::HOOKS,
        virtual_memory::HOOKS,
    ]
    .into_iter()
    .flatten()
    .copied()
    .flatten()
}
