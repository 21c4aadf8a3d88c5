//! Registrations on a fence, which end when they are dropped.

use alloc::boxed::Box;

use super::{Fence, Waiter};
use crate::FenceError;

impl Fence {
    /// Calls `callback` with the result when the fence signals, unless the guard is dropped first.
    /// If the fence has already signalled, hands `callback` back uncalled.
    ///
    /// The callback runs on the signalling thread with no lock held, so it may use any part of this
    /// crate. It delays that thread, so the best callbacks only record and wake. A panic reaches that
    /// thread too, after the other waiters have been called.
    ///
    /// ```
    /// use std::sync::mpsc;
    /// use runlist_jobqueue::Fence;
    ///
    /// let (signaller, fence) = Fence::pending();
    /// let (sender, results) = mpsc::channel();
    /// let guard = fence.on_signal(move |result| sender.send(result).unwrap());
    /// assert!(guard.is_ok());
    /// signaller.signal(Ok(()));
    /// assert_eq!(results.try_recv(), Ok(Ok(())));
    /// ```
    pub fn on_signal<F>(&self, callback: F) -> Result<CallbackGuard, F>
    where
        F: FnOnce(Result<(), FenceError>) + Send + 'static,
    {
        self.register(Box::new(callback), |boxed| Waiter::Callback(boxed))
            .map(CallbackGuard)
            .map_err(|boxed| *boxed)
    }

    pub(crate) fn register<V>(
        &self,
        value: V,
        wrap: impl FnOnce(V) -> Waiter,
    ) -> Result<Registration, V> {
        let key = self.latch().add(value, wrap)?;
        Ok(Registration { fence: self.clone(), key: Some(key) })
    }
}

/// Keeps a [callback](Fence::on_signal) registered.
///
/// Dropping the guard never waits: a callback that the signaller has already claimed still runs,
/// which is safe because it owns all that it uses.
#[derive(Debug)]
#[must_use = "dropping the guard unregisters the callback"]
pub struct CallbackGuard(Registration);

impl CallbackGuard {
    /// Unregisters the callback. Returns `true` if it will never run, and `false` if it has run or
    /// is about to.
    pub fn cancel(mut self) -> bool {
        self.0.withdraw()
    }

    /// Leaves the callback registered until the fence signals.
    pub fn detach(mut self) {
        self.0.key = None;
    }
}

#[derive(Debug)]
pub(crate) struct Registration {
    fence: Fence,
    key: Option<usize>,
}

impl Registration {
    pub(crate) fn fence(&self) -> &Fence {
        &self.fence
    }

    fn withdraw(&mut self) -> bool {
        let key = self.key.take();
        key.and_then(|key| self.fence.latch().remove(key)).is_some()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.withdraw();
    }
}
