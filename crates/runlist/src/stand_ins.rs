//! Puts the stand-ins for NVIDIA's libraries in a folder of their own, fitted to the driver at
//! hand.
//!
//! Programs probe for features by looking names up, so a stand-in must not export what the driver
//! lacks. Those names are struck from its copy.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::elf::{FileHeader64, SHT_DYNSYM, STB_WEAK, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{NativeEndian, ReadCache, ReadRef};
use runlist_nvidia::{CUDA, NVML, Names, VENDOR_FOLDER};
use uuid::Uuid;

use crate::shims::{Shims, link, make_readable_folder, write_library};

type Symbol = Sym64<NativeEndian>;

struct StandIn {
    names: Names,
    vendor: PathBuf,
    contents: Vec<u8>,
}

/// Returns the folder to put first on the library path. Without a driver there is none.
pub(crate) fn install(shims: &Shims) -> Result<Option<PathBuf>> {
    let found = [CUDA, NVML].into_iter().filter_map(|names| Some((names, names.locate()?)));
    let fit = |(names, vendor): (Names, PathBuf)| {
        let general = shims.path("stand-ins").join(OsStr::from_bytes(names.soname.to_bytes()));
        let contents = fitted(fs::read(general)?, &vendor)
            .with_context(|| format!("cannot stand in for {}", vendor.display()))?;
        Ok(StandIn { names, vendor, contents })
    };
    let stand_ins = found.map(fit).collect::<Result<Vec<_>>>()?;
    if stand_ins.is_empty() {
        return Ok(None);
    }
    // An upgrade of the driver gets a new folder, so a library that is in use never changes.
    let identity = stand_ins.iter().fold(Uuid::nil(), |hash, StandIn { vendor, .. }| {
        let release = fs::canonicalize(vendor).unwrap_or_default();
        [vendor, &release]
            .iter()
            .fold(hash, |hash, path| Uuid::new_v5(&hash, path.as_os_str().as_bytes()))
    });
    let folder = shims.path(&format!("nvidia-{}", identity.simple()));
    stand_ins
        .iter()
        .try_for_each(|stand_in| stand_in.write_in(&folder))
        .with_context(|| format!("cannot write the stand-ins to {}", folder.display()))?;
    Ok(Some(folder))
}

impl StandIn {
    fn write_in(&self, folder: &Path) -> Result<()> {
        let [soname, alias] = [self.names.soname, self.names.alias]
            .map(|name| Path::new(OsStr::from_bytes(name.to_bytes())));
        make_readable_folder(&folder.join(VENDOR_FOLDER))?;
        link(&self.vendor, &folder.join(VENDOR_FOLDER).join(alias))?;
        write_library(&folder.join(soname), &self.contents)?;
        Ok(link(soname, &folder.join(self.names.unversioned))?)
    }
}

/// Makes each export that `vendor` lacks a weak reference to nothing, which every lookup skips.
fn fitted(mut stand_in: Vec<u8>, vendor: &Path) -> Result<Vec<u8>> {
    let vendor = ReadCache::new(File::open(vendor)?);
    let offered: HashSet<_> = exports(&vendor)?.into_iter().map(|(name, _)| name).collect();
    let surplus = exports(&*stand_in)?.into_iter().filter(|(name, _)| !offered.contains(name));
    for offset in surplus.map(|(_, offset)| offset).collect::<Vec<_>>() {
        let symbol = &mut stand_in[offset..][..size_of::<Symbol>()];
        symbol[offset_of!(Symbol, st_info)..].fill(0);
        symbol[offset_of!(Symbol, st_info)] = STB_WEAK << 4;
    }
    Ok(stand_in)
}

/// Each name that a library defines, with the place of its symbol in the file.
fn exports<'a>(library: impl ReadRef<'a>) -> Result<Vec<(&'a [u8], usize)>> {
    let sections = FileHeader64::<NativeEndian>::parse(library)?.sections(NativeEndian, library)?;
    let symbols = sections.symbols(NativeEndian, library, SHT_DYNSYM)?;
    let start = usize::try_from(sections.section(symbols.section())?.sh_offset(NativeEndian))?;
    // In one read, rather than one for each name.
    let names = sections.section(symbols.string_section())?.data(NativeEndian, library)?;
    let names = object::StringTable::new(names, 0, names.len() as u64);
    let defined = symbols.enumerate().filter(|(_, symbol)| !symbol.is_undefined(NativeEndian));
    defined
        .map(|(index, symbol)| {
            Ok((symbol.name(NativeEndian, names)?, start + index.0 * size_of::<Symbol>()))
        })
        .collect()
}
