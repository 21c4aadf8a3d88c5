//! A shim prints nothing unless it is asked to.

use std::fmt::Arguments;
use std::io::Write;
use std::{env, io, panic};

/// A shim has its own copy of the standard library, so this leaves a Rust program's hook alone.
pub fn silence_panics() {
    panic::set_hook(Box::new(|panic| explain(format_args!("{panic}"))));
}

/// Says why something was refused, if the user asked to know.
pub fn explain(reason: Arguments<'_>) {
    if env::var_os("RUNLIST_LOG").is_some_and(|level| !level.is_empty()) {
        let _ = writeln!(io::stderr(), "runlist: {reason}");
    }
}
