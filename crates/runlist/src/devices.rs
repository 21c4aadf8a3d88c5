//! `runlist devices`. It asks the drivers, so it needs no daemon and starts none.

use std::io::{self, Write};

use anyhow::Result;
use runlist_protocol::{Bytes, Device};
use serde_json::json;
use tabwriter::TabWriter;

use crate::cli::Report;
use crate::ourselves;

pub(crate) fn show(report: Report) -> Result<()> {
    let devices = runlist_devices::discover(ourselves()?.args(["internal", "probe"]))?;
    let mut out = io::stdout().lock();
    if report.json {
        writeln!(out, "{:#}", json!({ "devices": devices }))?;
    } else if devices.is_empty() {
        writeln!(out, "No CUDA or OpenCL device was found.")?;
    } else {
        write_table(&devices, out)?;
    }
    Ok(())
}

fn write_table(devices: &[Device], out: impl Write) -> io::Result<()> {
    let mut out = TabWriter::new(out);
    writeln!(out, "DEVICE\tNAME\tMEMORY\tAPI\tUUID")?;
    for Device { index, uuid, name, memory_bytes, apis } in devices {
        let apis = apis.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        writeln!(out, "{index}\t{name}\t{}\t{apis}\t{uuid}", Bytes(*memory_bytes))?;
    }
    out.flush()
}
