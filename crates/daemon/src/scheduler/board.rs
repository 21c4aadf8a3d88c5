//! Every device's runlist: from the tenants' pages, through the policy, and back to their pages.

use std::mem;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use runlist_pages::Wake;
use runlist_policy::{Activity, Config, Instant, Policy, TenantId};
use runlist_protocol::{Device, DeviceUse};
use rustc_hash::{FxHashMap, FxHashSet};

use super::member::Member;
use super::memory::{Division, Holding};
use crate::record::Record;

/// A stopped process looks like a long kernel, except that it does not answer. One that ignores a
/// ping for this long is passed over until it rings.
const PING_INTERVAL: Duration = Duration::from_millis(50);

type Members = FxHashMap<TenantId, Member>;

pub(super) struct Board {
    devices: Vec<DeviceBoard>,
    members: Members,
    /// When the next round of pings is due. There is none while nobody could be in the way.
    roll_call_at: Option<Instant>,
    last_roll_call: Instant,
    /// Tenants to look at again then: they were pinged, or have lost a process.
    to_check: FxHashMap<TenantId, Check>,
}

#[derive(Clone, Copy, Default)]
struct Check {
    pinged: bool,
    bereaved: bool,
}

struct DeviceBoard {
    device: Device,
    policy: Policy,
    /// The tenants whose use can grow without a ring: they have a grant, or work in flight.
    watched: FxHashSet<TenantId>,
    /// When to decide again.
    expires: Option<Instant>,
    memory_is_stale: bool,
}

impl Board {
    pub(super) fn new(devices: &[Device], config: Config, now: Instant) -> Self {
        let board = |device: &Device| DeviceBoard {
            device: device.clone(),
            policy: Policy::new(config, now),
            watched: FxHashSet::default(),
            expires: None,
            memory_is_stale: false,
        };
        Self {
            devices: devices.iter().map(board).collect(),
            members: Members::default(),
            roll_call_at: None,
            last_roll_call: now,
            to_check: FxHashMap::default(),
        }
    }

    pub(super) fn member(&self, id: TenantId) -> Option<&Member> {
        self.members.get(&id)
    }

    pub(super) fn add(&mut self, id: TenantId, mut member: Member, now: Instant) {
        member.reap();
        for board in &mut self.devices {
            member.open_account(&board.device, now);
            board.apply_terms(id, &mut member, now);
        }
        self.members.insert(id, member);
        self.hear(id, true, now);
    }

    pub(super) fn update(&mut self, id: TenantId, record: &Record, now: Instant) {
        // The time so far is billed under the old terms.
        for board in &mut self.devices {
            board.decide(&mut self.members, now);
        }
        let Some(member) = self.members.get_mut(&id) else { return };
        (member.terms, member.paused) = (record.terms.clone(), record.paused);
        for board in &mut self.devices {
            board.apply_terms(id, member, now);
        }
    }

    pub(super) fn remove(&mut self, id: TenantId) -> Option<Member> {
        let member = self.members.remove(&id)?;
        for board in self.devices.iter_mut().filter(|board| member.is_bound(board.device.index)) {
            board.policy.remove(id);
            board.watched.remove(&id);
            board.expires = Some(Instant(0));
            board.memory_is_stale = true;
        }
        Some(member)
    }

    pub(super) fn connect(&mut self, id: TenantId, key: u64, link: UnixStream, now: Instant) {
        if let Some(member) = self.members.get_mut(&id) {
            member.links.insert(key, link);
            // Its permit may have widened before there was a connection to say so on.
            member.wake(Wake::Permit);
        }
        self.hear(id, true, now);
    }

    pub(super) fn disconnect(&mut self, id: TenantId, key: u64, now: Instant) {
        if let Some(member) = self.members.get_mut(&id) {
            member.links.remove(&key);
        }
        self.reap(id, now);
        // A dying process may close its socket before it unlocks its seats.
        self.to_check.entry(id).or_default().bereaved = true;
    }

    /// Reads a tenant's seats, and its memory if that may have changed.
    pub(super) fn hear(&mut self, id: TenantId, holdings_changed: bool, now: Instant) {
        let Some(member) = self.members.get_mut(&id) else { return };
        for board in &mut self.devices {
            board.observe(id, member, now);
            board.memory_is_stale |= holdings_changed && member.is_bound(board.device.index);
        }
    }

    /// Empties the seats of a tenant's dead processes, and returns how many are left.
    pub(super) fn reap(&mut self, id: TenantId, now: Instant) -> usize {
        // A lone tenant shows life rarely, and what has not been seen by now would go unbilled.
        self.hear(id, false, now);
        let living = self.members.get(&id).map_or(0, Member::reap);
        self.hear(id, true, now);
        living
    }

    pub(super) fn report(&mut self, id: TenantId, now: Instant) -> (Vec<DeviceUse>, bool) {
        self.members.get(&id).map(Member::reap);
        self.hear(id, false, now);
        let Some(member) = self.members.get(&id) else { return Default::default() };
        let uses = self.devices.iter().filter_map(|board| member.report(&board.device));
        (uses.collect(), member.met_unknown_device())
    }

    /// Does all that is due, and returns when something next will be. That is later than `now`.
    pub(super) fn settle(&mut self, now: Instant) -> Option<Instant> {
        if self.roll_call_at.take_if(|at| *at <= now).is_some() {
            self.call_roll(now);
        }
        for board in &mut self.devices {
            if board.expires.is_some_and(|at| at <= now) {
                board.decide(&mut self.members, now);
            }
            if mem::take(&mut board.memory_is_stale) {
                board.divide_memory(&self.members);
            }
        }
        if self.roll_call_at.is_none()
            && (!self.to_check.is_empty() || self.to_ping().next().is_some())
        {
            self.roll_call_at = Some(now + PING_INTERVAL);
        }
        let next =
            self.devices.iter().filter_map(|board| board.expires).chain(self.roll_call_at).min();
        next.map(|at| at.max(now + Duration::from_nanos(1)))
    }

    fn to_ping(&self) -> impl Iterator<Item = TenantId> {
        self.devices.iter().flat_map(|board| {
            let needs_ping = |id: &TenantId| {
                self.members.get(id).is_some_and(|m| m.needs_ping(board.device.index))
            };
            board.watched.iter().copied().filter(needs_ping)
        })
    }

    fn call_roll(&mut self, now: Instant) {
        let pinged_at = mem::replace(&mut self.last_roll_call, now);
        for (id, check) in mem::take(&mut self.to_check) {
            if let Some(member) = self.members.get_mut(&id).filter(|_| check.pinged) {
                member.expect_answers(pinged_at);
                self.hear(id, false, now);
            }
            if check.bereaved {
                self.reap(id, now);
            }
        }
        self.to_check =
            self.to_ping().map(|id| (id, Check { pinged: true, bereaved: false })).collect();
        for member in self.to_check.keys().filter_map(|id| self.members.get(id)) {
            member.wake(Wake::Ping);
        }
    }
}

impl DeviceBoard {
    fn apply_terms(&mut self, id: TenantId, member: &mut Member, now: Instant) {
        if let Some(line) = member.line(self.device.index) {
            line.set_allowed(member.terms.devices.includes(&self.device));
        }
        if member.is_bound(self.device.index) {
            self.register(id, member, now);
        } else {
            member.grant(self.device.index, None);
        }
        self.memory_is_stale = true;
    }

    fn register(&mut self, id: TenantId, member: &Member, now: Instant) {
        self.policy.register(id, &member.terms, member.paused, now);
        self.watched.insert(id);
        self.expires = Some(now);
    }

    fn observe(&mut self, id: TenantId, member: &mut Member, now: Instant) {
        let Some(observation) = member.observe(&self.device, now) else { return };
        if observation.newly_bound {
            self.register(id, member, now);
            self.memory_is_stale = true;
        }
        self.policy.observe(id, observation.activity, observation.used, now);
        if observation.changed {
            self.watched.insert(id);
            self.expires = Some(now);
        }
    }

    fn decide(&mut self, members: &mut Members, now: Instant) {
        let index = self.device.index;
        let watched = mem::take(&mut self.watched);
        for &id in &watched {
            if let Some(member) = members.get_mut(&id) {
                self.observe(id, member, now);
            }
        }
        let runlist = self.policy.decide(now);
        self.expires = runlist.expires;
        self.watched = runlist.grants.iter().map(|&(id, _)| id).collect();

        // Grants are taken away before any is given.
        let held: Vec<_> = watched.difference(&self.watched).map(|&id| (id, None)).collect();
        for (id, grant) in
            held.into_iter().chain(runlist.grants.into_iter().map(|(id, grant)| (id, Some(grant))))
        {
            let Some(member) = members.get_mut(&id) else { continue };
            if member.grant(index, grant) {
                // Under its old permit, the tenant may just have moved without ringing.
                self.observe(id, member, now);
            }
            if member.activity(index) == Activity::Running {
                self.watched.insert(id);
            }
        }
    }

    fn divide_memory(&self, members: &Members) {
        let index = self.device.index;
        let holding = |member: &Member| Holding {
            quota: member.terms.quota_on(&self.device),
            used: member.memory_used(index),
            bound: member.is_bound(index),
        };
        // Each is read once, because the pages may change under us.
        let holdings: Vec<_> = members
            .values()
            .filter_map(|member| Some((member.line(index)?, holding(member))))
            .collect();
        let division =
            Division::new(self.device.memory_bytes, holdings.iter().map(|&(_, holding)| holding));
        for (line, holding) in holdings {
            line.set_memory(division.terms(holding));
        }
    }
}
