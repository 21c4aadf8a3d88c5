//! NVIDIA's GPUs, and what a program is told about them.

use std::env;
use std::ffi::{OsStr, OsString};

use runlist_nvidia::{Gpu, Library, Monitor, NVML, VENDOR_FOLDER};
use runlist_protocol::{Api, Device, DeviceSelection};
use uuid::Uuid;

use crate::Found;

/// There are none where the libraries are installed without a kernel driver, as in many images.
pub(crate) fn find_gpus() -> Vec<Found> {
    let describe = |gpu: Gpu| {
        let device = Device {
            index: 0,
            uuid: Uuid::from_u128(gpu.uuid()?),
            name: gpu.name().unwrap_or_else(|| "NVIDIA GPU".into()),
            memory_bytes: gpu.capacity().unwrap_or(0),
            apis: vec![Api::Cuda],
        };
        Some((gpu.pci_address(), device))
    };
    let monitor = Library::open(NVML.soname).and_then(|library| Monitor::start(library).ok());
    monitor.into_iter().flat_map(Monitor::gpus).flatten().filter_map(describe).collect()
}

/// Our `LD_LIBRARY_PATH`, less what an enclosing `runlist run` put in front of the driver.
pub fn library_path_without_stand_ins() -> OsString {
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let others = env::split_paths(&inherited).filter(|folder| !folder.join(VENDOR_FOLDER).is_dir());
    others.map(OsString::from).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// A value for `CUDA_VISIBLE_DEVICES` that narrows the `inherited` one to `selection`, unless that
/// leaves out no GPU. It holds NVML's indices, which is all that some programs can map.
pub fn visible_cuda_devices(
    devices: &[Device],
    selection: &DeviceSelection,
    inherited: Option<&str>,
) -> Option<String> {
    let gpus: Vec<_> = devices.iter().filter(|device| device.apis.contains(&Api::Cuda)).collect();
    if gpus.iter().all(|gpu| selection.includes(gpu)) {
        return None;
    }
    let index_of = |entry: &str| match entry.strip_prefix("GPU-") {
        Some(prefix) => {
            let prefix = prefix.to_ascii_lowercase();
            let mut named =
                (0..gpus.len()).filter(|&i| gpus[i].uuid.to_string().starts_with(&prefix));
            named.next().filter(|_| named.next().is_none())
        }
        None => entry.parse().ok().filter(|&index| index < gpus.len()),
    };
    let visible: Vec<_> = match inherited {
        // CUDA stops reading at the first entry that names no device.
        Some(list) => list.split(',').map(str::trim).map_while(index_of).collect(),
        None => (0..gpus.len()).collect(),
    };
    let selected = visible.into_iter().filter(|&index| selection.includes(gpus[index]));
    Some(selected.map(|index| index.to_string()).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a machine whose first device is another vendor's.
    fn visible(selection: &str, inherited: Option<&str>) -> Option<String> {
        let device = |index: usize| Device {
            index,
            uuid: Uuid::from_u128((0xa0 + index as u128) << 120),
            name: String::new(),
            memory_bytes: 1,
            apis: vec![if index == 0 { Api::OpenCl } else { Api::Cuda }],
        };
        visible_cuda_devices(&[0, 1, 2, 3].map(device), &selection.parse().unwrap(), inherited)
    }

    #[test]
    fn a_selection_becomes_nvml_indices() {
        assert_eq!(visible("3,1", None).unwrap(), "0,2");
        assert_eq!(visible("0", None).unwrap(), "");
        assert_eq!(visible("1,2,3", Some("anything")), None);
    }

    #[test]
    fn an_inherited_mask_narrows_further_and_keeps_its_order() {
        assert_eq!(visible("1,3", Some("2,1,0")).unwrap(), "2,0");
        assert_eq!(visible("1,3", Some("GPU-A3,GPU-a2")).unwrap(), "2");
        for hides_the_rest in ["", "-1,0", "7,0", "GPU-a,0"] {
            assert_eq!(visible("1,3", Some(hides_the_rest)).unwrap(), "", "{hides_the_rest}");
        }
    }
}
