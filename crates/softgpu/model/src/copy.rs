//! The copy engines, which work beside the compute engine and serve all contexts in order.

use std::collections::VecDeque;

use runlist_softgpu_link::{Card, Nanos, Route};

use crate::device::Ticket;

/// What even an empty copy takes.
const SETUP: Nanos = 2_000;

pub(crate) struct CopyEngine {
    bytes_per_microsecond: u64,
    /// Each with the time that it still needs.
    queue: VecDeque<(Ticket, Nanos)>,
}

impl CopyEngine {
    pub(crate) fn new(card: &Card, route: Route) -> Self {
        let bytes_per_microsecond = match route {
            // About four fifths of the link's rate, which doubles with each generation.
            Route::Upload | Route::Download => 12_500 << (card.pcie_generation - 3),
            // Memory moves data twice a cycle, and a copy both reads and writes.
            Route::Local => u64::from(card.memory_clock_mhz * card.memory_bus_bits / 8),
        };
        Self { bytes_per_microsecond, queue: VecDeque::new() }
    }

    pub(crate) fn add(&mut self, ticket: Ticket, bytes: u64) {
        let time = SETUP + bytes.saturating_mul(1000) / self.bytes_per_microsecond;
        self.queue.push_back((ticket, time));
    }

    pub(crate) fn cancel(&mut self, doomed: impl Fn(&Ticket) -> bool) {
        self.queue.retain(|(ticket, _)| !doomed(ticket));
    }

    pub(crate) fn next_change(&self) -> Option<Nanos> {
        self.queue.front().map(|&(_, left)| left)
    }

    /// Lets `time` pass, at most [`Self::next_change`]. Returns the copy that this finishes.
    pub(crate) fn run(&mut self, time: Nanos) -> Option<Ticket> {
        self.queue.front_mut()?.1 -= time;
        self.queue.pop_front_if(|(_, left)| *left == 0).map(|(ticket, _)| ticket)
    }
}
