//! `runlist run`: becomes a tenant, then becomes the command.
//!
//! Nothing stays behind to relay stdio, signals or the exit status, so they cannot be got wrong.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, mem, ptr};

use anyhow::{Result, bail, ensure};
use runlist_daemon::Domain;
use runlist_devices::{
    LAYERS_VARIABLE, Loader, library_path_without_stand_ins, visible_cuda_devices,
};
use runlist_pages::TENANT_VARIABLE;
use runlist_protocol::{DeviceSelection, Reply, Request, TermsChange};

use crate::cli::Run;
use crate::shims::Shims;
use crate::{client, complain, stand_ins};

// The exit statuses of `env`.
pub(crate) const CANNOT_START: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Rust's runtime ignores `SIGPIPE` before `main` and resets it before `exec`, so what we inherited
/// has to be noted earlier still.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_sigpipe;

extern "C" fn note_sigpipe() {
    // SAFETY: all zeros is a valid `sigaction`, and the call only reads the present one.
    let handler = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &raw mut action);
        action.sa_sigaction
    };
    SIGPIPE_WAS_IGNORED.store(handler == libc::SIG_IGN, Relaxed);
}

pub(crate) fn run(arguments: Run) -> ExitCode {
    become_command(prepare(arguments))
}

/// Returns only on failure, with the status that `env` would give.
pub(crate) fn become_command(prepared: Result<Command>) -> ExitCode {
    let mut command = match prepared {
        Ok(command) => command,
        Err(error) => {
            complain(format_args!("{error:#}"));
            return CANNOT_START.into();
        }
    };
    if SIGPIPE_WAS_IGNORED.load(Relaxed) {
        // SAFETY: `signal` is async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            });
        }
    }
    let error = command.exec();
    complain(format_args!("cannot run {}: {error}", command.get_program().display()));
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }.into()
}

fn prepare(Run { name, terms, command: words }: Run) -> Result<Command> {
    let Some((program, arguments)) = words.split_first() else { bail!("no command was given") };
    let terms = TermsChange::from(terms);
    let mut command = Command::new(program);
    command.args(arguments);

    let shims = Shims::unpack()?;
    command.env(LAYERS_VARIABLE, layers(&shims.opencl_layer()));
    let stand_ins = stand_ins::install(&shims)?;
    let mut folders = Vec::from_iter(stand_ins.clone());
    match Loader::find() {
        Loader::Absent | Loader::Usable => {}
        Loader::Substitute(loader) => folders.push(shims.link_loader(&loader)?),
        Loader::Unusable(loader) => {
            let problem =
                format!("{} cannot load layers (ocl-icd 2.3 and later can)", loader.display());
            ensure!(terms == TermsChange::default(), "{problem}, so the terms cannot be applied");
            complain(format_args!("{problem}, so the command runs unscheduled"));
        }
    }
    if !folders.is_empty() {
        let rest = Some(library_path_without_stand_ins()).filter(|rest| !rest.is_empty());
        command.env("LD_LIBRARY_PATH", join(folders.into_iter().map(OsString::from).chain(rest)));
    }

    let domain = Domain::for_client()?;
    let selection = terms.devices.clone().filter(|_| stand_ins.is_some());
    let file_name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let request = Request::Run { name, program: file_name.chars().take(256).collect(), terms };
    let Some(Reply::Admitted { folder, warning }) = client::ask(&domain, &request, true)? else {
        bail!("the daemon gave an answer that makes no sense")
    };
    warning.inspect(|warning| complain(warning));
    command.env(TENANT_VARIABLE, domain.tenants_folder().join(folder));
    if let Some(selection) = selection {
        narrow_cuda(&mut command, &domain, &selection)?;
    }
    Ok(command)
}

/// CUDA numbers its devices itself, so only its own variables can narrow them.
fn narrow_cuda(command: &mut Command, domain: &Domain, selection: &DeviceSelection) -> Result<()> {
    let Some(Reply::Status(status)) = client::ask(domain, &Request::Status, true)? else {
        bail!("the daemon gave an answer that makes no sense")
    };
    let inherited = env::var_os("CUDA_VISIBLE_DEVICES");
    let inherited = inherited.as_deref().map(OsStr::to_string_lossy);
    if let Some(visible) = visible_cuda_devices(&status.devices, selection, inherited.as_deref()) {
        command.env("CUDA_VISIBLE_DEVICES", visible).env("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    }
    Ok(())
}

/// Ours goes next to the driver, under the user's own layers and in place of any earlier release.
fn layers(ours: &Path) -> OsString {
    let inherited = env::var_os(LAYERS_VARIABLE).unwrap_or_default();
    let others = env::split_paths(&inherited)
        .filter(|layer| layer.file_name().is_some_and(|name| Some(name) != ours.file_name()));
    join([ours.into()].into_iter().chain(others.map(OsString::from)))
}

fn join(paths: impl Iterator<Item = OsString>) -> OsString {
    paths.collect::<Vec<_>>().join(OsStr::new(":"))
}
