//! The run-time folder that one daemon serves.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use runlist_pages::{TENANT_VARIABLE, socket_path};
use runlist_protocol::Device;
use rustix::process::geteuid;

/// The environment variable that names a run-time folder.
pub const RUN_TIME_VARIABLE: &str = "RUNLIST_DIR";
const SYSTEM_FOLDER: &str = "/run/runlist";
const SOCKET: &str = "daemon.sock";
/// A daemon that is exiting, or has just been killed, is given this many milliseconds to go.
const HANDOVER_MILLIS: u32 = 1000;

/// A daemon with its tenants, named by the folder that they share.
#[derive(Clone, Debug)]
pub struct Domain {
    folder: PathBuf,
    /// Chosen by the user, and so allowed to schedule devices that another domain schedules too.
    separate: bool,
}

impl Domain {
    /// The folder that `RUNLIST_DIR` names, or the system's, or the user's.
    pub fn from_environment() -> Result<Self> {
        if let Some(folder) = env::var_os(RUN_TIME_VARIABLE).filter(|folder| !folder.is_empty()) {
            return Ok(Self { folder: path::absolute(folder)?, separate: true });
        }
        let system = Self { folder: SYSTEM_FOLDER.into(), separate: false };
        if geteuid().is_root() || system.connect().is_ok() {
            return Ok(system);
        }
        // `su` can leave the variable pointing at somebody else's folder.
        let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let folder = match runtime.filter(|folder| folder.is_absolute() && is_ours(folder)) {
            Some(runtime) => runtime.join("runlist"),
            None => own_folder(format!("/tmp/runlist-{}", geteuid().as_raw()).into())?,
        };
        Ok(Self { folder, separate: false })
    }

    /// As [`Self::from_environment`], except that a tenant stays in the domain that it is in.
    pub fn for_client() -> Result<Self> {
        let tenant =
            env::var_os(TENANT_VARIABLE).map(PathBuf::from).filter(|folder| folder.is_dir());
        let chosen = Self::from_environment()?;
        Ok(match tenant.as_ref().and_then(|tenant| tenant.ancestors().nth(2)) {
            Some(folder) if folder != chosen.folder => {
                Self { folder: folder.into(), separate: true }
            }
            _ => chosen,
        })
    }

    /// Makes `command` find this domain, from any directory and as nobody's tenant.
    pub fn pass_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        if self.separate {
            command.env(RUN_TIME_VARIABLE, &self.folder);
        }
        command.env_remove(TENANT_VARIABLE)
    }

    /// The folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Holds a folder for each tenant.
    pub fn tenants_folder(&self) -> PathBuf {
        self.folder.join("tenants")
    }

    /// Where a daemon that was started on demand writes its messages.
    pub fn log_file(&self) -> PathBuf {
        self.folder.join("daemon.log")
    }

    /// Whether tenants are saved here, as they are when a daemon has died under them.
    pub fn has_tenants(&self) -> bool {
        fs::read_dir(self.tenants_folder()).is_ok_and(|mut entries| entries.next().is_some())
    }

    /// Whether the daemon is another user's.
    pub fn is_foreign(&self) -> bool {
        self.tenants_folder().exists() && !is_ours(&self.tenants_folder())
    }

    /// Connects to the daemon.
    pub fn connect(&self) -> io::Result<UnixStream> {
        socket_path(&self.folder, SOCKET, |path| UnixStream::connect(path))
    }

    /// Waits for the right to start a daemon, so that a crowd of clients starts only one.
    pub fn lock_for_starting(&self) -> Result<File> {
        let file = self.lock_file("start.lock")?;
        file.lock().context("cannot wait for the daemon to start")?;
        Ok(file)
    }

    pub(crate) fn lock_for_daemon(&self) -> Result<File> {
        let file = self.lock_file("daemon.lock")?;
        for _ in 0..HANDOVER_MILLIS {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(1)),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context("cannot lock the run-time folder");
                }
            }
        }
        bail!("a daemon is already running in {}", self.folder.display())
    }

    pub(crate) fn listen(&self) -> Result<UnixListener> {
        let path = self.folder.join(SOCKET);
        self.remove_socket();
        // Root's daemon serves everyone, and decides by their credentials what each may do.
        let mode = if geteuid().is_root() { 0o666 } else { 0o600 };
        socket_path(&self.folder, SOCKET, |path| UnixListener::bind(path))
            .and_then(|listener| {
                fs::set_permissions(&path, Permissions::from_mode(mode)).map(|()| listener)
            })
            .with_context(|| format!("cannot listen on {}", path.display()))
    }

    pub(crate) fn remove_socket(&self) {
        // One that is left behind refuses connections, which means the same.
        let _ = fs::remove_file(self.folder.join(SOCKET));
    }

    /// Keeps other users' daemons off the devices. An abstract socket is a lock that every user
    /// can take and that no crash leaves behind.
    pub(crate) fn claim(&self, devices: &[Device]) -> Result<Vec<UnixListener>> {
        let claim = |device: &Device| {
            let address =
                SocketAddr::from_abstract_name(format!("runlist/device/{}", device.uuid))?;
            UnixListener::bind_addr(&address).or_else(|error| match error.kind() {
                ErrorKind::AddrInUse => bail!(
                    "another daemon schedules device {} ({}); for users to share it, run `runlist daemon` as root",
                    device.index,
                    device.name
                ),
                _ => Err(error).context("cannot claim a device"),
            })
        };
        devices.iter().filter(|_| !self.separate).map(claim).collect()
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let open = || {
            make_folder(&self.folder, if geteuid().is_root() { 0o755 } else { 0o700 })?;
            // Others may enter but not list it, because a tenant's folder name is its secret.
            make_folder(&self.tenants_folder(), 0o711)?;
            File::options().append(true).create(true).mode(0o600).open(self.folder.join(name))
        };
        let file = open()
            .with_context(|| format!("cannot use the run-time folder {}", self.folder.display()))?;
        ensure!(!self.is_foreign(), "{} belongs to another user's daemon", self.folder.display());
        Ok(file)
    }
}

/// Makes sure that a folder with a guessable name, in a place that anyone can write, is ours.
pub fn own_folder(folder: PathBuf) -> Result<PathBuf> {
    make_folder(&folder, 0o700).with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(is_ours(&folder), "{} belongs to another user", folder.display());
    Ok(folder)
}

/// Makes a folder with exactly this mode, unless there is one already.
pub(crate) fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(mode).create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(mode))
}

fn is_ours(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.uid() == geteuid().as_raw())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_separate_domain_may_share_a_device() {
        let uuid = uuid::Uuid::new_v4();
        let devices =
            [Device { index: 0, uuid, name: "card".into(), memory_bytes: 1, apis: Vec::new() }];
        let domain = |folder: &str, separate| Domain { folder: folder.into(), separate };
        let first = domain("a", false).claim(&devices).unwrap();
        let refusal = domain("b", false).claim(&devices).unwrap_err().to_string();
        assert!(refusal.starts_with("another daemon schedules device 0 (card)"), "{refusal}");
        assert!(domain("b", true).claim(&devices).is_ok());
        drop(first);
        assert!(domain("b", false).claim(&devices).is_ok());
    }
}
