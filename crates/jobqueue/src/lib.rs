//! Fences and job queues for GPU drivers, emulators and runtimes.
//!
//! ```
//! use std::sync::mpsc;
//! use std::task::Waker;
//! use runlist_jobqueue::{Completion, Driver, Fence, Instant, OnFailure, Queue, RingConfig, RingId};
//!
//! struct Device(mpsc::Sender<(&'static str, Completion<&'static str>)>);
//!
//! impl Driver for Device {
//!     type Payload = &'static str;
//!
//!     fn run_job(&mut self, commands: &'static str, completion: Completion<&'static str>) {
//!         self.0.send((commands, completion)).unwrap();
//!     }
//!
//!     fn stop(&mut self, _ring: RingId) {}
//! }
//!
//! let (device, ring) = mpsc::channel();
//! let queue = Queue::new(Device(device), RingConfig::new(4), Waker::noop().clone());
//!
//! let (upload, uploaded) = Fence::pending();
//! let mut job = queue.prepare("draw", 1)?;
//! job.depend_on(&uploaded, OnFailure::Fail);
//! let drawn = job.submit()?;
//!
//! queue.poll(Instant::ZERO);
//! assert!(ring.try_recv().is_err(), "the job waits for the upload");
//!
//! upload.signal(Ok(()));
//! queue.poll(Instant::ZERO);
//! let (commands, completion) = ring.try_recv()?;
//! assert_eq!(commands, "draw");
//!
//! completion.complete(Ok(()));
//! queue.poll(Instant::ZERO);
//! assert_eq!(drawn.result(), Some(Ok(())));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

mod collections;
mod config;
mod dependencies;
mod domain;
mod driver;
mod error;
mod fence;
mod job;
mod machine;
mod policy;
mod queue;
mod scheduler;
mod shell;
mod sync;
mod time;

pub use config::RingConfig;
pub use dependencies::OnFailure;
pub use domain::ResetDomain;
pub use driver::{Completion, Driver, Recovery, RingId, Timeout, Verdict};
pub use error::{Error, FenceError, Rejected};
#[cfg(feature = "std")]
pub use fence::FenceFuture;
pub use fence::{CallbackGuard, Fence, FenceContext, Signaller};
pub use job::Job;
pub use policy::{Policy, Priority};
pub use queue::Queue;
pub use scheduler::{Entity, Scheduler};
pub use time::Instant;
