//! `runlist status`.

use std::io::{self, Write};

use anyhow::Result;
use runlist_daemon::Domain;
use runlist_protocol::{Bytes, Reply, Request, State, Status};
use tabwriter::TabWriter;

use crate::cli::Report;
use crate::{client, complain};

pub(crate) fn show(report: Report) -> Result<()> {
    let domain = Domain::for_client()?;
    let status = match client::ask(&domain, &Request::Status, false)? {
        Some(Reply::Status(status)) => status,
        _ => Status::default(),
    };
    if status.daemon.is_none() && domain.has_tenants() {
        complain(
            "the daemon has gone, and any tenants run with only their memory limits until `runlist daemon` or `runlist run` replaces it",
        );
    }
    let mut out = io::stdout().lock();
    if report.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&status)?)?;
    } else if status.daemon.is_none() {
        writeln!(out, "No daemon is running in {}.", domain.folder().display())?;
    } else {
        write_tables(&status, out)?;
    }
    Ok(())
}

fn write_tables(status: &Status, out: impl Write) -> io::Result<()> {
    let mut out = TabWriter::new(out);
    writeln!(out, "DEVICE\tNAME\tMEMORY\tUUID")?;
    for device in &status.devices {
        writeln!(
            out,
            "{}\t{}\t{}\t{}",
            device.index,
            device.name,
            Bytes(device.memory_bytes),
            device.uuid
        )?;
    }
    if status.tenants.is_empty() {
        writeln!(out, "\nNo tenants.")?;
        return out.flush();
    }

    writeln!(out, "\nTENANT\tPID\tCLASS\tWEIGHT\tLIMIT\tDEVICE\tSTATE\tBUSY\tMEMORY")?;
    let mut notes = Vec::new();
    for tenant in &status.tenants {
        let limit = tenant.limit_percent.map_or("-".into(), |limit| format!("{limit}%"));
        let terms = format!(
            "{}\t{}\t{}\t{}\t{limit}",
            tenant.name,
            tenant.pid,
            tenant.class,
            tenant.weight.get()
        );
        let mut used =
            tenant.devices.iter().filter(|device| device.state != State::Unscheduled).peekable();
        if used.peek().is_none() {
            let state = if tenant.paused { "unscheduled, paused" } else { "unscheduled" };
            writeln!(out, "{terms}\t-\t{state}\t-\t-")?;
            notes.push(format!(
                "{} has opened no device through CUDA or OpenCL; any other use is not controlled.",
                tenant.name
            ));
        }
        for device in used {
            let quota = device
                .memory_limit_bytes
                .map(|quota| format!(" of {}", Bytes(quota)))
                .unwrap_or_default();
            let memory = Bytes(device.memory_used_bytes);
            writeln!(
                out,
                "{terms}\t{}\t{}\t{:.2}s\t{memory}{quota}",
                device.index, device.state, device.busy_seconds
            )?;
        }
        if tenant.met_unknown_device {
            notes.push(format!(
                "{} found a device that the daemon does not know, and was not shown it.",
                tenant.name
            ));
        }
    }
    if !notes.is_empty() {
        writeln!(out, "\n{}", notes.join("\n"))?;
    }
    out.flush()
}
