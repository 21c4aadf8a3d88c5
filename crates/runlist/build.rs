//! Builds the shims, which the binary carries inside itself.
//!
//! Cargo has no stable way to depend on a `cdylib`, so this runs a second Cargo, in a target folder
//! of its own because the first one holds the lock on the usual one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

/// What the shims are built from, relative to the workspace.
const SOURCES: [&str; 7] = [
    "Cargo.lock",
    "Cargo.toml",
    "crates/gate",
    "crates/jobqueue/src",
    "crates/opencl",
    "crates/pages",
    "crates/shims",
];

fn main() -> Result<()> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    let target = env::var("TARGET")?;
    let target_folder = PathBuf::from(env::var("OUT_DIR")?).join("shims");
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--package",
            "runlist-shim-opencl",
            "--profile",
            "shim",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&target_folder)
        .env("CARGO_BUILD_BUILD_DIR", &target_folder)
        // Under clippy this names its driver.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .current_dir(&workspace)
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "cannot build the shims");

    let layer = target_folder.join(target).join("shim/librunlist_opencl_layer.so");
    let hash = Uuid::new_v5(&Uuid::nil(), &fs::read(&layer)?);
    println!("cargo::rustc-env=RUNLIST_OPENCL_LAYER={}", layer.display());
    println!("cargo::rustc-env=RUNLIST_SHIMS_HASH={}", hash.simple());
    Ok(())
}
