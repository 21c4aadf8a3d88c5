//! Link options for a stand-in.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use runlist_nvidia::{Names, VENDOR_FOLDER};

/// Gives the library the vendor's name, and makes it depend on the vendor's library by its alias.
pub fn link_as(names: &Names) -> io::Result<()> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    let alias = names.alias.to_string_lossy();
    // The linker records a dependency only on a library that it has seen, so it is shown an empty
    // one.
    let out = PathBuf::from(variable("OUT_DIR")?);
    let (source, empty) = (out.join("empty.rs"), out.join(&*alias));
    fs::write(&source, "")?;
    let status = Command::new(variable("RUSTC")?)
        .args(["--crate-type=cdylib", "-Cstrip=symbols", "--target", &variable("TARGET")?])
        .arg(format!("-Clink-arg=-Wl,-soname,{alias}"))
        .args(variable("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args([&source, &"-o".into(), &empty])
        .status()?;
    if !status.success() {
        return Err(io::Error::other(format!("cannot build {}", empty.display())));
    }
    let options = [
        format!("-Wl,-soname,{}", names.soname.to_string_lossy()),
        format!("-Wl,-rpath,$ORIGIN/{VENDOR_FOLDER}"),
        // Our threads, and the addresses that we have given out, outlive a `dlclose`.
        "-Wl,-z,nodelete".into(),
        "-Wl,--no-as-needed".into(),
        empty.display().to_string(),
    ];
    for option in options {
        println!("cargo::rustc-link-arg-cdylib={option}");
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
