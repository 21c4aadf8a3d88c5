//! The socket between each process and the daemon.
//!
//! Bytes only say "look at the page", so losing one to a full buffer loses nothing. The connection
//! closing tells each side that the other has died. Connecting to a tenant's socket is what makes a
//! process speak for that tenant, and for no other.

use std::fs::{self, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

const DOORBELL: &str = "doorbell";

/// What a process tells the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ring {
    /// It has turned busy, idle, or held and drained.
    Activity = 1,
    /// It has taken a seat, or its memory matters to other tenants and has changed.
    Holdings = 2,
}

/// What the daemon tells a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Wake {
    /// A permit has widened.
    Permit = 1,
    /// Show life and ring.
    Ping = 2,
}

/// Listens in a tenant's folder, in place of any earlier daemon.
pub fn listen_for_doorbell(folder: &Path) -> io::Result<UnixListener> {
    // It is put in place whole, so that "refused" is the only way a connection can normally fail.
    let draft = "doorbell.new";
    // If this fails for a reason that matters, so does the bind.
    let _ = fs::remove_file(folder.join(draft));
    let listener = socket_path(folder, draft, |path| UnixListener::bind(path))?;
    fs::set_permissions(folder.join(draft), Permissions::from_mode(0o666))?;
    fs::rename(folder.join(draft), folder.join(DOORBELL))?;
    Ok(listener)
}

/// Connects to the daemon that listens in a tenant's folder.
pub fn connect_doorbell(folder: &Path) -> io::Result<UnixStream> {
    socket_path(folder, DOORBELL, |path| UnixStream::connect(path))
}

/// Calls `use_path` with a short alias for a socket in `folder`. An address holds only 107 bytes,
/// and `/proc/net/unix` would show a tenant's secret folder to everyone.
pub fn socket_path<T>(
    folder: &Path,
    name: &str,
    use_path: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(folder)?;
    let alias = PathBuf::from(format!("/proc/thread-self/fd/{}", handle.as_raw_fd()));
    // A sandbox may have no `/proc`.
    use_path(&if alias.exists() { &alias } else { folder }.join(name))
}
