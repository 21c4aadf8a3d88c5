//! What NVML says that this process holds on a device.
//!
//! NVML may list processes by their ids in another PID namespace. Then ours is the entry that grows
//! and shrinks by exactly the size of a trial allocation.

use std::process;

use runlist_gate::explain;
use runlist_nvidia::{Gpu, Library, Monitor, NVML};

use crate::driver::{self, Entered, Handle, output};

/// Every device's allocation granularity divides this.
const TRIAL_UNIT: u32 = 2 << 20;
const TRIALS: u32 = 4;

pub(crate) struct Meter {
    gpu: Option<Gpu>,
    listed_as: u32,
}

impl Meter {
    pub(crate) fn new(uuid: u128) -> Self {
        // Its stand-in is loaded first, or the vendor's library would answer to their common name.
        let library = Library::open(NVML.soname)
            .map(|first| Library::already_open(NVML.alias).unwrap_or(first));
        let monitor = library.and_then(|library| Monitor::start(library).ok());
        let gpu =
            monitor.and_then(|nvml| nvml.gpus().flatten().find(|gpu| gpu.uuid() == Some(uuid)));
        Self { gpu, listed_as: process::id() }
    }

    /// The bytes held, which is none for a process that is not listed.
    pub(crate) fn read(&self) -> Option<u64> {
        Some(bytes_of(&self.gpu?.processes()?, self.listed_as).unwrap_or(0))
    }

    /// Finds this process in the list, now that it has a live `context`.
    pub(crate) unsafe fn identify(&mut self, context: Handle) {
        let Some(gpu) = self.gpu else {
            return explain(format_args!("not charging for contexts and code: NVML has no answer"));
        };
        if gpu.processes().is_some_and(|list| bytes_of(&list, self.listed_as).is_some()) {
            return;
        }
        // SAFETY: the caller's contract.
        let Ok(_entered) = (unsafe { Entered::new(context) }) else { return };
        // Processes that start together try different sizes.
        let mut sizes = (0..TRIALS).map(|trial| (1 + (process::id() + trial) % 16) * TRIAL_UNIT);
        let Some(pid) = sizes.find_map(|size| trial(gpu, size)) else {
            return explain(format_args!("not charging for contexts and code: NVML omits us"));
        };
        self.listed_as = pid;
    }
}

fn trial(gpu: Gpu, size: u32) -> Option<u32> {
    let before = gpu.processes()?;
    // SAFETY: a context is current, and the output outlives the call.
    let address =
        output(|address| unsafe { driver::cuMemAlloc_v2(address, size as usize) }).ok()?;
    let during = gpu.processes();
    // SAFETY: the block is our own.
    unsafe { driver::cuMemFree_v2(address) };
    sole_bump([&before, &during?, &gpu.processes()?], size.into())
}

fn bytes_of(list: &[(u32, u64)], pid: u32) -> Option<u64> {
    list.iter().find(|&&(listed, _)| listed == pid).map(|&(_, bytes)| bytes)
}

/// The one process that held `size` more in the second list than in the first and third.
fn sole_bump([before, during, after]: [&[(u32, u64)]; 3], size: u64) -> Option<u32> {
    let mut bumped = before.iter().filter(|&&(pid, bytes)| {
        bytes_of(during, pid) == bytes.checked_add(size) && bytes_of(after, pid) == Some(bytes)
    });
    bumped.next().filter(|_| bumped.next().is_none()).map(|&(pid, _)| pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_recognised_only_by_a_bump_that_no_other_shows() {
        let before = [(1, 100), (2, 100), (3, 100)];
        let one_keeps_it = [(1, 106), (2, 100), (3, 100)];
        assert_eq!(
            sole_bump([&before, &[(1, 106), (2, 106), (3, 104)], &one_keeps_it], 6),
            Some(2)
        );
        assert_eq!(sole_bump([&before, &[(1, 106), (2, 106), (3, 100)], &before], 6), None);
        assert_eq!(sole_bump([&before, &before, &before], 6), None);
    }
}
