//! Threads that a program does not notice.

use std::{io, mem, ptr, thread};

/// Starts a thread with every signal blocked, so that it never takes one meant for the program.
pub fn spawn_unsignalled(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: all zeros is a valid signal set, and both sets outlive the calls.
    let own_mask = unsafe {
        let (mut all, mut own) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut own);
        own
    };
    let spawned = thread::Builder::new().name(name.into()).spawn(body);
    // SAFETY: the set outlives the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const own_mask, ptr::null_mut()) };
    spawned.map(drop)
}

/// Unlike the standard library's, this allocates nothing on a thread that it has not seen before.
pub(crate) fn this_thread() -> libc::pthread_t {
    // SAFETY: the call cannot fail, and touches no memory of ours.
    unsafe { libc::pthread_self() }
}
