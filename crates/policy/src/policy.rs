//! The decision itself: bill the time that has passed, choose the turn, write the runlist.

use std::mem;
use std::time::Duration;

use runlist_protocol::{Class, Terms};

use crate::class::{Floor, VirtualTime, virtual_time};
use crate::tenant::Tenant;
use crate::time::MAX_DEBT;
use crate::{Activity, Config, Grant, Instant, Runlist, TenantId};

/// How long a turn lasts among classmates. The device idles briefly at each handover.
const SLICE: Duration = Duration::from_millis(10);
/// The work in flight that a higher class may find ahead of it.
const WINDOW_BELOW_HIGHER_CLASS: Duration = Duration::from_micros(500);
/// The work in flight that a classmate waits out, or by which a limit is overrun.
const WINDOW: Duration = Duration::from_millis(2);
/// Keeps a deadline that is only ever approached from spinning the caller.
const SHORTEST_RUNLIST: Duration = Duration::from_micros(50);

type PerClass<T> = [T; Class::ALL.len()];

/// The scheduling state of one device.
#[derive(Debug)]
pub struct Policy {
    config: Config,
    /// Sorted by id.
    tenants: Vec<Tenant>,
    /// Follows the least virtual time among a class's contenders, and never runs backwards.
    clocks: PerClass<VirtualTime>,
    floors: PerClass<Floor>,
    turn: Option<Turn>,
    decided_at: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Turn {
    owner: TenantId,
    started: Instant,
}

/// Head counts, by class.
#[derive(Default)]
struct Census {
    registered: PerClass<usize>,
    unpaused: PerClass<usize>,
    contending: PerClass<usize>,
    /// Contending, or not yet drained.
    active: PerClass<usize>,
}

fn highest(counts: &PerClass<usize>) -> Option<Class> {
    Class::ALL.into_iter().rfind(|&class| counts[class as usize] > 0)
}

impl Policy {
    /// A device with no tenants.
    pub fn new(config: Config, now: Instant) -> Self {
        Self {
            config,
            tenants: Vec::new(),
            clocks: PerClass::default(),
            floors: PerClass::default(),
            turn: None,
            decided_at: now,
        }
    }

    /// Adds a tenant, or changes the terms of one that is here. Time observed since the last
    /// decision is billed under the new terms, so decide first if that matters.
    pub fn register(&mut self, id: TenantId, terms: &Terms, paused: bool, now: Instant) {
        let index = self.position(id).unwrap_or_else(|index| {
            self.tenants.insert(index, Tenant::new(id, now));
            index
        });
        self.tenants[index].set_terms(terms, paused);
    }

    /// Forgets a tenant, and takes the turn from it.
    pub fn remove(&mut self, id: TenantId) {
        self.tenants.retain(|tenant| tenant.id != id);
        self.turn.take_if(|turn| turn.owner == id);
    }

    /// Reports what a tenant is doing, and the device time it has `used` since the last report.
    pub fn observe(&mut self, id: TenantId, activity: Activity, used: Duration, now: Instant) {
        if let Ok(index) = self.position(id) {
            self.tenants[index].observe(activity, used, now);
        }
    }

    /// The runlist from `now` on. Observe every tenant that is running or has a grant first.
    pub fn decide(&mut self, now: Instant) -> Runlist {
        self.bill(now);
        let census = self.take_census(now);
        let floor = self.floor_to_pay(&census);
        let drained_by = self.pass_turn(&census, floor, now);

        let mut grants = Vec::new();
        let owner = self.turn.map(|turn| turn.owner);
        for tenant in &mut self.tenants {
            if owner == Some(tenant.id) || floor.is_none() && has_standing_grant(tenant, &census) {
                grants.push((tenant.id, grant_for(tenant, &census)));
                tenant.held_since = None;
            } else {
                tenant.held_since.get_or_insert(now);
            }
        }
        let expires = drained_by.into_iter().chain(self.next_change(&census, now)).min();
        Runlist { grants, expires: expires.map(|at| at.max(now + SHORTEST_RUNLIST)) }
    }

    fn position(&self, id: TenantId) -> Result<usize, usize> {
        self.tenants.binary_search_by_key(&id, |tenant| tenant.id)
    }

    fn owner(&self) -> Option<(&Tenant, Instant)> {
        let turn = self.turn?;
        Some((&self.tenants[self.position(turn.owner).ok()?], turn.started))
    }

    /// Settles every account for the time since the last decision.
    fn bill(&mut self, now: Instant) {
        let elapsed = now - mem::replace(&mut self.decided_at, now);
        let mut contending = PerClass::<usize>::default();
        let mut least_served = PerClass::<Option<VirtualTime>>::default();
        let mut served = PerClass::<VirtualTime>::default();
        let owner = self.turn.map(|turn| turn.owner);
        for tenant in &mut self.tenants {
            let class = tenant.class as usize;
            let used = mem::take(&mut tenant.unbilled);
            if let Some(limit) = &mut tenant.limit {
                limit.settle(elapsed, used);
            }
            // Holding the turn keeps classmates off the device, whether or not it is used.
            let held_turn = tenant.contending && owner == Some(tenant.id);
            let taken = if held_turn { used.max(elapsed) } else { used };
            if tenant.on_floor {
                self.floors[class].pay_out(taken);
            } else {
                self.floors[class].offset(taken);
            }
            if tenant.contending || !taken.is_zero() {
                let charge = virtual_time(taken, tenant.weight);
                tenant.virtual_time += charge;
                served[class] += charge;
                let least = least_served[class].get_or_insert(tenant.virtual_time);
                *least = tenant.virtual_time.min(*least);
            }
            contending[class] += usize::from(tenant.contending);
        }
        let top = highest(&contending);
        for class in Class::ALL {
            let index = class as usize;
            // If the clock jumped ahead whenever the least served tenant paused, that tenant would
            // lose all it is owed. At twice the pace of the others, their debts fade instead.
            let clock = &mut self.clocks[index];
            *clock =
                least_served[index].unwrap_or(*clock).clamp(*clock, *clock + 2 * served[index]);
            if let Some(rate) = self.config.floor
                && contending[index] > 0
                && Some(class) < top
            {
                self.floors[index].accrue(rate, elapsed);
            }
        }
    }

    /// Works out who wants the turn now.
    fn take_census(&mut self, now: Instant) -> Census {
        let mut census = Census::default();
        let owner = self.turn.map(|turn| turn.owner);
        for tenant in &mut self.tenants {
            let class = tenant.class as usize;
            // Idle time is lent, not saved up: a sleeper returns at most one slice ahead.
            tenant.virtual_time = tenant.virtual_time.clamp(
                self.clocks[class] - virtual_time(SLICE, tenant.weight),
                self.clocks[class] + virtual_time(MAX_DEBT, tenant.weight),
            );
            let lingers = owner == Some(tenant.id) && tenant.lingers_until(now).is_some();
            tenant.contending = tenant.may_run() && (tenant.is_busy() || lingers);
            census.registered[class] += 1;
            census.unpaused[class] += usize::from(!tenant.paused);
            census.contending[class] += usize::from(tenant.contending);
            census.active[class] += usize::from(is_active(tenant));
        }
        census
    }

    /// The outranked class that goes ahead of the others now, if any.
    fn floor_to_pay(&self, census: &Census) -> Option<Class> {
        let top = highest(&census.contending)?;
        let mut outranked = Class::ALL
            .into_iter()
            .filter(|&class| class < top && census.contending[class as usize] > 0);
        let paying = self.owner().filter(|(owner, _)| owner.on_floor).map(|(owner, _)| owner.class);
        let floor = |class: Class| self.floors[class as usize];
        let unfinished =
            |&class: &Class| paying == Some(class) && !floor(class).remaining().is_zero();
        outranked
            .clone()
            .find(unfinished)
            .or_else(|| outranked.rfind(|&class| floor(class).is_due()))
    }

    /// Gives the turn to whoever deserves it. If others must drain first it gives it to nobody,
    /// and returns when to stop waiting for them.
    fn pass_turn(
        &mut self,
        census: &Census,
        floor: Option<Class>,
        now: Instant,
    ) -> Option<Instant> {
        let Some(class) = floor.or(highest(&census.contending)) else {
            // The last owner is the likeliest to be back, and then need not ask.
            if !self.owner().is_some_and(|(owner, _)| owner.may_run()) {
                self.turn = None;
            }
            return None;
        };
        let contenders = self.tenants.iter().filter(|t| t.contending && t.class == class);
        let next = contenders.min_by_key(|tenant| tenant.virtual_time)?;
        let (id, started) = match self.owner() {
            Some((owner, started)) if keeps_turn(owner, started, next, now) => (owner.id, started),
            Some((owner, _)) if owner.id == next.id => (owner.id, now),
            _ => {
                // Overlapping would bill both tenants for the same time. Only a higher class, for
                // which latency matters more, goes ahead regardless.
                let in_the_way =
                    |t: &&Tenant| t.id != next.id && (t.class >= class || floor.is_some());
                let others = self.tenants.iter().filter(in_the_way);
                if let Some(deadline) = others.filter_map(|t| t.drains_until(now)).max() {
                    self.turn = None;
                    return Some(deadline);
                }
                (next.id, now)
            }
        };
        self.turn = Some(Turn { owner: id, started });
        let index = self.position(id).ok()?;
        self.tenants[index].on_floor = floor.is_some();
        None
    }

    /// The first moment at which time alone could change the decision.
    fn next_change(&self, census: &Census, now: Instant) -> Option<Instant> {
        let limits = self.tenants.iter().filter_map(|tenant| {
            let limit = tenant.limit.filter(|_| tenant.is_busy() && !tenant.paused)?;
            let spending = tenant.held_since.is_none();
            (spending || limit.is_throttled()).then(|| now + limit.time_to_change())
        });
        let top = highest(&census.contending);
        let floors = Class::ALL.into_iter().filter_map(|class| {
            let floor = self.floors[class as usize];
            let accruing = Some(class) < top && census.contending[class as usize] > 0;
            let rate = self.config.floor.filter(|_| accruing && !floor.is_due())?;
            Some(now + floor.time_until_due(rate))
        });
        let turn = self.owner().filter(|(owner, _)| owner.contending).map(|(owner, started)| {
            let class = owner.class as usize;
            [
                owner.lingers_until(now),
                (census.contending[class] > 1).then_some(started + SLICE),
                owner.on_floor.then(|| now + self.floors[class].remaining()),
            ]
        });
        limits.chain(floors).chain(turn.into_iter().flatten().flatten()).min()
    }
}

fn is_active(tenant: &Tenant) -> bool {
    tenant.contending || tenant.activity == Activity::Running
}

/// A classmate that wakes up well behind does not sit out the slice, so that a program which
/// alternates between host and device is not slowed to one launch per slice.
fn keeps_turn(owner: &Tenant, started: Instant, next: &Tenant, now: Instant) -> bool {
    let overtaken = next.changed_at > started
        && next.virtual_time + virtual_time(SLICE / 2, next.weight) < owner.virtual_time;
    owner.contending && owner.class == next.class && now < started + SLICE && !overtaken
}

/// Whether the tenant would get the turn as soon as it asked, and so need not ask.
fn has_standing_grant(tenant: &Tenant, census: &Census) -> bool {
    let active_classmates = census.active[tenant.class as usize] - usize::from(is_active(tenant));
    highest(&census.unpaused) == Some(tenant.class)
        && !tenant.paused
        && tenant.limit.is_none()
        && active_classmates == 0
}

fn grant_for(tenant: &Tenant, census: &Census) -> Grant {
    if highest(&census.registered) > Some(tenant.class) {
        Grant::Window(WINDOW_BELOW_HIGHER_CLASS)
    } else if tenant.limit.is_some() || census.registered[tenant.class as usize] > 1 {
        Grant::Window(WINDOW)
    } else if census.registered.iter().sum::<usize>() > 1 {
        Grant::Unbounded
    } else {
        Grant::Alone
    }
}
