//! The types that cross the C boundary.
//!
//! A Rust enum cannot hold whatever a caller passes, so enums arrive as integers, and structures
//! that contain them are declared again here with their layouts checked.

use std::ffi::CStr;
pub(crate) use std::ffi::{c_char, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::slice;

pub(crate) use cudarc::driver::sys::{self, CUresult as Error};

pub(crate) const INVALID_VALUE: Error = Error::CUDA_ERROR_INVALID_VALUE;
pub(crate) const INVALID_HANDLE: Error = Error::CUDA_ERROR_INVALID_HANDLE;
pub(crate) const OUT_OF_MEMORY: Error = Error::CUDA_ERROR_OUT_OF_MEMORY;
pub(crate) const UNSUPPORTED: Error = Error::CUDA_ERROR_NOT_SUPPORTED;

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;
/// Any opaque object. A handle is never used twice, so a stale one is always refused.
pub(crate) type Handle = u64;
pub(crate) type Address = u64;
pub(crate) type HostFunction = Option<unsafe extern "C" fn(*mut c_void)>;
pub(crate) type StreamCallback = Option<unsafe extern "C" fn(Handle, u32, *mut c_void)>;

pub(crate) fn status(result: Result) -> u32 {
    result.err().unwrap_or(Error::CUDA_SUCCESS) as u32
}

/// Refuses a bad argument.
pub(crate) fn require(valid: bool) -> Result {
    if valid { Ok(()) } else { Err(INVALID_VALUE) }
}

/// A `match` of an integer against the variants of one of CUDA's enums.
macro_rules! select {
    ($number:expr, $enum:ident { $($($variant:ident)|+ => $value:expr,)* _ => $other:expr $(,)? }) => {
        match $number {
            $(n if $(n == $crate::abi::sys::$enum::$variant as u32)||+ => $value,)*
            _ => $other,
        }
    };
}
pub(crate) use select;

/// One row of the table behind `cuGetProcAddress`.
pub(crate) struct Lookup {
    pub(crate) name: &'static str,
    pub(crate) version: i32,
    pub(crate) per_thread: bool,
    pub(crate) function: *const c_void,
}

/// A pointer to where a result goes.
#[repr(transparent)]
pub(crate) struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    pub(crate) fn set(self, value: T) -> Result {
        self.set_with(|| Ok(value))
    }

    /// Makes nothing if there is nowhere to put it.
    pub(crate) fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result {
        self.0.ok_or(INVALID_VALUE)?.write(make()?);
        Ok(())
    }

    pub(crate) fn set_if_wanted(self, value: T) {
        self.0.map(|place| place.write(value));
    }
}

/// A pointer to the caller's data. Only C can make one, and vouches for what it points to.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Pointer<T>(*mut T);

impl<T: Copy> Pointer<T> {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// `count` must be the one that the caller gave with it.
    pub(crate) fn items(&self, count: usize) -> Result<&[T]> {
        require(count == 0 || !self.is_null())?;
        // SAFETY: the caller has given that many items.
        Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(self.0, count) } })
    }

    /// There must be no more items than the caller said it has room for.
    pub(crate) fn write(self, items: &[T]) -> Result {
        require(!self.is_null())?;
        // SAFETY: the caller has given room for them, and bytes need no alignment.
        unsafe { self.0.cast::<u8>().copy_from(items.as_ptr().cast(), size_of_val(items)) };
        Ok(())
    }
}

impl Pointer<u8> {
    pub(crate) fn text(&self) -> Result<&CStr> {
        require(!self.is_null())?;
        // SAFETY: the caller has given a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) })
    }

    /// Cuts `text` short if need be.
    pub(crate) fn write_text(self, room: i32, text: &str) -> Result {
        let room = usize::try_from(room.saturating_sub(1)).map_err(|_| INVALID_VALUE)?;
        self.write(&[&text.as_bytes()[..text.len().min(room)], &[0]].concat())
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Location {
    pub(crate) kind: u32,
    pub(crate) id: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Access {
    pub(crate) location: Location,
    pub(crate) flags: u32,
}

/// A `CUmemAllocationProp`, which is also how a `CUmemPoolProps` begins.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Properties {
    pub(crate) kind: u32,
    pub(crate) handle_types: u32,
    pub(crate) location: Location,
    pub(crate) windows_only: usize,
    /// Flags for an allocation, and the largest size for a pool.
    pub(crate) detail: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct AllocationNode {
    pub(crate) properties: Properties,
    pub(crate) reserved: [u8; 56],
    pub(crate) access: [usize; 2],
    pub(crate) bytes: u64,
    pub(crate) address: Address,
}

/// What one end of a copy is in.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Storage {
    pub(crate) memory_type: u32,
    pub(crate) host: Address,
    pub(crate) device: Address,
    pub(crate) array: Handle,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct End2D {
    pub(crate) origin: [u64; 2],
    pub(crate) storage: Storage,
    pub(crate) pitch: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct End3D {
    pub(crate) origin: [u64; 3],
    pub(crate) level: u64,
    pub(crate) storage: Storage,
    pub(crate) reserved: usize,
    pub(crate) pitch: u64,
    pub(crate) height: u64,
}

#[repr(C)]
pub(crate) struct CopyShape<End, const DIMENSIONS: usize> {
    pub(crate) from: End,
    pub(crate) to: End,
    pub(crate) extent: [u64; DIMENSIONS],
}

pub(crate) type Copy2D = CopyShape<End2D, 2>;
pub(crate) type Copy3D = CopyShape<End3D, 3>;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Array2D {
    pub(crate) extent: [u64; 2],
    pub(crate) format: u32,
    pub(crate) channels: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Array3D {
    pub(crate) extent: [u64; 3],
    pub(crate) format: u32,
    pub(crate) channels: u32,
    pub(crate) flags: u32,
}

#[repr(C)]
pub(crate) struct InstantiateParams {
    pub(crate) flags: u64,
    pub(crate) upload_stream: Handle,
    pub(crate) failed_node: Handle,
    pub(crate) result: u32,
}

/// What a `CUipcMemHandle` holds here.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct IpcHandle {
    pub(crate) process: u64,
    pub(crate) block: u64,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
    pub(crate) unused: [u64; 4],
}

macro_rules! same_layout {
    ($($ours:ty = $theirs:ident { $($our:ident = $their:ident),* })*) => {$(
        const _: () = {
            assert!(size_of::<$ours>() == size_of::<sys::$theirs>());
            $(assert!(offset_of!($ours, $our) == offset_of!(sys::$theirs, $their));)*
        };
    )*};
}

same_layout! {
    Access = CUmemAccessDesc { flags = flags }
    Properties = CUmemAllocationProp { handle_types = requestedHandleTypes, location = location }
    AllocationNode = CUDA_MEM_ALLOC_NODE_PARAMS { bytes = bytesize, address = dptr }
    Copy2D = CUDA_MEMCPY2D { to = dstXInBytes, extent = WidthInBytes }
    Copy3D = CUDA_MEMCPY3D { to = dstXInBytes, extent = WidthInBytes }
    Array2D = CUDA_ARRAY_DESCRIPTOR { format = Format, channels = NumChannels }
    Array3D = CUDA_ARRAY3D_DESCRIPTOR { format = Format, flags = Flags }
    InstantiateParams = CUDA_GRAPH_INSTANTIATE_PARAMS { result = result_out }
    IpcHandle = CUipcMemHandle {}
}
const _: () = assert!(offset_of!(Properties, detail) == offset_of!(sys::CUmemPoolProps, maxSize));
