//! Generates the C exports of the software GPU's libraries, from their build scripts.
//!
//! A library lists every name of the real one in `exports.txt`. It implements a name with an
//! ordinary function of that name in a file of `src/api/`, whose first parameter is the library's
//! state and whose others are the C ones. The export runs that through `crate::enter`. A name with
//! no such function answers `crate::NOT_SUPPORTED`, as one does on a GPU that lacks the feature.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use quote::ToTokens;
use syn::{FnArg, Item, Signature};

/// An export with one of these is the plain one, except that stream 0 is the thread's own.
const PER_THREAD_SUFFIXES: [&str; 2] = ["_ptsz", "_ptds"];

/// Writes `exports.rs` in `OUT_DIR`, and sets the link options for a library called `soname`.
/// Names that `exports.txt` gives a version also go in `LOOKUPS`, for `cuGetProcAddress`.
pub fn generate(soname: &str, prefix: &str) -> Result<()> {
    println!("cargo::rerun-if-changed=exports.txt");
    println!("cargo::rerun-if-changed=src/api");
    // A stand-in with the same exports must not capture our calls and pointers to ourselves.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{soname},-Bsymbolic,-z,nodelete");

    let functions = implementations(prefix)?;
    let mut unlisted: Vec<_> = functions.keys().collect();
    let (mut code, mut lookups) = (String::new(), String::new());
    for line in fs::read_to_string("exports.txt")?.lines().filter(|line| !line.starts_with('#')) {
        let (export, version) = line.split_once(' ').unzip();
        let export = export.unwrap_or(line);
        let plain = PER_THREAD_SUFFIXES.iter().find_map(|suffix| export.strip_suffix(suffix));
        let (name, per_thread) = (plain.unwrap_or(export), plain.is_some());
        unlisted.retain(|function| *function != name);
        let definition = match functions.get(name) {
            Some((_, signature)) if signature.abi.is_some() => continue,
            Some((module, signature)) => wrapper(export, module, signature, per_thread),
            None => format!(
                "#[unsafe(no_mangle)] extern \"C\" fn {export}() -> u32 {{ crate::NOT_SUPPORTED }}\n"
            ),
        };
        code += &definition;
        if let Some(version) = version {
            let revised = name.rsplit_once("_v").filter(|(_, number)| number.parse::<u8>().is_ok());
            let name = revised.map_or(name, |(name, _)| name);
            writeln!(
                lookups,
                "Lookup {{ name: {name:?}, version: {version}, per_thread: {per_thread}, function: {export} as _ }},"
            )?;
        }
    }
    if let Some(name) = unlisted.first() {
        bail!("{name} is not in exports.txt");
    }
    if !lookups.is_empty() {
        writeln!(code, "pub(crate) const LOOKUPS: &[Lookup] = &[{lookups}];")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("exports.rs"), code)?)
}

/// Each function whose name starts with `prefix` and a capital, with its module.
fn implementations(prefix: &str) -> Result<BTreeMap<String, (String, Signature)>> {
    let mut functions = BTreeMap::new();
    for entry in fs::read_dir("src/api")? {
        let path = entry?.path();
        let module = path.file_stem().unwrap_or_default().to_string_lossy();
        let file = syn::parse_file(&fs::read_to_string(&path)?)
            .with_context(|| format!("cannot parse {}", path.display()))?;
        for item in file.items {
            let Item::Fn(function) = item else { continue };
            let name = function.sig.ident.to_string();
            if name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase)) {
                functions.insert(name, (module.to_string(), function.sig));
            }
        }
    }
    Ok(functions)
}

fn wrapper(export: &str, module: &str, signature: &Signature, per_thread: bool) -> String {
    let types = signature.inputs.iter().skip(1).filter_map(|input| match input {
        FnArg::Typed(parameter) => Some(parameter.ty.to_token_stream()),
        FnArg::Receiver(_) => None,
    });
    let (parameters, arguments): (String, String) =
        types.enumerate().map(|(n, ty)| (format!("a{n}: {ty},"), format!("a{n},"))).unzip();
    let (name, safety) = (&signature.ident, signature.unsafety.to_token_stream());
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {export}({parameters}) -> u32 {{
            crate::enter({per_thread}, |state| {safety} {{ crate::api::{module}::{name}(state, {arguments}) }})
        }}\n",
    )
}
