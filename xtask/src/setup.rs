//! Installs what the tasks need: Debian or Ubuntu packages, and a Python environment.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub(crate) const OPENCL: &[&str] = &["ocl-icd-libopencl1", "pocl-opencl-icd"];
pub(crate) const OPENCL_HEADERS: &[&str] = &["gcc", "libc6-dev", "ocl-icd-opencl-dev", "python3"];
pub(crate) const TEST_TOOLS: &[&str] =
    &["clblast-tests", "clpeak", "python3-venv", "shellcheck", "valgrind"];

/// Says aloud that something is left out. In CI that is an error.
pub(crate) fn skip(what: &str) -> Result<()> {
    ensure!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI cannot skip {what}");
    eprintln!("SKIPPED {what}");
    Ok(())
}

/// Installs those of `packages` that are missing, through sudo unless we are root.
pub(crate) fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    let is_missing = |package: &&str| {
        let status = cmd!(sh, "dpkg-query --show --showformat").arg("${Status}").arg(package);
        !status.ignore_stderr().read().is_ok_and(|status| status.contains("ok installed"))
    };
    let missing = &packages.iter().copied().filter(is_missing).collect::<Vec<_>>();
    if missing.is_empty() {
        return Ok(());
    }
    let program = if cmd!(sh, "id -u").read()? == "0" { "env" } else { "sudo" };
    let apt = || cmd!(sh, "{program} DEBIAN_FRONTEND=noninteractive apt-get --yes -qq");
    // One unreachable source fails the update, and may have nothing that we need.
    let _ = apt().arg("update").run();
    apt()
        .args(["install", "--no-install-recommends"])
        .args(missing)
        .run()
        .or_else(|error| skip(&format!("installing {} ({error})", missing.join(", "))))
}

/// A Python that has everything in `xtask/requirements`, unless one cannot be made.
pub(crate) fn python_environment(sh: &Shell) -> Result<Option<PathBuf>> {
    let folder = sh.current_dir().join("target/python");
    let (python, stamp) = (folder.join("bin/python"), folder.join("requirements.txt"));
    let lists = sh.read_dir("xtask/requirements")?.into_iter().map(|list| sh.read_file(list));
    let wanted = lists.collect::<Result<Vec<_>, _>>()?.join("\n");
    if sh.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(Some(python));
    }
    let made = cmd!(sh, "python3 -m venv {folder}").run().and_then(|()| {
        cmd!(sh, "{python} -m pip install --quiet --requirement /dev/stdin")
            .stdin(&wanted)
            .run()?;
        sh.write_file(&stamp, &wanted)
    });
    match made {
        Ok(()) => Ok(Some(python)),
        Err(error) => skip(&format!("everything that needs Python ({error})")).map(|()| None),
    }
}
