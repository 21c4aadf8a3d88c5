//! The process that runs the software GPU in real time.
//!
//! One thread sleeps until a process calls, or until the model's next event is due. It then feeds
//! the model the commands that were written meanwhile, each at the time it was written, and
//! publishes what finished.

#![forbid(unsafe_code)]

mod client;
mod requests;

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use runlist_softgpu_link::{Config, Failure, Nanos, now};
use runlist_softgpu_model::{ChannelId, ClientId, Machine, Report};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, SocketFlags, sockopt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::client::Client;

/// Events closer together than this are published in one go, or short kernels would cost a core.
const SHORTEST_SLEEP: Nanos = 20_000;
/// The memory file is sparse, and so large that no offset is ever needed twice.
const MEMORY_FILE_BYTES: u64 = 1 << 62;
const LISTENER: u64 = 0;

/// Something besides a client that lasts until its descriptor has news.
enum Watch {
    /// A process that keeps the GPUs in being.
    Holder,
    /// A reference to a block, as a pipe whose other end was handed out.
    Export { inode: u64, offset: u64 },
}

struct Server {
    config: Config,
    machine: Machine,
    memory: OwnedFd,
    epoll: OwnedFd,
    /// Clients and watches are keyed by serial number, which is also their token for `epoll`.
    serials: u64,
    clients: BTreeMap<u64, Client>,
    watches: BTreeMap<u64, (OwnedFd, Watch)>,
}

/// Serves whoever connects to `listener`, until nobody is connected to the GPUs or holds them.
pub fn serve(listener: impl AsFd, config: Config) -> Result<()> {
    // Without these it still works, for fewer processes and with later news.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));

    let mut server = Server {
        config,
        machine: Machine::new(config),
        memory: sealed_file("softgpu-memory", MEMORY_FILE_BYTES)
            .context("cannot make the devices' memory")?,
        epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        serials: LISTENER,
        clients: BTreeMap::new(),
        watches: BTreeMap::new(),
    };
    epoll::add(
        &server.epoll,
        &listener,
        epoll::EventData::new_u64(LISTENER),
        epoll::EventFlags::IN,
    )?;
    server.accept(&listener).context("cannot accept the first connection")?;
    loop {
        let ready = server.sleep()?;
        server.catch_up();
        // Departures go first, so that a request never sees what a dead process held.
        for &(serial, _) in ready.iter().filter(|(_, ended)| *ended) {
            server.remove(serial);
        }
        // Before any newcomer, who must not inherit GPUs that nobody held.
        if server.is_unused() {
            return Ok(());
        }
        for &(serial, _) in ready.iter().filter(|(_, ended)| !ended) {
            if serial == LISTENER {
                // A process that cannot be served sees its connection close.
                let _ = server.accept(&listener);
            } else if server.answer(serial).is_err() {
                server.remove(serial);
            }
        }
        server.publish();
        if server.is_unused() {
            return Ok(());
        }
    }
}

/// A file that nobody can shrink under another's mapping.
fn sealed_file(name: &str, bytes: u64) -> Result<OwnedFd, Errno> {
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, bytes)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

impl Server {
    fn is_unused(&self) -> bool {
        self.clients.is_empty() && self.watches.is_empty()
    }

    fn register(&mut self, descriptor: impl AsFd) -> Result<u64, Errno> {
        self.serials += 1;
        let token = epoll::EventData::new_u64(self.serials);
        epoll::add(&self.epoll, descriptor, token, epoll::EventFlags::IN)?;
        Ok(self.serials)
    }

    fn accept(&mut self, listener: impl AsFd) -> Result<(), Errno> {
        let socket = net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
        let pid = sockopt::socket_peercred(&socket)?.pid.as_raw_pid().cast_unsigned();
        let serial = self.register(&socket)?;
        self.clients.insert(serial, Client::new(ClientId { serial, pid }, socket));
        Ok(())
    }

    fn remove(&mut self, serial: u64) {
        if let Some(client) = self.clients.remove(&serial) {
            self.machine.remove_client(client.id);
        } else if let Some((_, Watch::Export { offset, .. })) = self.watches.remove(&serial) {
            self.machine.release(requests::EXPORTS, offset);
        }
    }

    /// Returns the serial numbers that have news, each with whether the news is its end.
    fn sleep(&mut self) -> Result<Vec<(u64, bool)>> {
        let soon = now() + SHORTEST_SLEEP;
        let mut due = self.machine.next_change().map_or(Nanos::MAX, |change| change.max(soon));
        if self.clients.values().fold(false, |unread, client| client.promise_look(due) | unread) {
            due = soon;
        }
        // Only `poll` takes a time finer than milliseconds on every kernel.
        let timeout = Timespec::try_from(Duration::from_nanos(due.saturating_sub(now())))?;
        let mut epoll = [PollFd::new(&self.epoll, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut epoll, Some(&timeout)))? == 0 {
            return Ok(Vec::new());
        }
        let mut events = Vec::with_capacity(self.clients.len() + self.watches.len() + 1);
        let room = rustix::buffer::spare_capacity(&mut events);
        epoll::wait(&self.epoll, room, Some(&Timespec::default()))?;
        let news = events.into_iter().map(|epoll::Event { flags, data, .. }| {
            let serial = data.u64();
            (serial, flags.contains(epoll::EventFlags::HUP) || self.watches.contains_key(&serial))
        });
        Ok(news.collect())
    }

    /// Brings the model up to the present.
    fn catch_up(&mut self) {
        // Read first and applied last, so that no release overtakes what was written before it.
        let mut releases = Vec::new();
        self.clients.values_mut().for_each(|client| client.read_releases(&mut releases));
        let present = now();
        let mut written = Vec::new();
        for client in self.clients.values_mut() {
            if let Err(context) = client.read_rings(present, &mut written) {
                self.machine.kill(context, Failure::Exception);
            }
        }
        written.sort_by_key(|&(time, ..)| time);
        for (time, channel, command) in written {
            self.machine.advance(time);
            self.machine.submit(channel, command);
        }
        self.machine.advance(present);
        for (channel, number) in releases {
            self.machine.release_host_waits(channel, number);
        }
        self.publish();
    }

    fn publish(&mut self) {
        for report in self.machine.take_reports() {
            let ring =
                |channel: ChannelId| self.clients.get(&channel.client.serial)?.ring(channel.index);
            match report {
                Report::Finished(channel, number, at) => {
                    ring(channel).inspect(|ring| ring.finish(number, at));
                }
                Report::Killed(channel, failure) => {
                    ring(channel).inspect(|ring| ring.set_failure(Some(failure)));
                }
                Report::Freed(block) => {
                    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                    // At worst the host's memory comes back only when the GPUs end.
                    let _ = fs::fallocate(&self.memory, punch, block.offset, block.bytes);
                }
            }
        }
    }
}
