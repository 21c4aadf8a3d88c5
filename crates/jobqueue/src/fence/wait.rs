//! Waiting for a fence, on a thread or in a task.

use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;
use std::sync::{Condvar, Mutex, PoisonError};

use super::{Fence, Registration, Waiter};
use crate::FenceError;

impl Fence {
    /// Blocks until the fence signals.
    ///
    /// Waiting does not poll: a job's fence signals only while some other thread polls its queue.
    pub fn wait(&self) -> Result<(), FenceError> {
        loop {
            if let Some(result) = self.wait_timeout(Duration::MAX) {
                return result;
            }
        }
    }

    /// Blocks until the fence signals, or returns `None` once `timeout` has passed.
    ///
    /// ```
    /// use std::{thread, time::Duration};
    /// use runlist_jobqueue::Fence;
    ///
    /// let (signaller, fence) = Fence::pending();
    /// assert_eq!(fence.wait_timeout(Duration::from_millis(1)), None);
    /// thread::spawn(move || signaller.signal(Ok(())));
    /// assert_eq!(fence.wait(), Ok(()));
    /// ```
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<(), FenceError>> {
        if let Some(result) = self.result() {
            return Some(result);
        }
        // Not thread parking, which would disturb a host program that parks for its own reasons.
        let sleeper = Arc::new((Mutex::new(()), Condvar::new()));
        let waker = Arc::clone(&sleeper);
        let _registered = self.on_signal(move |_| {
            drop(waker.0.lock());
            waker.1.notify_one();
        });
        let (lock, signal) = &*sleeper;
        let guard = lock.lock().unwrap_or_else(PoisonError::into_inner);
        drop(signal.wait_timeout_while(guard, timeout, |()| !self.is_signalled()));
        self.result()
    }
}

/// Resolves to a fence's result. Made by awaiting a [`Fence`].
///
/// ```
/// # use runlist_jobqueue::{Fence, FenceError};
/// async fn present(rendered: Fence) -> Result<(), FenceError> {
///     rendered.await?;
///     Ok(())
/// }
/// ```
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct FenceFuture {
    fence: Fence,
    registration: Option<Registration>,
}

impl IntoFuture for Fence {
    type Output = Result<(), FenceError>;
    type IntoFuture = FenceFuture;

    fn into_future(self) -> FenceFuture {
        FenceFuture { fence: self, registration: None }
    }
}

impl Future for FenceFuture {
    type Output = Result<(), FenceError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let waker = context.waker().clone();
        self.registration = self.fence.register(waker, Waiter::Task).ok();
        self.fence.result().map_or(Poll::Pending, Poll::Ready)
    }
}
