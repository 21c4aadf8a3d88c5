//! The products that can be imitated.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Preemption;

const MIB: u64 = 1 << 20;

/// One of the catalogue's products.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model(u8);

/// A product's figures. `docs/softgpu.md` says where each comes from.
#[derive(Debug)]
pub struct Card {
    /// Its name on the command line.
    pub key: &'static str,
    /// Its name to the driver.
    pub name: &'static str,
    /// The PCI device, then the vendor.
    pub pci_id: u32,
    /// Major and minor.
    pub compute_capability: (i32, i32),
    /// Streaming multiprocessors.
    pub multiprocessors: u32,
    /// All of its memory.
    pub memory_bytes: u64,
    /// The part that the driver keeps.
    pub reserved_bytes: u64,
    /// What a context takes.
    pub context_bytes: u64,
    /// The most that a block can opt in to.
    pub shared_memory_bytes: i32,
    /// The multiprocessors' highest clock.
    pub clock_mhz: u32,
    /// The memory's highest clock.
    pub memory_clock_mhz: u32,
    /// The memory's width.
    pub memory_bus_bits: u32,
    /// The generation of its 16 lanes.
    pub pcie_generation: u32,
    /// Its default power limit.
    pub watts: u32,
    /// Where it can stop a kernel.
    pub preemption: Preemption,
}

const A100: Card = Card {
    key: "a100-40gb",
    name: "NVIDIA A100-SXM4-40GB",
    pci_id: 0x20B0_10DE,
    compute_capability: (8, 0),
    multiprocessors: 108,
    memory_bytes: 40960 * MIB,
    reserved_bytes: 518 * MIB,
    context_bytes: 256 * MIB,
    shared_memory_bytes: 163 << 10,
    clock_mhz: 1410,
    memory_clock_mhz: 1215,
    memory_bus_bits: 5120,
    pcie_generation: 4,
    watts: 400,
    preemption: Preemption::Instruction,
};

static CARDS: [Card; 5] = [
    Card {
        key: "h100",
        name: "NVIDIA H100 80GB HBM3",
        pci_id: 0x2330_10DE,
        compute_capability: (9, 0),
        multiprocessors: 132,
        memory_bytes: 81559 * MIB,
        reserved_bytes: 480 * MIB,
        shared_memory_bytes: 227 << 10,
        clock_mhz: 1980,
        memory_clock_mhz: 2619,
        pcie_generation: 5,
        watts: 700,
        ..A100
    },
    A100,
    Card {
        key: "a100-80gb",
        name: "NVIDIA A100-SXM4-80GB",
        pci_id: 0x20B2_10DE,
        memory_bytes: 81920 * MIB,
        memory_clock_mhz: 1593,
        watts: 500,
        ..A100
    },
    Card {
        key: "a30",
        name: "NVIDIA A30",
        pci_id: 0x20B7_10DE,
        multiprocessors: 56,
        memory_bytes: 24576 * MIB,
        clock_mhz: 1440,
        memory_bus_bits: 3072,
        watts: 165,
        ..A100
    },
    Card {
        key: "t4",
        name: "Tesla T4",
        pci_id: 0x1EB8_10DE,
        compute_capability: (7, 5),
        multiprocessors: 40,
        memory_bytes: 15360 * MIB,
        reserved_bytes: 448 * MIB,
        context_bytes: 100 * MIB,
        shared_memory_bytes: 64 << 10,
        clock_mhz: 1590,
        memory_clock_mhz: 5001,
        memory_bus_bits: 256,
        pcie_generation: 3,
        watts: 70,
        ..A100
    },
];

impl Card {
    /// The memory that programs can have.
    pub fn usable_bytes(&self) -> u64 {
        self.memory_bytes - self.reserved_bytes
    }
}

impl Model {
    /// Its figures.
    pub fn card(self) -> &'static Card {
        &CARDS[usize::from(self.0) % CARDS.len()]
    }

    /// The UUID of the device at `index`. It is the same on every run, as a real card's is.
    pub fn uuid(self, index: u8) -> [u8; 16] {
        let mut uuid = *b"softgpu\0\0\0\0\0\0\0\0\0";
        // Devices are often named by a prefix of the UUID, so they differ from the first byte.
        uuid.rotate_right(2);
        uuid[..2].copy_from_slice(&[index, self.0]);
        uuid
    }

    /// [`Self::uuid`] as NVIDIA's tools write it.
    pub fn uuid_text(self, index: u8) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid(index)));
        format!(
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        )
    }

    /// The PCI bus of the device at `index`. The domain, slot and function are zero.
    pub fn pci_bus(index: u8) -> u8 {
        0x10 + index
    }

    /// The index of the device with an address of the form `[domain:]bus:slot[.function]`.
    pub fn index_at(address: &str) -> Option<u8> {
        let (address, function) = address.split_once('.').unwrap_or((address, "0"));
        let fields = address.split(':').chain([function]);
        let numbers: Option<Vec<_>> = fields.map(|hex| u8::from_str_radix(hex, 16).ok()).collect();
        match numbers?[..] {
            [0, bus, 0, 0] | [bus, 0, 0] => bus.checked_sub(Self::pci_bus(0)),
            _ => None,
        }
    }
}

impl FromStr for Model {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = (0..).zip(&CARDS).find(|(_, card)| card.key.eq_ignore_ascii_case(text));
        let keys = || CARDS.each_ref().map(|card| card.key).join(", ");
        found.map(|(index, _)| Self(index)).ok_or_else(|| format!("the models are {}", keys()))
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.card().key)
    }
}
