//! The software GPU's `libnvidia-ml.so.1`.

mod abi;
mod api;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process;

use nvml_wrapper_sys::bindings as sys;
use parking_lot::{Mutex, MutexGuard};
use runlist_softgpu_link::{Card, Config, DeviceStatus, Link};

use crate::abi::{Device, Result};
use crate::api::events::EventSet;

#[allow(non_snake_case, clippy::pedantic, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod exports {
    use crate::abi::*;
    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}

const NOT_SUPPORTED: u32 = sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;

/// What exists between the first `nvmlInit` and the last `nvmlShutdown`.
struct Session {
    link: Link,
    /// The process that the link belongs to.
    pid: u32,
    config: Config,
    initialisations: u32,
    event_sets: Vec<Option<EventSet>>,
}

/// One call into the library, which has the library to itself.
struct Call(MutexGuard<'static, Option<Session>>);

fn enter(_per_thread: bool, body: impl FnOnce(&mut Call) -> Result) -> u32 {
    static SESSION: Mutex<Option<Session>> = Mutex::new(None);
    match catch_unwind(AssertUnwindSafe(|| body(&mut Call(SESSION.lock())))) {
        Ok(result) => result.err().unwrap_or(sys::nvmlReturn_enum_NVML_SUCCESS),
        Err(_) => sys::nvmlReturn_enum_NVML_ERROR_UNKNOWN,
    }
}

impl Call {
    fn session(&mut self) -> Result<&mut Session> {
        let session = self.0.as_mut().ok_or(abi::UNINITIALIZED)?;
        // NVML goes on working after a fork, but two processes cannot share a socket's replies.
        if session.pid != process::id() {
            session.link = Link::inherited().ok_or(abi::GPU_IS_LOST)?.0;
            session.pid = process::id();
        }
        Ok(session)
    }

    fn index(&mut self, device: Device) -> Result<u8> {
        let count = self.session()?.config.count;
        device.index().filter(|&index| index < count).ok_or(abi::INVALID_ARGUMENT)
    }

    fn status(&mut self, device: Device) -> Result<DeviceStatus> {
        let index = self.index(device)?;
        let status = self.session()?.link.status(index);
        status.ok().filter(|status| !status.lost).ok_or(abi::GPU_IS_LOST)
    }

    fn card(&mut self, device: Device) -> Result<&'static Card> {
        self.status(device)?;
        Ok(self.session()?.config.model.card())
    }
}
