//! Copies and fills: from addresses to places, and the moving of the bytes.

use std::os::unix::fs::FileExt;
use std::{ptr, slice};

use runlist_softgpu_link::{Command, Route};
use rustix::fs::{FallocateFlags, fallocate};

use crate::abi::{Address, INVALID_VALUE, Result, require};
use crate::driver::Driver;
use crate::hardware::hardware;
use crate::memory::Kind;

/// How much is moved at a time. It is a multiple of every fill's pattern.
const STRIDE: u64 = 1 << 20;

/// What the caller says that an address is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Host,
    Device,
    Either,
}

/// Rows of memory, in layers.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) side: Side,
    pub(crate) start: Address,
    pub(crate) pitch: u64,
    pub(crate) layer_pitch: u64,
}

impl Region {
    pub(crate) fn row(side: Side, start: Address) -> Self {
        Self { side, start, pitch: 0, layer_pitch: 0 }
    }

    pub(crate) fn address(self, [x, y, z]: [u64; 3]) -> Result<Address> {
        let offsets = [Some(x), y.checked_mul(self.pitch), z.checked_mul(self.layer_pitch)];
        offsets.into_iter().try_fold(self.start, |sum, n| sum.checked_add(n?)).ok_or(INVALID_VALUE)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub(crate) from: Region,
    pub(crate) to: Region,
    /// Bytes, rows and layers.
    pub(crate) extent: [u64; 3],
}

#[derive(Clone, Copy)]
pub(crate) struct Fill {
    pub(crate) to: Region,
    pub(crate) extent: [u64; 3],
    /// The value, repeated if it is shorter.
    pub(crate) pattern: [u8; 8],
}

/// Where bytes really are.
#[derive(Clone, Copy)]
enum Place {
    Host(Address),
    /// An offset in the memory file, and whose memory that is.
    File(u64, Option<u8>),
    Pattern([u8; 8]),
}

/// A copy or fill whose addresses have all been checked.
#[derive(Default)]
pub(crate) struct Plan {
    /// Source, destination and length.
    moves: Vec<(Place, Place, u64)>,
    /// Whether it touches host memory that is not pinned, and so cannot outlast its call.
    pub(crate) pageable: bool,
}

/// An integer in memory that CUDA knows of, which others may be writing.
pub(crate) struct Word(Place, u8);

impl Word {
    pub(crate) fn load(&self) -> Result<u64> {
        let mut bytes = [0; 8];
        let word = &mut bytes[..self.1.into()];
        if let Place::Host(address) = self.0 {
            let pointer = ptr::with_exposed_provenance::<u8>(address as usize);
            // SAFETY: it is aligned and pinned, and freeing pinned memory waits for the stream.
            #[expect(clippy::cast_ptr_alignment, reason = "the entry points check it")]
            return Ok(unsafe {
                match self.1 {
                    4 => pointer.cast::<u32>().read_volatile().into(),
                    _ => pointer.cast::<u64>().read_volatile(),
                }
            });
        }
        word.copy_from_slice(self.0.read(0, word.len(), &mut Vec::new())?);
        Ok(u64::from_le_bytes(bytes))
    }
}

impl Driver {
    pub(crate) fn word_at(&self, address: Address, bytes: u8) -> Result<Word> {
        let (place, room) = self.find(Region::row(Side::Device, address), [0; 3], &mut false)?;
        require(room >= bytes.into()).map(|()| Word(place, bytes))
    }

    pub(crate) fn plan_copy(&self, &Transfer { from, to, extent }: &Transfer) -> Result<Plan> {
        self.plan(to, extent, |at, pageable| self.find(from, at, pageable))
    }

    pub(crate) fn plan_fill(&self, &Fill { to, extent, pattern }: &Fill) -> Result<Plan> {
        self.plan(to, extent, |_, _| Ok((Place::Pattern(pattern), u64::MAX)))
    }

    fn plan(
        &self,
        to: Region,
        [width, height, depth]: [u64; 3],
        source: impl Fn([u64; 3], &mut bool) -> Result<(Place, u64)>,
    ) -> Result<Plan> {
        let mut plan = Plan::default();
        let layers = if width > 0 && height > 0 { depth } else { 0 };
        for (y, z) in (0..layers).flat_map(|z| (0..height).map(move |y| (y, z))) {
            let mut x = 0;
            while x < width {
                let (from, readable) = source([x, y, z], &mut plan.pageable)?;
                let (into, writable) = self.find(to, [x, y, z], &mut plan.pageable)?;
                let bytes = readable.min(writable).min(width - x);
                plan.moves.push((from, into, bytes));
                x += bytes;
            }
        }
        Ok(plan)
    }

    /// The place of a point in a region, and how many bytes follow it there.
    fn find(&self, region: Region, at: [u64; 3], pageable: &mut bool) -> Result<(Place, u64)> {
        let address = region.address(at)?;
        let origin = self.allocation_at(region.start);
        let Some((start, allocation)) = self.allocation_at(address) else {
            require(region.side != Side::Device && origin.is_none() && address != 0)?;
            *pageable = true;
            return Ok((Place::Host(address), u64::MAX));
        };
        // Only mappings of virtual memory join up with their neighbours.
        require(match allocation.kind {
            Kind::Mapped { accessible, .. } => accessible,
            _ => origin.is_some_and(|(first, _)| first == start),
        })?;
        let place = match &allocation.backing {
            Some(_) if region.side == Side::Host => return Err(INVALID_VALUE),
            Some((physical, offset)) => {
                Place::File(physical.block.offset + offset + address - start, physical.block.device)
            }
            None => Place::Host(address),
        };
        Ok((place, allocation.bytes - (address - start)))
    }
}

impl Plan {
    pub(crate) fn command(&self) -> Command {
        let route = match self.moves.first() {
            Some((Place::Host(_), ..)) => Route::Upload,
            Some((Place::File(_, from), Place::File(_, to), _)) if from == to => Route::Local,
            Some((Place::File(..), ..)) => Route::Download,
            Some((Place::Pattern(_), ..)) | None => Route::Local,
        };
        Command::Copy { route, bytes: self.moves.iter().map(|&(.., bytes)| bytes).sum() }
    }

    /// Whether the host takes no part, so that even a synchronous call need not wait.
    pub(crate) fn stays_on_devices(&self) -> bool {
        !self.moves.iter().any(|step| matches!(step, (Place::Host(_), ..) | (_, Place::Host(_), _)))
    }

    pub(crate) fn carry_out(self) -> Result {
        let file = &hardware().memory;
        let mut buffer = Vec::new();
        for (from, to, bytes) in self.moves {
            if let (Place::Pattern([0, 0, 0, 0, 0, 0, 0, 0]), Place::File(offset, _)) = (from, to) {
                // Clearing memory commits none.
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                fallocate(file, punch, offset, bytes).map_err(|_| INVALID_VALUE)?;
                continue;
            }
            for done in (0..bytes).step_by(STRIDE as usize) {
                let length = STRIDE.min(bytes - done) as usize;
                let data = from.read(done, length, &mut buffer)?;
                to.write(done, data)?;
            }
        }
        Ok(())
    }
}

impl Place {
    fn read(self, skip: u64, length: usize, buffer: &mut Vec<u8>) -> Result<&[u8]> {
        match self {
            Self::Host(address) => {
                let start = ptr::with_exposed_provenance((address + skip) as usize);
                // SAFETY: the program gave this range to a copy, and keeps it until that is done.
                return Ok(unsafe { slice::from_raw_parts(start, length) });
            }
            Self::File(offset, _) => {
                buffer.resize(length, 0);
                hardware()
                    .memory
                    .read_exact_at(buffer, offset + skip)
                    .map_err(|_| INVALID_VALUE)?;
            }
            Self::Pattern(pattern) => *buffer = pattern.repeat(length.div_ceil(pattern.len())),
        }
        Ok(&buffer[..length])
    }

    fn write(self, skip: u64, data: &[u8]) -> Result {
        match self {
            Self::Host(address) => {
                let start = ptr::with_exposed_provenance_mut((address + skip) as usize);
                // SAFETY: as for reading.
                unsafe { ptr::copy(data.as_ptr(), start, data.len()) };
                Ok(())
            }
            Self::File(offset, _) => {
                hardware().memory.write_all_at(data, offset + skip).map_err(|_| INVALID_VALUE)
            }
            Self::Pattern(_) => Err(INVALID_VALUE),
        }
    }
}
