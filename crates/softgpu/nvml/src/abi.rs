//! The types that cross the C boundary.

pub(crate) use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr;

pub(crate) use nvml_wrapper_sys::bindings as sys;
pub(crate) use sys::{
    nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST as GPU_IS_LOST,
    nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE as INSUFFICIENT_SIZE,
    nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_ERROR_NOT_FOUND as NOT_FOUND,
    nvmlReturn_enum_NVML_ERROR_UNINITIALIZED as UNINITIALIZED,
};

pub(crate) type Result<T = ()> = std::result::Result<T, sys::nvmlReturn_t>;

/// An `nvmlDevice_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Device(pub(crate) usize);

impl Device {
    const FIRST: usize = 0x1000;

    pub(crate) fn at(index: u8) -> Self {
        Self(Self::FIRST + usize::from(index))
    }

    pub(crate) fn index(self) -> Option<u8> {
        self.0.checked_sub(Self::FIRST)?.try_into().ok()
    }
}

/// A pointer to where a result goes.
#[repr(transparent)]
pub(crate) struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    pub(crate) fn set(self, value: T) -> Result {
        self.0.ok_or(INVALID_ARGUMENT)?.write(value);
        Ok(())
    }
}

/// A pointer to the caller's array. Only C can make one, and vouches for the room that it states.
#[repr(transparent)]
pub(crate) struct Buffer<T>(*mut T);

impl<T: Copy> Buffer<T> {
    /// `count` brings the room in, and takes the number of items out.
    pub(crate) fn set_counted(self, count: Option<&mut u32>, items: &[T]) -> Result {
        let needed = u32::try_from(items.len()).unwrap_or(u32::MAX);
        self.set(std::mem::replace(count.ok_or(INVALID_ARGUMENT)?, needed), items)
    }

    fn set(self, room: u32, items: &[T]) -> Result {
        if items.len() > room as usize {
            return Err(INSUFFICIENT_SIZE);
        }
        if !items.is_empty() {
            let array = ptr::NonNull::new(self.0).ok_or(INVALID_ARGUMENT)?;
            // SAFETY: the caller has given an array of `room` items.
            unsafe { array.as_ptr().copy_from(items.as_ptr(), items.len()) };
        }
        Ok(())
    }
}

impl Buffer<u8> {
    pub(crate) fn set_text(self, room: u32, text: &str) -> Result {
        self.set(room, &[text.as_bytes(), &[0]].concat())
    }
}

/// A pointer to the caller's string.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    pub(crate) fn get(&self) -> Result<&str> {
        // SAFETY: only C can make one, and passes null or a terminated string.
        let text = (!self.0.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(self.0) });
        text.and_then(|text| text.to_str().ok()).ok_or(INVALID_ARGUMENT)
    }
}
