//! `runlist daemon`, in the foreground or detached from the `run` that needed it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Stdio;
use std::{mem, ptr};

use anyhow::{Context, Result, bail};
use runlist_daemon::{Domain, Options, PolicyConfig};
use rustix::fs::Mode;
use tracing::Level;

use crate::cli::Daemon;
use crate::ourselves;

const READY: &str = "ready";

pub(crate) fn serve(Daemon { floor, on_demand }: Daemon) -> Result<()> {
    let domain = Domain::from_environment()?;
    if on_demand {
        detach().context("cannot detach")?;
    }
    // Nobody rotates the log of a daemon that was started on demand.
    let level = if on_demand { Level::WARN } else { Level::INFO };
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(level)
        .init();
    let options =
        Options { policy: PolicyConfig { floor: floor.into_option() }, exit_when_idle: on_demand };
    let discover = || runlist_devices::discover(ourselves()?.args(["internal", "probe"]));
    runlist_daemon::serve(&domain, options, discover, || {
        if on_demand {
            // If the starter has gone, it needs no telling.
            let _ = rustix::io::write(io::stdout(), READY.as_bytes());
            let _ = rustix::stdio::dup2_stdout(io::stderr());
        }
    })
}

/// Returns once the daemon is listening.
pub(crate) fn start_on_demand(domain: &Domain) -> Result<()> {
    let log_file = domain.log_file();
    let log =
        File::create(&log_file).with_context(|| format!("cannot write {}", log_file.display()))?;
    let mut child = runlist_devices::unmask(domain.pass_to(&mut ourselves()?))
        .args(["daemon", "--on-demand"])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log)
        .spawn()
        .context("cannot start the daemon")?;
    let mut answer = String::new();
    child.stdout.take().context("the daemon has no output")?.read_to_string(&mut answer)?;
    // This fails if we inherited an ignored SIGCHLD, and then there is no zombie either.
    let _ = child.wait();
    if answer != READY {
        let log = fs::read_to_string(&log_file).unwrap_or_default();
        let reason = log.lines().last().unwrap_or("it gave no reason");
        bail!("cannot start the daemon: {}", reason.trim_start_matches("runlist: "));
    }
    Ok(())
}

/// Stops being a child of the process that becomes the command, which might wait for us, and sheds
/// the session, descriptors and signal settings that came from it.
pub(crate) fn detach() -> io::Result<()> {
    let inherited: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    // SAFETY: there is one thread, nothing here owns a descriptor above 2, and all zeros is a valid
    // signal set.
    unsafe {
        match libc::fork() {
            0 => {}
            -1 => return Err(io::Error::last_os_error()),
            _ => libc::_exit(0),
        }
        for descriptor in inherited.into_iter().filter(|&descriptor| descriptor > 2) {
            libc::close(descriptor);
        }
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let nothing: libc::sigset_t = mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const nothing, ptr::null_mut());
    }
    rustix::process::setsid()?;
    // Batch jobs are the ones that people nice. Only root may undo that.
    let _ = rustix::process::setpriority_process(None, 0);
    rustix::process::umask(Mode::from_raw_mode(0o022));
    Ok(())
}
