//! Finds an OpenCL loader that can load layers.
//!
//! Not all can. The one in the CUDA toolkit, which often comes first on the library path, ignores
//! them without a word, and every program would then run unscheduled.

use std::env::consts::ARCH;
use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::{Result, ensure};
use runlist_opencl::Api;

/// Lists the layers that a loader puts under a program.
pub const LAYERS_VARIABLE: &str = "OPENCL_LAYERS";

const SONAME: &str = "libOpenCL.so.1";

/// The loader that a program started from here would get.
#[derive(Debug, PartialEq, Eq)]
pub enum Loader {
    /// There is none.
    Absent,
    /// It loads layers.
    Usable,
    /// It does not, but this one does.
    Substitute(PathBuf),
    /// This one does not, and neither does any in the system's folders.
    Unusable(PathBuf),
}

impl Loader {
    /// Asks the dynamic linker. No driver is loaded.
    pub fn find() -> Self {
        let multiarch = format!("/usr/lib/{ARCH}-linux-gnu");
        let folders = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"];
        let others = folders.map(|folder| Path::new(folder).join(SONAME));
        default_path().map_or(Self::Absent, |default| Self::choose(default, others))
    }

    fn choose(default: PathBuf, others: impl IntoIterator<Item = PathBuf>) -> Self {
        if loads_layers(&default) {
            return Self::Usable;
        }
        others
            .into_iter()
            .find(|other| loads_layers(other))
            .map_or(Self::Unusable(default), Self::Substitute)
    }
}

/// No call reveals it, but a loader that reads the variable has to contain its name.
fn loads_layers(loader: &Path) -> bool {
    fs::read(loader)
        .is_ok_and(|bytes| memchr::memmem::find(&bytes, LAYERS_VARIABLE.as_bytes()).is_some())
}

fn open(path: &Path) -> Option<*mut c_void> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: the path is a string, and loading a loader runs nothing that could harm us.
    Some(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) })
        .filter(|library| !library.is_null())
}

fn default_path() -> Option<PathBuf> {
    let library = open(Path::new(SONAME))?;
    // SAFETY: all zeros is a valid `Dl_info`. The library stays open, and its name with it.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let found =
            libc::dladdr(libc::dlsym(library, c"clGetPlatformIDs".as_ptr()), &raw mut info) != 0;
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// Opens the loader that a tenant would use, with the functions that discovery and the demo call.
pub fn open_opencl() -> Result<Option<Api>> {
    let path = match Loader::find() {
        Loader::Substitute(path) => path,
        Loader::Absent | Loader::Usable | Loader::Unusable(_) => SONAME.into(),
    };
    let Some(library) = open(&path) else { return Ok(None) };
    let mut api = Api::empty();
    macro_rules! resolve {
        ($($function:ident),+) => {$(
            // SAFETY: the table's entry has the signature of the function that it is named after.
            unsafe {
                let address = libc::dlsym(library, concat!(stringify!($function), "\0").as_ptr().cast());
                ensure!(!address.is_null(), "{} lacks {}", path.display(), stringify!($function));
                (&raw mut api.0.$function).cast::<*mut c_void>().write(address);
            }
        )+};
    }
    resolve!(clGetPlatformIDs, clGetPlatformInfo, clGetDeviceIDs, clGetDeviceInfo);
    resolve!(clCreateContext, clCreateCommandQueue, clCreateBuffer);
    resolve!(clCreateProgramWithSource, clBuildProgram, clCreateKernel);
    resolve!(clSetKernelArg, clEnqueueNDRangeKernel, clFinish);
    Ok(Some(api))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loader_that_ignores_layers_is_replaced_or_reported() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new, missing] = ["old", "new", "missing"].map(|name| folder.path().join(name));
        fs::write(&old, b"\x7fELF\0OCL_ICD_VENDORS\0").unwrap();
        fs::write(&new, b"\x7fELF\0OPENCL_LAYERS\0").unwrap();
        assert_eq!(Loader::choose(new.clone(), []), Loader::Usable);
        assert_eq!(
            Loader::choose(old.clone(), [missing.clone(), new.clone()]),
            Loader::Substitute(new)
        );
        assert_eq!(Loader::choose(old.clone(), [missing, old.clone()]), Loader::Unusable(old));
    }
}
