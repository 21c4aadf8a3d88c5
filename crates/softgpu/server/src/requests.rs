//! Answers to the calls that cross the socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use runlist_softgpu_link::{Refusal, Reply, Request, socket};
use runlist_softgpu_model::{ClientId, ContextId};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::{Server, Watch};

/// Holds the references that exported descriptors stand for.
pub(crate) const EXPORTS: ClientId = ClientId { serial: 0, pid: 0 };

impl Server {
    /// Serves a client's next request. An error means that the client is beyond talking to.
    pub(crate) fn answer(&mut self, serial: u64) -> io::Result<()> {
        let Some(client) = self.clients.get(&serial) else { return Ok(()) };
        let (request, _) = socket::receive(&client.socket)?;
        if matches!(request, Request::Doorbell) {
            return Ok(());
        }
        let mut descriptor = None;
        let answer = self.carry_out(client.id, request, &mut descriptor);
        // By the time of the reply, its effects are there for all to see.
        self.publish();
        socket::send(&self.clients[&serial].socket, &answer, descriptor.as_ref().map(AsFd::as_fd))
    }

    fn carry_out(
        &mut self,
        id: ClientId,
        request: Request,
        descriptor: &mut Option<OwnedFd>,
    ) -> Result<Reply, Refusal> {
        let machine = &mut self.machine;
        let client = self.clients.get_mut(&id.serial).ok_or(Refusal::Invalid)?;
        let own = |serial| ContextId { client: id, serial };
        match request {
            Request::Describe => return Ok(Reply::Config(self.config)),
            Request::Status { device } => return machine.status(device).map(Reply::Status),
            Request::CreateContext { device } => {
                return machine.create_context(id, device).map(|new| Reply::Context(new.serial));
            }
            Request::Allocate { device, bytes } => {
                return machine.allocate(id, device, bytes).map(Reply::Block);
            }
            Request::Share { offset } => return machine.share(id, offset).map(Reply::Block),
            Request::Import { inode: wanted } => {
                let offset = self.watches.values().find_map(|(_, watch)| match *watch {
                    Watch::Export { inode, offset } if inode == wanted => Some(offset),
                    _ => None,
                });
                return machine.share(id, offset.ok_or(Refusal::Invalid)?).map(Reply::Block);
            }
            Request::Doorbell => {}
            Request::Hold => self.hold(id.pid).map_err(|_| Refusal::Exhausted)?,
            Request::OpenRings => *descriptor = Some(client.open_rings()?),
            Request::OpenMemory => *descriptor = self.memory.try_clone().ok(),
            Request::Export { offset } => {
                machine.share(EXPORTS, offset)?;
                *descriptor = self.export(offset).ok();
                if descriptor.is_none() {
                    self.machine.release(EXPORTS, offset);
                }
            }
            Request::DestroyContext { context } => {
                machine.destroy_context(own(context));
                client.close_channels(own(context));
            }
            Request::OpenChannel { context, channel, priority } => {
                client.open_channel(machine, own(context), channel, priority)?;
            }
            Request::Release { offset } => machine.release(id, offset),
            Request::Inject { device, fault } => machine.inject(device, fault)?,
        }
        Ok(Reply::Done)
    }

    fn hold(&mut self, pid: u32) -> Result<(), Errno> {
        let pid = Pid::from_raw(pid.cast_signed()).ok_or(Errno::SRCH)?;
        self.watch(pidfd_open(pid, PidfdFlags::empty())?, Watch::Holder)
    }

    fn export(&mut self, offset: u64) -> Result<OwnedFd, Errno> {
        let (theirs, ours) = pipe_with(PipeFlags::CLOEXEC)?;
        let inode = rustix::fs::fstat(&ours)?.st_ino;
        self.watch(ours, Watch::Export { inode, offset })?;
        Ok(theirs)
    }

    fn watch(&mut self, descriptor: OwnedFd, watch: Watch) -> Result<(), Errno> {
        let serial = self.register(&descriptor)?;
        self.watches.insert(serial, (descriptor, watch));
        Ok(())
    }
}
