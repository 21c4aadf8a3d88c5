//! Keeps the daemon alive when a tenant truncates a file that the daemon has mapped.
//!
//! Touching a mapping past the end of its file raises `SIGBUS`. The handler puts zeroed private
//! memory in its place and the access carries on. Sealed memory files would avoid this, but a page
//! has to be reachable by path when no daemon is there to pass a descriptor.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, mem, ptr};

#[derive(Debug, Default)]
struct Range {
    /// Zero when the entry is free.
    start: AtomicUsize,
    len: AtomicUsize,
}

/// Never set in a tenant, whose signals are its own.
static GUARDED: OnceLock<Box<[Range]>> = OnceLock::new();

/// Guards up to `mappings` of the pages that this process maps from now on.
pub fn survive_truncation(mappings: usize) -> io::Result<()> {
    GUARDED.get_or_init(|| (0..mappings).map(|_| Range::default()).collect());
    // SAFETY: all zeros is a valid `sigaction`, and the handler is async-signal-safe.
    let result = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = (on_bus_error as *const ()).addr();
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &raw const action, ptr::null_mut())
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Lists a mapping for the handler until dropped.
#[derive(Debug)]
pub(crate) struct Guard(Option<&'static Range>);

impl Guard {
    pub(crate) fn new(start: usize, len: usize) -> Self {
        let claim = |range: &&Range| range.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok();
        Self(ranges().find(claim).inspect(|range| range.len.store(len, SeqCst)))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(range) = self.0 {
            range.len.store(0, SeqCst);
            range.start.store(0, SeqCst);
        }
    }
}

fn ranges() -> impl Iterator<Item = &'static Range> {
    GUARDED.get().into_iter().flatten()
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    let address = unsafe { (*info).si_addr() }.addr();
    let replaced = ranges()
        .map(|range| (range.start.load(SeqCst), range.len.load(SeqCst)))
        .find(|&(start, len)| (start..start + len).contains(&address))
        .is_some_and(|(start, len)| {
            let protection = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: the range is a page that the faulting thread is borrowing, so it stays
            // mapped. It holds only atomics, whose values may change at any time.
            unsafe { libc::mmap(start as _, len, protection, flags, -1, 0) != libc::MAP_FAILED }
        });
    if !replaced {
        // SAFETY: both calls are async-signal-safe. The fault is not ours, so it stays fatal.
        unsafe {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
}
