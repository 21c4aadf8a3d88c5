//! The memory that one process shares with the device: a ring for each of its channels.
//!
//! Commands carry the time at which they were written, and the device writes back the modelled
//! time at which each finished. So a device process that is scheduled late delays the news, but
//! does not stretch the work.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};
use rustix::thread::futex;
use rustix::time::Timespec;

use crate::{Command, Failure, Nanos};

/// How many channels a process can have.
pub const CHANNELS: u32 = 4096;
/// How many unfinished commands a channel holds.
pub const RING_ENTRIES: u64 = RING_LENGTH as u64;
const RING_LENGTH: usize = 1024;

#[repr(C)]
struct Layout {
    next_look: AtomicU64,
    rings: [Ring; CHANNELS as usize],
}

/// A process's rings. Only those in use take memory.
#[derive(Debug)]
pub struct Rings(MmapRaw);

impl Rings {
    /// The size of the file.
    pub const BYTES: usize = size_of::<Layout>();

    /// Maps a file that is sealed at [`Self::BYTES`].
    pub fn map(file: impl AsFd) -> io::Result<Self> {
        MmapOptions::new().len(Self::BYTES).map_raw(file.as_fd().as_raw_fd()).map(Self)
    }

    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is page-aligned, large enough and lives as long as `self`. `Layout`
        // is made only of atomics, so any bits are valid and others may change them at any time.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// The ring of a channel below [`CHANNELS`].
    pub fn ring(&self, channel: u32) -> &Ring {
        &self.layout().rings[channel as usize]
    }

    /// The device says when it will next look unprompted. It must check the rings after this.
    pub fn promise_look(&self, by: Nanos) {
        self.layout().next_look.store(by, SeqCst);
    }

    /// Whether the process must ring the doorbell to be seen `by` then. Only one caller is told to.
    pub fn needs_doorbell(&self, by: Nanos) -> bool {
        let next_look = &self.layout().next_look;
        next_look.load(SeqCst) > by && next_look.swap(0, SeqCst) > by
    }
}

#[repr(C)]
struct Entry {
    opcode: AtomicU32,
    small: AtomicU32,
    large: AtomicU64,
    /// When it was written, and later when it finished.
    time: AtomicU64,
}

/// One channel's commands. Numbering carries on when a channel is closed and opened again.
#[repr(C, align(64))]
pub struct Ring {
    written: AtomicU64,
    released: AtomicU64,
    /// The complement of the lowest number that a thread sleeps on, so that zero means none.
    awaited: AtomicU64,
    entries: [Entry; RING_LENGTH],
    finished: AtomicU64,
    failure: AtomicU32,
    /// The futex, which changes whenever sleepers should look again.
    news: AtomicU32,
}

impl Ring {
    fn entry(&self, number: u64) -> &Entry {
        &self.entries[(number % RING_ENTRIES) as usize]
    }

    /// The number of the last command written.
    pub fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    /// The number of the last command finished.
    pub fn finished(&self) -> u64 {
        self.finished.load(SeqCst)
    }

    /// The number of the last [`Command::AwaitHost`] released.
    pub fn released(&self) -> u64 {
        self.released.load(SeqCst)
    }

    /// Why the channel's context was killed, if it was.
    pub fn failure(&self) -> Option<Failure> {
        let code = self.failure.load(SeqCst);
        [Failure::Timeout, Failure::Exception, Failure::Ecc, Failure::Lost]
            .into_iter()
            .find(|&failure| failure as u32 == code)
    }

    /// When a command was written or, if it has finished, when it did. This is lost once
    /// [`RING_ENTRIES`] more are written.
    pub fn time(&self, number: u64) -> Nanos {
        self.entry(number).time.load(Relaxed)
    }

    /// The process adds a command, for which there must be room, and gets its number.
    pub fn write(&self, command: Command, now: Nanos) -> u64 {
        let number = self.written() + 1;
        let (entry, (opcode, small, large)) = (self.entry(number), command.encode());
        entry.opcode.store(opcode, Relaxed);
        entry.small.store(small, Relaxed);
        entry.large.store(large, Relaxed);
        entry.time.store(now, Relaxed);
        self.written.store(number, SeqCst);
        number
    }

    /// The process lets a [`Command::AwaitHost`] finish.
    pub fn release(&self, number: u64) {
        self.released.fetch_max(number, SeqCst);
    }

    /// The process sleeps until a command finishes or fails, or for about a second at most.
    pub fn sleep_until(&self, number: u64) {
        let news = self.news.load(SeqCst);
        self.awaited.fetch_max(!number, SeqCst);
        if self.finished() < number && self.failure().is_none() {
            let second = Timespec { tv_sec: 1, tv_nsec: 0 };
            // However it ends, the caller looks again.
            let _ = futex::wait(&self.news, futex::Flags::empty(), news, Some(&second));
        }
    }

    /// The device reads a command, unless it is nonsense.
    pub fn read(&self, number: u64) -> Option<Command> {
        let Entry { opcode, small, large, .. } = self.entry(number);
        Command::decode(opcode.load(Relaxed), small.load(Relaxed), large.load(Relaxed))
    }

    /// The device reports that every command up to `number` is over.
    pub fn finish(&self, number: u64, at: Nanos) {
        self.entry(number).time.store(at, Relaxed);
        self.finished.store(number, SeqCst);
        if !self.awaited.load(SeqCst) <= number {
            self.wake();
        }
    }

    /// The device reports that the context was killed, or with `None` that the channel is new.
    pub fn set_failure(&self, failure: Option<Failure>) {
        self.failure.store(failure.map_or(0, |failure| failure as u32), SeqCst);
        self.wake();
    }

    fn wake(&self) {
        self.awaited.store(0, SeqCst);
        self.news.fetch_add(1, SeqCst);
        // It can fail only for a bad address.
        let _ = futex::wake(&self.news, futex::Flags::empty(), i32::MAX.cast_unsigned());
    }
}
