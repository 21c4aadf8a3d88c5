//! Lists of processes, with the neighbours left out.

use std::ffi::c_uint;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, ptr};

use runlist_nvidia::nvml::*;
use runlist_nvidia::read_list;
use runlist_pages::TENANT_VARIABLE;
use runlist_stand_in::hooks;

/// The tenant's folder, as the kernel names it, with a slash at the end.
static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| Some(fs::canonicalize(env::var_os(TENANT_VARIABLE)?).ok()?.join("")));

hooks! {
    fn nvmlDeviceGetComputeRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses,
        nvmlDeviceGetMPSComputeRunningProcesses (
        device: nvmlDevice_t, count: *mut c_uint, list: *mut nvmlProcessInfo_v1_t,
    ) |forward| {
        let Some(count) = count.as_mut() else { return forward() };
        let all = read_list(|count, list| vendor(device, count, list));
        give_own(all, |entry| entry.pid, count, list)
    }

    fn nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3,
        nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses_v3,
        nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlDeviceGetMPSComputeRunningProcesses_v3 (
        device: nvmlDevice_t, count: *mut c_uint, list: *mut nvmlProcessInfo_v2_t,
    ) |forward| {
        let Some(count) = count.as_mut() else { return forward() };
        let all = read_list(|count, list| vendor(device, count, list));
        give_own(all, |entry| entry.pid, count, list)
    }

    fn nvmlDeviceGetRunningProcessDetailList (
        device: nvmlDevice_t, request: *mut nvmlProcessDetailList_t,
    ) |forward| {
        let Some(request) = request.as_mut() else { return forward() };
        let all = read_list(|count, list| {
            let mut ours = *request;
            (ours.numProcArrayEntries, ours.procArray) = (*count, list);
            let status = vendor(device, &raw mut ours);
            *count = ours.numProcArrayEntries;
            status
        });
        give_own(all, |entry| entry.pid, &mut request.numProcArrayEntries, request.procArray)
    }

    fn nvmlDeviceGetProcessUtilization (
        device: nvmlDevice_t, list: *mut nvmlProcessUtilizationSample_t, count: *mut c_uint,
        since: u64,
    ) |forward| {
        let Some(count) = count.as_mut() else { return forward() };
        let all = read_list(|count, list| vendor(device, list, count, since));
        unless_empty(give_own(all, |entry| entry.pid, count, list), *count)
    }

    fn nvmlDeviceGetProcessesUtilizationInfo (
        device: nvmlDevice_t, request: *mut nvmlProcessesUtilizationInfo_t,
    ) |forward| {
        let Some(request) = request.as_mut() else { return forward() };
        let all = read_list(|count, list| {
            let mut ours = *request;
            (ours.processSamplesCount, ours.procUtilArray) = (*count, list);
            let status = vendor(device, &raw mut ours);
            *count = ours.processSamplesCount;
            status
        });
        let count = &mut request.processSamplesCount;
        unless_empty(give_own(all, |entry| entry.pid, count, request.procUtilArray), *count)
    }

    fn nvmlDeviceGetAccountingPids (
        device: nvmlDevice_t, count: *mut c_uint, list: *mut c_uint,
    ) |forward| {
        let Some(count) = count.as_mut() else { return forward() };
        give_own(read_list(|count, list| vendor(device, count, list)), |&pid| pid, count, list)
    }

    fn nvmlDeviceGetAccountingStats (
        device: nvmlDevice_t, pid: c_uint, statistics: *mut nvmlAccountingStats_t,
    ) |forward| {
        if is_own(pid) { forward() } else { NVML_ERROR_NOT_FOUND }
    }
}

/// A process that uses a device has mapped its tenant's pages. Its environment would be no guide,
/// because servers overwrite that to set their titles.
fn is_own(pid: c_uint) -> bool {
    let Some(folder) = FOLDER.as_ref().map(|folder| folder.as_os_str().as_bytes()) else {
        return false;
    };
    fs::read(format!("/proc/{pid}/maps"))
        .is_ok_and(|maps| maps.windows(folder.len()).any(|part| part == folder))
}

/// Answers with the tenant's own entries. `count` comes in as the room in `list`.
unsafe fn give_own<T>(
    all: Result<Vec<T>, nvmlReturn_t>,
    pid: impl Fn(&T) -> c_uint,
    count: &mut c_uint,
    list: *mut T,
) -> nvmlReturn_t {
    let mut own = match all {
        Ok(all) => all,
        Err(status) => return status,
    };
    own.retain(|entry| is_own(pid(entry)));
    let room = if list.is_null() { 0 } else { *count as usize };
    *count = own.len().try_into().unwrap_or(c_uint::MAX);
    if own.len() > room {
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    if !own.is_empty() {
        // SAFETY: the caller's contract.
        unsafe { ptr::copy_nonoverlapping(own.as_ptr(), list, own.len()) };
    }
    NVML_SUCCESS
}

/// This is how NVML says that there are no samples.
fn unless_empty(status: nvmlReturn_t, count: c_uint) -> nvmlReturn_t {
    if status == NVML_SUCCESS && count == 0 { NVML_ERROR_NOT_FOUND } else { status }
}
