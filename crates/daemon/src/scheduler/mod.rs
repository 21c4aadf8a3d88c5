//! The scheduling thread: waits for doorbells and timers, and keeps the runlists current.

mod board;
mod member;
mod memory;

use std::io::{ErrorKind, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process, thread};

use parking_lot::Mutex;
use runlist_pages::{MAX_SEATS, Ring, listen_for_doorbell};
use runlist_policy::{Config, Instant, TenantId};
use runlist_protocol::{Device, DeviceUse};
use rustc_hash::FxHashMap;
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tracing::error;

use self::board::Board;
use self::member::Member;
pub(crate) use self::member::Pages;
use crate::record::Record;

/// The epoll key of the timer. Keys are never reused, so a stale event finds nothing.
const TIMER: u64 = 0;

/// The control thread's handle. Each change is in the tenants' pages when its method returns.
#[derive(Clone)]
pub(crate) struct Scheduler(Arc<Shared>);

struct Shared {
    epoll: OwnedFd,
    timer: OwnedFd,
    state: Mutex<State>,
}

struct State {
    board: Board,
    sources: FxHashMap<u64, Source>,
    last_key: u64,
    timer_set_for: Option<Instant>,
}

struct Source {
    tenant: TenantId,
    /// Absent for a process's connection, which its [`Member`] holds under the same key.
    listener: Option<UnixListener>,
}

fn now() -> Instant {
    Instant(runlist_pages::now())
}

impl Scheduler {
    pub(crate) fn start(devices: &[Device], config: Config) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        // The time-out of `epoll_wait` is in milliseconds, which is longer than a window.
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &timer, epoll::EventData::new_u64(TIMER), epoll::EventFlags::IN)?;
        let board = Board::new(devices, config, now());
        let state =
            State { board, sources: FxHashMap::default(), last_key: TIMER, timer_set_for: None };
        let scheduler = Self(Arc::new(Shared { epoll, timer, state: Mutex::new(state) }));
        let own = scheduler.clone();
        thread::Builder::new().name("scheduler".into()).spawn(move || {
            if let Ok(cause) = catch_unwind(AssertUnwindSafe(|| own.run())) {
                error!("the scheduling loop has failed: {cause}");
            }
            // Holds last while the daemon lives, so it must not outlive its scheduler.
            process::exit(1)
        })?;
        Ok(scheduler)
    }

    pub(crate) fn add(
        &self,
        id: TenantId,
        folder: &Path,
        pages: Pages,
        record: &Record,
    ) -> io::Result<()> {
        let listener = listen_for_doorbell(folder)?;
        listener.set_nonblocking(true)?;
        self.with(|state, now| {
            let key = self.watch(state, &listener)?;
            state.sources.insert(key, Source { tenant: id, listener: Some(listener) });
            state.board.add(id, Member::new(pages, record), now);
            Ok(())
        })
    }

    pub(crate) fn update(&self, id: TenantId, record: &Record) {
        self.with(|state, now| state.board.update(id, record, now));
    }

    pub(crate) fn remove(&self, id: TenantId) {
        // Unmapping the pages may free files, so the member is dropped after the lock.
        let _member = self.with(|state, _| {
            state.sources.retain(|_, source| source.tenant != id);
            state.board.remove(id)
        });
    }

    pub(crate) fn has_processes(&self, id: TenantId) -> bool {
        self.with(|state, now| state.board.reap(id, now) > 0)
    }

    /// A tenant's use of each device that it may use, and whether it has met an unknown one.
    pub(crate) fn report(&self, id: TenantId) -> (Vec<DeviceUse>, bool) {
        self.with(|state, now| state.board.report(id, now))
    }

    /// Changes the state, then brings the runlists and the timer up to date.
    fn with<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.0.state.lock();
        let result = change(&mut state, now());
        let deadline = state.board.settle(now());
        if state.timer_set_for != deadline {
            self.set_timer(deadline);
            state.timer_set_for = deadline;
        }
        result
    }

    /// Setting the timer also clears it. One that has fired is always set anew, because settling
    /// moves every deadline that has passed.
    fn set_timer(&self, deadline: Option<Instant>) {
        let at = Duration::from_nanos(deadline.map_or(0, |at| at.0));
        let value = Itimerspec {
            it_interval: Timespec::default(),
            it_value: at.try_into().unwrap_or_default(),
        };
        timerfd_settime(&self.0.timer, TimerfdTimerFlags::ABSTIME, &value)
            .expect("the timer and its value are valid");
    }

    fn watch(&self, state: &mut State, socket: &impl AsFd) -> io::Result<u64> {
        state.last_key += 1;
        epoll::add(
            &self.0.epoll,
            socket,
            epoll::EventData::new_u64(state.last_key),
            epoll::EventFlags::IN,
        )?;
        Ok(state.last_key)
    }

    fn run(&self) -> Errno {
        let mut buffer = [MaybeUninit::uninit(); 64];
        loop {
            let events = match epoll::wait(&self.0.epoll, &mut buffer, None) {
                Ok((events, _)) => events,
                Err(Errno::INTR) => continue,
                Err(cause) => return cause,
            };
            let failures = self.with(|state, now| {
                events
                    .iter()
                    .filter(|event| self.attend(state, event.data.u64(), now).is_err())
                    .count()
            });
            if failures > 0 {
                // Out of descriptors, most likely. The connection stays pending, so do not spin.
                thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Does one read or accept, so that a flood from one tenant cannot starve the rest.
    fn attend(&self, state: &mut State, key: u64, now: Instant) -> io::Result<()> {
        let Some(&Source { tenant, ref listener }) = state.sources.get(&key) else { return Ok(()) };
        let Some(member) = state.board.member(tenant) else { return Ok(()) };
        if let Some(listener) = listener {
            let (link, _) = listener.accept()?;
            if member.links.len() < MAX_SEATS {
                link.set_nonblocking(true)?;
                let key = self.watch(state, &link)?;
                state.sources.insert(key, Source { tenant, listener: None });
                state.board.connect(tenant, key, link, now);
            }
            return Ok(());
        }
        let mut rings = [0; 1024];
        match member.links.get(&key).map(|mut link| link.read(&mut rings)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(Ok(count @ 1..)) => {
                state.board.hear(tenant, rings[..count].contains(&(Ring::Holdings as u8)), now);
            }
            _ => {
                state.sources.remove(&key);
                state.board.disconnect(tenant, key, now);
            }
        }
        Ok(())
    }
}
