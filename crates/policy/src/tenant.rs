//! What the policy remembers about one tenant.

use std::time::Duration;

use runlist_protocol::{Class, Terms, Weight};

use crate::class::VirtualTime;
use crate::limit::Limit;
use crate::{Activity, Instant, TenantId};

/// A tenant that launches, waits and launches again is idle for microseconds at a time. If its
/// last gap was shorter than this, it keeps the turn through the next one for this long.
const LINGER: Duration = Duration::from_micros(500);

/// How long the next tenant waits for this one's work to end. The work may itself be waiting for
/// a kernel that we hold, so the wait has to be bounded.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Tenant {
    pub(crate) id: TenantId,
    pub(crate) class: Class,
    pub(crate) weight: Weight,
    pub(crate) limit: Option<Limit>,
    pub(crate) paused: bool,
    pub(crate) activity: Activity,
    /// When it last went from idle to busy, or back.
    pub(crate) changed_at: Instant,
    last_gap: Duration,
    /// Device time reported since the last decision.
    pub(crate) unbilled: Duration,
    pub(crate) virtual_time: VirtualTime,
    /// Whether it wanted the turn, and could have had it, at the last decision.
    pub(crate) contending: bool,
    /// Whether its latest turn was its class's floor.
    pub(crate) on_floor: bool,
    /// When its grant was taken away. `None` while it has one.
    pub(crate) held_since: Option<Instant>,
}

impl Tenant {
    pub(crate) fn new(id: TenantId, now: Instant) -> Self {
        Self {
            id,
            class: Class::default(),
            weight: Weight::default(),
            limit: None,
            paused: false,
            activity: Activity::Idle,
            changed_at: now,
            last_gap: Duration::MAX,
            unbilled: Duration::ZERO,
            virtual_time: VirtualTime::MIN,
            contending: false,
            on_floor: false,
            held_since: Some(now),
        }
    }

    pub(crate) fn set_terms(&mut self, terms: &Terms, paused: bool) {
        if terms.class != self.class {
            // Each class has its own clock, which the next decision moves the tenant up to.
            self.virtual_time = VirtualTime::MIN;
            self.contending = false;
        }
        self.class = terms.class;
        self.weight = terms.weight;
        self.paused = paused;
        // Debt outlives a change of limit, or lowering one's own limit would be a way to clear it.
        self.limit = terms.limit.map(|rate| {
            let mut limit = self.limit.unwrap_or_else(|| Limit::new(rate));
            limit.rate = rate;
            limit
        });
    }

    pub(crate) fn observe(&mut self, activity: Activity, used: Duration, now: Instant) {
        let was_busy = self.is_busy();
        self.activity = activity;
        self.unbilled = self.unbilled.saturating_add(used);
        if self.is_busy() != was_busy {
            if !was_busy {
                self.last_gap = now - self.changed_at;
            }
            self.changed_at = now;
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.activity != Activity::Idle
    }

    /// Whether its own terms let it run, whoever else is there.
    pub(crate) fn may_run(&self) -> bool {
        !self.paused && !self.limit.is_some_and(|limit| limit.is_throttled())
    }

    /// Until when it is expected back, if it is idle.
    pub(crate) fn lingers_until(&self, now: Instant) -> Option<Instant> {
        let end = self.changed_at + LINGER;
        (!self.is_busy() && self.last_gap < LINGER && now < end).then_some(end)
    }

    /// Until when its work in flight is worth waiting for, if it has any.
    pub(crate) fn drains_until(&self, now: Instant) -> Option<Instant> {
        let end = self.held_since.unwrap_or(now) + DRAIN_TIMEOUT;
        (self.activity == Activity::Running && now < end).then_some(end)
    }
}
