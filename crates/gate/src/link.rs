//! The process's connection to whichever daemon is alive.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use runlist_pages::{Ring, Wake, connect_doorbell};
use rustix::net::{SendFlags, send};

use crate::fork;

const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Link {
    folder: PathBuf,
    socket: Mutex<Option<Arc<UnixStream>>>,
    /// Mirrors `socket` for the launch path, which takes no lock.
    up: AtomicBool,
}

impl Link {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, socket: Mutex::new(None), up: AtomicBool::new(false) }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up.load(SeqCst)
    }

    /// It is no error that the daemon has died, but it is one that we could never reach any.
    pub(crate) fn connect(&self) -> io::Result<()> {
        match connect_doorbell(&self.folder) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(()),
            socket => socket.map(|socket| self.replace(Some(socket))),
        }
    }

    pub(crate) fn ring(&self, ring: Ring) {
        let socket = self.socket.lock().clone();
        if let Some(socket) = socket {
            // A full buffer will wake the daemon anyway, and `listen` notices a dead one.
            let _ = send(&*socket, &[ring as u8], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    /// Calls `woken` whenever a permit may have changed, as it does when a daemon dies or arrives.
    pub(crate) fn listen(&self, woken: impl Fn(Wake)) -> ! {
        let mut bytes = [0; 64];
        loop {
            let Some(socket) = self.socket.lock().clone() else {
                thread::sleep(RECONNECT_INTERVAL);
                if self.connect().is_ok() && self.is_up() {
                    woken(Wake::Ping);
                }
                continue;
            };
            match (&*socket).read(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => {
                    self.replace(None);
                    woken(Wake::Permit);
                }
                Ok(count) if bytes[..count].contains(&(Wake::Ping as u8)) => woken(Wake::Ping),
                Ok(_) => woken(Wake::Permit),
            }
        }
    }

    fn replace(&self, socket: Option<UnixStream>) {
        let mut current = self.socket.lock();
        fork::DOORBELL.set(socket.as_ref().map(AsFd::as_fd));
        self.up.store(socket.is_some(), SeqCst);
        *current = socket.map(Arc::new);
    }
}
