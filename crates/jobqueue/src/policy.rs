//! The choice between entities. Knows nothing of jobs, fences or locks.
//!
//! Every policy gives each ready entity a [`Rank`] and picks the least. The fair policy ranks by
//! virtual time: device time divided by weight. An entity must not hoard credit while it is idle,
//! so it rejoins no earlier than the ring's *floor*. The floor advances as it would if all ready
//! entities shared the device exactly by weight, and never goes back, so that no stream of
//! newcomers can keep overtaking an entity that waits.

use core::ops::{Add, Sub};
use core::time::Duration;

use crate::collections::MinTree;

/// How a ring chooses between entities that have a job ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// The oldest job of the highest priority. A deep queue delays everyone behind it, and lower
    /// priorities can starve.
    Fifo,
    /// The entities of the highest priority in turn, one job each. Long jobs get more of the
    /// device, and lower priorities can starve.
    RoundRobin,
    /// Device time in proportion to the weight of each [`Priority`]. Nobody starves.
    ///
    /// Time is measured between polls, so poll promptly after a completion. Jobs that are found
    /// complete in the same poll split the time evenly.
    Fair,
}

/// An entity's importance. A greater priority compares as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Background work, of weight 1.
    Low,
    /// Ordinary work, of weight 8.
    #[default]
    Normal,
    /// Urgent work, of weight 32.
    High,
    /// The driver's own work, of weight 64. A hang fails the one job but never bans the entity.
    Kernel,
}

impl Priority {
    fn weight(self) -> u64 {
        match self {
            Self::Low => 1,
            Self::Normal => 8,
            Self::High => 32,
            Self::Kernel => 64,
        }
    }
}

/// A point on one ring's virtual clock. Meaningless on any other ring.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct VirtualTime(u128);

/// A distance between two virtual times.
#[derive(Clone, Copy)]
struct VirtualSpan(u128);

impl VirtualSpan {
    fn of(runtime: Duration, weight: u64) -> Self {
        // Scaled so that division by any one priority's weight is exact.
        Self(runtime.as_nanos() * u128::from(Priority::Kernel.weight()) / u128::from(weight))
    }
}

impl Add<VirtualSpan> for VirtualTime {
    type Output = Self;

    fn add(self, span: VirtualSpan) -> Self {
        Self(self.0 + span.0)
    }
}

impl Sub for VirtualTime {
    type Output = VirtualSpan;

    fn sub(self, earlier: Self) -> VirtualSpan {
        VirtualSpan(self.0.saturating_sub(earlier.0))
    }
}

/// What the policy remembers about one entity.
pub(crate) struct Account {
    /// Unique among the scheduler's entities, and dense.
    pub(crate) slot: usize,
    pub(crate) priority: Priority,
    virtual_time: VirtualTime,
    /// Breaks ties, oldest first. Present while the entity is ready.
    turn: Option<u64>,
}

impl Account {
    pub(crate) fn new(slot: usize, priority: Priority) -> Self {
        Self { slot, priority, virtual_time: VirtualTime::default(), turn: None }
    }

    /// Carries an idle entity's debt over to another ring's clock.
    pub(crate) fn migrate(&mut self, from: &RunQueue, to: &RunQueue) {
        self.virtual_time = to.floor + (self.virtual_time - from.floor);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Stays zero unless the policy is fair.
    virtual_time: VirtualTime,
    priority: core::cmp::Reverse<Priority>,
    turn: u64,
    slot: usize,
}

/// The entities that are ready to run on one ring.
pub(crate) struct RunQueue {
    policy: Policy,
    ready: MinTree<Rank>,
    ready_weight: u64,
    floor: VirtualTime,
    turns: u64,
}

impl RunQueue {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            ready: MinTree::new(),
            ready_weight: 0,
            floor: VirtualTime::default(),
            turns: 0,
        }
    }

    pub(crate) fn admit(&mut self, slot: usize) {
        self.ready.admit(slot);
    }

    /// The slot of the entity that runs next.
    pub(crate) fn first(&self) -> Option<usize> {
        self.ready.min().map(|rank| rank.slot)
    }

    /// The entity has a new front job ready, which was the `arrival`th to be submitted.
    pub(crate) fn offer(&mut self, account: &mut Account, arrival: u64) {
        if account.turn.is_none() {
            account.virtual_time = account.virtual_time.max(self.floor);
            self.ready_weight += account.priority.weight();
        }
        self.turns += 1;
        account.turn = Some(match self.policy {
            Policy::Fifo => arrival,
            Policy::RoundRobin | Policy::Fair => self.turns,
        });
        self.rank(account);
    }

    /// The entity has no job ready.
    pub(crate) fn withdraw(&mut self, account: &mut Account) {
        if account.turn.take().is_some() {
            self.ready_weight -= account.priority.weight();
            self.rank(account);
        }
    }

    pub(crate) fn set_priority(&mut self, account: &mut Account, priority: Priority) {
        if account.turn.is_some() {
            self.ready_weight = self.ready_weight - account.priority.weight() + priority.weight();
        }
        // Debt is device time, so it shrinks and grows with the weight.
        if account.virtual_time > self.floor {
            let debt = (account.virtual_time - self.floor).0;
            let debt = debt * u128::from(account.priority.weight()) / u128::from(priority.weight());
            account.virtual_time = self.floor + VirtualSpan(debt);
        }
        account.priority = priority;
        self.rank(account);
    }

    /// One of the entity's jobs occupied the ring for `runtime`.
    pub(crate) fn charge(&mut self, account: &mut Account, runtime: Duration) {
        if self.policy != Policy::Fair {
            return;
        }
        let weight = account.priority.weight();
        account.virtual_time = account.virtual_time + VirtualSpan::of(runtime, weight);
        self.rank(account);

        let competing = self.ready_weight + if account.turn.is_some() { 0 } else { weight };
        let least = self
            .ready
            .min()
            .map_or(account.virtual_time, |rank| rank.virtual_time.min(account.virtual_time));
        self.floor = least.max(self.floor + VirtualSpan::of(runtime, competing));
    }

    fn rank(&mut self, account: &Account) {
        let rank = account.turn.map(|turn| Rank {
            virtual_time: account.virtual_time,
            priority: core::cmp::Reverse(account.priority),
            turn,
            slot: account.slot,
        });
        self.ready.set(account.slot, rank);
    }
}
