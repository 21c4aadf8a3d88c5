//! The writing end of a ring, and the host's share of the work in it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use runlist_softgpu_link::{Command, Failure, Nanos, RING_ENTRIES, Ring, now};

use crate::abi::{OUT_OF_MEMORY, Result};
use crate::hardware::{failed, hardware};

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is one that runs host functions.
pub(crate) fn is_worker() -> bool {
    IS_WORKER.get()
}

/// A point in a channel.
#[derive(Clone, Copy)]
pub(crate) struct Marker {
    pub(crate) channel: u32,
    pub(crate) number: u64,
}

impl Marker {
    fn ring(self) -> &'static Ring {
        hardware().rings.ring(self.channel)
    }

    pub(crate) fn is_reached(self) -> bool {
        self.ring().finished() >= self.number
    }

    /// As [`Self::is_reached`], but fails if it never will be.
    pub(crate) fn poll(self) -> Result<bool> {
        if self.is_reached() {
            return Ok(true);
        }
        let failure = self.ring().failure();
        let failure = failure.or_else(|| hardware().link.is_broken().then_some(Failure::Lost));
        failure.map_or(Ok(false), |failure| Err(failed(failure)))
    }

    pub(crate) fn wait(self) -> Result {
        while !self.poll()? {
            self.ring().sleep_until(self.number);
        }
        Ok(())
    }
}

/// When a command finished, once that is known.
pub(crate) type Stamp = Arc<OnceLock<Nanos>>;
/// Work for the host, which is told whether the stream got that far.
pub(crate) type Chore = Box<dyn FnOnce(Result) + Send>;

struct Errand {
    start: Marker,
    chore: Chore,
    /// The command that waits for it.
    gate: u64,
}

pub(crate) struct Channel {
    pub(crate) index: u32,
    ring: &'static Ring,
    stamps: VecDeque<(u64, Stamp)>,
    worker: Option<(mpsc::Sender<Errand>, JoinHandle<()>)>,
}

impl Channel {
    /// The most commands that are written at one time.
    const BURST: u64 = 2;

    pub(crate) fn new(index: u32) -> Self {
        Self { index, ring: hardware().rings.ring(index), stamps: VecDeque::new(), worker: None }
    }

    pub(crate) fn tail(&self) -> Marker {
        Marker { channel: self.index, number: self.ring.written() }
    }

    /// Fails if the context has been killed.
    pub(crate) fn check(&self) -> Result {
        self.ring.failure().map_or(Ok(()), |failure| Err(failed(failure)))
    }

    /// What to wait for before writing, if the ring is full. It frees room for a good many.
    pub(crate) fn obstacle(&self) -> Option<Marker> {
        let finished = self.ring.finished();
        let is_full = self.ring.written() - finished + Self::BURST >= RING_ENTRIES;
        is_full.then_some(Marker { channel: self.index, number: finished + 16 })
    }

    pub(crate) fn write(&mut self, command: Command) -> Marker {
        self.collect_stamps();
        self.ring.write(command, now());
        hardware().ring_doorbell();
        self.tail()
    }

    pub(crate) fn write_stamped(&mut self, command: Command) -> (Marker, Stamp) {
        let (marker, stamp) = (self.write(command), Stamp::default());
        self.stamps.push_back((marker.number, Arc::clone(&stamp)));
        (marker, stamp)
    }

    /// Runs `chore` in stream order, while the device carries out `alongside`.
    pub(crate) fn write_chore(&mut self, chore: Chore, alongside: Option<Command>) -> Result {
        let worker = self.worker.take().map_or_else(start_worker, Ok)?;
        let start = self.tail();
        alongside.map(|command| self.write(command));
        let gate = self.write(Command::AwaitHost).number;
        self.worker.insert(worker).0.send(Errand { start, chore, gate }).map_err(|_| OUT_OF_MEMORY)
    }

    /// Saves the times of finished commands before their entries are used again.
    pub(crate) fn collect_stamps(&mut self) {
        let finished = self.ring.finished();
        while let Some((number, stamp)) = self.stamps.pop_front_if(|(n, _)| *n <= finished) {
            stamp.get_or_init(|| self.ring.time(number));
        }
    }
}

impl Drop for Channel {
    /// No chore may touch memory that goes with the context.
    fn drop(&mut self) {
        if let Some((errands, thread)) = self.worker.take() {
            drop(errands);
            // A panic there has already been printed.
            let _ = thread.join();
        }
    }
}

fn start_worker() -> Result<(mpsc::Sender<Errand>, JoinHandle<()>)> {
    let (sender, errands) = mpsc::channel();
    let work = move || {
        IS_WORKER.set(true);
        for Errand { start, chore, gate } in errands {
            chore(start.wait());
            start.ring().release(gate);
            hardware().ring_doorbell();
        }
    };
    let thread = thread::Builder::new().name("softgpu-stream".into()).spawn(work);
    Ok((sender, thread.map_err(|_| OUT_OF_MEMORY)?))
}
