//! What it takes to stand in for a vendor's library.
//!
//! A stand-in has the library's name and exports. Each export is one jump through a table, which
//! leads to a hook or straight to the vendor, so no signature is needed to forward a call. The
//! vendor's library is a dependency under an alias, which is how names that are newer than the
//! stand-in reach it too.
//!
//! A crate that uses these macros calls [`exports!`] in a module named `exports`.

#[cfg(feature = "build")]
pub mod build;
#[cfg(feature = "headers")]
pub mod headers;

use std::ffi::{CStr, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use runlist_nvidia::Library;

/// What both CUDA and NVML return for an internal fault.
const UNKNOWN_ERROR: c_int = 999;

/// A function of the vendor's, as we declare it.
#[derive(Debug)]
pub struct Signature {
    /// Its export.
    pub name: &'static str,
    /// The CUDA version that introduced it, or zero where there are no versions.
    pub since: c_int,
    /// Its parameters' types, as written.
    pub parameters: &'static [&'static str],
}

/// A function that takes the place of one of the vendor's.
#[derive(Debug)]
pub struct Hook {
    /// What it stands in for.
    pub signature: Signature,
    /// The export's place in the tables.
    pub index: usize,
    /// The hook itself.
    pub address: *mut c_void,
}

/// An address for each export. It is filled while the library loads, and never changes after.
#[derive(Debug)]
#[repr(transparent)]
pub struct Table<const N: usize>([AtomicPtr<c_void>; N]);

impl<const N: usize> Table<N> {
    /// A table that leads nowhere yet.
    pub const fn empty() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; N])
    }

    /// Where an export leads.
    #[inline]
    pub fn get(&self, index: usize) -> *mut c_void {
        self.0[index].load(Relaxed)
    }

    /// Leads each of `names`, which end in NUL, to the library, or to `missing` if it lacks that.
    pub fn lead_to(
        &self,
        library: Option<Library>,
        names: &[&str],
        missing: extern "C" fn() -> c_int,
    ) {
        for (entry, name) in self.0.iter().zip(names) {
            let name = CStr::from_bytes_until_nul(name.as_bytes()).ok();
            let address = library.zip(name).and_then(|(library, name)| library.symbol(name));
            entry.store(address.map_or(missing as *mut c_void, NonNull::as_ptr), Relaxed);
        }
    }

    /// Leads each export to its hook, or else to where `vendor` leads it.
    pub fn interpose<'a>(&self, vendor: &Self, hooks: impl Iterator<Item = &'a Hook>) {
        for (index, entry) in self.0.iter().enumerate() {
            entry.store(vendor.get(index), Relaxed);
        }
        for hook in hooks {
            self.0[hook.index].store(hook.address, Relaxed);
        }
    }
}

/// Keeps a panic from unwinding into the program.
#[inline]
pub fn contain(body: impl FnOnce() -> c_int) -> c_int {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(UNKNOWN_ERROR)
}

/// Whether an export takes the null stream to mean the calling thread's own.
pub const fn is_per_thread(export: &str) -> bool {
    matches!(
        export.as_bytes(),
        [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's']
    )
}

/// Defines the exports, `Export` to name them, the `VENDOR` table, and `connect` to fill the
/// tables.
#[macro_export]
macro_rules! exports {
    ($($name:ident)+) => {
        #[allow(non_camel_case_types, reason = "named after the exports")]
        pub(crate) enum Export { $($name),+ }

        pub(crate) const NAMES: &[&str] = &[$(concat!(stringify!($name), "\0")),+];
        pub(crate) static VENDOR: $crate::Table<{ NAMES.len() }> = $crate::Table::empty();
        static TARGETS: $crate::Table<{ NAMES.len() }> = $crate::Table::empty();

        pub(crate) fn connect<'a>(
            vendor: Option<runlist_nvidia::Library>,
            hooks: impl Iterator<Item = &'a $crate::Hook>,
            missing: extern "C" fn() -> std::ffi::c_int,
        ) {
            VENDOR.lead_to(vendor, NAMES, missing);
            TARGETS.interpose(&VENDOR, hooks);
        }

        $(
            // SAFETY: the jump leaves the arguments and the return address as they are, and its
            // target has the export's signature.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                $crate::jump!(TARGETS, Export::$name as usize * size_of::<usize>())
            }
        )+
    };
}

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! jump {
    ($table:ident, $offset:expr) => {
        std::arch::naked_asm!("jmp qword ptr [rip + {} + {}]", sym $table, const $offset)
    };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! jump {
    ($table:ident, $offset:expr) => {
        std::arch::naked_asm!(
            "adrp x16, {0} + {1}", "ldr x16, [x16, :lo12:{0} + {1}]", "br x16",
            sym $table, const $offset,
        )
    };
}

/// Defines `HOOKS`. Each entry names the exports that share a signature and a body, each with the
/// version that introduced it.
///
/// The body is unsafe, and cannot unwind into the program. It is given a closure that forwards the
/// call as it came. It can also use `vendor`, to call with other arguments, and `PER_THREAD`.
#[macro_export]
macro_rules! hooks {
    ($(
        fn $($name:ident $(@ $since:literal)?),+ ($($parameters:tt)*)
        |$forward:pat_param| $body:block
    )+) => {
        pub(crate) const HOOKS: &[&[$crate::Hook]] =
            &[$($crate::hooks!([$($name 0 $(+ $since)?),+] ($($parameters)*) $forward, $body)),+];
    };
    ([$($name:ident $since:expr),+] $parameters:tt $forward:pat_param, $body:block) => {
        &[$($crate::hook!($name, $since, $parameters, $forward, $body)),+]
    };
}

#[doc(hidden)]
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "the exports are the calling crate's")]
macro_rules! hook {
    (
        $name:ident, $since:expr, ($($argument:ident: $type:ty),* $(,)?),
        $forward:pat_param, $body:block
    ) => {{
        #[allow(dead_code, reason = "not every hook has a stream")]
        const PER_THREAD: bool = $crate::is_per_thread(stringify!($name));
        $crate::import!(vendor = $name($($argument: $type),*));

        unsafe extern "C" fn hook($($argument: $type),*) -> std::ffi::c_int {
            // SAFETY: the caller keeps the contract of the vendor's function.
            $crate::contain(|| unsafe {
                let $forward = move || vendor($($argument),*);
                $body
            })
        }

        $crate::Hook {
            signature: $crate::Signature {
                name: stringify!($name),
                since: $since,
                parameters: &[$(stringify!($type)),*],
            },
            index: crate::exports::Export::$name as usize,
            address: hook as *mut std::ffi::c_void,
        }
    }};
}

/// Defines functions that call the vendor's, past any hook.
#[macro_export]
macro_rules! imports {
    ($(fn $name:ident @ $since:literal ($($argument:ident: $type:ty),* $(,)?);)+) => {
        $($crate::import!($name = $name($($argument: $type),*));)+

        #[cfg(test)]
        pub(crate) const IMPORTS: &[$crate::Signature] = &[$($crate::Signature {
            name: stringify!($name),
            since: $since,
            parameters: &[$(stringify!($type)),*],
        }),+];
    };
}

#[doc(hidden)]
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "the exports are the calling crate's")]
macro_rules! import {
    ($function:ident = $name:ident($($argument:ident: $type:ty),*)) => {
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "the vendor's signature")]
        #[inline]
        pub(crate) unsafe fn $function($($argument: $type),*) -> std::ffi::c_int {
            type Function = unsafe extern "C" fn($($type),*) -> std::ffi::c_int;
            let address = crate::exports::VENDOR.get(crate::exports::Export::$name as usize);
            // SAFETY: the table leads to a function of this signature, or to one that ignores its
            // arguments. The caller keeps its contract.
            unsafe { std::mem::transmute::<*mut _, Function>(address)($($argument),*) }
        }
    };
}
