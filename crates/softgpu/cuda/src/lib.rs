//! The software GPU's `libcuda.so.1`.
//!
//! `api` holds the entry points, and the other modules the objects behind them. One lock guards all
//! those objects, and is let go whenever a call waits for the device.
//!
//! Device addresses are reserved but not mapped, so the host faults on them as it would with a real
//! GPU. The bytes live in a sparse file that all processes share.

#![expect(clippy::cast_possible_truncation, reason = "CUDA's addresses and sizes are 64 bits wide")]

mod abi;
mod api;
mod capture;
mod channel;
mod context;
mod driver;
mod graph;
mod hardware;
mod heap;
mod image;
mod memory;
mod pool;
mod stream;
mod transfer;
mod value;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::{Error, Result};

#[allow(
    non_snake_case,
    clippy::all,
    clippy::pedantic,
    clippy::undocumented_unsafe_blocks,
    reason = "generated"
)]
mod exports {
    use crate::abi::*;
    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}

const NOT_SUPPORTED: u32 = Error::CUDA_ERROR_NOT_SUPPORTED as u32;

/// What an entry point takes as its first parameter.
trait State: Sized {
    fn begin(per_thread: bool) -> Result<Self>;
}

/// The state of an entry point that works before `cuInit`.
struct Anytime;

impl State for Anytime {
    fn begin(_: bool) -> Result<Self> {
        Ok(Self)
    }
}

fn enter<S: State>(per_thread: bool, body: impl FnOnce(&mut S) -> Result) -> u32 {
    let result = catch_unwind(AssertUnwindSafe(|| body(&mut S::begin(per_thread)?)));
    abi::status(result.unwrap_or(Err(Error::CUDA_ERROR_UNKNOWN)))
}
