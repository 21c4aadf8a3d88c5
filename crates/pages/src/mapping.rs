//! Maps a file as a versioned structure of atomics.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use memmap2::{MmapOptions, MmapRaw};

use crate::truncation::Guard;

const MAGIC: [u8; 8] = *b"runlist\0";
/// Rises when the layout of either page, or the meaning of a doorbell byte, changes.
const VERSION: u32 = 1;
/// The magic and the version, padded to a cache line.
const HEADER_BYTES: usize = 64;

/// Why a page cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path}: {cause}")]
pub struct PageError {
    path: PathBuf,
    cause: io::Error,
}

/// The body of a page.
///
/// # Safety
///
/// The type must be `repr(C)`, made only of atomic integers, and aligned to at most 64 bytes.
pub(crate) unsafe trait Layout: Sync {
    /// The file's name in the tenant's folder.
    const FILE: &'static str;
    /// Who may write it. The folder's unguessable name keeps other users out, which lets a tenant's
    /// processes change user.
    const MODE: u32;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Create,
    Write,
    /// Storing to such a mapping faults.
    Read,
}

#[derive(Debug)]
pub(crate) struct Mapping<T> {
    /// Declared first, so that it stops guarding the range before the range can be reused.
    _guard: Guard,
    map: MmapRaw,
    layout: PhantomData<T>,
}

impl<T: Layout> Mapping<T> {
    const BYTES: usize = HEADER_BYTES + size_of::<T>();

    pub(crate) fn new(folder: &Path, access: Access) -> Result<(Self, File), PageError> {
        let path = folder.join(T::FILE);
        Self::map(&path, access).map_err(|cause| PageError { path, cause })
    }

    fn map(path: &Path, access: Access) -> io::Result<(Self, File)> {
        let mut file = OpenOptions::new()
            .read(true)
            .write(access != Access::Read)
            .create_new(access == Access::Create)
            .open(path)?;
        if access == Access::Create {
            // Real zeros rather than a hole, so that a full disk fails here and not in a store.
            let mut contents = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
            contents.resize(Self::BYTES, 0);
            file.write_all(&contents)?;
            file.set_permissions(Permissions::from_mode(T::MODE))?;
        }
        Self::check(&file)?;
        let mut options = MmapOptions::new();
        let map = match access {
            Access::Read => options.len(Self::BYTES).map_raw_read_only(&file)?,
            Access::Create | Access::Write => options.len(Self::BYTES).map_raw(&file)?,
        };
        let guard = Guard::new(map.as_ptr().addr(), Self::BYTES);
        Ok((Self { _guard: guard, map, layout: PhantomData }, file))
    }

    fn check(file: &File) -> io::Result<()> {
        let invalid = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        let (mut magic, mut version) = ([0; 8], [0; 4]);
        file.read_at(&mut magic, 0)?;
        file.read_at(&mut version, 8)?;
        let version = u32::from_le_bytes(version);
        if magic != MAGIC {
            invalid("it is not a runlist page".into())
        } else if version != VERSION {
            invalid(format!("it has version {version}, and this release reads version {VERSION}"))
        } else if file.metadata()?.len() < Self::BYTES as u64 {
            invalid("it has been cut short".into())
        } else {
            Ok(())
        }
    }
}

impl<T: Layout> Deref for Mapping<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned, `BYTES` long and lives as long as `self`. By the
        // contract of `Layout`, any bits are a valid `T` and others may change them at any time.
        unsafe { &*self.map.as_ptr().add(HEADER_BYTES).cast() }
    }
}
