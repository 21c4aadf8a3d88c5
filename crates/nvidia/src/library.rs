//! Finding the driver's libraries, with or without a stand-in in front of them.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::{fs, mem};

/// The folder beside a stand-in in which it finds the vendor's library. It is not on the library
/// path, and `ldconfig` does not look in it.
pub const VENDOR_FOLDER: &str = "runlist-vendor";

/// What one of the driver's libraries is called.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    /// What programs ask for.
    pub soname: &'static CStr,
    /// What some ask for instead.
    pub unversioned: &'static str,
    /// What a stand-in asks for, since it has taken the other two.
    pub alias: &'static CStr,
    /// A function that every version has.
    landmark: &'static CStr,
}

/// The CUDA driver.
pub const CUDA: Names = Names {
    soname: c"libcuda.so.1",
    unversioned: "libcuda.so",
    alias: c"librunlist-vendor-cuda.so",
    landmark: c"cuInit",
};

/// The management library.
pub const NVML: Names = Names {
    soname: c"libnvidia-ml.so.1",
    unversioned: "libnvidia-ml.so",
    alias: c"librunlist-vendor-nvml.so",
    landmark: c"nvmlInit_v2",
};

impl Names {
    /// The vendor's file that a program started from here would end up with.
    pub fn locate(&self) -> Option<PathBuf> {
        let first = Library::open(self.soname)?;
        // Inside a tenant that was a stand-in, which has brought the vendor's library with it.
        match Library::already_open(self.alias) {
            Some(vendor) => fs::read_link(vendor.file_of(self.landmark)?).ok(),
            None => std::path::absolute(first.file_of(self.landmark)?).ok(),
        }
    }
}

/// A library that stays open for as long as the process lives.
#[derive(Clone, Copy, Debug)]
pub struct Library(NonNull<c_void>);

// SAFETY: the dynamic linker's handles belong to the whole process.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// Loads a library of the driver's.
    pub fn open(name: &CStr) -> Option<Self> {
        Self::open_with(name, libc::RTLD_LAZY)
    }

    /// Finds a library that has been loaded under this name.
    pub fn already_open(name: &CStr) -> Option<Self> {
        Self::open_with(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
    }

    fn open_with(name: &CStr, flags: libc::c_int) -> Option<Self> {
        // SAFETY: the name is a string, and loading a driver runs nothing that could harm us.
        unless_failed(unsafe { libc::dlopen(name.as_ptr(), flags) }).map(Self)
    }

    /// The address of one of its exports.
    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the library is open, and the name is a string.
        unless_failed(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    fn file_of(self, name: &CStr) -> Option<PathBuf> {
        // SAFETY: all zeros is a valid `Dl_info`. The library stays open, and its name with it.
        unsafe {
            let mut info: libc::Dl_info = mem::zeroed();
            let found = libc::dladdr(self.symbol(name)?.as_ptr(), &raw mut info) != 0;
            found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
        }
    }
}

/// Clears the error of a failed call, which the program would otherwise take for its own.
fn unless_failed(result: *mut c_void) -> Option<NonNull<c_void>> {
    if result.is_null() {
        // SAFETY: this touches only the calling thread's state.
        unsafe { libc::dlerror() };
    }
    NonNull::new(result)
}
