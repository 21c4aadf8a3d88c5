//! The page that the daemon writes: what the tenant may do on each device.

use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::mapping::{Access, Layout, Mapping, PageError};
use crate::{MAX_DEVICES, Slot};

/// What a process may do with its work, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    /// Hold compute work. Host transfers may go.
    Held,
    /// Hold everything.
    Paused,
    /// Keep at most this much device time in flight, and always one command.
    Window(Duration),
    /// Submit freely, and ring on turning busy or idle.
    Unbounded,
    /// Submit freely, and do not ring.
    Alone,
}

impl Permit {
    const LONGEST_WINDOW_NS: u32 = u32::MAX - 2;

    /// Whether work may go to the driver without being held first.
    pub fn is_unbounded(self) -> bool {
        matches!(self, Self::Unbounded | Self::Alone)
    }

    fn encode(self) -> u32 {
        match self {
            Self::Held => 0,
            Self::Paused => 1,
            Self::Window(window) => u32::try_from(window.as_nanos())
                .unwrap_or(u32::MAX)
                .clamp(2, Self::LONGEST_WINDOW_NS),
            Self::Unbounded => u32::MAX - 1,
            Self::Alone => u32::MAX,
        }
    }

    fn decode(word: u32) -> Self {
        match word {
            0 => Self::Held,
            1 => Self::Paused,
            2..=Self::LONGEST_WINDOW_NS => Self::Window(Duration::from_nanos(word.into())),
            u32::MAX => Self::Alone,
            _ => Self::Unbounded,
        }
    }
}

/// How much of a device's memory the tenant may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryTerms {
    /// The driver decides.
    Unlimited,
    /// Its own cap, which is also the device's size as far as it can tell.
    Quota(u64),
    /// What other tenants have neither reserved nor taken.
    Remainder(u64),
}

impl MemoryTerms {
    const REMAINDER: u64 = 1 << 63;

    /// The most bytes that the tenant may hold.
    pub fn ceiling(self) -> u64 {
        match self {
            Self::Unlimited => u64::MAX,
            Self::Quota(bytes) | Self::Remainder(bytes) => bytes,
        }
    }

    /// A zeroed page allows nothing.
    fn encode(self) -> u64 {
        match self {
            Self::Unlimited => u64::MAX,
            Self::Quota(bytes) => bytes.min(!Self::REMAINDER),
            Self::Remainder(bytes) => bytes | Self::REMAINDER,
        }
    }

    fn decode(word: u64) -> Self {
        match word {
            u64::MAX => Self::Unlimited,
            Self::REMAINDER.. => Self::Remainder(word & !Self::REMAINDER),
            _ => Self::Quota(word),
        }
    }
}

/// The tenant's standing on one device.
#[derive(Debug)]
#[repr(C)]
pub struct GrantLine {
    /// The high half, then the low. Zero for an unused line.
    uuid: [AtomicU64; 2],
    memory: AtomicU64,
    permit: AtomicU32,
    allowed: AtomicU32,
}

#[repr(C)]
#[derive(Debug)]
struct Grants([GrantLine; MAX_DEVICES]);

// SAFETY: `repr(C)` atomics throughout.
unsafe impl Layout for Grants {
    const FILE: &'static str = "grants";
    const MODE: u32 = 0o644;
}

const _: () = assert!(size_of::<Grants>() == 2048, "a new layout needs a new version");

/// One [`GrantLine`] for each device.
#[derive(Debug)]
pub struct GrantPage(Mapping<Grants>);

impl GrantPage {
    /// Creates the page with a line for each of the first [`MAX_DEVICES`] UUIDs, allowing nothing.
    pub fn create(folder: &Path, uuids: impl Iterator<Item = u128>) -> Result<Self, PageError> {
        let page = Self(Mapping::new(folder, Access::Create)?.0);
        for (slot, uuid) in Slot::all().zip(uuids) {
            #[expect(clippy::cast_possible_truncation, reason = "the halves are stored apart")]
            for (word, half) in page.line(slot).uuid.iter().zip([uuid >> 64, uuid]) {
                word.store(half as u64, SeqCst);
            }
        }
        Ok(page)
    }

    /// Opens the page as a daemon does.
    pub fn open_to_write(folder: &Path) -> Result<Self, PageError> {
        Ok(Self(Mapping::new(folder, Access::Write)?.0))
    }

    /// Opens the page as a tenant does. The setters of its lines then fault.
    pub fn open_to_read(folder: &Path) -> Result<Self, PageError> {
        Ok(Self(Mapping::new(folder, Access::Read)?.0))
    }

    /// Where the device with this UUID is described, if the daemon knew it.
    pub fn find(&self, uuid: u128) -> Option<Slot> {
        Slot::all().find(|&slot| {
            let [high, low] = self.line(slot).uuid.each_ref().map(|half| half.load(SeqCst));
            uuid != 0 && uuid == u128::from(high) << 64 | u128::from(low)
        })
    }

    /// The line in `slot`.
    pub fn line(&self, slot: Slot) -> &GrantLine {
        &self.0.0[slot.index()]
    }
}

impl GrantLine {
    /// What may be done with work now.
    pub fn permit(&self) -> Permit {
        Permit::decode(self.permit.load(SeqCst))
    }

    /// Changes the permit. Waiting processes still need a [`Wake`](crate::Wake).
    pub fn set_permit(&self, permit: Permit) {
        self.permit.store(permit.encode(), SeqCst);
    }

    /// How much memory may be held.
    pub fn memory(&self) -> MemoryTerms {
        MemoryTerms::decode(self.memory.load(SeqCst))
    }

    /// Changes how much memory may be held. What is held already stays.
    pub fn set_memory(&self, terms: MemoryTerms) {
        self.memory.store(terms.encode(), SeqCst);
    }

    /// Whether the tenant may see the device.
    pub fn is_allowed(&self) -> bool {
        self.allowed.load(SeqCst) != 0
    }

    /// Shows or hides the device.
    pub fn set_allowed(&self, allowed: bool) {
        self.allowed.store(allowed.into(), SeqCst);
    }
}
