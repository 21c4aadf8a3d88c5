//! One tenant as the scheduler sees it: through pages whose every figure may be a lie.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use runlist_pages::{GrantLine, GrantPage, PageError, Permit, Slot, UsagePage, Wake};
use runlist_policy::{Activity, Grant, Instant};
use runlist_protocol::{Device, DeviceUse, State, Terms};
use rustc_hash::FxHashMap;
use rustix::net::{SendFlags, send};

use crate::record::Record;

pub(crate) struct Pages {
    grants: GrantPage,
    usage: UsagePage,
}

impl Pages {
    pub(crate) fn create(folder: &Path, devices: &[Device]) -> Result<Self, PageError> {
        let grants = GrantPage::create(folder, devices.iter().map(|device| device.uuid.as_u128()))?;
        Ok(Self { grants, usage: UsagePage::create(folder)? })
    }

    pub(crate) fn open(folder: &Path) -> Result<Self, PageError> {
        Ok(Self { grants: GrantPage::open_to_write(folder)?, usage: UsagePage::open(folder)? })
    }
}

pub(super) struct Member {
    pages: Pages,
    pub(super) terms: Terms,
    pub(super) paused: bool,
    /// A connection for each process, by epoll key.
    pub(super) links: FxHashMap<u64, UnixStream>,
    /// By device index. A device that appeared after the tenant did has no account.
    accounts: Vec<Option<Account>>,
    /// A process that has shown no life since this moment has ignored a ping.
    silent_before: Instant,
}

struct Account {
    slot: Slot,
    /// The tenant has used the device, so its terms apply there from now on.
    bound: bool,
    /// What we last wrote. The page itself may have been tampered with.
    permit: Permit,
    seen: Seen,
    seen_at: Instant,
    claimed_busy: u64,
    believed_busy: Duration,
}

/// The sum of a tenant's seats on one device.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Seen {
    activity: Activity,
    processes: usize,
    busy_processes: u32,
    /// A process has work but does not answer.
    any_silent: bool,
}

pub(super) struct Observation {
    pub(super) activity: Activity,
    pub(super) used: Duration,
    /// The runlist may be out of date.
    pub(super) changed: bool,
    pub(super) newly_bound: bool,
}

impl Member {
    pub(super) fn new(pages: Pages, record: &Record) -> Self {
        Self {
            pages,
            terms: record.terms.clone(),
            paused: record.paused,
            links: FxHashMap::default(),
            accounts: Vec::new(),
            silent_before: Instant(0),
        }
    }

    /// Opens an account for the next device in index order, and withdraws any earlier grant on it.
    pub(super) fn open_account(&mut self, device: &Device, now: Instant) {
        let account = self.pages.grants.find(device.uuid.as_u128()).map(|slot| {
            let permit = self.held();
            self.pages.grants.line(slot).set_permit(permit);
            let busy = self.pages.usage.busy_time(slot, now.0);
            Account {
                slot,
                bound: false,
                permit,
                seen: Seen::default(),
                seen_at: now,
                claimed_busy: busy,
                believed_busy: Duration::from_nanos(busy),
            }
        });
        self.accounts.push(account);
    }

    pub(super) fn line(&self, device: usize) -> Option<&GrantLine> {
        Some(self.pages.grants.line(self.account(device)?.slot))
    }

    pub(super) fn is_bound(&self, device: usize) -> bool {
        self.account(device).is_some_and(|account| account.bound)
    }

    pub(super) fn memory_used(&self, device: usize) -> u64 {
        self.account(device).map_or(0, |account| self.pages.usage.memory_used(account.slot))
    }

    pub(super) fn activity(&self, device: usize) -> Activity {
        self.account(device).map_or(Activity::Idle, |account| account.seen.activity)
    }

    /// Whether others could be kept waiting, or the tenant itself billed, if it stopped answering.
    pub(super) fn needs_ping(&self, device: usize) -> bool {
        self.account(device).is_some_and(|account| match (account.seen.activity, account.permit) {
            (Activity::Idle, _)
            | (_, Permit::Alone)
            | (Activity::Waiting, Permit::Held | Permit::Paused) => false,
            (Activity::Waiting | Activity::Running, _) => true,
        })
    }

    /// From now on, leaves out the processes that have not answered the ping of `pinged_at`.
    pub(super) fn expect_answers(&mut self, pinged_at: Instant) {
        self.silent_before = pinged_at;
    }

    /// Empties the seats of dead processes, and returns how many are left.
    pub(super) fn reap(&self) -> usize {
        self.pages.usage.reap()
    }

    pub(super) fn met_unknown_device(&self) -> bool {
        self.pages.usage.met_unknown_device()
    }

    /// Reads the seats on a device that the tenant is bound to, or has just taken a seat on.
    pub(super) fn observe(&mut self, device: &Device, now: Instant) -> Option<Observation> {
        let account = self.accounts.get_mut(device.index)?.as_mut()?;
        let seen = Seen::read(&self.pages.usage, account.slot, self.silent_before);
        let has_used = seen.processes > 0 || account.claimed_busy > 0;
        let newly_bound = !account.bound && has_used && self.terms.devices.includes(device);
        account.bound |= newly_bound;

        // Nobody can have used more time than has passed, and a stopped process has used none.
        let claimed = self.pages.usage.busy_time(account.slot, now.0);
        let was_stopped = account.seen.any_silent && account.seen.activity != Activity::Running;
        let possible = if was_stopped { 0 } else { now.0.saturating_sub(account.seen_at.0) };
        let used_nanos = claimed.saturating_sub(account.claimed_busy).min(possible);
        let used = Duration::from_nanos(used_nanos);
        let changed = (seen.activity, seen.busy_processes)
            != (account.seen.activity, account.seen.busy_processes);
        account.believed_busy += used;
        // A claim can run ahead of `now`, or fall short while it is being written, and is then made
        // up for next time. It really shrinks when a dead process's last stretch is written off.
        let shrank = claimed < account.claimed_busy && seen.activity != Activity::Running;
        account.claimed_busy =
            if was_stopped || shrank { claimed } else { account.claimed_busy + used_nanos };
        (account.seen, account.seen_at) = (seen, now);
        account.bound.then_some(Observation { activity: seen.activity, used, changed, newly_bound })
    }

    /// Writes a line of the runlist to the page, and returns whether it differs from the last.
    pub(super) fn grant(&mut self, device: usize, grant: Option<Grant>) -> bool {
        let held = self.held();
        let Some(Some(account)) = self.accounts.get_mut(device) else { return false };
        let permit = match grant {
            None => held,
            Some(Grant::Window(window)) => {
                Permit::Window(window / account.seen.busy_processes.max(1))
            }
            Some(Grant::Unbounded) => Permit::Unbounded,
            Some(Grant::Alone) => Permit::Alone,
        };
        let before = std::mem::replace(&mut account.permit, permit);
        if permit == before {
            return false;
        }
        self.pages.grants.line(account.slot).set_permit(permit);
        // Read after the write: a process that starts waiting later than this sees the new permit.
        let mut seats = self.pages.usage.reports(account.slot);
        if before == Permit::Paused || grant.is_some() && seats.any(|seat| seat.waiting) {
            self.wake(Wake::Permit);
        }
        true
    }

    pub(super) fn wake(&self, wake: Wake) {
        for link in self.links.values() {
            // A full buffer will wake the process anyway, and epoll reports a dead one.
            let _ = send(link, &[wake as u8], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    pub(super) fn report(&self, device: &Device) -> Option<DeviceUse> {
        let account = self.account(device.index).filter(|_| self.terms.devices.includes(device))?;
        let state = match account.seen.activity {
            Activity::Running => State::Running,
            _ if !account.bound => State::Unscheduled,
            _ if self.paused => State::Paused,
            Activity::Waiting => State::Waiting,
            Activity::Idle if account.seen.any_silent => State::Stopped,
            Activity::Idle => State::Idle,
        };
        Some(DeviceUse {
            index: device.index,
            uuid: device.uuid,
            state,
            processes: account.seen.processes,
            busy_seconds: account.believed_busy.as_secs_f64(),
            copy_seconds: Duration::from_nanos(self.pages.usage.copy_time(account.slot))
                .as_secs_f64(),
            memory_used_bytes: self.memory_used(device.index),
            memory_limit_bytes: self.terms.quota_on(device),
        })
    }

    fn account(&self, device: usize) -> Option<&Account> {
        self.accounts.get(device)?.as_ref()
    }

    fn held(&self) -> Permit {
        if self.paused { Permit::Paused } else { Permit::Held }
    }
}

impl Seen {
    fn read(usage: &UsagePage, slot: Slot, silent_before: Instant) -> Self {
        let mut seen = Self::default();
        for seat in usage.reports(slot) {
            seen.processes += 1;
            if !seat.running && !seat.waiting {
                continue;
            }
            if seat.heard_at < silent_before.0 {
                seen.any_silent = true;
                continue;
            }
            seen.busy_processes += 1;
            seen.activity =
                seen.activity.max(if seat.running { Activity::Running } else { Activity::Waiting });
        }
        seen
    }
}
