//! Finding the kernels in PTX or a cubin. Their code is never looked at.

use std::ffi::CStr;
use std::slice;

use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader};
use elf::{ElfBytes, abi};

use crate::abi::{Error, INVALID_VALUE, Result, UNSUPPORTED};
use crate::hardware::hardware;

const FATBIN_MAGICS: [[u8; 4]; 2] = [0xBA55_ED50_u32.to_le_bytes(), 0x4662_43B1_u32.to_le_bytes()];
const ELF_HEADER_BYTES: usize = 64;
/// The bit of a symbol's `st_other` that marks a kernel.
const ENTRY_POINT: u8 = 0x10;

#[derive(Clone)]
pub(crate) struct Image {
    pub(crate) bytes: u64,
    pub(crate) kernels: Vec<String>,
}

impl Image {
    /// CUDA is given no length, so the image has to tell its own.
    ///
    /// # Safety
    ///
    /// `start` must be null, or point to a whole ELF file, a fat binary or a terminated string.
    pub(crate) unsafe fn at(start: *const u8) -> Result<Self> {
        if start.is_null() {
            return Err(INVALID_VALUE);
        }
        // SAFETY: each of those has a zero byte, as binary headers do among their first sixteen.
        let text = unsafe { CStr::from_ptr(start.cast()) }.to_bytes();
        if !text.starts_with(&abi::ELFMAGIC) {
            return Self::parse(text);
        }
        // SAFETY: an ELF file begins with its header.
        let header = unsafe { slice::from_raw_parts(start, ELF_HEADER_BYTES) };
        let ident = (LittleEndian, Class::ELF64, 0, 0);
        let header = FileHeader::parse_tail(ident, &header[abi::EI_NIDENT..])
            .map_err(|_| Error::CUDA_ERROR_INVALID_IMAGE)?;
        let end =
            |table: u64, count, size| table.saturating_add(u64::from(count) * u64::from(size));
        let sections = end(header.e_shoff, header.e_shnum, header.e_shentsize);
        let segments = end(header.e_phoff, header.e_phnum, header.e_phentsize);
        // SAFETY: the file holds its tables, which in a cubin come last.
        Self::parse(unsafe { slice::from_raw_parts(start, sections.max(segments) as usize) })
    }

    pub(crate) fn parse(image: &[u8]) -> Result<Self> {
        let kernels = if image.starts_with(&abi::ELFMAGIC) {
            cubin_kernels(image).ok_or(Error::CUDA_ERROR_INVALID_IMAGE)?
        } else if FATBIN_MAGICS.iter().any(|magic| image.starts_with(magic)) {
            // The format is undocumented.
            return Err(UNSUPPORTED);
        } else {
            ptx_kernels(&String::from_utf8_lossy(image)).ok_or(Error::CUDA_ERROR_INVALID_PTX)?
        };
        Ok(Self { bytes: image.len() as u64, kernels })
    }
}

fn cubin_kernels(image: &[u8]) -> Option<Vec<String>> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(image).ok()?;
    let (symbols, names) =
        file.symbol_table().ok()?.filter(|_| file.ehdr.e_machine == abi::EM_CUDA)?;
    let kernels = symbols.iter().filter(|symbol| {
        symbol.st_symtype() == abi::STT_FUNC && symbol.st_other & ENTRY_POINT != 0
    });
    kernels.map(|symbol| names.get(symbol.st_name as usize).ok().map(String::from)).collect()
}

fn ptx_kernels(text: &str) -> Option<Vec<String>> {
    let code = text.lines().filter_map(|line| line.split("//").next());
    let words = code.flat_map(|line| line.split(|c: char| c.is_whitespace() || "({,".contains(c)));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let entries = words.windows(2).filter(|pair| pair[0] == ".entry").map(|pair| pair[1].into());
    let target = words.windows(2).find(|pair| pair[0] == ".target")?[1];
    let target: i32 = target.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok()?;
    let (major, minor) = hardware().config.model.card().compute_capability;
    (words.contains(&".version") && target <= major * 10 + minor).then(|| entries.collect())
}
