#![doc = include_str!("../README.md")]
//!
//! # Polling
//!
//! Submitting, completing and signalling only record what happened, and wake the
//! [`Waker`](core::task::Waker) that the queue was made with. The work is done in
//! [`poll`](ResetDomain::poll), which takes the time and returns the next deadline. So the one rule
//! is: poll when woken, and by any deadline that a poll returns. A thread can do that, or a task, or
//! the waker itself if there are no timeouts. A simulation passes virtual time.
//!
//! ```
//! use std::sync::{Arc, mpsc};
//! use std::task::{Wake, Waker};
//! use std::thread;
//! use std::time::{self, Duration};
//! use runlist_jobqueue::{Instant, Queue, RingConfig};
//! # use runlist_jobqueue::{Completion, Driver, RingId};
//! # struct Device;
//! # impl Driver for Device {
//! #     type Payload = ();
//! #     fn run_job(&mut self, (): (), completion: Completion<()>) { completion.complete(Ok(())) }
//! #     fn stop(&mut self, _: RingId) {}
//! # }
//!
//! struct Doorbell(mpsc::SyncSender<()>);
//!
//! impl Wake for Doorbell {
//!     fn wake(self: Arc<Self>) {
//!         let _already_rung = self.0.try_send(());
//!     }
//! }
//!
//! let (doorbell, rung) = mpsc::sync_channel(1);
//! let config = RingConfig::new(8).timeout(Duration::from_secs(2));
//! let queue = Arc::new(Queue::new(Device, config, Waker::from(Arc::new(Doorbell(doorbell)))));
//!
//! let polled = Arc::downgrade(&queue);
//! let poller = thread::spawn(move || {
//!     let origin = time::Instant::now();
//!     let now = || Instant::from_elapsed(origin.elapsed());
//!     while let Some(deadline) = polled.upgrade().map(|queue| queue.poll(now())) {
//!         let sleep = deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(now()));
//!         let _rung_or_due = rung.recv_timeout(sleep);
//!     }
//! });
//!
//! let fence = queue.prepare((), 1).unwrap().submit().unwrap();
//! # #[cfg(feature = "std")]
//! assert_eq!(fence.wait(), Ok(()));
//! drop(queue);
//! poller.join().unwrap();
//! ```
//!
//! # Hangs
//!
//! Each ring has one timer, for its oldest unfinished job. When it expires, [`Driver::timed_out`]
//! gives a [`Verdict`]. After a hang, [`Driver::reset`] resets the hardware while all dispatch in the
//! [`ResetDomain`] is paused; that type has an example. Then each job is settled:
//!
//! | Job | Ends with |
//! |---|---|
//! | Completed by the driver before the reset was over | its own result |
//! | Hung, or of the same queue or entity, which is banned | [`FenceError::Guilty`] |
//! | Wiped, and [resubmitted](Completion::resubmit) | the result of another run |
//! | Wiped, and not resubmitted | [`FenceError::Innocent`] |
//! | Not yet dispatched | the result of its run |
//! | Any unfinished job, if the device is gone | [`FenceError::DeviceLost`] |
//!
//! # Teardown
//!
//! Handles can be closed or dropped in any order, on any thread and with jobs in any state. Every
//! fence signals, in order, and every payload is dropped once. A job on a ring is cancelled only
//! after [`Driver::stop`], so a signalled fence always means that the device is done with the job.
//!
//! A cancelled job does not wait for its dependencies, so that teardown cannot be held up by a fence
//! from elsewhere. The price is that a fence which ends with [`FenceError::Cancelled`],
//! [`Guilty`](FenceError::Guilty) or [`DeviceLost`](FenceError::DeviceLost) vouches for its own job
//! and earlier ones, but not for what they depended on.
//!
//! # Without `std`
//!
//! With default features off, locks are spin locks, and fences lose their blocking waits and their
//! `Future`. The locks do not mask interrupts: a handler must leave `complete` and `signal` to
//! thread context, unless every other call runs with that interrupt masked. Running out of memory
//! aborts, as it does for `Arc::new`.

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
mod unwind;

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
