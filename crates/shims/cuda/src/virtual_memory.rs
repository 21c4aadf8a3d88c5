//! Memory that is made apart from its addresses. It belongs to no context, and lasts until its last
//! handle has been released and its last mapping removed.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;
use rustc_hash::FxHashMap;

use crate::account::{Backing, Residence};
use crate::driver::{check, status};
use crate::process::process;

hooks! {
    fn cuMemCreate @ 10020 (
        handle: *mut CUmemGenericAllocationHandle, bytes: usize,
        properties: *const CUmemAllocationProp, flags: u64,
    ) |forward| {
        let ordinal = properties.as_ref().and_then(|properties| properties.location.device());
        let Some(ordinal) = ordinal else { return forward() };
        status(|| {
            let (account, bytes) = (&process().devices.bind(ordinal)?.account, bytes as u64);
            let call = || check(forward()).map(|()| bytes);
            let backing = account.allocate(bytes, Residence::Device, call, || ())?;
            process().allocations.lock().add_reference(*handle, Arc::new(backing));
            Ok(())
        })
    }

    fn cuMemRetainAllocationHandle @ 11000 (
        handle: *mut CUmemGenericAllocationHandle, address: *mut c_void,
    ) |forward| {
        status(|| {
            check(forward())?;
            let mut allocations = process().allocations.lock();
            if let Some(backing) = allocations.mapped_at(address.addr() as u64) {
                allocations.add_reference(*handle, backing);
            }
            Ok(())
        })
    }

    fn cuMemMap @ 10020 (
        address: CUdeviceptr, bytes: usize, offset: usize, handle: CUmemGenericAllocationHandle,
        flags: u64,
    ) |forward| {
        status(|| {
            check(forward())?;
            let mut allocations = process().allocations.lock();
            let references = allocations.handles.get(&handle);
            if let Some(backing) = references.and_then(|references| references.first().cloned()) {
                allocations.mappings.insert(address, Mapping { bytes: bytes as u64, backing });
            }
            Ok(())
        })
    }

    // In these two, the entries are taken out first, because another thread may be given the same
    // handle or address at once.
    fn cuMemRelease @ 10020 (handle: CUmemGenericAllocationHandle) |forward| {
        let reference = process().allocations.lock().take_reference(handle);
        let Some(backing) = reference else { return forward() };
        let _changing = backing.account().changing();
        let status = forward();
        if status == CUDA_SUCCESS {
            drop(backing);
        } else {
            process().allocations.lock().add_reference(handle, backing);
        }
        status
    }

    fn cuMemUnmap @ 10020 (address: CUdeviceptr, bytes: usize) |forward| {
        let range = address..address.saturating_add(bytes as u64);
        let removed: Vec<_> =
            process().allocations.lock().mappings.extract_if(range, |_, _| true).collect();
        let _changing = removed.first().map(|(_, mapping)| mapping.backing.account().changing());
        let status = forward();
        if status == CUDA_SUCCESS {
            drop(removed);
        } else {
            process().allocations.lock().mappings.extend(removed);
        }
        status
    }
}

struct Mapping {
    bytes: u64,
    backing: Arc<Backing>,
}

#[derive(Default)]
pub(crate) struct Allocations {
    /// One entry for each release that a handle is owed.
    handles: FxHashMap<CUmemGenericAllocationHandle, Vec<Arc<Backing>>>,
    mappings: BTreeMap<CUdeviceptr, Mapping>,
}

impl Allocations {
    fn add_reference(&mut self, handle: CUmemGenericAllocationHandle, backing: Arc<Backing>) {
        self.handles.entry(handle).or_default().push(backing);
    }

    fn take_reference(&mut self, handle: CUmemGenericAllocationHandle) -> Option<Arc<Backing>> {
        let references = self.handles.get_mut(&handle)?;
        let backing = references.pop();
        if references.is_empty() {
            self.handles.remove(&handle);
        }
        backing
    }

    fn mapped_at(&self, address: CUdeviceptr) -> Option<Arc<Backing>> {
        let (start, mapping) = self.mappings.range(..=address).next_back()?;
        (address - start < mapping.bytes).then(|| Arc::clone(&mapping.backing))
    }
}
