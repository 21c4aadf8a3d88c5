//! The part of runlist that runs inside a tenant's process, whatever the vendor's API.
//!
//! A shim joins its [`Tenant`] and opens a [`Gate`] for each device. A command then takes one of
//! two paths:
//!
//! - While the [permit](Gate::permit) is unbounded, the shim hands commands straight to the driver,
//!   and keeps an [`InFlight`] for as long as any of them is unfinished.
//! - Otherwise it submits a [`Command`] to a [`Lane`]. The lane's job queue holds it until its
//!   dependencies are met, and the gate's window until there is room and a grant.
//!
//! An API that cannot hold a command once it is submitted uses a [`Turnstile`] instead, which holds
//! the thread that is about to submit it.
//!
//! No lock of this crate is held while a command is released, so a driver may call back inline.

mod estimates;
mod fork;
mod gate;
mod link;
mod log;
mod pipeline;
mod tenant;
mod thread;
mod turnstile;
mod window;

pub use estimates::Shape;
pub use fork::PerProcess;
pub use gate::{Charge, Command, Dependency, Gate, InFlight, Lane, Transfer};
pub use log::{explain, silence_panics};
pub use pipeline::DriverStream;
pub use runlist_jobqueue::Fence;
pub use runlist_pages::{Permit, Slot};
pub use tenant::{Memory, Tenant};
pub use thread::spawn_unsignalled;
pub use turnstile::Turnstile;
