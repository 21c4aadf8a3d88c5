//! Graphs, and the memory that their nodes allocate.
//!
//! A node can depend only on earlier ones, so a launch submits the nodes in the order in which they
//! were added. A chain stays in one stream, and each further branch gets a hidden one.

use std::sync::Arc;

use crate::abi::{Address, Handle, INVALID_VALUE, Result, require};
use crate::channel::Marker;
use crate::driver::{Call, Driver};
use crate::heap::{PAGE, Physical, Reservation, round_up};
use crate::memory::{Allocation, Kind};
use crate::stream::{NON_BLOCKING, Operation, Stream};

/// A node's handle is its graph's, followed by this many bits of its place there.
const NODE_BITS: u32 = 24;
/// How many branches can run at the same time.
const LANES: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    /// Each with the places of those that it depends on.
    nodes: Vec<(Operation, Vec<usize>)>,
}

#[derive(Clone)]
pub(crate) struct Executable {
    pub(crate) graph: Arc<Graph>,
    /// Whether a launch first frees what the last one left allocated.
    pub(crate) frees_on_launch: bool,
    pub(crate) last_launch: Option<Marker>,
}

/// An address range that is fixed for a node's life, and has memory from its launch until a free.
#[derive(Clone)]
pub(crate) struct GraphAllocation {
    pub(crate) range: Arc<Reservation>,
    pub(crate) bytes: u64,
    pub(crate) ordinal: i32,
}

/// What a device keeps for graphs until it is trimmed.
#[derive(Default)]
pub(crate) struct GraphMemory {
    pub(crate) used: u64,
    /// Each with the point at which it was freed.
    pub(crate) idle: Vec<(Arc<Physical>, Option<Marker>)>,
}

pub(crate) fn node_handle(graph: Handle, place: usize) -> Handle {
    graph << NODE_BITS | place as u64
}

fn place_of(node: Handle) -> usize {
    (node % (1 << NODE_BITS)) as usize
}

impl Graph {
    pub(crate) fn operations(&self) -> impl ExactSizeIterator<Item = &Operation> {
        self.nodes.iter().map(|(operation, _)| operation)
    }

    pub(crate) fn has_memory_nodes(&self) -> bool {
        self.operations().any(|node| matches!(node, Operation::Allocate(_) | Operation::Free(_)))
    }

    /// Whether every node is one of `ends`, or comes before one.
    pub(crate) fn all_lead_to(&self, ends: &[Handle]) -> bool {
        let mut has_way_on = vec![false; self.nodes.len()];
        let dependencies = self.nodes.iter().flat_map(|(_, after)| after.iter().copied());
        for place in dependencies.chain(ends.iter().copied().map(place_of)) {
            has_way_on[place] = true;
        }
        !has_way_on.contains(&false)
    }
}

impl GraphAllocation {
    pub(crate) fn new(ordinal: i32, bytes: u64) -> Result<Self> {
        Ok(Self { range: Arc::new(Reservation::new(bytes, PAGE)?), bytes, ordinal })
    }
}

impl Driver {
    pub(crate) fn add_graph(&mut self, graph: Graph) -> Handle {
        let handle = self.new_handle();
        self.graphs.insert(handle, graph);
        handle
    }

    pub(crate) fn graph(&mut self, handle: Handle) -> Result<&mut Graph> {
        self.graphs.get_mut(&handle).ok_or(INVALID_VALUE)
    }

    pub(crate) fn node(&mut self, node: Handle) -> Result<&Operation> {
        Ok(&self.graph(node >> NODE_BITS)?.nodes.get(place_of(node)).ok_or(INVALID_VALUE)?.0)
    }

    pub(crate) fn add_node(
        &mut self,
        graph: Handle,
        after: &[Handle],
        operation: Operation,
    ) -> Result<Handle> {
        let nodes = &mut self.graph(graph)?.nodes;
        let is_known = |&node: &Handle| node >> NODE_BITS == graph && place_of(node) < nodes.len();
        require(after.iter().all(is_known) && nodes.len() < 1 << NODE_BITS)?;
        nodes.push((operation, after.iter().copied().map(place_of).collect()));
        Ok(node_handle(graph, nodes.len() - 1))
    }

    /// A graph can free only what a graph allocates.
    pub(crate) fn check_graph_address(&self, address: Address) -> Result {
        let is_it =
            |node: &Operation| matches!(node, Operation::Allocate(a) if a.range.start == address);
        let is_live =
            matches!(self.allocations.get(&address), Some(Allocation { kind: Kind::Graph(_), .. }));
        require(is_live || self.graphs.values().flat_map(Graph::operations).any(is_it))
    }

    pub(crate) fn back_graph_allocation(
        &mut self,
        stream: Handle,
        node: &GraphAllocation,
    ) -> Result {
        let address: Address = node.range.start;
        require(!self.allocations.contains_key(&address))?;
        let channel = self.stream(stream)?.channel.index;
        let (bytes, device) = (round_up(node.bytes, PAGE)?, self.device(node.ordinal)?);
        let memory = &mut device.graph_memory;
        let fits = |(physical, freed): &(Arc<Physical>, Option<Marker>)| {
            let is_free = freed.is_none_or(|freed| freed.channel == channel || freed.is_reached());
            is_free && physical.block.bytes >= bytes
        };
        let physical = match memory.idle.iter().position(fits) {
            Some(place) => memory.idle.swap_remove(place).0,
            None => Physical::allocate(Some(device.index), bytes)?,
        };
        memory.used += physical.block.bytes;
        let allocation = Allocation::of(Kind::Graph(node.clone()), node.bytes, physical, 0);
        self.allocations.insert(address, allocation);
        Ok(())
    }
}

impl Call {
    pub(crate) fn execute_graph(&mut self, stream: Handle, graph: &Graph) -> Result {
        let start = self.stream(stream)?.channel.tail();
        // The streams in use, each with the last node that it was given.
        let mut lanes = vec![(stream, None)];
        let mut ends: Vec<Marker> = Vec::with_capacity(graph.nodes.len());
        for (place, (operation, after)) in graph.nodes.iter().enumerate() {
            let continues = |&(_, last): &(_, Option<_>)| last.is_none_or(|n| after.contains(&n));
            let lane = match lanes.iter().position(continues) {
                Some(lane) => lane,
                None if lanes.len() == LANES => place % LANES,
                None => {
                    let branch = self.lane(stream, lanes.len() - 1)?;
                    self.follow(branch, start)?;
                    lanes.push((branch, None));
                    lanes.len() - 1
                }
            };
            let (branch, last) = &mut lanes[lane];
            after.iter().try_for_each(|&node| self.follow(*branch, ends[node]))?;
            self.execute(*branch, operation)?;
            ends.push(self.stream(*branch)?.channel.tail());
            *last = Some(place);
        }
        let mut branch_ends = lanes.into_iter().skip(1).filter_map(|(_, last)| last);
        branch_ends.try_for_each(|node| self.follow(stream, ends[node]))
    }

    fn lane(&mut self, stream: Handle, number: usize) -> Result<Handle> {
        let &mut Stream { context, priority, ref lanes, .. } = self.stream(stream)?;
        if let Some(&lane) = lanes.get(number) {
            return Ok(lane);
        }
        let lane = self.create_stream(context, NON_BLOCKING, priority)?;
        self.stream(stream)?.lanes.push(lane);
        Ok(lane)
    }
}
