//! The libraries that travel inside this binary, and where they are unpacked.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use runlist_daemon::own_folder;
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use tempfile::NamedTempFile;

/// Made from the table in `build.rs`.
const LIBRARIES: &[Library] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));
/// Each build has a folder of its own, so an upgrade never changes a library that is in use.
const HASH: &str = env!("RUNLIST_SHIMS_HASH");

struct Library {
    path: &'static str,
    /// Its other names, in the same folder.
    links: &'static [&'static str],
    contents: &'static [u8],
}

impl Library {
    fn unpack_in(&self, folder: &Path) -> io::Result<()> {
        let file = folder.join(self.path);
        let folder = file.parent().unwrap_or(folder);
        write_library(&file, self.contents)?;
        let name = Path::new(file.file_name().unwrap_or_default());
        self.links.iter().try_for_each(|alias| link(name, &folder.join(alias)))
    }
}

pub(crate) struct Shims {
    folder: PathBuf,
}

impl Shims {
    /// Unpacks into the first place that can be written and executed from. The run-time folder is
    /// not among them, because it is often `noexec`.
    pub(crate) fn unpack() -> Result<Self> {
        let absolute =
            |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let system = geteuid().is_root().then(|| PathBuf::from("/var/lib"));
        let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        let lasting = [system, cache].into_iter().flatten().map(|base| Ok(base.join("runlist")));
        let temporary = [env::temp_dir(), "/var/tmp".into()].into_iter().map(|base| {
            own_folder(std::path::absolute(base)?.join(format!("runlist-{}", geteuid().as_raw())))
        });

        let mut failures = Vec::new();
        for place in lasting.chain(temporary) {
            match place.and_then(|place| {
                Self::unpack_in(&place).with_context(|| place.display().to_string())
            }) {
                Ok(shims) => return Ok(shims),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        bail!("found nowhere to unpack the shims ({})", failures.join("; "))
    }

    /// Where a library of the table in `build.rs`, or a folder of them, now is.
    pub(crate) fn path(&self, in_table: &str) -> PathBuf {
        self.folder.join(in_table)
    }

    pub(crate) fn opencl_layer(&self) -> PathBuf {
        self.path("librunlist_opencl_layer.so")
    }

    /// A folder that holds `loader` and nothing else, to put first on the library path.
    pub(crate) fn link_loader(&self, loader: &Path) -> Result<PathBuf> {
        let folder =
            self.folder.join(format!("loader{}", loader.to_string_lossy().replace('/', "-")));
        let link = |name| link(loader, &folder.join(name));
        make_readable_folder(&folder)
            .and_then(|()| ["libOpenCL.so.1", "libOpenCL.so"].into_iter().try_for_each(link))
            .with_context(|| format!("cannot link the OpenCL loader into {}", folder.display()))?;
        Ok(folder)
    }

    fn unpack_in(place: &Path) -> Result<Self> {
        ensure!(
            !place.as_os_str().as_bytes().contains(&b':'),
            "a library path cannot hold a colon"
        );
        let shims = Self { folder: place.join("shims").join(HASH) };
        make_readable_folder(&shims.folder)?;
        ensure!(
            !statvfs(&shims.folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
            "it is mounted noexec"
        );
        LIBRARIES.iter().try_for_each(|library| library.unpack_in(&shims.folder))?;
        Ok(shims)
    }
}

/// A loader skips a damaged library without a word, so the contents are checked every time.
pub(crate) fn write_library(file: &Path, contents: &[u8]) -> io::Result<()> {
    if !fs::read(file).is_ok_and(|present| present == contents) {
        let folder = file.parent().unwrap_or(file);
        make_readable_folder(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
        draft.persist(file)?;
    }
    Ok(())
}

pub(crate) fn link(target: &Path, name: &Path) -> io::Result<()> {
    match symlink(target, name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

/// Whatever the umask, since a tenant may change user and must still find the shims.
pub(crate) fn make_readable_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_readable_folder)?;
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}
