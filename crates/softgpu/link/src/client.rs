//! A process's connection to the software GPU.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{env, io};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Config, DeviceStatus, FOLDER_VARIABLE, Refusal, Reply, Request, socket};

/// A connection. Closing it frees all that was made through it.
#[derive(Debug)]
pub struct Link {
    socket: OwnedFd,
    /// Held from a request until its reply.
    turn: Mutex<()>,
}

impl Link {
    /// Connects to the GPUs of `folder`.
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self { socket: socket::connect(folder)?, turn: Mutex::new(()) })
    }

    /// Connects to the GPUs that `runlist softgpu` gave this process, if they still exist.
    pub fn inherited() -> Option<(Self, Config)> {
        let link = Self::open(env::var_os(FOLDER_VARIABLE)?.as_ref()).ok()?;
        let config = link.describe().ok()?;
        Some((link, config))
    }

    /// Makes a request.
    pub fn ask(&self, request: Request) -> Result<Reply, Refusal> {
        self.exchange(request).map(|(reply, _)| reply)
    }

    /// Makes a request that is answered with a descriptor.
    pub fn ask_for_descriptor(&self, request: Request) -> Result<OwnedFd, Refusal> {
        self.exchange(request)?.1.ok_or(Refusal::Exhausted)
    }

    /// What GPUs these are.
    pub fn describe(&self) -> Result<Config, Refusal> {
        match self.ask(Request::Describe)? {
            Reply::Config(config) => Ok(config),
            _ => Err(Refusal::Lost),
        }
    }

    /// One device's state.
    pub fn status(&self, device: u8) -> Result<DeviceStatus, Refusal> {
        match self.ask(Request::Status { device })? {
            Reply::Status(status) => Ok(status),
            _ => Err(Refusal::Lost),
        }
    }

    /// Makes the device look at this process's rings.
    pub fn ring_doorbell(&self) {
        // Whoever waits for the work finds out that the device has gone.
        let _ = socket::send(&self.socket, &Request::Doorbell, None);
    }

    /// Whether the device's process has died.
    pub fn is_broken(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::empty())];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    fn exchange(&self, request: Request) -> Result<(Reply, Option<OwnedFd>), Refusal> {
        let _turn = self.turn.lock();
        let (answer, descriptor): (Result<Reply, Refusal>, _) =
            socket::send(&self.socket, &request, None)
                .and_then(|()| socket::receive(&self.socket))
                .map_err(|_| Refusal::Lost)?;
        Ok((answer?, descriptor))
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
