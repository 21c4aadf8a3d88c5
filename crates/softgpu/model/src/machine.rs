//! All the GPUs of a machine, which move through time together.

use std::collections::BTreeMap;
use std::mem;

use runlist_softgpu_link::{
    Block, Command, Config, DeviceStatus, Failure, Fault, Length, Nanos, ProcessStatus, Refusal,
};
use rustc_hash::FxHashMap;

use crate::channel::Channel;
use crate::device::{Device, Origin};
use crate::memory::Memory;
use crate::{ChannelId, ClientId, ContextId};

const XID_WATCHDOG: u32 = 8;
const XID_DOUBLE_BIT_ECC: u32 = 48;
const XID_OFF_THE_BUS: u32 = 79;

/// Something that has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// The command with this number on a channel finished at this time.
    Finished(ChannelId, u64, Nanos),
    /// A channel's context was killed, so nothing more on it will finish.
    Killed(ChannelId, Failure),
    /// A block's last reference has gone.
    Freed(Block),
}

struct Context {
    device: u8,
    /// The offset of the block that it takes up.
    memory: u64,
    failure: Option<Failure>,
}

/// The GPUs, with their contexts, channels and memory. Every call takes effect at the time of the
/// last [`Self::advance`].
pub struct Machine {
    config: Config,
    now: Nanos,
    devices: Vec<Device>,
    memory: Memory,
    contexts: BTreeMap<ContextId, Context>,
    contexts_made: u64,
    channels: FxHashMap<ChannelId, Channel>,
    reports: Vec<Report>,
}

impl Machine {
    /// An idle machine at time zero.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            now: 0,
            devices: (0..config.count).map(|_| Device::new(&config)).collect(),
            memory: Memory::new(&config),
            contexts: BTreeMap::new(),
            contexts_made: 0,
            channels: FxHashMap::default(),
            reports: Vec::new(),
        }
    }

    /// Runs until `time`, unless that has already passed.
    pub fn advance(&mut self, time: Nanos) {
        while self.now < time {
            let next = self.next_change().map_or(time, |change| change.min(time));
            self.devices.iter_mut().for_each(|device| device.run(self.now, next));
            self.now = next;
            self.settle();
        }
    }

    /// When something will next happen without a call.
    pub fn next_change(&self) -> Option<Nanos> {
        self.devices.iter().filter_map(|device| device.next_change(self.now)).min()
    }

    /// What has happened since this was last called, in order.
    pub fn take_reports(&mut self) -> Vec<Report> {
        mem::take(&mut self.reports)
    }

    /// Makes a context, which takes up some of the device's memory.
    pub fn create_context(&mut self, client: ClientId, device: u8) -> Result<ContextId, Refusal> {
        let bytes = self.config.model.card().context_bytes;
        let memory = self.allocate(client, Some(device), bytes)?.offset;
        self.contexts_made += 1;
        let id = ContextId { client, serial: self.contexts_made };
        self.contexts.insert(id, Context { device, memory, failure: None });
        Ok(id)
    }

    /// Ends a context, with its channels and all their work.
    pub fn destroy_context(&mut self, id: ContextId) {
        if let Some(context) = self.contexts.remove(&id) {
            self.release(id.client, context.memory);
            self.channels.retain(|_, channel| channel.origin.context != id);
            self.settle();
        }
    }

    /// Adds a channel to a context. Its commands are numbered from the one after `last`.
    pub fn open_channel(
        &mut self,
        context: ContextId,
        index: u32,
        priority: i32,
        last: u64,
    ) -> Result<ChannelId, Refusal> {
        let channel = ChannelId { client: context.client, index };
        let alive = self.contexts.get(&context).filter(|context| context.failure.is_none());
        let alive = alive.filter(|_| !self.channels.contains_key(&channel));
        let queue = self.devices[usize::from(alive.ok_or(Refusal::Invalid)?.device)].queue()?;
        let origin = Origin { context, channel, priority };
        self.channels.insert(channel, Channel::new(origin, queue, last));
        Ok(channel)
    }

    /// Puts a command at the back of a channel. One that has been killed ignores it.
    pub fn submit(&mut self, id: ChannelId, command: Command) {
        let after = match command {
            Command::Follow { channel: index, number } => (self.channels)
                .get_mut(&ChannelId { index, ..id })
                .and_then(|other| other.finished.reaching(number)),
            Command::AwaitHost => (self.channels.get_mut(&id))
                .and_then(|channel| channel.released.reaching(channel.submitted + 1)),
            Command::Run(_) | Command::Copy { .. } => None,
        };
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.submit(command, after.as_ref());
            self.settle();
        }
    }

    /// Lets a channel's [`Command::AwaitHost`]s finish, up to the one with this number.
    pub fn release_host_waits(&mut self, id: ChannelId, number: u64) {
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.released.raise(number);
            self.settle();
        }
    }

    /// Allocates whole pages of a device's memory, or of the host's.
    pub fn allocate(
        &mut self,
        client: ClientId,
        device: Option<u8>,
        bytes: u64,
    ) -> Result<Block, Refusal> {
        if device.map(|device| self.device(device)).transpose()?.is_some_and(|device| device.lost) {
            return Err(Refusal::Lost);
        }
        self.memory.allocate(client, device, bytes)
    }

    /// Gives a client a reference to the block at `offset`.
    pub fn share(&mut self, client: ClientId, offset: u64) -> Result<Block, Refusal> {
        self.memory.share(client, offset)
    }

    /// Takes one such reference back, if the client has one.
    pub fn release(&mut self, client: ClientId, offset: u64) {
        self.reports.extend(self.memory.release(client, offset).map(Report::Freed));
    }

    /// Ends a client's contexts and takes back its references.
    pub fn remove_client(&mut self, client: ClientId) {
        let contexts: Vec<_> =
            self.contexts.keys().filter(|id| id.client == client).copied().collect();
        for context in contexts {
            self.destroy_context(context);
        }
        for offset in self.memory.references_of(client) {
            self.release(client, offset);
        }
    }

    /// Makes something go wrong with a device.
    pub fn inject(&mut self, index: u8, fault: Fault) -> Result<(), Refusal> {
        let device = self.devices.get_mut(usize::from(index)).ok_or(Refusal::Invalid)?;
        let on_device = self.contexts.iter().filter(|(_, context)| context.device == index);
        let everyone: Vec<_> = on_device.map(|(&id, _)| id).collect();
        let (xid, victims, failure) = match fault {
            Fault::Hang => {
                device.engines().hang();
                return Ok(());
            }
            Fault::Ecc | Fault::Xid(XID_DOUBLE_BIT_ECC) => {
                device.ecc_errors += 1;
                (XID_DOUBLE_BIT_ECC, everyone, Failure::Ecc)
            }
            Fault::Lost | Fault::Xid(XID_OFF_THE_BUS) => {
                device.lose();
                (XID_OFF_THE_BUS, everyone, Failure::Lost)
            }
            Fault::Xid(xid) => {
                (xid, Vec::from_iter(device.engines().compute.current()), Failure::Exception)
            }
        };
        device.xids.push(xid);
        for victim in victims {
            self.kill(victim, failure);
        }
        Ok(())
    }

    /// Cancels a context's work and closes its channels. It keeps its memory until it is destroyed.
    pub fn kill(&mut self, id: ContextId, failure: Failure) {
        self.close_channels(id, failure);
        self.settle();
    }

    /// A device's state.
    pub fn status(&self, index: u8) -> Result<DeviceStatus, Refusal> {
        let device = self.device(index)?;
        let on_device = self.contexts.iter().filter(|(_, context)| context.device == index);
        let mut clients: Vec<_> = on_device.map(|(id, _)| id.client).collect();
        clients.dedup();
        let used = self.memory.used_by_each(index);
        let describe = |client: ClientId| ProcessStatus {
            pid: client.pid,
            used_bytes: used.get(&client).copied().unwrap_or(0),
            utilisation: device.utilisation.percent(|busy| busy == client),
        };
        Ok(DeviceStatus {
            used_bytes: self.memory.used(index),
            utilisation: device.utilisation.percent(|_| true),
            sampled_at: device.utilisation.sampled_at(),
            processes: clients.into_iter().map(describe).collect(),
            xids: device.xids.clone(),
            ecc_errors: device.ecc_errors,
            lost: device.lost,
        })
    }

    fn device(&self, index: u8) -> Result<&Device, Refusal> {
        self.devices.get(usize::from(index)).ok_or(Refusal::Invalid)
    }

    fn close_channels(&mut self, id: ContextId, failure: Failure) {
        if let Some(context) = self.contexts.get_mut(&id) {
            context.failure.get_or_insert(failure);
            let closed = self.channels.extract_if(|_, channel| channel.origin.context == id);
            self.reports.extend(closed.map(|(channel, _)| Report::Killed(channel, failure)));
        }
    }

    /// Does all that takes no time. One device's news can free commands on another.
    fn settle(&mut self) {
        loop {
            self.devices.iter_mut().for_each(|device| device.dispatch(self.now));
            if !self.collect_news() {
                break;
            }
        }
        self.devices.iter().for_each(|device| device.engines().compute.schedule());
        self.open_barriers();
    }

    fn collect_news(&mut self) -> bool {
        let mut any = false;
        for index in 0..self.devices.len() {
            let mut engines = self.devices[index].engines();
            let hung = mem::take(&mut engines.hung);
            any |= !engines.finished.is_empty() || !hung.is_empty();
            for id in engines.finished.drain(..) {
                if let Some(Channel { finished, .. }) = self.channels.get_mut(&id) {
                    finished.raise(finished.value + 1);
                    self.reports.push(Report::Finished(id, finished.value, self.now));
                }
            }
            drop(engines);
            for context in hung {
                self.devices[index].xids.push(XID_WATCHDOG);
                self.close_channels(context, Failure::Timeout);
            }
        }
        any
    }

    /// A peer that has started counts even while its context waits for another turn.
    fn open_barriers(&self) {
        let mut arrivals = BTreeMap::<_, u32>::new();
        for device in &self.devices {
            for resident in device.engines().compute.kernels().filter(|kernel| kernel.started) {
                if let Length::Barrier { name, peers } = resident.kernel.length {
                    *arrivals.entry((name, peers)).or_default() += 1;
                }
            }
        }
        for ((name, peers), arrived) in arrivals {
            let mut leaving = arrived - arrived % peers.max(1);
            for device in &self.devices {
                for resident in device.engines().compute.kernels() {
                    let waits_here = resident.kernel.length == Length::Barrier { name, peers };
                    if leaving > 0 && resident.started && waits_here {
                        resident.leave_barrier();
                        leaving -= 1;
                    }
                }
            }
        }
    }
}
