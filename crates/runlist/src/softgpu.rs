//! `runlist softgpu`: makes sure that software GPUs exist, then becomes the command.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use runlist_daemon::RUN_TIME_VARIABLE;
use runlist_softgpu_link::{Config, FOLDER_VARIABLE, Link, Request, socket};
use rustix::process::geteuid;

use crate::cli::{Gpus, Softgpu};
use crate::shims::Shims;
use crate::{daemon, ourselves};

/// The command, with the software GPUs as its driver.
pub(crate) fn prepare(Softgpu { gpus, inject, command: words }: Softgpu) -> Result<Command> {
    let Some((program, arguments)) = words.split_first() else { bail!("no command was given") };
    let libraries = Shims::unpack()?.path("softgpu");
    let given = env::var_os(RUN_TIME_VARIABLE).filter(|folder| !folder.is_empty());
    let folder = match &given {
        Some(folder) => path::absolute(folder)?,
        None => private_folder().context("cannot make a run-time folder")?,
    };

    let (link, config) = join_or_start(&folder, gpus, given.is_none())?;
    ensure!(
        gpus.applied_to(config) == config,
        "{} already has software GPUs with other settings ({} x {})",
        folder.display(),
        config.count,
        config.model
    );
    for (fault, device) in inject {
        link.ask(Request::Inject { device, fault })
            .map_err(|_| anyhow!("there is no software GPU {device} to inject a fault into"))?;
    }

    let mut library_path = libraries.into_os_string();
    if let Some(rest) = env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
        library_path.extend([":".into(), rest]);
    }
    let mut command = Command::new(program);
    command.args(arguments).env("LD_LIBRARY_PATH", library_path);
    command.env(RUN_TIME_VARIABLE, &folder).env(FOLDER_VARIABLE, &folder);
    Ok(command)
}

/// Runs the GPUs, given their listening socket as standard input.
pub(crate) fn serve(config: &str, remove: Option<PathBuf>) -> Result<()> {
    let config = serde_json::from_str(config)?;
    daemon::detach().context("cannot detach")?;
    runlist_softgpu::serve(io::stdin(), config)?;
    Ok(remove.map_or(Ok(()), fs::remove_dir_all)?)
}

/// As the daemon would make it: root's tenants may change user.
fn folder_mode() -> u32 {
    if geteuid().is_root() { 0o755 } else { 0o700 }
}

fn private_folder() -> io::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("runlist-softgpu-").permissions(Permissions::from_mode(folder_mode()));
    path::absolute(builder.tempdir()?.keep())
}

/// The GPUs then last at least as long as this process.
fn join_or_start(folder: &Path, gpus: Gpus, private: bool) -> Result<(Link, Config)> {
    let unusable = || format!("cannot use the run-time folder {}", folder.display());
    let turn = DirBuilder::new().recursive(true).mode(folder_mode()).create(folder);
    let turn = turn.and_then(|()| File::open(folder));
    // Invocations that start together must not start two sets of GPUs.
    let _turn = turn.and_then(|turn| turn.lock().map(|()| turn)).with_context(unusable)?;
    if let Some(running) = Link::open(folder).ok().and_then(hold) {
        return Ok(running);
    }

    let listener = socket::listen(folder).with_context(unusable)?;
    let link = Link::open(folder).with_context(unusable)?;
    let config = gpus.applied_to(Config::of(gpus.model.unwrap_or_default()));
    let mut server = ourselves()?;
    server.args(["internal", "softgpu", &serde_json::to_string(&config)?]);
    server.args(private.then_some(folder)).current_dir("/");
    server.stdin(listener).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = server.spawn().context("cannot start the software GPU")?;
    // With our copy of the listener closed, a server that fails cannot leave us waiting.
    drop(server);
    // This fails if we inherited an ignored SIGCHLD, and then there is no zombie either.
    let _ = child.wait();
    hold(link).context("the software GPU did not start; it needs Linux 5.3 or later")
}

fn hold(link: Link) -> Option<(Link, Config)> {
    let config = link.ask(Request::Hold).and_then(|_| link.describe()).ok()?;
    Some((link, config))
}

impl Gpus {
    fn applied_to(self, config: Config) -> Config {
        Config {
            model: self.model.unwrap_or(config.model),
            count: self.count.unwrap_or(config.count),
            preemption: self.preemption.unwrap_or(config.preemption),
            watchdog: self.watchdog.map(|ms| u64::from(ms) * 1_000_000).or(config.watchdog),
            instant: self.instant || config.instant,
        }
    }
}
