//! A channel: a queue of the job queue, and the points in it that others wait for.

use std::collections::BTreeMap;

use runlist_jobqueue::{Fence, OnFailure, Queue, Signaller};
use runlist_softgpu_link::Command;

use crate::device::{Job, Origin};

/// A counter that fences can wait on. Dropping it lets them all go.
pub(crate) struct Semaphore {
    pub(crate) value: u64,
    waiters: BTreeMap<u64, (Signaller, Fence)>,
}

impl Semaphore {
    fn new(value: u64) -> Self {
        Self { value, waiters: BTreeMap::new() }
    }

    /// A fence that signals when the counter reaches `value`, unless it already has.
    pub(crate) fn reaching(&mut self, value: u64) -> Option<Fence> {
        let pending = value > self.value;
        pending.then(|| self.waiters.entry(value).or_insert_with(Fence::pending).1.clone())
    }

    pub(crate) fn raise(&mut self, value: u64) {
        self.value = self.value.max(value);
        while let Some(first) = self.waiters.first_entry().filter(|first| *first.key() <= value) {
            first.remove().0.signal(Ok(()));
        }
    }
}

pub(crate) struct Channel {
    pub(crate) origin: Origin,
    queue: Queue<Job>,
    pub(crate) submitted: u64,
    pub(crate) finished: Semaphore,
    pub(crate) released: Semaphore,
}

impl Channel {
    /// Its first command will have the number after `last`.
    pub(crate) fn new(origin: Origin, queue: Queue<Job>, last: u64) -> Self {
        let (finished, released) = (Semaphore::new(last), Semaphore::new(last));
        Self { origin, queue, submitted: last, finished, released }
    }

    pub(crate) fn submit(&mut self, command: Command, after: Option<&Fence>) {
        self.submitted += 1;
        // A queue refuses work only as its context is killed, which the owner hears of anyway.
        let Ok(mut job) = self.queue.prepare((self.origin, command), 1) else { return };
        if let Some(fence) = after {
            // Another context's death must not take this one with it.
            job.depend_on(fence, OnFailure::RunAnyway);
        }
        let _ = job.submit();
    }
}
