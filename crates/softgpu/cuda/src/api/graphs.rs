//! Building, instantiating and launching graphs.

use std::sync::Arc;

use crate::abi::sys::CUgraphNodeType as NodeType;
use crate::abi::{
    Address, AllocationNode, Copy3D, Handle, INVALID_VALUE, InstantiateParams, Location, Out,
    Pointer, Properties, Result, UNSUPPORTED, require, select, sys,
};
use crate::api::fills::rows;
use crate::api::launches::Launch;
use crate::api::streams::host_operation;
use crate::driver::Call;
use crate::graph::{Executable, Graph, GraphAllocation, node_handle};
use crate::stream::Operation;

const AUTO_FREE: u32 =
    sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH.0;

impl Call {
    /// A graph with memory nodes cannot be cloned or nested.
    fn copyable(&mut self, graph: Handle) -> Result<&Graph> {
        Some(&*self.graph(graph)?).filter(|graph| !graph.has_memory_nodes()).ok_or(UNSUPPORTED)
    }

    fn instantiate(&mut self, graph: Handle, flags: u64) -> Result<Handle> {
        self.current()?;
        let graph = Arc::new(self.graph(graph)?.clone());
        let (handle, frees_on_launch) = (self.new_handle(), flags & u64::from(AUTO_FREE) != 0);
        self.executables.insert(handle, Executable { graph, frees_on_launch, last_launch: None });
        Ok(handle)
    }

    fn executable(&mut self, handle: Handle) -> Result<&mut Executable> {
        self.executables.get_mut(&handle).ok_or(INVALID_VALUE)
    }
}

pub(crate) fn cuGraphCreate(call: &mut Call, out: Out<Handle>, flags: u32) -> Result {
    require(flags == 0)?;
    out.set_with(|| Ok(call.add_graph(Graph::default())))
}

pub(crate) fn cuGraphClone(call: &mut Call, out: Out<Handle>, graph: Handle) -> Result {
    let clone = call.copyable(graph)?.clone();
    out.set_with(|| Ok(call.add_graph(clone)))
}

pub(crate) fn cuGraphDestroy(call: &mut Call, graph: Handle) -> Result {
    require(!call.captures.contains_key(&graph))?;
    call.graphs.remove(&graph).map(drop).ok_or(INVALID_VALUE)
}

pub(crate) fn cuGraphAddEmptyNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
) -> Result {
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Nothing))
}

pub(crate) fn cuGraphAddKernelNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    node: Option<&sys::CUDA_KERNEL_NODE_PARAMS_v1>,
) -> Result {
    let node = node.ok_or(INVALID_VALUE)?;
    let launch = Launch {
        function: node.func as Handle,
        grid: [node.gridDimX, node.gridDimY, node.gridDimZ],
        block: [node.blockDimX, node.blockDimY, node.blockDimZ],
        shared_memory: node.sharedMemBytes,
        cooperative: false,
        params: node.kernelParams,
        extra: node.extra,
    };
    let context = call.function(launch.function)?.context.map_or_else(|| call.current(), Ok)?;
    let kernel = call.kernel_of(&launch, context)?;
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Kernel(kernel)))
}

pub(crate) fn cuGraphAddKernelNode_v2(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    node: Option<&sys::CUDA_KERNEL_NODE_PARAMS_v2>,
) -> Result {
    let node = node.ok_or(INVALID_VALUE)?;
    let older = sys::CUDA_KERNEL_NODE_PARAMS_v1 {
        func: if node.func.is_null() { node.kern.cast() } else { node.func },
        gridDimX: node.gridDimX,
        gridDimY: node.gridDimY,
        gridDimZ: node.gridDimZ,
        blockDimX: node.blockDimX,
        blockDimY: node.blockDimY,
        blockDimZ: node.blockDimZ,
        sharedMemBytes: node.sharedMemBytes,
        kernelParams: node.kernelParams,
        extra: node.extra,
    };
    cuGraphAddKernelNode(call, out, graph, after, count, Some(&older))
}

pub(crate) fn cuGraphAddMemcpyNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    shape: Option<&Copy3D>,
    context: Handle,
) -> Result {
    call.context(context)?;
    let transfer = call.transfer_3d(shape)?;
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Copy(transfer)))
}

pub(crate) fn cuGraphAddMemsetNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    node: Option<&sys::CUDA_MEMSET_NODE_PARAMS>,
    context: Handle,
) -> Result {
    call.context(context)?;
    let node = node.filter(|node| matches!(node.elementSize, 1 | 2 | 4)).ok_or(INVALID_VALUE)?;
    let value = &node.value.to_le_bytes()[..node.elementSize as usize];
    let fill = rows(node.dst, node.pitch as u64, value, node.width as u64, node.height as u64)?;
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Fill(fill)))
}

pub(crate) fn cuGraphAddHostNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    node: Option<&sys::CUDA_HOST_NODE_PARAMS>,
) -> Result {
    let host =
        node.ok_or(INVALID_VALUE).and_then(|node| host_operation(node.fn_, node.userData))?;
    out.set_with(|| call.add_node(graph, after.items(count)?, host))
}

pub(crate) fn cuGraphAddChildGraphNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    child: Handle,
) -> Result {
    let child = Arc::new(call.copyable(child)?.clone());
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Graph(child)))
}

pub(crate) fn cuGraphAddEventRecordNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    event: Handle,
) -> Result {
    call.event(event)?;
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Record(event)))
}

pub(crate) fn cuGraphAddEventWaitNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    event: Handle,
) -> Result {
    call.event(event)?;
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Wait(event)))
}

pub(crate) fn cuGraphAddMemAllocNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    node: Option<&mut AllocationNode>,
) -> Result {
    let node = node.filter(|node| node.bytes > 0).ok_or(INVALID_VALUE)?;
    call.place(&node.properties)?.ok_or(INVALID_VALUE)?;
    let allocation = GraphAllocation::new(node.properties.location.id, node.bytes)?;
    node.address = allocation.range.start;
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Allocate(allocation)))
}

pub(crate) fn cuGraphAddMemFreeNode(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    after: Pointer<Handle>,
    count: usize,
    address: Address,
) -> Result {
    call.check_graph_address(address)?;
    out.set_with(|| call.add_node(graph, after.items(count)?, Operation::Free(address)))
}

pub(crate) fn cuGraphGetNodes(
    call: &mut Call,
    graph: Handle,
    out: Pointer<Handle>,
    count: Option<&mut usize>,
) -> Result {
    let (all, count) = (call.graph(graph)?.operations().len(), count.ok_or(INVALID_VALUE)?);
    if out.is_null() {
        *count = all;
        return Ok(());
    }
    let node = |place| if place < all { node_handle(graph, place) } else { 0 };
    out.write(&(0..*count).map(node).collect::<Vec<_>>())?;
    *count = all.min(*count);
    Ok(())
}

pub(crate) fn cuGraphNodeGetType(
    call: &mut Call,
    node: Handle,
    out: Out<sys::CUgraphNodeType>,
) -> Result {
    out.set(match call.node(node)? {
        Operation::Kernel(_) => NodeType::CU_GRAPH_NODE_TYPE_KERNEL,
        Operation::Copy(_) => NodeType::CU_GRAPH_NODE_TYPE_MEMCPY,
        Operation::Fill(_) => NodeType::CU_GRAPH_NODE_TYPE_MEMSET,
        Operation::Host(_) => NodeType::CU_GRAPH_NODE_TYPE_HOST,
        Operation::Record(_) => NodeType::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
        Operation::Wait(_) => NodeType::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
        Operation::Await(_) => NodeType::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
        Operation::Allocate(_) => NodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
        Operation::Free(_) => NodeType::CU_GRAPH_NODE_TYPE_MEM_FREE,
        Operation::Graph(_) => NodeType::CU_GRAPH_NODE_TYPE_GRAPH,
        Operation::Nothing => NodeType::CU_GRAPH_NODE_TYPE_EMPTY,
    })
}

pub(crate) fn cuGraphMemAllocNodeGetParams(
    call: &mut Call,
    node: Handle,
    out: Out<AllocationNode>,
) -> Result {
    let Operation::Allocate(node) = call.node(node)? else { return Err(INVALID_VALUE) };
    let kind = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as u32;
    let on_device = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32;
    let location = Location { kind: on_device, id: node.ordinal };
    out.set(AllocationNode {
        properties: Properties { kind, location, ..Properties::default() },
        reserved: [0; 56],
        access: [0; 2],
        bytes: node.bytes,
        address: node.range.start,
    })
}

pub(crate) fn cuGraphMemFreeNodeGetParams(
    call: &mut Call,
    node: Handle,
    out: Out<Address>,
) -> Result {
    let &Operation::Free(address) = call.node(node)? else { return Err(INVALID_VALUE) };
    out.set(address)
}

pub(crate) fn cuGraphInstantiateWithFlags(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    flags: u64,
) -> Result {
    out.set_with(|| call.instantiate(graph, flags))
}

pub(crate) fn cuGraphInstantiate_v2(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    _failed_node: Out<Handle>,
    _log: Pointer<u8>,
    _room: usize,
) -> Result {
    cuGraphInstantiateWithFlags(call, out, graph, 0)
}

pub(crate) fn cuGraphInstantiateWithParams(
    call: &mut Call,
    out: Out<Handle>,
    graph: Handle,
    params: Option<&mut InstantiateParams>,
) -> Result {
    use sys::CUgraphInstantiateResult::{
        CUDA_GRAPH_INSTANTIATE_ERROR, CUDA_GRAPH_INSTANTIATE_SUCCESS,
    };
    let params = params.ok_or(INVALID_VALUE)?;
    let result = cuGraphInstantiateWithFlags(call, out, graph, params.flags);
    let outcome = result.map_or(CUDA_GRAPH_INSTANTIATE_ERROR, |()| CUDA_GRAPH_INSTANTIATE_SUCCESS);
    (params.failed_node, params.result) = (0, outcome as u32);
    result
}

pub(crate) fn cuGraphExecDestroy(call: &mut Call, executable: Handle) -> Result {
    call.executables.remove(&executable).map(drop).ok_or(INVALID_VALUE)
}

/// There is nothing to upload, and memory is taken at the launch.
pub(crate) fn cuGraphUpload(call: &mut Call, executable: Handle, stream: Handle) -> Result {
    call.executable(executable)?;
    call.resolve(stream).map(drop)
}

pub(crate) fn cuGraphLaunch(call: &mut Call, handle: Handle, stream: Handle) -> Result {
    let stream = call.resolve(stream)?;
    call.forbid_capture_of(stream)?;
    let Executable { graph, frees_on_launch, last_launch } = call.executable(handle)?.clone();
    // One graph never runs twice at the same time.
    last_launch.map_or(Ok(()), |end| call.follow(stream, end))?;
    for operation in graph.operations() {
        if let Operation::Allocate(node) = operation
            && call.allocations.contains_key(&node.range.start)
        {
            require(frees_on_launch)?;
            call.free(node.range.start, last_launch)?;
        }
    }
    call.enqueue(stream, Operation::Graph(graph))?;
    call.executable(handle)?.last_launch = Some(call.stream(stream)?.channel.tail());
    Ok(())
}

pub(crate) fn cuDeviceGraphMemTrim(call: &mut Call, device: i32) -> Result {
    let idle = &mut call.device(device)?.graph_memory.idle;
    idle.retain(|(_, freed)| freed.is_some_and(|freed| !freed.is_reached()));
    Ok(())
}

pub(crate) fn cuDeviceGetGraphMemAttribute(
    call: &mut Call,
    device: i32,
    attribute: u32,
    out: Out<u64>,
) -> Result {
    let memory = &call.device(device)?.graph_memory;
    let idle: u64 = memory.idle.iter().map(|(physical, _)| physical.block.bytes).sum();
    out.set(select!(attribute, CUgraphMem_attribute {
        CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT => memory.used,
        CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => memory.used + idle,
        _ => return Err(UNSUPPORTED),
    }))
}
