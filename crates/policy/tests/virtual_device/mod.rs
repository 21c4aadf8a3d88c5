//! A device that runs one kernel at a time in arrival order, with tenants that obey their grants.

use std::collections::VecDeque;
use std::time::Duration;

use runlist_policy::{Activity, Config, Grant, Instant, Policy, Runlist, TenantId};
use runlist_protocol::Terms;

pub(crate) const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Submits `burst` kernels, waits for them, thinks, and starts again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub(crate) kernel: Duration,
    pub(crate) burst: u32,
    pub(crate) think: Duration,
}

impl Load {
    pub(crate) fn hog(kernel: Duration) -> Self {
        Self { kernel, burst: 64, think: us(50) }
    }
}

#[derive(Debug)]
pub(crate) struct Tenant {
    load: Load,
    held: u32,
    in_flight: u32,
    next_burst: Option<Instant>,
    burst_began: Instant,
    unreported: Duration,
    pub(crate) served: Duration,
    pub(crate) latencies: Vec<Duration>,
}

pub(crate) struct Device {
    pub(crate) policy: Policy,
    pub(crate) now: Instant,
    pub(crate) tenants: Vec<Tenant>,
    pub(crate) runlist: Runlist,
    pub(crate) decisions: u32,
    /// Each kernel's tenant, and the time it still needs.
    ring: VecDeque<(usize, Duration)>,
}

/// Terms from text such as `class=high limit=30%`.
pub(crate) fn terms(text: &str) -> Terms {
    let mut terms = Terms::default();
    for term in text.split_whitespace() {
        match term.split_once('=').unwrap() {
            ("class", class) => terms.class = class.parse().unwrap(),
            ("weight", weight) => terms.weight = weight.parse().unwrap(),
            ("limit", limit) => terms.limit = Some(limit.parse().unwrap()),
            other => panic!("unknown term {other:?}"),
        }
    }
    terms
}

impl Device {
    pub(crate) fn new() -> Self {
        Self::with_floor(Some("2%"))
    }

    pub(crate) fn with_floor(floor: Option<&str>) -> Self {
        let config = Config { floor: floor.map(|floor| floor.parse().unwrap()) };
        Self {
            policy: Policy::new(config, Instant(0)),
            now: Instant(0),
            tenants: Vec::new(),
            runlist: Runlist::default(),
            decisions: 0,
            ring: VecDeque::new(),
        }
    }

    pub(crate) fn add(&mut self, text: &str, load: Load) -> usize {
        self.tenants.push(Tenant {
            load,
            held: 0,
            in_flight: 0,
            next_burst: Some(self.now),
            burst_began: self.now,
            unreported: Duration::ZERO,
            served: Duration::ZERO,
            latencies: Vec::new(),
        });
        let index = self.tenants.len() - 1;
        self.set(index, text, false);
        index
    }

    pub(crate) fn set(&mut self, index: usize, text: &str, paused: bool) {
        self.decide();
        self.policy.register(TenantId(index as u64), &terms(text), paused, self.now);
        self.decide();
    }

    /// Runs for `length`, and returns the share of it that each tenant had the device for.
    pub(crate) fn run(&mut self, length: Duration) -> Vec<f64> {
        let end = self.now + length;
        let before: Vec<_> = self.tenants.iter().map(|tenant| tenant.served).collect();
        while self.now < end {
            self.decide();
            self.submit();
            // Submitting turns waiting tenants into running ones, which the daemon hears of.
            self.decide();
            let kernel_ends = self.ring.front().map(|&(_, left)| self.now + left);
            let bursts = self.tenants.iter().filter_map(|tenant| tenant.next_burst);
            self.advance(bursts.chain(kernel_ends).chain(self.runlist.expires).fold(end, Ord::min));
        }
        let served =
            self.tenants.iter().zip(before).map(|(t, before)| t.served.saturating_sub(before));
        served.map(|served| served.div_duration_f64(length)).collect()
    }

    pub(crate) fn grant(&self, index: usize) -> Option<Grant> {
        let mut grants = self.runlist.grants.iter();
        grants.find(|(id, _)| id.0 == index as u64).map(|&(_, grant)| grant)
    }

    fn decide(&mut self) {
        for (index, tenant) in self.tenants.iter_mut().enumerate() {
            let activity = match (tenant.in_flight, tenant.held) {
                (0, 0) => Activity::Idle,
                (0, _) => Activity::Waiting,
                _ => Activity::Running,
            };
            let used = std::mem::take(&mut tenant.unreported);
            self.policy.observe(TenantId(index as u64), activity, used, self.now);
        }
        self.runlist = self.policy.decide(self.now);
        self.decisions += 1;
    }

    fn submit(&mut self) {
        for index in 0..self.tenants.len() {
            let window = match self.grant(index) {
                None => continue,
                Some(Grant::Window(window)) => window,
                Some(Grant::Unbounded | Grant::Alone) => Duration::MAX,
            };
            let tenant = &mut self.tenants[index];
            let kernel = tenant.load.kernel;
            while tenant.held > 0
                && (tenant.in_flight == 0 || kernel * (tenant.in_flight + 1) <= window)
            {
                tenant.held -= 1;
                tenant.in_flight += 1;
                self.ring.push_back((index, kernel));
            }
        }
    }

    fn advance(&mut self, to: Instant) {
        let step = to - self.now;
        self.now = to;
        // As on a real device, a gate cannot tell running from queueing behind somebody else.
        for tenant in self.tenants.iter_mut().filter(|tenant| tenant.in_flight > 0) {
            tenant.unreported += step;
        }
        if let Some((index, left)) = self.ring.front_mut() {
            let tenant = &mut self.tenants[*index];
            tenant.served += step;
            *left = left.saturating_sub(step);
            if left.is_zero() {
                self.ring.pop_front();
                tenant.in_flight -= 1;
                if tenant.in_flight + tenant.held == 0 {
                    tenant.latencies.push(to - tenant.burst_began);
                    tenant.next_burst = Some(to + tenant.load.think);
                }
            }
        }
        for tenant in &mut self.tenants {
            if tenant.next_burst.take_if(|at| *at <= to).is_some() {
                tenant.held = tenant.load.burst;
                tenant.burst_began = to;
            }
        }
    }
}
