//! The `runlist` binary with real processes, on the machine's OpenCL driver.
//!
//! No test asserts a speed. They wait for states, and use kernels whose end they control.

mod clients;
mod command_line;
mod cuda_library;
mod cuda_memory;
mod cuda_scheduling;
mod cuda_support;
mod failure;
mod memory;
mod packaging;
mod scheduling;
mod semantics;
mod softgpu;
mod support;
mod trust;
