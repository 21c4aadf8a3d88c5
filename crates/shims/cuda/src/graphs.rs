//! Graphs. A launch is one command, however much it holds, and may take memory for allocation nodes.

use runlist_gate::Shape;
use runlist_nvidia::cuda::*;
use runlist_stand_in::hooks;

use crate::account::Account;
use crate::driver::{self, Relaxed, Result, check, status};
use crate::process::process;
use crate::streams::Target;

hooks! {
    fn cuGraphLaunch @ 10000, cuGraphLaunch_ptsz @ 10000 (graph: CUgraphExec, stream: CUstream) |forward| {
        let target = Target::new(stream, PER_THREAD);
        status(|| {
            // Uploading takes the memory and runs nothing, so a refusal comes before any effect.
            if accounts().any(Account::has_graph_memory)
                && target.running().is_some_and(|stream| stream.context.device.gate.limits_memory())
                && driver::cuGraphUpload(graph, target.raw()) == CUDA_SUCCESS
            {
                keep_within_quota(target)?;
            }
            check(target.compute(|| Shape::of(graph), forward))?;
            accounts().for_each(|account| _ = account.settle_graphs());
            Ok(())
        })
    }

    fn cuGraphUpload @ 11010, cuGraphUpload_ptsz @ 11010 (graph: CUgraphExec, stream: CUstream) |forward| {
        status(|| check(forward()).and_then(|()| keep_within_quota(Target::new(stream, PER_THREAD))))
    }

    fn cuGraphAddMemAllocNode @ 11040 (
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        allocation: *mut CUDA_MEM_ALLOC_NODE_PARAMS,
    ) |forward| {
        status(|| declare(allocation.as_ref()).and_then(|()| check(forward())))
    }

    fn cuGraphAddNode @ 12020 (
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        parameters: *mut CUgraphNodeParams,
    ) |forward| {
        status(|| declare(allocation_in(parameters)).and_then(|()| check(forward())))
    }

    fn cuGraphAddNode_v2 @ 12030, cuGraphAddNode_v3 @ 13040 (
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode,
        edges: *const CUgraphEdgeData, count: usize, parameters: *mut CUgraphNodeParams,
    ) |forward| {
        status(|| declare(allocation_in(parameters)).and_then(|()| check(forward())))
    }
}

/// A graph can allocate on other devices than the one that it is launched on.
fn accounts() -> impl Iterator<Item = &'static Account> {
    process().devices.bound().map(|device| &device.account)
}

unsafe fn allocation_in<'a>(
    node: *const CUgraphNodeParams,
) -> Option<&'a CUDA_MEM_ALLOC_NODE_PARAMS> {
    // SAFETY: the caller's contract, and the type says which member of the union is in use.
    unsafe {
        (!node.is_null() && (*node).r#type == CU_GRAPH_NODE_TYPE_MEM_ALLOC).then(|| &(*node).alloc)
    }
}

fn declare(allocation: Option<&CUDA_MEM_ALLOC_NODE_PARAMS>) -> Result {
    let Some(allocation) = allocation else { return Ok(()) };
    let Some(ordinal) = allocation.poolProps.location.device() else { return Ok(()) };
    process().devices.bind(ordinal)?.account.declare_graph_memory(allocation.bytesize as u64)
}

/// Takes back an upload that went past the quota.
fn keep_within_quota(target: Target) -> Result {
    if accounts().filter(|account| !account.settle_graphs()).count() == 0 {
        return Ok(());
    }
    let _relaxed = Relaxed::enter();
    // SAFETY: the driver has just accepted the stream.
    unsafe { driver::cuStreamSynchronize(target.raw()) };
    accounts().for_each(Account::reclaim);
    Err(CUDA_ERROR_OUT_OF_MEMORY)
}
