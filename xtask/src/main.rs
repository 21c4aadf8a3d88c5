//! The project's own commands. Each installs what it needs.

#![forbid(unsafe_code)]

mod setup;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

use crate::setup::{OPENCL, OPENCL_HEADERS, TEST_TOOLS, install, python_environment, skip};

/// The project's own commands. Each installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build runlist and show it at work
    Demo,
    /// Run every check that needs no GPU
    Test,
    /// Run the formatters and linters alone
    Lint,
    /// Run the colocation benchmark; see `cargo xtask bench --help`
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check and measure runlist on this machine's GPU
    Hardware {
        /// Only build target/hardware, to copy to a machine that has the GPU
        #[arg(long)]
        bundle_only: bool,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = &Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match task {
        Task::Demo => demo(sh),
        Task::Test => lint(sh).and_then(|()| test(sh)),
        Task::Lint => lint(sh),
        Task::Bench { arguments } => bench(sh, &arguments),
        Task::Hardware { bundle_only } => hardware(sh, bundle_only),
    }
}

fn demo(sh: &Shell) -> Result<()> {
    if !sh.read_dir("/etc/OpenCL/vendors").is_ok_and(|drivers| !drivers.is_empty()) {
        install(sh, OPENCL)?;
    }
    Ok(cmd!(sh, "cargo run --release -- demo").run()?)
}

fn lint(sh: &Shell) -> Result<()> {
    install(sh, TEST_TOOLS)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    cmd!(sh, "cargo clippy --package runlist-jobqueue --no-default-features -- -D warnings")
        .run()?;
    cmd!(sh, "cargo doc --package runlist-jobqueue --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    if cmd!(sh, "shellcheck --version").read().is_ok() {
        cmd!(sh, "shellcheck .ci/run").run()?;
    } else {
        skip("shellcheck, which is not installed")?;
    }
    if let Some(python) = python_environment(sh)? {
        cmd!(sh, "{python} -m ruff format --check").run()?;
        cmd!(sh, "{python} -m ruff check").run()?;
        cmd!(sh, "{python} -m mypy").run()?;
    }
    Ok(())
}

fn test(sh: &Shell) -> Result<()> {
    install(sh, &[OPENCL, OPENCL_HEADERS].concat())?;
    let python = python_environment(sh)?.unwrap_or_default();
    cmd!(sh, "cargo test --workspace --no-fail-fast").env("RUNLIST_TEST_PYTHON", python).run()?;
    // Other flags would rebuild everything in the usual target folder.
    cmd!(sh, "cargo test --package runlist-jobqueue --test loom --target-dir target/loom")
        .env("RUSTFLAGS", "--cfg loom")
        .run()?;
    Ok(cmd!(sh, "cargo package --package runlist-jobqueue --allow-dirty").run()?)
}

fn bench(sh: &Shell, arguments: &[String]) -> Result<()> {
    install(sh, &[OPENCL, OPENCL_HEADERS].concat())?;
    cmd!(sh, "cargo build --release --target-dir target").run()?;
    Ok(cmd!(sh, "python3 bench/colocate.py --runlist target/release/runlist {arguments...}")
        .run()?)
}

fn hardware(sh: &Shell, bundle_only: bool) -> Result<()> {
    install(sh, OPENCL_HEADERS)?;
    cmd!(sh, "cargo build --release --target-dir target").run()?;
    let bundle = sh.create_dir("target/hardware")?;
    for file in
        ["target/release/runlist", "bench/colocate.py", "bench/hardware.py", "bench/harness.py"]
    {
        sh.copy_file(file, &bundle)?;
    }
    let programs = "crates/runlist/tests/programs";
    for (folder, name) in [("bench", "clmix"), (programs, "puppet"), (programs, "scenarios")] {
        cmd!(sh, "cc -O2 -pthread {folder}/{name}.c -o {bundle}/{name} -lOpenCL").run()?;
    }
    if !bundle_only {
        cmd!(sh, "python3 {bundle}/hardware.py").run()?;
    }
    Ok(())
}
