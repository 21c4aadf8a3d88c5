//! Streams, events, and the operations that go into streams.

use std::sync::Arc;
use std::thread;

use runlist_softgpu_link::{Command, Failure, Kernel, Length, Request};

use crate::abi::{Address, Handle, INVALID_HANDLE, OUT_OF_MEMORY, Result, sys};
use crate::capture::Position;
use crate::channel::{Channel, Marker, Stamp};
use crate::driver::{Call, Driver};
use crate::graph::{Graph, GraphAllocation};
use crate::hardware::{CALLBACK_COST, EVENT_COST, LAUNCH_COST, hardware};
use crate::transfer::{Fill, Transfer};
use crate::value::Awaited;

pub(crate) const NON_BLOCKING: u32 = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
/// Moving this much takes less time than handing it to another thread.
const SMALL_TRANSFER: u64 = 64 << 10;

pub(crate) struct Stream {
    pub(crate) context: Handle,
    pub(crate) channel: Channel,
    pub(crate) flags: u32,
    pub(crate) priority: i32,
    pub(crate) capture: Option<Position>,
    pub(crate) destroyed: bool,
    /// Hidden streams for the branches of the graphs that are launched in this one.
    pub(crate) lanes: Vec<Handle>,
    /// How far this stream has followed the legacy stream, and the legacy stream this one.
    followed_legacy: u64,
    followed_by_legacy: u64,
}

pub(crate) struct Event {
    pub(crate) context: Handle,
    pub(crate) timed: bool,
    pub(crate) record: Option<Record>,
}

/// Where an event was last recorded.
#[derive(Clone)]
pub(crate) enum Record {
    Submitted(Marker, Stamp),
    Captured(Position),
}

/// What a stream carries out, and a graph's node holds.
#[derive(Clone)]
pub(crate) enum Operation {
    Kernel(Kernel),
    Copy(Transfer),
    Fill(Fill),
    Host(Arc<dyn Fn(Result) + Send + Sync>),
    Record(Handle),
    Wait(Handle),
    Await(Awaited),
    Allocate(GraphAllocation),
    Free(Address),
    Graph(Arc<Graph>),
    Nothing,
}

impl Driver {
    pub(crate) fn create_stream(
        &mut self,
        owner: Handle,
        flags: u32,
        priority: i32,
    ) -> Result<Handle> {
        let handle = self.new_handle();
        let context = self.contexts.get_mut(&owner).ok_or(INVALID_HANDLE)?;
        let spare = context.streams.iter().position(|stream| {
            let stream = &self.streams[stream];
            stream.destroyed && stream.priority == priority && stream.channel.tail().is_reached()
        });
        let spare = spare.and_then(|n| self.streams.remove(&context.streams.swap_remove(n)));
        let (channel, lanes) = if let Some(spare) = spare {
            (spare.channel, spare.lanes)
        } else {
            let channel = *self.free_channels.last().ok_or(OUT_OF_MEMORY)?;
            hardware().ask(Request::OpenChannel { context: context.serial, channel, priority })?;
            self.free_channels.pop();
            (Channel::new(channel), Vec::new())
        };
        context.streams.push(handle);
        let stream = Stream {
            context: owner,
            channel,
            flags,
            priority,
            capture: None,
            destroyed: false,
            lanes,
            followed_legacy: 0,
            followed_by_legacy: 0,
        };
        self.streams.insert(handle, stream);
        Ok(handle)
    }

    pub(crate) fn stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        self.streams.get_mut(&handle).filter(|stream| !stream.destroyed).ok_or(INVALID_HANDLE)
    }

    pub(crate) fn event(&mut self, handle: Handle) -> Result<&mut Event> {
        self.events.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    /// The unfinished work that comes before a stream's next without its saying so: the legacy
    /// stream and the blocking streams wait for each other. It is given only once.
    fn take_implicit_dependencies(&mut self, handle: Handle) -> Result<Vec<Marker>> {
        let &mut Stream { context, flags, .. } = self.stream(handle)?;
        let context = &self.contexts[&context];
        let mut markers = Vec::new();
        let mut follow = |tail: Marker, followed: &mut u64| {
            if std::mem::replace(followed, tail.number) < tail.number && !tail.is_reached() {
                markers.push(tail);
            }
        };
        if handle == context.legacy_stream {
            for other in context.streams.iter().filter(|&&other| other != handle) {
                if let Some(s) = self.streams.get_mut(other).filter(|s| s.flags != NON_BLOCKING) {
                    follow(s.channel.tail(), &mut s.followed_by_legacy);
                }
            }
        } else if flags != NON_BLOCKING {
            let tail = self.streams[&context.legacy_stream].channel.tail();
            follow(tail, &mut self.stream(handle)?.followed_legacy);
        }
        Ok(markers)
    }
}

impl Call {
    /// The stream that a caller's handle stands for, if its context is alive.
    pub(crate) fn resolve(&mut self, handle: Handle) -> Result<Handle> {
        if handle > PER_THREAD {
            return self.stream(handle)?.channel.check().map(|()| handle);
        }
        let context = self.current()?;
        if handle == LEGACY || handle == 0 && !self.per_thread {
            return Ok(self.context(context)?.legacy_stream);
        }
        let thread = thread::current().id();
        if let Some(&stream) = self.context(context)?.thread_streams.get(&thread) {
            return Ok(stream);
        }
        let stream = self.create_stream(context, 0, 0)?;
        self.context(context)?.thread_streams.insert(thread, stream);
        Ok(stream)
    }

    /// Adds an operation to a resolved stream, or to the graph that the stream is capturing.
    pub(crate) fn enqueue(&mut self, stream: Handle, operation: Operation) -> Result {
        if self.is_capturing(stream)? {
            return self.capture(stream, operation);
        }
        hardware().spend(match operation {
            Operation::Record(_) | Operation::Wait(_) => EVENT_COST,
            _ => LAUNCH_COST,
        });
        self.order(stream)?;
        self.execute(stream, &operation)
    }

    /// Makes a stream wait for its implicit dependencies. Returns the point after them.
    pub(crate) fn order(&mut self, stream: Handle) -> Result<Marker> {
        for marker in self.take_implicit_dependencies(stream)? {
            self.follow(stream, marker)?;
        }
        Ok(self.stream(stream)?.channel.tail())
    }

    pub(crate) fn execute(&mut self, stream: Handle, operation: &Operation) -> Result {
        match operation {
            Operation::Kernel(kernel) => {
                let channel = self.room_in(stream)?;
                // A kernel of no length at the head of its stream is already over.
                if kernel.length != Length::Fixed(0) || !channel.tail().is_reached() {
                    channel.write(Command::Run(*kernel));
                }
                Ok(())
            }
            Operation::Copy(transfer) => {
                let plan = self.plan_copy(transfer)?;
                self.move_bytes(stream, plan.command(), move || plan.carry_out())
            }
            Operation::Fill(fill) => {
                let plan = self.plan_fill(fill)?;
                self.move_bytes(stream, plan.command(), move || plan.carry_out())
            }
            Operation::Host(function) => {
                let function = Arc::clone(function);
                let chore = move |reached| {
                    hardware().spend(CALLBACK_COST);
                    function(reached);
                };
                self.room_in(stream)?.write_chore(Box::new(chore), None)
            }
            Operation::Record(event) => {
                let length = Length::Fixed(if hardware().config.instant { 0 } else { EVENT_COST });
                let timestamp = Command::Run(Kernel { blocks: 0, length });
                let (marker, stamp) = self.room_in(stream)?.write_stamped(timestamp);
                self.event(*event)?.record = Some(Record::Submitted(marker, stamp));
                Ok(())
            }
            Operation::Wait(event) => match self.event(*event)?.record {
                Some(Record::Submitted(marker, _)) => self.follow(stream, marker),
                _ => Ok(()),
            },
            Operation::Await(awaited) => {
                let tail = self.room_in(stream)?.tail();
                let chore = self.watch(*awaited, Marker { number: tail.number + 1, ..tail })?;
                self.stream(stream)?.channel.write_chore(chore, None)
            }
            Operation::Allocate(allocation) => self.back_graph_allocation(stream, allocation),
            Operation::Free(address) => {
                let tail = self.stream(stream)?.channel.tail();
                self.free(*address, Some(tail))
            }
            Operation::Graph(graph) => self.execute_graph(stream, graph),
            Operation::Nothing => Ok(()),
        }
    }

    pub(crate) fn follow(&mut self, stream: Handle, marker: Marker) -> Result {
        let channel = self.room_in(stream)?;
        if marker.channel != channel.index && !marker.is_reached() {
            channel.write(Command::Follow { channel: marker.channel, number: marker.number });
        }
        Ok(())
    }

    fn move_bytes(
        &mut self,
        stream: Handle,
        command: Command,
        carry_out: impl FnOnce() -> Result + Send + 'static,
    ) -> Result {
        let channel = self.room_in(stream)?;
        let is_small = matches!(command, Command::Copy { bytes: ..=SMALL_TRANSFER, .. });
        if is_small && channel.tail().is_reached() {
            carry_out()?;
            channel.write(command);
            return Ok(());
        }
        let ring = hardware().rings.ring(channel.index);
        let chore = move |reached: Result| {
            // The call has long returned, so a bad host address shows as a fault on the stream.
            if reached.is_ok() && carry_out().is_err() {
                ring.set_failure(Some(Failure::Exception));
            }
        };
        channel.write_chore(Box::new(chore), Some(command))
    }

    /// A stream's channel, once it can be written to. A full ring blocks, as a real one does.
    fn room_in(&mut self, stream: Handle) -> Result<&mut Channel> {
        while let Some(obstacle) = self.stream(stream)?.channel.obstacle() {
            self.wait(&[obstacle])?;
        }
        Ok(&mut self.stream(stream)?.channel)
    }
}
