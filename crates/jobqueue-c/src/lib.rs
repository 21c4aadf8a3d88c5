//! The C ABI of [`runlist_jobqueue`]. The comments here become `include/runlist_jobqueue.h`.
//!
//! C never holds a pointer into Rust: it holds keys to one table, which is how a stale handle can be
//! an error. Pointers from C arrive as `Option`s of references, so null is an error too.

mod domain;
mod driver;
mod fence;
mod handle;
mod job;
mod status;
mod values;

pub use domain::*;
pub use driver::*;
pub use fence::*;
pub use handle::*;
pub use job::*;
pub use status::*;
pub use values::*;
