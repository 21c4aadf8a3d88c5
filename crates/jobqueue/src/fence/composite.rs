//! Fences made of other fences.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use super::{Fence, Listener, Registration, Waiter};
use crate::FenceError;
use crate::error::Outcome;
use crate::sync::Lock;

impl Fence {
    /// A fence that signals once all of `fences` have, with the first error to occur among them.
    /// An error does not hurry it, since the other work may still be using memory.
    /// With no members it has already succeeded.
    ///
    /// ```
    /// use runlist_jobqueue::{Fence, FenceError};
    ///
    /// let (signaller, slow) = Fence::pending();
    /// let failed = Fence::signalled(Err(FenceError::DeviceLost));
    /// let both = Fence::all([&slow, &failed]);
    /// assert_eq!(both.result(), None);
    /// signaller.signal(Ok(()));
    /// assert_eq!(both.result(), Some(Err(FenceError::DeviceLost)));
    /// ```
    pub fn all<'a>(fences: impl IntoIterator<Item = &'a Self>) -> Self {
        let members: Vec<_> = fences.into_iter().collect();
        if members.is_empty() {
            return Self::signalled(Ok(()));
        }
        Composite::watch(&members, members.len())
    }

    /// A fence that signals with the result of the first of `fences` to signal.
    /// With no members nothing could signal it, so it has already been cancelled.
    pub fn any<'a>(fences: impl IntoIterator<Item = &'a Self>) -> Self {
        let members: Vec<_> = fences.into_iter().collect();
        if members.is_empty() {
            return Self::signalled(Err(FenceError::Cancelled));
        }
        Composite::watch(&members, 1)
    }
}

/// Owned by the members that it waits for, so that dropping a nest of composites never recurses.
struct Composite {
    fence: Fence,
    progress: Lock<Progress>,
}

struct Progress {
    awaited: usize,
    result: Outcome,
    registrations: Vec<Registration>,
}

impl Composite {
    fn watch(members: &[&Fence], awaited: usize) -> Fence {
        let composite = Arc::new(Self {
            fence: Fence::allocate(None, false),
            progress: Lock::new(Progress { awaited, result: Ok(()), registrations: Vec::new() }),
        });
        let mut registrations = Vec::with_capacity(members.len());
        for member in members {
            match member.register(Arc::clone(&composite), |this| Waiter::Listener(this, 0)) {
                Ok(registration) => registrations.push(registration),
                Err(this) => {
                    if let Some(fence) = member.result().and_then(|got| this.signalled(0, got)) {
                        fence.notify();
                    }
                }
            }
        }
        composite.progress.with(|progress| {
            if progress.awaited > 0 {
                mem::swap(&mut progress.registrations, &mut registrations);
            }
        });
        composite.fence.clone()
    }
}

impl Listener for Composite {
    fn signalled(&self, _key: usize, result: Outcome) -> Option<Fence> {
        let (result, registrations) = self.progress.with(|progress| {
            progress.awaited = progress.awaited.checked_sub(1)?;
            progress.result = progress.result.and(result);
            (progress.awaited == 0)
                .then(|| (progress.result, mem::take(&mut progress.registrations)))
        })?;
        // A long-lived member must not collect the remains of every `any` that it lost.
        drop(registrations);
        self.fence.set(result).then(|| self.fence.clone())
    }
}
