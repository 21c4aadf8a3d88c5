//! OpenCL through a dispatch table, whether a loader gave it to a layer or it was built by `dlsym`.
//!
//! The shim and device discovery must agree on which device is which, so both ask here.

use std::ffi::c_void;
use std::{mem, ptr};

pub use opencl_sys as sys;
use sys::cl_icd::cl_icd_dispatch;
use sys::{CL_SUCCESS, cl_device_id, cl_device_type, cl_int, cl_platform_id, cl_uint};
use uuid::Uuid;

/// The namespace of the UUIDs that are made up for devices without one.
const UUID_NAMESPACE: Uuid = Uuid::from_u128(0x6f1c_2b0e_93a4_4d57_8e61_0c5d_7a39_f2b8);

/// What a call returns when the table lacks its function.
pub trait Unavailable {
    /// The failure value.
    const UNAVAILABLE: Self;
}

impl Unavailable for cl_int {
    const UNAVAILABLE: Self = sys::CL_INVALID_OPERATION;
}

impl Unavailable for *mut c_void {
    const UNAVAILABLE: Self = ptr::null_mut();
}

impl Unavailable for () {
    const UNAVAILABLE: Self = ();
}

/// Calls a function of an [`Api`]. The call itself is unsafe.
#[macro_export]
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $api.0.$function {
            Some(function) => function($($argument),*),
            None => $crate::Unavailable::UNAVAILABLE,
        }
    };
}

/// Reads a fixed-size property of an object through a `clGet*Info` function. This is unsafe.
#[macro_export]
macro_rules! info {
    ($api:expr, $function:ident($object:expr, $name:expr) as $type:ty) => {
        $crate::read_value::<$type>(|size, value| {
            $crate::call!($api, $function($object, $name, size, value, ::std::ptr::null_mut()))
        })
    };
}

/// Reads a property that is a list or a string through a `clGet*Info` function. This is unsafe.
#[macro_export]
macro_rules! info_list {
    ($api:expr, $function:ident($object:expr, $name:expr) as [$type:ty]) => {
        $crate::read_list::<$type>(|size, value, needed| {
            $crate::call!($api, $function($object, $name, size, value, needed))
        })
    };
}

/// The work of [`info!`].
///
/// # Safety
///
/// Any bits must be a valid `T`.
pub unsafe fn read_value<T>(get: impl FnOnce(usize, *mut c_void) -> cl_int) -> Option<T> {
    let mut value = mem::MaybeUninit::<T>::zeroed();
    let found = get(size_of::<T>(), value.as_mut_ptr().cast()) == CL_SUCCESS;
    // SAFETY: the caller's contract.
    found.then(|| unsafe { value.assume_init() })
}

/// The work of [`info_list!`]. A list that cannot be read is empty.
pub fn read_list<T: Clone + Default>(
    get: impl Fn(usize, *mut c_void, *mut usize) -> cl_int,
) -> Vec<T> {
    let mut bytes = 0;
    get(0, ptr::null_mut(), &raw mut bytes);
    let mut list = vec![T::default(); bytes / size_of::<T>()];
    if get(size_of_val(&*list), list.as_mut_ptr().cast(), ptr::null_mut()) != CL_SUCCESS {
        list.clear();
    }
    list
}

/// A table of OpenCL functions, any of which may be missing.
#[derive(Debug)]
pub struct Api(pub cl_icd_dispatch);

impl Api {
    /// A table with no functions.
    pub fn empty() -> Self {
        // SAFETY: the entries are optional function pointers and integers.
        Self(unsafe { mem::zeroed() })
    }

    /// Every device of every platform.
    pub fn all_devices(&self) -> Vec<cl_device_id> {
        // SAFETY: the buffer has room for `count` handles, and the platforms are the loader's own.
        unsafe {
            let platforms =
                handles(|count, list, found| call!(self, clGetPlatformIDs(count, list, found)));
            let devices =
                |platform| self.devices(platform, sys::CL_DEVICE_TYPE_ALL).unwrap_or_default();
            platforms.unwrap_or_default().into_iter().flat_map(devices).collect()
        }
    }

    /// A platform's devices of one kind.
    ///
    /// # Safety
    ///
    /// `platform` must be valid or null.
    pub unsafe fn devices(
        &self,
        platform: cl_platform_id,
        kind: cl_device_type,
    ) -> Result<Vec<cl_device_id>, cl_int> {
        // SAFETY: the caller's contract, and the buffer has room for `count` handles.
        handles(|count, list, found| unsafe {
            call!(self, clGetDeviceIDs(platform, kind, count, list, found))
        })
    }

    /// What the driver calls a device.
    ///
    /// # Safety
    ///
    /// `device` must be valid.
    pub unsafe fn device_name(&self, device: cl_device_id) -> String {
        // SAFETY: the caller's contract.
        text(&unsafe { info_list!(self, clGetDeviceInfo(device, sys::CL_DEVICE_NAME) as [u8]) })
    }

    /// A device's domain, bus, device and function numbers.
    ///
    /// # Safety
    ///
    /// `device` must be valid.
    pub unsafe fn pci_address(&self, device: cl_device_id) -> Option<[cl_uint; 4]> {
        // SAFETY: the caller's contract. The property is a structure of four such numbers.
        unsafe {
            info!(self, clGetDeviceInfo(device, sys::CL_DEVICE_PCI_BUS_INFO_KHR) as [cl_uint; 4])
        }
    }

    /// A UUID for a root device that every process on the machine arrives at: the driver's if it
    /// has one, and otherwise one made from what the device is and where it is.
    ///
    /// # Safety
    ///
    /// `device` must be valid.
    pub unsafe fn device_uuid(&self, device: cl_device_id) -> Uuid {
        // SAFETY: the caller's contract. The platform and its devices are the driver's own.
        unsafe {
            let own = info!(self, clGetDeviceInfo(device, sys::CL_DEVICE_UUID_KHR) as [u8; 16]);
            if let Some(uuid) = own.map(Uuid::from_bytes).filter(|uuid| !uuid.is_nil()) {
                return uuid;
            }
            let platform =
                info!(self, clGetDeviceInfo(device, sys::CL_DEVICE_PLATFORM) as cl_platform_id);
            let platform = platform.unwrap_or_default();
            let maker =
                text(&info_list!(self, clGetPlatformInfo(platform, sys::CL_PLATFORM_NAME) as [u8]));
            let name = self.device_name(device);
            // A position among namesakes shifts under a device mask, so it is the last resort.
            let place = if let Some([domain, bus, slot, function]) = self.pci_address(device) {
                format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}")
            } else {
                let all = self.devices(platform, sys::CL_DEVICE_TYPE_ALL).unwrap_or_default();
                let earlier = all.into_iter().take_while(|&other| other != device);
                earlier.filter(|&other| self.device_name(other) == name).count().to_string()
            };
            Uuid::new_v5(&UUID_NAMESPACE, format!("{maker}\n{name}\n{place}").as_bytes())
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').trim().into()
}

/// Asks for the number of handles, then for the handles.
fn handles(
    get: impl Fn(cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int,
) -> Result<Vec<*mut c_void>, cl_int> {
    let mut count = 0;
    check(get(0, ptr::null_mut(), &raw mut count))?;
    let mut list = vec![ptr::null_mut(); count as usize];
    check(get(count, list.as_mut_ptr(), ptr::null_mut()))?;
    Ok(list)
}

/// An OpenCL status as a `Result`.
pub fn check(status: cl_int) -> Result<(), cl_int> {
    if status == CL_SUCCESS { Ok(()) } else { Err(status) }
}
