//! Builds the libraries that the binary carries inside itself.
//!
//! Cargo has no stable way to depend on a `cdylib`, so this runs a second Cargo, in a target folder
//! of its own because the first one holds the lock on the usual one.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

/// A package, the name of its `cdylib`, its path once unpacked, and the links to make beside it.
type Library = (&'static str, &'static str, &'static str, &'static [&'static str]);

#[rustfmt::skip]
const LIBRARIES: &[Library] = &[
    ("runlist-shim-opencl", "runlist_opencl_layer", "librunlist_opencl_layer.so", &[]),
    ("runlist-shim-cuda", "runlist_cuda", "stand-ins/libcuda.so.1", &[]),
    ("runlist-shim-nvml", "runlist_nvml", "stand-ins/libnvidia-ml.so.1", &[]),
    ("runlist-softgpu-cuda", "runlist_softgpu_cuda", "softgpu/libcuda.so.1", &["libcuda.so"]),
    ("runlist-softgpu-nvml", "runlist_softgpu_nvml", "softgpu/libnvidia-ml.so.1", &["libnvidia-ml.so"]),
];

fn main() -> Result<()> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let built = build(&workspace, &out.join("shims"))?;
    for manifest in ["Cargo.lock", "Cargo.toml"] {
        watch(&workspace.join(manifest));
    }

    let mut hash = Uuid::nil();
    let mut table = String::new();
    for (_, name, path, links) in LIBRARIES {
        let file = built.join(format!("lib{name}.so"));
        watch_sources(&file)?;
        hash = Uuid::new_v5(&hash, &fs::read(&file)?);
        let file = file.to_str().context("the target folder's name is not UTF-8")?;
        writeln!(
            table,
            "Library {{ path: {path:?}, links: &{links:?}, contents: include_bytes!({file:?}) }},"
        )?;
    }
    fs::write(out.join("libraries.rs"), format!("&[{table}]"))?;
    println!("cargo::rustc-env=RUNLIST_SHIMS_HASH={}", hash.simple());
    Ok(())
}

/// Returns the folder that the libraries are in.
fn build(workspace: &Path, target_folder: &Path) -> Result<PathBuf> {
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--profile", "shim", "--target", &target])
        .args(LIBRARIES.iter().flat_map(|(package, ..)| ["--package", package]))
        .arg("--target-dir")
        .arg(target_folder)
        .env("CARGO_BUILD_BUILD_DIR", target_folder)
        // Under clippy this names its driver.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .current_dir(workspace)
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "cannot build the shims");
    Ok(target_folder.join(target).join("shim"))
}

/// Beside a library, Cargo lists what it was built from, as a rule for `make`.
fn watch_sources(library: &Path) -> Result<()> {
    let rule = fs::read_to_string(library.with_extension("d"))?;
    let (_, sources) = rule.split_once(": ").context("cannot read Cargo's list of sources")?;
    for source in sources.replace("\\ ", "\0").split_whitespace() {
        let source = PathBuf::from(source.replace('\0', " "));
        // Generated files are newer than this script's start, and change only with their generator.
        if source.starts_with(env::var("OUT_DIR")?) {
            continue;
        }
        watch(&source);
        if source.ends_with("src/lib.rs") {
            watch(&source.with_file_name("../Cargo.toml"));
        }
    }
    Ok(())
}

fn watch(file: &Path) {
    println!("cargo::rerun-if-changed={}", file.display());
}
