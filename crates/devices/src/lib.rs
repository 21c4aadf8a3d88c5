//! Finds the machine's devices and their drivers.
//!
//! Loading a driver costs tens of megabytes, and a broken one can crash or hang. So the daemon
//! calls [`discover`], which has a short-lived child call [`print_inventory`].

mod loader;
mod nvidia;

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use runlist_opencl::info;
use runlist_opencl::sys::{CL_DEVICE_GLOBAL_MEM_SIZE, cl_ulong};
use runlist_protocol::{Api, Device};

pub use loader::{LAYERS_VARIABLE, Loader, open_opencl};
pub use nvidia::{library_path_without_stand_ins, visible_cuda_devices};

/// Waking a machine full of sleeping GPUs can take tens of seconds.
pub const DISCOVERY_TIMEOUT: Duration = Duration::from_mins(1);

/// What would hide devices from a process, or put a shim into it.
const MASKS: [&str; 7] = [
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "LD_PRELOAD",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    LAYERS_VARIABLE,
];

/// Lets `command` see the machine as it is, whatever its parent was told to see.
pub fn unmask(command: &mut Command) -> &mut Command {
    if env::var_os("LD_LIBRARY_PATH").is_some() {
        command.env("LD_LIBRARY_PATH", library_path_without_stand_ins());
    }
    MASKS.iter().fold(command, Command::env_remove)
}

/// Runs `probe`, a command that calls [`print_inventory`], and returns what it found.
pub fn discover(probe: &mut Command) -> Result<Vec<Device>> {
    let probe = unmask(probe).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = probe.spawn().context("cannot start device discovery")?;
    let mut stdout = child.stdout.take().context("device discovery has no output")?;
    let (sender, output) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(stdout.read_to_end(&mut bytes).map(|_| bytes))
    });
    let Ok(output) = output.recv_timeout(DISCOVERY_TIMEOUT) else {
        child.kill()?;
        bail!("a driver did not list its devices within {DISCOVERY_TIMEOUT:?}");
    };
    let status = child.wait()?;
    ensure!(status.success(), "device discovery failed ({status})");
    // Drivers print things too.
    let output = output?;
    let mut lines = output.split(|&byte| byte == b'\n');
    lines
        .find_map(|line| serde_json::from_slice(line).ok())
        .context("device discovery gave no answer")
}

/// A device, and its domain, bus, device and function numbers if it is on the bus.
type Found = (Option<[u32; 4]>, Device);

/// Loads the drivers into this process and prints their devices.
pub fn print_inventory() -> Result<()> {
    let found = [nvidia::find_gpus(), find_opencl_devices()?].concat();
    Ok(writeln!(io::stdout(), "\n{}", serde_json::to_string(&in_pci_order(found))?)?)
}

fn find_opencl_devices() -> Result<Vec<Found>> {
    let Some(api) = open_opencl()? else { return Ok(Vec::new()) };
    // SAFETY: the driver has just listed the device.
    let describe = |device| unsafe {
        let memory = info!(api, clGetDeviceInfo(device, CL_DEVICE_GLOBAL_MEM_SIZE) as cl_ulong);
        let (uuid, name) = (api.device_uuid(device), api.device_name(device));
        let (memory_bytes, apis) = (memory.unwrap_or(0), vec![Api::OpenCl]);
        (api.pci_address(device), Device { index: 0, uuid, name, memory_bytes, apis })
    };
    Ok(api.all_devices().into_iter().map(describe).collect())
}

/// Numbers the devices. One that two drivers offer is listed once, as the first describes it.
fn in_pci_order(found: Vec<Found>) -> Vec<Device> {
    let mut distinct = Vec::<Found>::new();
    for (address, device) in found {
        match distinct.iter_mut().find(|(_, known)| known.uuid == device.uuid) {
            Some((known_address, known)) => {
                *known_address = known_address.or(address);
                known.apis.extend(device.apis);
                known.apis.dedup();
            }
            None => distinct.push((address, device)),
        }
    }
    distinct.sort_by_key(|&(address, _)| (address.is_none(), address));
    distinct
        .into_iter()
        .enumerate()
        .map(|(index, (_, device))| Device { index, ..device })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(id: u8) -> Device {
        let uuid = format!("{id:032}").parse().unwrap();
        Device { index: 0, uuid, name: id.to_string(), memory_bytes: 1, apis: vec![Api::OpenCl] }
    }

    fn shell(script: &str) -> Result<Vec<Device>> {
        discover(Command::new("sh").args(["-c", script]).env("CUDA_VISIBLE_DEVICES", "1"))
    }

    #[test]
    fn devices_on_the_bus_come_first_and_each_only_once() {
        let found = [(None, 1), (Some([0, 9, 0, 0]), 2), (Some([0, 3, 0, 0]), 3), (None, 2)];
        let ordered = in_pci_order(found.map(|(address, id)| (address, device(id))).into());
        let listed: Vec<_> = ordered.iter().map(|device| (device.index, &*device.name)).collect();
        assert_eq!(listed, [(0, "3"), (1, "2"), (2, "1")]);
    }

    #[test]
    fn a_gpu_that_nvml_and_opencl_both_find_is_one_device() {
        let through_nvml = Device { apis: vec![Api::Cuda], memory_bytes: 7, ..device(1) };
        let found = vec![(Some([0, 3, 0, 0]), through_nvml.clone()), (None, device(1))];
        assert_eq!(
            in_pci_order(found),
            [Device { apis: vec![Api::Cuda, Api::OpenCl], ..through_nvml }]
        );
    }

    #[test]
    fn discovery_ignores_masks_and_chatter() {
        let script = "test -z \"$CUDA_VISIBLE_DEVICES\" && printf 'driver says hello\\n[]\\n'";
        assert_eq!(shell(script).unwrap(), []);
    }

    #[test]
    fn a_crashing_driver_is_an_error_not_an_empty_machine() {
        let error = shell("echo []; kill -KILL $$").unwrap_err().to_string();
        assert!(error.contains("SIGKILL"), "{error}");
    }
}
