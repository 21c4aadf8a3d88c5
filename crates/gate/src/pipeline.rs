//! The work that a process has submitted to a driver's streams, and whether more may follow it.
//! Time is an argument, in nanoseconds.
//!
//! Marking a point in a stream costs device time, so commands are followed in batches. A stream's
//! last batch stays *open*: it has no mark, and has ended once the stream is idle. It is closed
//! when it fills half the window, or when work of another kind follows it.

use std::collections::VecDeque;
use std::time::Duration;

use runlist_pages::Permit;

use crate::estimates::{Estimates, Shape};
use crate::window::PATIENCE;

/// A changed argument can make a short kernel long, so a window holds no more commands than this.
const MOST_COMMANDS: u32 = 64;
/// Work that is this much later than twice its estimate may be waiting for a peer.
const LATE: Duration = Duration::from_millis(1);

/// A queue in which a driver runs commands in order. One that has failed counts as idle.
pub trait DriverStream: Clone + PartialEq {
    /// A point in the stream.
    type Mark;

    /// Marks the end of what has been submitted so far, if that is possible.
    fn mark(&self) -> Option<Self::Mark>;

    /// Whether everything before the mark has ended.
    fn has_passed(&self, mark: &Self::Mark) -> bool;

    /// Whether everything has ended.
    fn is_idle(&self) -> bool;

    /// Whether each command needs a mark, because [`is_idle`](Self::is_idle) cannot be asked later.
    fn needs_marks(&self) -> bool;

    /// While this is set and the permit is unbounded, compute work need not be reported. Whoever
    /// relies on that must look again after submitting, and report the work if it is clear by then.
    fn set_free_running(&self, free_running: bool);
}

/// Something that was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Sized {
        shape: Shape,
        window: Duration,
    },
    /// Compute work that was never sized up, which fills any window.
    Unsized,
    Transfer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Sized,
    Unsized,
    Transfer,
}

enum End<M> {
    Open,
    Marked(M),
    /// It could not be marked, so it counts as ending with the batch before it.
    Lost,
}

struct Batch<M> {
    kind: Kind,
    end: End<M>,
    shapes: Vec<Shape>,
    cost: Duration,
    length: Duration,
}

/// A stream that has work in flight.
struct Lane<S: DriverStream> {
    stream: S,
    batches: VecDeque<Batch<S::Mark>>,
    /// When the oldest batch started, as far as we can tell.
    progress_at: u64,
    /// When it was last seen not to have ended.
    seen_at: u64,
    /// How many commands have gone past the window since then.
    forced: u32,
}

pub(crate) struct Pipeline<S: DriverStream> {
    lanes: Vec<Lane<S>>,
    estimates: Estimates,
    /// The streams that have been let through the present hold.
    excused: Vec<S>,
}

impl<S: DriverStream> Pipeline<S> {
    pub(crate) fn new() -> Self {
        Self { lanes: Vec::new(), estimates: Estimates::default(), excused: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub(crate) fn is_computing(&self) -> bool {
        self.lanes.iter().any(Lane::is_computing)
    }

    /// Whether a command may be submitted now.
    pub(crate) fn admit(&mut self, stream: &S, shape: Shape, permit: Permit, now: u64) -> bool {
        let own = self.lanes.iter().position(|lane| lane.stream == *stream && lane.is_computing());
        let window = match permit {
            Permit::Paused => return false,
            // Work that waits for us is billed meanwhile, so under a limit the hold would never
            // end.
            Permit::Held => {
                return own.is_none() && self.excuse(stream, now)
                    || self.lanes.iter_mut().any(|lane| lane.is_computing() && lane.force(now));
            }
            Permit::Unbounded | Permit::Alone => None,
            Permit::Window(window) => Some(window),
        };
        self.excused.clear();
        // Kernels in different streams may wait for each other, so each stream gets one in flight.
        let (Some(window), Some(own)) = (window, own) else { return true };
        let moving = self.lanes.iter().filter(|lane| lane.stream == *stream || !lane.is_stuck(now));
        let used: Duration = moving.map(|lane| lane.cost(window)).sum();
        used + self.cost(shape, window) <= window || self.lanes[own].force(now)
    }

    /// Follows work that the driver has accepted.
    pub(crate) fn add(&mut self, stream: &S, work: Work, now: u64) {
        let (kind, sized) = match work {
            Work::Sized { shape, window } => {
                (Kind::Sized, Some((shape, self.cost(shape, window), window)))
            }
            Work::Unsized => (Kind::Unsized, None),
            Work::Transfer => (Kind::Transfer, None),
        };
        let index =
            self.lanes.iter().position(|lane| lane.stream == *stream).unwrap_or_else(|| {
                let (stream, batches) = (stream.clone(), VecDeque::new());
                self.lanes.push(Lane {
                    stream,
                    batches,
                    progress_at: now,
                    seen_at: now,
                    forced: 0,
                });
                self.lanes.len() - 1
            });
        let lane = &mut self.lanes[index];
        if lane.open_batch().is_none_or(|batch| batch.kind != kind) {
            lane.close();
            let (shapes, cost, length) = Default::default();
            lane.batches.push_back(Batch { kind, end: End::Open, shapes, cost, length });
        }
        let mut is_full = false;
        if let Some(((shape, cost, window), batch)) = sized.zip(lane.open_batch()) {
            batch.shapes.push(shape);
            batch.cost += cost;
            batch.length += self.estimates.length(shape);
            is_full = batch.cost + cost > window / 2;
        }
        if is_full || stream.needs_marks() {
            lane.close();
        } else {
            stream.set_free_running(kind == Kind::Unsized);
        }
    }

    /// Closes a stream's open batch if the work that is about to follow is of the other kind.
    pub(crate) fn separate(&mut self, stream: &S, is_transfer: bool) {
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.stream == *stream)
            && lane.open_batch().is_some_and(|batch| (batch.kind == Kind::Transfer) != is_transfer)
        {
            lane.close();
        }
    }

    /// Marks the chosen streams, which are then not touched until more is added to them.
    pub(crate) fn close(&mut self, chosen: impl Fn(&S) -> bool) {
        self.lanes.iter_mut().filter(|lane| chosen(&lane.stream)).for_each(Lane::close);
    }

    /// Stops following the chosen streams, without touching them.
    pub(crate) fn forget(&mut self, chosen: impl Fn(&S) -> bool) {
        for lane in self.lanes.extract_if(.., |lane| chosen(&lane.stream)) {
            lane.stream.set_free_running(false);
        }
    }

    /// Asks the driver what has ended, and learns from it.
    pub(crate) fn sweep(&mut self, now: u64) {
        for lane in &mut self.lanes {
            let (at_least, at_most) = (lane.age(lane.seen_at), lane.age(now));
            lane.seen_at = now;
            let count = lane.count_ended();
            if count == 0 {
                continue;
            }
            // Batches that are found ended together cannot be told apart.
            let (mut shapes, mut expected, mut all_sized) = (Vec::new(), Duration::ZERO, true);
            for batch in lane.batches.drain(..count) {
                all_sized &= batch.kind == Kind::Sized;
                expected += batch.length;
                shapes.extend(batch.shapes);
            }
            if all_sized {
                // A late look must not lengthen the estimate, or the next look would be later
                // still.
                let took = if expected.is_zero() { at_most } else { expected.max(at_least) };
                self.estimates.learn(&shapes, took.min(at_most));
            }
            (lane.progress_at, lane.forced) = (now, 0);
        }
        self.lanes.retain(|lane| !lane.batches.is_empty());
    }

    /// How long the next sweep can wait at little cost to the device, if there is compute work.
    pub(crate) fn leeway(&self, now: u64) -> Option<Duration> {
        let leeway = |lane: &Lane<S>| {
            let (length, age) = (lane.length(), lane.age(now));
            (length.saturating_sub(age) / 4).max(age.saturating_sub(length) / 32)
        };
        self.lanes.iter().filter(|lane| lane.is_computing()).map(leeway).min()
    }

    fn cost(&self, shape: Shape, window: Duration) -> Duration {
        self.estimates.unfloored_cost(Some(shape), window).max(window / MOST_COMMANDS)
    }

    /// A hold that falls between the launches of two peers would keep the first from ever ending.
    fn excuse(&mut self, stream: &S, now: u64) -> bool {
        let is_late =
            |lane: &Lane<S>| lane.is_computing() && lane.age(now) > lane.length() * 2 + LATE;
        let excused = !self.excused.contains(stream) && self.lanes.iter().any(is_late);
        if excused {
            self.excused.push(stream.clone());
        }
        excused
    }
}

impl<S: DriverStream> Lane<S> {
    fn is_computing(&self) -> bool {
        self.batches.iter().any(|batch| batch.kind != Kind::Transfer)
    }

    fn age(&self, now: u64) -> Duration {
        Duration::from_nanos(now.saturating_sub(self.progress_at))
    }

    fn length(&self) -> Duration {
        self.batches.iter().map(|batch| batch.length).sum()
    }

    fn cost(&self, window: Duration) -> Duration {
        let cost = |batch: &Batch<_>| if batch.kind == Kind::Unsized { window } else { batch.cost };
        self.batches.iter().map(cost).sum()
    }

    fn patience(&self) -> Duration {
        PATIENCE.max(self.length() * 2)
    }

    /// A kernel that stays resident must not keep the other streams out of the window for good.
    fn is_stuck(&self, now: u64) -> bool {
        self.age(now) >= self.patience()
    }

    /// The work in flight may be waiting for something that the held thread would do next.
    fn force(&mut self, now: u64) -> bool {
        let is_due = self.age(now) >= self.patience().saturating_mul(self.forced + 1);
        self.forced += u32::from(is_due);
        is_due
    }

    fn open_batch(&mut self) -> Option<&mut Batch<S::Mark>> {
        self.batches.back_mut().filter(|batch| matches!(batch.end, End::Open))
    }

    fn close(&mut self) {
        if let Some(batch) = self.batches.back_mut().filter(|batch| matches!(batch.end, End::Open))
        {
            // In this order, so that unreported work is either before the mark or reported.
            self.stream.set_free_running(false);
            batch.end = self.stream.mark().map_or(End::Lost, End::Marked);
        }
    }

    fn count_ended(&self) -> usize {
        let has_ended = |batch: &&Batch<S::Mark>| match &batch.end {
            End::Lost => true,
            End::Marked(mark) => self.stream.has_passed(mark),
            End::Open if batch.kind == Kind::Unsized => self.ends_free_run(),
            End::Open => self.stream.is_idle(),
        };
        self.batches.iter().take_while(has_ended).count()
    }

    /// Work that is submitted meanwhile is either seen by the second look, or reported.
    fn ends_free_run(&self) -> bool {
        if !self.stream.is_idle() {
            return false;
        }
        self.stream.set_free_running(false);
        let has_ended = self.stream.is_idle();
        self.stream.set_free_running(!has_ended);
        has_ended
    }
}

#[cfg(test)]
mod tests;
