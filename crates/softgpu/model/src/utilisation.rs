//! Utilisation as NVML gives it: that of the last whole sampling period, so always late.

use std::collections::BTreeMap;
use std::mem;

use runlist_softgpu_link::Nanos;

use crate::ClientId;

/// How often the figure changes.
pub const SAMPLING_PERIOD: Nanos = 200_000_000;

#[derive(Default)]
pub(crate) struct Utilisation {
    period_start: Nanos,
    this_period: BTreeMap<ClientId, Nanos>,
    last_period: BTreeMap<ClientId, Nanos>,
}

impl Utilisation {
    /// Records who had the engine, if anyone, over the next stretch of time.
    pub(crate) fn record(&mut self, mut from: Nanos, to: Nanos, busy: Option<ClientId>) {
        let last_whole_period = (to - to % SAMPLING_PERIOD).saturating_sub(SAMPLING_PERIOD);
        if self.period_start < last_whole_period {
            self.this_period.clear();
            (self.period_start, from) = (last_whole_period, last_whole_period);
        }
        while from < to {
            let period_end = self.period_start + SAMPLING_PERIOD;
            let until = to.min(period_end);
            if let Some(client) = busy {
                *self.this_period.entry(client).or_default() += until - from;
            }
            if until == period_end {
                self.last_period = mem::take(&mut self.this_period);
                self.period_start = period_end;
            }
            from = until;
        }
    }

    pub(crate) fn sampled_at(&self) -> Nanos {
        self.period_start
    }

    pub(crate) fn percent(&self, counts: impl Fn(ClientId) -> bool) -> u32 {
        let busy = self.last_period.iter().filter(|(client, _)| counts(**client));
        let busy: Nanos = busy.map(|(_, time)| time).sum();
        u32::try_from((busy * 100 + SAMPLING_PERIOD / 2) / SAMPLING_PERIOD).unwrap_or(100)
    }
}
