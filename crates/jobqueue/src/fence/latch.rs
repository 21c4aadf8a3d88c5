//! A fence's result and the list of those who wait for it.
//!
//! Most fences signal with nobody waiting, so the result lives in an atomic word and the lock is
//! taken only if that word says that someone registered. Waiters are called with no lock held.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use slab::Slab;

use super::Fence;
use crate::FenceError;
use crate::error::Outcome;
use crate::sync::{AtomicI32, AtomicU32, Lock};
use crate::unwind::resume_after_panic;

const PENDING: u32 = 0;
const WATCHED: u32 = 1;
const SUCCEEDED: u32 = 2;
const CANCELLED: u32 = 3;
const DEPENDENCY_FAILED: u32 = 4;
const GUILTY: u32 = 5;
const INNOCENT: u32 = 6;
const DEVICE_LOST: u32 = 7;
const DRIVER_ERROR: u32 = 8;

/// Something inside the crate that watches fences.
pub(crate) trait Listener: Send + Sync {
    /// Records that a fence signalled. If that set another fence, returns it rather than
    /// notifying its waiters, so that the stack stays flat however deep fences nest.
    fn signalled(&self, key: usize, result: Outcome) -> Option<Fence>;
}

pub(crate) enum Waiter {
    Callback(Box<dyn FnOnce(Outcome) + Send>),
    Listener(Arc<dyn Listener>, usize),
    #[cfg(feature = "std")]
    Task(core::task::Waker),
}

pub(super) struct Latch {
    state: AtomicU32,
    /// Published by the write of `DRIVER_ERROR` to `state`.
    driver_code: AtomicI32,
    waiters: Lock<Option<Box<Waiters>>>,
}

#[derive(Default)]
struct Waiters {
    registered: Slab<Waiter>,
    /// Links the fences that [`Fence::notify`] has yet to visit, which spares it an allocation.
    next_to_notify: Option<Fence>,
}

impl Latch {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            state: AtomicU32::new(PENDING),
            driver_code: AtomicI32::new(0),
            waiters: Lock::new(None),
        }
    }

    #[inline]
    pub(super) fn result(&self) -> Option<Outcome> {
        Some(Err(match self.state.load(Acquire) {
            PENDING | WATCHED => return None,
            SUCCEEDED => return Some(Ok(())),
            CANCELLED => FenceError::Cancelled,
            DEPENDENCY_FAILED => FenceError::DependencyFailed,
            GUILTY => FenceError::Guilty,
            INNOCENT => FenceError::Innocent,
            DEVICE_LOST => FenceError::DeviceLost,
            _ => FenceError::Driver(self.driver_code.load(Relaxed)),
        }))
    }

    /// Publishes the result, and says whether the caller must go on to [`Fence::notify`].
    #[inline]
    #[must_use]
    pub(super) fn set(&self, result: Outcome) -> bool {
        let state = match result {
            Ok(()) => SUCCEEDED,
            Err(FenceError::Cancelled) => CANCELLED,
            Err(FenceError::DependencyFailed) => DEPENDENCY_FAILED,
            Err(FenceError::Guilty) => GUILTY,
            Err(FenceError::Innocent) => INNOCENT,
            Err(FenceError::DeviceLost) => DEVICE_LOST,
            Err(FenceError::Driver(code)) => {
                self.driver_code.store(code, Relaxed);
                DRIVER_ERROR
            }
        };
        let previous = self.state.swap(state, AcqRel);
        debug_assert!(previous <= WATCHED, "a fence signalled twice");
        previous == WATCHED
    }

    /// Registers `value` as a waiter, or hands it back if the fence has signalled.
    pub(super) fn add<V>(&self, value: V, wrap: impl FnOnce(V) -> Waiter) -> Result<usize, V> {
        self.waiters.with(|waiters| {
            match self.state.compare_exchange(PENDING, WATCHED, AcqRel, Acquire) {
                Ok(_) | Err(WATCHED) => {
                    Ok(waiters.get_or_insert_default().registered.insert(wrap(value)))
                }
                Err(_) => Err(value),
            }
        })
    }

    /// Takes a waiter back, unless notification has claimed it.
    pub(super) fn remove(&self, key: usize) -> Option<Waiter> {
        self.waiters.with(|waiters| waiters.as_mut()?.registered.try_remove(key))
    }
}

impl Fence {
    /// Calls the waiters of a fence that was just set, and of every fence that they set in turn.
    pub(crate) fn notify(&self) {
        let mut notification = Notification::of(self);
        resume_after_panic(|| notification.run());
    }
}

struct Notification {
    waiters: slab::IntoIter<Waiter>,
    result: Outcome,
    backlog: Option<Fence>,
}

impl Notification {
    fn of(fence: &Fence) -> Self {
        let waiters = fence.latch().waiters.with(Option::take);
        let (Some(waiters), Some(result)) = (waiters, fence.result()) else {
            unreachable!("only a watched fence that has been set is notified");
        };
        Self { waiters: waiters.registered.into_iter(), result, backlog: waiters.next_to_notify }
    }

    fn run(&mut self) {
        loop {
            for (_, waiter) in &mut self.waiters {
                if let Some(nested) = waiter.call(self.result) {
                    nested.latch().waiters.with(|waiters| {
                        waiters.get_or_insert_default().next_to_notify = self.backlog.take();
                    });
                    self.backlog = Some(nested);
                }
            }
            let Some(next) = self.backlog.take() else {
                return;
            };
            *self = Self::of(&next);
        }
    }
}

impl Waiter {
    fn call(self, result: Outcome) -> Option<Fence> {
        match self {
            Self::Callback(callback) => callback(result),
            Self::Listener(listener, key) => return listener.signalled(key, result),
            #[cfg(feature = "std")]
            Self::Task(waker) => waker.wake(),
        }
        None
    }
}
