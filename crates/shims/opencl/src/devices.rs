//! Which devices the program sees, how big they look, and binding to them.

use std::ffi::{c_char, c_void};
use std::ptr;

use runlist_gate::{Gate, Slot, Tenant};
use runlist_opencl::sys::{
    CL_CONTEXT_DEVICES, CL_CONTEXT_PLATFORM, CL_DEVICE_GLOBAL_MEM_SIZE,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE, CL_DEVICE_NOT_AVAILABLE, CL_DEVICE_NOT_FOUND,
    CL_DEVICE_PARENT_DEVICE, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_DEFAULT, CL_DEVICE_VENDOR_ID,
    CL_SUCCESS, cl_context, cl_context_properties, cl_device_id, cl_device_info, cl_device_type,
    cl_int, cl_platform_id, cl_uint, cl_ulong,
};
use runlist_opencl::{call, info, info_list};

use crate::boundary::{explain, hooks, put, refuse};
use crate::process::{Handle, next, process};

type Notify = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void)>;

hooks! {
    fn clGetDeviceIDs(
        platform: cl_platform_id, kind: cl_device_type,
        room: cl_uint, devices_out: *mut cl_device_id, count_out: *mut cl_uint,
    ) -> cl_int {
        // The driver judges the arguments.
        let status = call!(next(), clGetDeviceIDs(platform, kind, room, devices_out, count_out));
        if status != CL_SUCCESS {
            return status;
        }
        let Some(visible) = narrowed(platform, kind) else { return CL_SUCCESS };
        if !devices_out.is_null() {
            ptr::copy_nonoverlapping(visible.as_ptr(), devices_out, visible.len().min(room as usize));
        }
        put(count_out, count(&visible));
        if visible.is_empty() { CL_DEVICE_NOT_FOUND } else { CL_SUCCESS }
    }

    fn clGetDeviceInfo(
        device: cl_device_id, name: cl_device_info, size: usize, value: *mut c_void, size_out: *mut usize,
    ) -> cl_int {
        let status = call!(next(), clGetDeviceInfo(device, name, size, value, size_out));
        if status == CL_SUCCESS
            && matches!(name, CL_DEVICE_GLOBAL_MEM_SIZE | CL_DEVICE_MAX_MEM_ALLOC_SIZE)
            && !value.is_null()
            && let Some(quota) = quota(device)
        {
            let bytes = value.cast::<cl_ulong>();
            put(bytes, bytes.read_unaligned().min(quota));
        }
        status
    }

    fn clCreateContext(
        properties: *const cl_context_properties, device_count: cl_uint, devices: *const cl_device_id,
        notify: Notify, user_data: *mut c_void, error_out: *mut cl_int,
    ) -> cl_context {
        let context =
            call!(next(), clCreateContext(properties, device_count, devices, notify, user_data, error_out));
        bind(context, error_out)
    }

    fn clCreateContextFromType(
        properties: *const cl_context_properties, kind: cl_device_type,
        notify: Notify, user_data: *mut c_void, error_out: *mut cl_int,
    ) -> cl_context {
        match narrowed(platform_in(properties), kind) {
            None => {
                let context =
                    call!(next(), clCreateContextFromType(properties, kind, notify, user_data, error_out));
                bind(context, error_out)
            }
            Some(visible) if visible.is_empty() => refuse(error_out, CL_DEVICE_NOT_FOUND),
            Some(visible) => {
                clCreateContext(properties, count(&visible), visible.as_ptr(), notify, user_data, error_out)
            }
        }
    }
}

/// The gate of a valid device or sub-device.
pub(crate) unsafe fn gate(device: cl_device_id) -> Option<&'static Gate> {
    // SAFETY: the caller's contract.
    let (tenant, slot) = unsafe { locate(device) }?;
    let gate = process().watcher.start().and_then(|()| tenant.gate(slot));
    gate.inspect_err(|error| explain(format_args!("refusing a device: {error}"))).ok()
}

/// The gates of a context's devices, each once, unless one of them cannot be had.
pub(crate) unsafe fn gates(context: cl_context) -> Option<Vec<&'static Gate>> {
    // SAFETY: the caller's contract, and the devices are the driver's own.
    let mut gates: Vec<_> = unsafe {
        of_context(context).into_iter().map(|device| gate(device)).collect::<Option<_>>()
    }?;
    gates.sort_by_key(|gate| gate.slot().index());
    gates.dedup_by_key(|gate| gate.slot());
    Some(gates)
}

/// A context's devices. An invalid context has none.
pub(crate) unsafe fn of_context(context: cl_context) -> Vec<cl_device_id> {
    // SAFETY: the caller's contract.
    unsafe { info_list!(next(), clGetContextInfo(context, CL_CONTEXT_DEVICES) as [cl_device_id]) }
}

/// Whether a valid device has NVIDIA's driver, which needs several things done differently.
pub(crate) unsafe fn is_nvidia(device: cl_device_id) -> bool {
    const NVIDIA_VENDOR_ID: cl_uint = 0x10de;
    // SAFETY: the caller's contract.
    unsafe {
        info!(next(), clGetDeviceInfo(device, CL_DEVICE_VENDOR_ID) as cl_uint)
            == Some(NVIDIA_VENDOR_ID)
    }
}

/// The largest allocation that a valid device appears to allow.
pub(crate) unsafe fn largest_allocation(device: cl_device_id) -> u64 {
    // SAFETY: the caller's contract.
    let limits = unsafe {
        [
            info!(next(), clGetDeviceInfo(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE) as cl_ulong),
            quota(device),
        ]
    };
    limits.into_iter().flatten().min().unwrap_or(u64::MAX)
}

/// The size that a valid device appears to have, if not its own.
unsafe fn quota(device: cl_device_id) -> Option<u64> {
    // SAFETY: the caller's contract.
    unsafe { locate(device) }.and_then(|(tenant, slot)| tenant.quota(slot))
}

/// Sub-devices share their root's turn and memory.
unsafe fn locate(mut device: cl_device_id) -> Option<(&'static Tenant, Slot)> {
    let tenant = process().tenant.as_ref()?;
    // SAFETY: the caller's contract, and a device's parent outlives it.
    unsafe {
        while let Some(parent) =
            info!(next(), clGetDeviceInfo(device, CL_DEVICE_PARENT_DEVICE) as cl_device_id)
            && !parent.is_null()
        {
            device = parent;
        }
        let slot = *process().slots.lock().entry(Handle::of(device)).or_insert_with(|| {
            let slot = tenant.find(next().device_uuid(device).as_u128());
            if slot.is_none() {
                explain(format_args!(
                    "hiding {}: the daemon does not know it",
                    next().device_name(device)
                ));
            }
            slot
        });
        Some((tenant, slot?))
    }
}

/// The devices of a kind that the tenant may see, or `None` if the driver's answer stands.
unsafe fn narrowed(platform: cl_platform_id, kind: cl_device_type) -> Option<Vec<cl_device_id>> {
    // SAFETY: the caller's contract, and the devices are the driver's own.
    unsafe {
        let is_visible =
            |&device: &_| locate(device).is_some_and(|(tenant, slot)| tenant.may_use(slot));
        let all = next().devices(platform, kind).ok().filter(|all| !all.iter().all(is_visible))?;
        Some(match kind {
            CL_DEVICE_TYPE_DEFAULT => next()
                .devices(platform, CL_DEVICE_TYPE_ALL)
                .ok()?
                .into_iter()
                .filter(is_visible)
                .take(1)
                .collect(),
            _ => all.into_iter().filter(is_visible).collect(),
        })
    }
}

/// Takes a seat on each of a new context's devices. A context that cannot be gated is refused.
unsafe fn bind(context: cl_context, error_out: *mut cl_int) -> cl_context {
    // SAFETY: the driver has just made the context, and the caller vouches for the output.
    unsafe {
        if context.is_null() || gates(context).is_some() {
            return context;
        }
        call!(next(), clReleaseContext(context));
        refuse(error_out, CL_DEVICE_NOT_AVAILABLE)
    }
}

/// The platform in a list of key and value pairs that ends at a zero key. Null is the default one.
unsafe fn platform_in(mut properties: *const cl_context_properties) -> cl_platform_id {
    // SAFETY: the caller's contract.
    unsafe {
        while !properties.is_null() && *properties != 0 {
            if *properties == CL_CONTEXT_PLATFORM {
                return *properties.add(1).cast();
            }
            properties = properties.add(2);
        }
    }
    ptr::null_mut()
}

fn count(devices: &[cl_device_id]) -> cl_uint {
    devices.len().try_into().unwrap_or(cl_uint::MAX)
}
