//! A forked child inherits our memory, locks and descriptors, but not our threads or our seats.
//! So it abandons all of them untouched, and starts afresh if it ever uses a device.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64, Ordering::SeqCst};
use std::sync::{Once, OnceLock};

/// How many forks lie between the process that loaded us and this one.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// While a child kept these open, its parent's death would go unnoticed.
pub(crate) static SEAT_LOCKS: ClosedInChild = ClosedInChild(AtomicI32::new(-1));
pub(crate) static DOORBELL: ClosedInChild = ClosedInChild(AtomicI32::new(-1));

pub(crate) struct ClosedInChild(AtomicI32);

impl ClosedInChild {
    /// The descriptor must be replaced here before it is closed.
    pub(crate) fn set(&self, descriptor: Option<BorrowedFd<'_>>) {
        self.0.store(descriptor.map_or(-1, |fd| fd.as_raw_fd()), SeqCst);
    }
}

extern "C" fn after_fork_in_child() {
    GENERATION.fetch_add(1, SeqCst);
    for descriptor in [&SEAT_LOCKS, &DOORBELL] {
        // SAFETY: the descriptor's owner is in a `PerProcess` that the child never uses or drops.
        unsafe { libc::close(descriptor.0.swap(-1, SeqCst)) };
    }
}

/// A lazy static that is made anew in a forked child.
#[derive(Debug)]
pub struct PerProcess<T> {
    current: AtomicPtr<Incarnation<T>>,
    make: fn() -> T,
}

struct Incarnation<T> {
    generation: u64,
    value: OnceLock<T>,
}

impl<T: Send + Sync> PerProcess<T> {
    /// `make` runs on first use in each process.
    pub const fn new(make: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), make }
    }

    /// This process's value.
    pub fn get(&'static self) -> &'static T {
        static WATCH_FORKS: Once = Once::new();
        let generation = GENERATION.load(SeqCst);
        loop {
            let seen = self.current.load(SeqCst);
            // SAFETY: the pointer is null or comes from a box that is never freed.
            if let Some(current) = unsafe { seen.as_ref() }.filter(|c| c.generation == generation) {
                return current.value.get_or_init(self.make);
            }
            // SAFETY: the handler is async-signal-safe, and a shim is never unloaded.
            WATCH_FORKS.call_once(|| unsafe {
                libc::pthread_atfork(None, None, Some(after_fork_in_child));
            });
            // A thread that loses this race leaks an empty cell, and finds the winner's next time.
            let fresh = Box::into_raw(Box::new(Incarnation { generation, value: OnceLock::new() }));
            let _ = self.current.compare_exchange(seen, fresh, SeqCst, SeqCst);
        }
    }
}
