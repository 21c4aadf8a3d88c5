//! Graphs. A launch is one command, however much it holds, and may take memory for allocation
//! nodes.
//!
//! Only the driver knows how those share memory. So a launch is first charged the least that the
//! nodes need, and then the graph is uploaded, which can take the rest and runs nothing.

use std::ffi::c_char;
use std::{mem, ptr};

use runlist_gate::Shape;
use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;
use rustc_hash::FxHashMap;

use crate::driver::{self, Handle, Relaxed, Result, check, output, status};
use crate::process::process;
use crate::streams::Target;

hooks! {
    fn cuGraphInstantiate @ 10000, cuGraphInstantiate_v2 @ 11000 (
        executable: *mut CUgraphExec, graph: CUgraph, failed: *mut CUgraphNode, log: *mut c_char,
        room: usize,
    ) |forward| {
        instantiate(executable, graph, forward)
    }

    fn cuGraphInstantiateWithFlags @ 11040 (
        executable: *mut CUgraphExec, graph: CUgraph, flags: u64,
    ) |forward| {
        instantiate(executable, graph, forward)
    }

    fn cuGraphInstantiateWithParams @ 12000, cuGraphInstantiateWithParams_ptsz @ 12000 (
        executable: *mut CUgraphExec, graph: CUgraph,
        parameters: *mut CUDA_GRAPH_INSTANTIATE_PARAMS,
    ) |forward| {
        instantiate(executable, graph, forward)
    }

    fn cuGraphExecDestroy @ 10000 (executable: CUgraphExec) |forward| {
        process().graphs.lock().remove(&Handle::of(executable));
        forward()
    }

    fn cuGraphUpload @ 11010, cuGraphUpload_ptsz @ 11010 (
        executable: CUgraphExec, stream: CUstream,
    ) |forward| {
        let target = Target::new(stream, PER_THREAD);
        status(|| upload(Handle::of(executable), target, forward))
    }

    fn cuGraphLaunch @ 10000, cuGraphLaunch_ptsz @ 10000 (
        executable: CUgraphExec, stream: CUstream,
    ) |forward| {
        let (handle, target) = (Handle::of(executable), Target::new(stream, PER_THREAD));
        let launch = || target.compute(|| Shape::of(handle), forward);
        if !process().graphs.lock().contains_key(&handle) || target.running().is_none() {
            return launch();
        }
        status(|| {
            // Whether the graph can run is for the launch to say.
            upload(handle, target, || {
                driver::cuGraphUpload(executable, target.raw());
                CUDA_SUCCESS
            })?;
            let launched = check(launch());
            settle();
            launched
        })
    }
}

/// The least that a graph's allocation nodes need.
#[derive(Clone, Default)]
pub(crate) struct Demand {
    peaks: FxHashMap<CUdevice, u64>,
    /// Once it has been, some of the memory that graphs are using may be its own.
    has_been_met: bool,
}

unsafe fn instantiate(
    executable: *mut CUgraphExec,
    graph: CUgraph,
    call: impl FnOnce() -> CUresult,
) -> CUresult {
    status(|| {
        check(call())?;
        // SAFETY: the driver has just accepted the graph and written the executable.
        let (executable, peaks) =
            unsafe { (Handle::of(*executable), peaks(graph).unwrap_or_default()) };
        if !peaks.is_empty() {
            process().graphs.lock().insert(executable, Demand { peaks, has_been_met: false });
        }
        Ok(())
    })
}

/// The most that is allocated at once on each device, if the nodes run in the order listed.
unsafe fn peaks(graph: CUgraph) -> Result<FxHashMap<CUdevice, u64>> {
    let mut live = FxHashMap::<CUdeviceptr, (CUdevice, u64)>::default();
    let [mut held, mut peaks] = [(); 2].map(|()| FxHashMap::<CUdevice, u64>::default());
    // SAFETY: the caller's contract. The list has room for `count` nodes, each node is asked only
    // for the parameters of its type, and all zeros are valid parameters.
    unsafe {
        let mut count = output(|count| driver::cuGraphGetNodes(graph, ptr::null_mut(), count))?;
        let mut nodes = vec![ptr::null_mut(); count];
        check(driver::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &raw mut count))?;
        for node in nodes {
            let kind = output(|kind| driver::cuGraphNodeGetType(node, kind))?;
            if kind == CU_GRAPH_NODE_TYPE_MEM_ALLOC {
                let mut allocation: CUDA_MEM_ALLOC_NODE_PARAMS = mem::zeroed();
                check(driver::cuGraphMemAllocNodeGetParams(node, &raw mut allocation))?;
                let Some(device) = allocation.poolProps.location.device() else { continue };
                let (held, peak) =
                    (held.entry(device).or_default(), peaks.entry(device).or_default());
                live.insert(allocation.dptr, (device, allocation.bytesize as u64));
                *held += allocation.bytesize as u64;
                *peak = (*held).max(*peak);
            } else if kind == CU_GRAPH_NODE_TYPE_MEM_FREE
                && let Ok(address) =
                    output(|address| driver::cuGraphMemFreeNodeGetParams(node, address))
                && let Some((device, bytes)) = live.remove(&address)
            {
                *held.entry(device).or_default() -= bytes;
            }
        }
    }
    Ok(peaks)
}

/// Leaves the graph's memory charged for, or else takes the upload back.
fn upload(executable: Handle, target: Target, call: impl FnOnce() -> CUresult) -> Result {
    let process = process();
    let Some(demand) = process.graphs.lock().get(&executable).cloned() else {
        return check(call());
    };
    let promise = || {
        demand.peaks.iter().try_for_each(|(&ordinal, &bytes)| {
            process.devices.bind(ordinal)?.account.promise_to_graph(bytes, demand.has_been_met)
        })
    };
    let outcome = promise().and_then(|()| check(call())).and_then(|()| {
        if process.devices.bound().all(|device| device.account.keeps_promise_to_graphs()) {
            return Ok(());
        }
        let _relaxed = Relaxed::enter();
        // SAFETY: the driver has just accepted the stream.
        unsafe { driver::cuStreamSynchronize(target.raw()) };
        process.devices.bound().for_each(|device| device.account.reclaim());
        Err(CUDA_ERROR_OUT_OF_MEMORY)
    });
    if outcome.is_err() {
        settle();
    } else if let Some(demand) = process.graphs.lock().get_mut(&executable) {
        demand.has_been_met = true;
    }
    outcome
}

/// A graph can allocate on other devices than the one that it is launched on.
fn settle() {
    process().devices.bound().for_each(|device| device.account.settle_graphs());
}
