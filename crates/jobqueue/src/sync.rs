//! The only source of locks and atomics, so that loom can stand in for them.

#![allow(unexpected_cfgs, reason = "`--cfg loom` comes from the command line")]

#[cfg(not(loom))]
pub(crate) use core::sync::atomic::{AtomicI32, AtomicU32};
#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicI32, AtomicU32};

#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard};
#[cfg(not(any(loom, feature = "std")))]
use spin::mutex::{SpinMutex as Mutex, SpinMutexGuard as MutexGuard};
#[cfg(all(not(loom), feature = "std"))]
use std::sync::{Mutex, MutexGuard};

pub(crate) type Guard<'a, T> = MutexGuard<'a, T>;

/// A mutex under which no caller's code ever runs, not even a destructor.
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let guard = self.0.lock();
        #[cfg(any(loom, feature = "std"))]
        let guard = guard.unwrap_or_else(std::sync::PoisonError::into_inner);
        guard
    }

    #[inline]
    pub(crate) fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        section(&mut self.lock())
    }
}
