//! Fences and job queues for GPU drivers, emulators and runtimes.

#![no_std]
#![forbid(unsafe_code)]
