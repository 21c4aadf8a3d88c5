//! The process's way to the device, which needs no lock.

use std::fs::File;
use std::hint;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use runlist_softgpu_link::{Config, Failure, Link, Nanos, Refusal, Reply, Request, Rings, now};

use crate::abi::{Error, INVALID_VALUE, OUT_OF_MEMORY, Result};

/// The modelled time of the calling thread in a launch or a copy.
pub(crate) const LAUNCH_COST: Nanos = 3_000;
/// Likewise in recording an event, which then takes as long again on the device.
pub(crate) const EVENT_COST: Nanos = 1_000;
/// The modelled time for which a host function stalls its stream, besides its own.
pub(crate) const CALLBACK_COST: Nanos = 20_000;
/// The device need not be woken if it will look this soon anyway.
const DOORBELL_PATIENCE: Nanos = 30_000;

static HARDWARE: OnceLock<Hardware> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

pub(crate) struct Hardware {
    pub(crate) link: Link,
    pub(crate) config: Config,
    pub(crate) rings: Rings,
    pub(crate) memory: File,
}

pub(crate) fn connect() -> Option<&'static Hardware> {
    let (link, config) = Link::inherited()?;
    let rings = Rings::map(link.ask_for_descriptor(Request::OpenRings).ok()?).ok()?;
    let memory = link.ask_for_descriptor(Request::OpenMemory).ok()?.into();
    // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(disown)) };
    Some(HARDWARE.get_or_init(|| Hardware { link, config, rings, memory }))
}

/// A child can use nothing of its parent's, and must not keep it alive.
extern "C" fn disown() {
    if let Some(hardware) = HARDWARE.get().filter(|_| !FORKED.swap(true, Relaxed)) {
        // SAFETY: every call is refused from now on, and the link is never dropped.
        unsafe { libc::close(hardware.link.as_fd().as_raw_fd()) };
    }
}

pub(crate) fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

/// For use by objects, none of which exists before [`connect`] has succeeded.
pub(crate) fn hardware() -> &'static Hardware {
    HARDWARE.wait()
}

impl Hardware {
    pub(crate) fn ask(&self, request: Request) -> Result<Reply> {
        self.link.ask(request).map_err(refused)
    }

    pub(crate) fn ring_doorbell(&self) {
        if self.rings.needs_doorbell(now() + DOORBELL_PATIENCE) {
            self.link.ring_doorbell();
        }
    }

    /// Keeps the calling thread busy, as the real call would.
    pub(crate) fn spend(&self, cost: Nanos) {
        if !self.config.instant {
            let end = now() + cost;
            while now() < end {
                hint::spin_loop();
            }
        }
    }
}

pub(crate) fn refused(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Invalid => INVALID_VALUE,
        Refusal::Exhausted => OUT_OF_MEMORY,
        Refusal::Lost => failed(Failure::Lost),
    }
}

pub(crate) fn failed(failure: Failure) -> Error {
    match failure {
        Failure::Timeout => Error::CUDA_ERROR_LAUNCH_TIMEOUT,
        Failure::Exception => Error::CUDA_ERROR_LAUNCH_FAILED,
        Failure::Ecc => Error::CUDA_ERROR_ECC_UNCORRECTABLE,
        Failure::Lost => Error::CUDA_ERROR_DEVICE_UNAVAILABLE,
    }
}
