//! Devices, and how users pick among them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ParseError;

/// A device that the daemon schedules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Its place in PCI order. Devices that are not on the bus come last.
    pub index: usize,
    /// The driver's UUID, or a stable one made up for a device that has none.
    pub uuid: Uuid,
    /// What the driver calls it.
    pub name: String,
    /// Its memory.
    pub memory_bytes: u64,
    /// The ways in which programs can reach it.
    #[serde(default)]
    pub apis: Vec<Api>,
}

/// An interface through which programs use a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// NVIDIA's driver API, and NVML with it.
    Cuda,
    /// Any vendor's OpenCL.
    OpenCl,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "CUDA",
            Self::OpenCl => "OpenCL",
        })
    }
}

/// The devices that a tenant may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceSelection(
    /// Empty for all devices.
    Vec<Selector>,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Selector {
    Index(usize),
    Uuid(Uuid),
}

/// A selection named a device that is not there.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown device {selector}; the devices are: {known}")]
pub struct UnknownDevice {
    selector: String,
    known: String,
}

impl DeviceSelection {
    /// Whether `device` is selected.
    pub fn includes(&self, device: &Device) -> bool {
        self.0.is_empty() || self.0.iter().any(|selector| selector.matches(device))
    }

    /// The same selection by UUID, which keeps its meaning when indices shift.
    pub fn resolve(&self, devices: &[Device]) -> Result<Self, UnknownDevice> {
        let describe = |device: &Device| format!("{} ({})", device.index, device.name);
        let resolve = |selector: &Selector| {
            let device = devices.iter().find(|device| selector.matches(device));
            device.map(|device| Selector::Uuid(device.uuid)).ok_or_else(|| UnknownDevice {
                selector: selector.to_string(),
                known: devices.iter().map(describe).collect::<Vec<_>>().join(", "),
            })
        };
        self.0.iter().map(resolve).collect::<Result<_, _>>().map(Self)
    }
}

impl Selector {
    fn matches(self, device: &Device) -> bool {
        self == Self::Index(device.index) || self == Self::Uuid(device.uuid)
    }
}

impl FromStr for DeviceSelection {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_ascii_lowercase();
        if text == "all" {
            return Ok(Self::default());
        }
        let parse = |item: &str| {
            // NVIDIA's tools print UUIDs with this prefix.
            let uuid = || item.strip_prefix("gpu-").unwrap_or(item).parse().map(Selector::Uuid);
            item.parse()
                .map(Selector::Index)
                .or_else(|_| uuid())
                .map_err(|_| ParseError("expected all, or device indices or UUIDs between commas"))
        };
        text.split(',').map(str::trim).map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for DeviceSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else {
            return f.write_str("all");
        };
        first.fmt(f)?;
        rest.iter().try_for_each(|selector| write!(f, ",{selector}"))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn devices() -> Vec<Device> {
        let device = |index: usize| Device {
            index,
            uuid: Uuid::from_u128(0xabc0 + index as u128),
            name: format!("card {index}"),
            memory_bytes: 8 << 30,
            apis: Vec::new(),
        };
        (0..3).map(device).collect()
    }

    fn selected(text: &str) -> Vec<usize> {
        let selection = text.parse::<DeviceSelection>().unwrap().resolve(&devices()).unwrap();
        assert_eq!(selection.to_string().parse().as_ref(), Ok(&selection));
        devices().iter().filter(|d| selection.includes(d)).map(|d| d.index).collect()
    }

    #[test]
    fn devices_are_picked_by_index_or_uuid() {
        assert_eq!(selected("ALL"), [0, 1, 2]);
        assert_eq!(selected("2, 0"), [0, 2]);
        assert_eq!(selected("GPU-00000000-0000-0000-0000-00000000ABC1,2"), [1, 2]);
    }

    #[test]
    fn an_unknown_device_is_refused_with_the_known_ones() {
        let error = "0,7".parse::<DeviceSelection>().unwrap().resolve(&devices()).unwrap_err();
        let expected = "unknown device 7; the devices are: 0 (card 0), 1 (card 1), 2 (card 2)";
        assert_eq!(error.to_string(), expected);
    }

    #[test]
    fn an_empty_selection_never_means_all() {
        for text in ["", ",", "0,", "-1", "all,0"] {
            assert!(text.parse::<DeviceSelection>().is_err(), "{text}");
        }
    }
}
