//! Which ready commands may go to the device now. Time is an argument, in nanoseconds.
//!
//! Learning that a command has ended is costly, so commands are released in batches and only the
//! last of each is watched. A batch is at most half the window, which leaves the device something
//! to run while the next one is released.

use std::collections::VecDeque;
use std::time::Duration;

use runlist_pages::Permit;
use rustc_hash::FxHashMap;

use crate::estimates::{Estimates, Shape};

/// Work in flight may be waiting for work that we hold. After this long without any ending, one
/// command goes past the window.
pub(crate) const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaneId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BatchId(u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    #[default]
    Idle,
    Waiting,
    Running,
}

#[derive(Debug)]
pub(crate) struct Ready<T> {
    pub(crate) lane: LaneId,
    /// Absent if the command's length cannot be measured.
    pub(crate) shape: Option<Shape>,
    pub(crate) command: T,
}

#[derive(Debug)]
struct Batch {
    lane: LaneId,
    /// Absent for work that was never sized up, which fills any window.
    cost: Option<Duration>,
    /// Absent if there is nothing to learn from the batch.
    shapes: Option<Vec<Shape>>,
    released_at: u64,
}

#[derive(Debug)]
pub(crate) struct Window<T> {
    ready: VecDeque<Ready<T>>,
    in_flight: FxHashMap<BatchId, Batch>,
    batches_made: u64,
    estimates: Estimates,
    /// When the oldest work in flight got the device to itself, as far as we can tell.
    progress_at: u64,
    /// How many commands have gone past the window since then.
    forced: u32,
}

impl<T> Window<T> {
    pub(crate) fn new() -> Self {
        Self {
            ready: VecDeque::new(),
            in_flight: FxHashMap::default(),
            batches_made: 0,
            estimates: Estimates::default(),
            progress_at: 0,
            forced: 0,
        }
    }

    pub(crate) fn push(&mut self, ready: Ready<T>) {
        self.ready.push_back(ready);
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn activity(&self) -> Activity {
        match (self.in_flight.is_empty(), self.ready.is_empty()) {
            (true, true) => Activity::Idle,
            (true, false) => Activity::Waiting,
            (false, _) => Activity::Running,
        }
    }

    /// Counts work that went to the device without passing through here.
    pub(crate) fn start_unsized(&mut self, lane: LaneId, now: u64) -> BatchId {
        self.start(Batch { lane, cost: None, shapes: None, released_at: now })
    }

    /// Takes the commands to release next, all from one lane and in order.
    pub(crate) fn next_batch(&mut self, permit: Permit, now: u64) -> Option<(BatchId, Vec<T>)> {
        let first = self.ready.front()?;
        let lane = first.lane;
        let same_lane = self.ready.iter().take_while(|ready| ready.lane == lane);
        let window = match permit {
            Permit::Held | Permit::Paused => return None,
            Permit::Unbounded | Permit::Alone => {
                return Some(self.release(0, same_lane.count(), None, now));
            }
            Permit::Window(window) => window,
        };
        let mut cost = self.estimates.cost(first.shape, window);
        let used = self.cost_in_flight();
        if !self.in_flight.is_empty()
            && used.is_none_or(|used| used + cost.max(window / 2) > window)
        {
            return self.break_stall(used.unwrap_or_default(), now);
        }
        let mut count = 1;
        for ready in same_lane.skip(1) {
            let with_it = cost + self.estimates.cost(ready.shape, window);
            if with_it > window / 2 {
                break;
            }
            (count, cost) = (count + 1, with_it);
        }
        Some(self.release(0, count, Some(cost), now))
    }

    pub(crate) fn finish(&mut self, id: BatchId, now: u64) {
        let Some(batch) = self.in_flight.remove(&id) else { return };
        if let Some(shapes) = batch.shapes {
            let took = now.saturating_sub(batch.released_at.max(self.progress_at));
            self.estimates.learn(&shapes, Duration::from_nanos(took));
        }
        (self.progress_at, self.forced) = (now, 0);
    }

    fn cost_in_flight(&self) -> Option<Duration> {
        self.in_flight.values().map(|batch| batch.cost).sum()
    }

    /// A command behind one in flight could not start anyway, so only other lanes qualify. Each
    /// wait is longer than the last, in case the work is merely slow.
    fn break_stall(&mut self, expected: Duration, now: u64) -> Option<(BatchId, Vec<T>)> {
        let stalled = Duration::from_nanos(now.saturating_sub(self.progress_at));
        if stalled < PATIENCE.max(expected * 2).saturating_mul((self.forced + 1).saturating_pow(2))
        {
            return None;
        }
        let is_free = |lane| self.in_flight.values().all(|batch| batch.lane != lane);
        let index = self.ready.iter().position(|ready| is_free(ready.lane))?;
        self.forced += 1;
        Some(self.release(index, 1, None, now))
    }

    fn release(
        &mut self,
        from: usize,
        count: usize,
        cost: Option<Duration>,
        now: u64,
    ) -> (BatchId, Vec<T>) {
        let range = from..from + count;
        let shapes =
            cost.and_then(|_| self.ready.range(range.clone()).map(|ready| ready.shape).collect());
        let id = self.start(Batch { lane: self.ready[from].lane, cost, shapes, released_at: now });
        (id, self.ready.drain(range).map(|ready| ready.command).collect())
    }

    fn start(&mut self, batch: Batch) -> BatchId {
        if self.in_flight.is_empty() {
            self.progress_at = batch.released_at;
        }
        self.batches_made += 1;
        let id = BatchId(self.batches_made);
        self.in_flight.insert(id, batch);
        id
    }
}

#[cfg(test)]
mod tests;
