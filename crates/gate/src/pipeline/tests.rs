use std::cell::Cell;
use std::rc::Rc;

use super::*;

const WINDOW: Duration = Duration::from_millis(2);
const GRANTED: Permit = Permit::Window(WINDOW);
const US: u64 = 1000;
const MS: u64 = 1000 * US;

/// A stream that ends its commands when the test says so.
#[derive(Clone, Default)]
struct Fake(Rc<FakeState>);

#[derive(Default)]
struct FakeState {
    submitted: Cell<u32>,
    ended: Cell<u32>,
    marks: Cell<u32>,
    polls: Cell<u32>,
    free_running: Cell<bool>,
    needs_marks: Cell<bool>,
    /// Another thread submits, unreported, just after the next poll.
    races: Cell<bool>,
}

impl PartialEq for Fake {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl DriverStream for Fake {
    type Mark = u32;

    fn mark(&self) -> Option<u32> {
        self.0.marks.update(|marks| marks + 1);
        Some(self.0.submitted.get())
    }

    fn has_passed(&self, &mark: &u32) -> bool {
        self.0.ended.get() >= mark
    }

    fn is_idle(&self) -> bool {
        let is_idle = self.0.ended == self.0.submitted;
        self.0.polls.update(|polls| polls + 1);
        self.0.submitted.update(|submitted| submitted + u32::from(self.0.races.take()));
        is_idle
    }

    fn needs_marks(&self) -> bool {
        self.0.needs_marks.get()
    }

    fn set_free_running(&self, free_running: bool) {
        self.0.free_running.set(free_running);
    }
}

struct Rig {
    pipeline: Pipeline<Fake>,
    now: u64,
}

impl Rig {
    /// One that has measured kernels of each of these lengths many times.
    fn knowing(lengths: &[u64]) -> Self {
        let (mut rig, stream) = (Self { pipeline: Pipeline::new(), now: 0 }, Fake::default());
        for &length in lengths.iter().cycle().take(lengths.len() * 100) {
            assert!(rig.launch(&stream, length, GRANTED));
            rig.end(&stream, 1, length);
        }
        rig
    }

    fn submit(&mut self, stream: &Fake, work: Work) {
        self.pipeline.separate(stream, work == Work::Transfer);
        stream.0.submitted.update(|submitted| submitted + 1);
        self.pipeline.add(stream, work, self.now);
    }

    fn launch(&mut self, stream: &Fake, length: u64, permit: Permit) -> bool {
        let shape = Shape::of(length);
        let admitted = self.pipeline.admit(stream, shape, permit, self.now);
        if admitted {
            self.submit(stream, Work::Sized { shape, window: WINDOW });
        }
        admitted
    }

    fn fill(&mut self, stream: &Fake, length: u64, permit: Permit) -> usize {
        (0..1000).take_while(|_| self.launch(stream, length, permit)).count()
    }

    fn end(&mut self, stream: &Fake, commands: u32, after: u64) {
        self.now += after;
        stream.0.ended.update(|ended| ended + commands);
        self.pipeline.sweep(self.now);
    }
}

#[test]
fn the_window_is_filled_by_measured_time_and_an_unknown_kernel_runs_alone() {
    let fits = |length| Rig::knowing(&[500 * US, 5 * MS]).fill(&Fake::default(), length, GRANTED);
    assert_eq!([500 * US, 5 * MS, 7].map(fits), [4, 1, 1]);
}

#[test]
fn short_kernels_are_bounded_in_number_and_share_a_mark() {
    let (mut rig, stream) = (Rig::knowing(&[5 * US]), Fake::default());
    assert_eq!((rig.fill(&stream, 5 * US, GRANTED), stream.0.marks.get()), (64, 2));
    rig.end(&stream, 32, 160 * US);
    assert_eq!(rig.fill(&stream, 5 * US, GRANTED), 32);
}

#[test]
fn a_kernel_that_grows_takes_more_of_the_window_at_once() {
    let (mut rig, stream) = (Rig::knowing(&[500 * US]), Fake::default());
    rig.launch(&stream, 500 * US, GRANTED);
    rig.end(&stream, 0, MS);
    rig.end(&stream, 1, US);
    assert_eq!(rig.fill(&stream, 500 * US, GRANTED), 2);
}

#[test]
fn a_late_look_does_not_make_a_kernel_seem_long() {
    let (mut rig, stream) = (Rig::knowing(&[500 * US]), Fake::default());
    rig.launch(&stream, 500 * US, GRANTED);
    rig.end(&stream, 1, 50 * MS);
    assert_eq!(rig.fill(&stream, 500 * US, GRANTED), 4);
}

#[test]
fn nothing_starts_without_a_grant_however_long_it_waits() {
    let (mut rig, stream) = (Rig::knowing(&[MS]), Fake::default());
    rig.now += 60_000 * MS;
    assert!(!rig.launch(&stream, MS, Permit::Held) && !rig.launch(&stream, MS, Permit::Paused));
}

#[test]
fn peers_in_other_streams_are_not_kept_apart_by_the_window() {
    let (mut rig, streams) = (Rig::knowing(&[]), [(); 3].map(|()| Fake::default()));
    assert_eq!(streams.each_ref().map(|stream| rig.fill(stream, MS, GRANTED)), [1, 1, 1]);
}

#[test]
fn a_hold_lets_each_peer_of_a_late_kernel_through_once_and_a_pause_never() {
    let (mut rig, first, peer) = (Rig::knowing(&[MS]), Fake::default(), Fake::default());
    rig.launch(&first, MS, GRANTED);
    rig.now += 2 * MS;
    assert!(!rig.launch(&peer, MS, Permit::Held));
    rig.now += 2 * MS;
    assert!(!rig.launch(&peer, MS, Permit::Paused) && !rig.launch(&first, MS, Permit::Held));
    assert!(rig.launch(&peer, MS, Permit::Held));
    rig.end(&peer, 1, MS);
    assert!(!rig.launch(&peer, MS, Permit::Held));
}

#[test]
fn a_hold_gives_way_slowly_to_work_that_may_be_waiting_for_the_held_thread() {
    let (mut rig, stream) = (Rig::knowing(&[200 * MS]), Fake::default());
    rig.launch(&stream, 200 * MS, GRANTED);
    rig.now += 399 * MS;
    assert_eq!(rig.fill(&stream, 7, Permit::Held), 0);
    rig.now += MS;
    assert_eq!([Permit::Paused, Permit::Held].map(|permit| rig.fill(&stream, 7, permit)), [0, 1]);
}

#[test]
fn a_kernel_that_never_ends_neither_hangs_its_stream_nor_keeps_the_window() {
    let (mut rig, stuck, other) = (Rig::knowing(&[500 * US]), Fake::default(), Fake::default());
    assert_eq!(rig.fill(&stuck, 7, GRANTED), 1);
    for _ in 0..3 {
        rig.now += 100 * MS;
        assert_eq!(rig.fill(&stuck, 7, GRANTED), 1);
    }
    assert_eq!(rig.fill(&other, 500 * US, GRANTED), 4);
}

#[test]
fn a_free_run_needs_no_marks_and_fills_a_window_until_its_stream_is_idle() {
    let (mut rig, stream) = (Rig::knowing(&[5 * US]), Fake::default());
    rig.submit(&stream, Work::Unsized);
    assert!(stream.0.free_running.get() && !rig.launch(&stream, 5 * US, GRANTED));
    rig.end(&stream, 1, MS);
    assert!(rig.pipeline.is_empty() && !stream.0.free_running.get());
    assert_eq!(stream.0.marks.get(), 0);
}

#[test]
fn a_launch_that_races_the_end_of_a_free_run_keeps_it_going() {
    let (mut rig, stream) = (Rig::knowing(&[]), Fake::default());
    rig.submit(&stream, Work::Unsized);
    stream.0.races.set(true);
    rig.end(&stream, 1, MS);
    assert!(rig.pipeline.is_computing() && stream.0.free_running.get());
}

#[test]
fn a_copy_behind_a_kernel_is_not_compute_time() {
    let (mut rig, stream) = (Rig::knowing(&[]), Fake::default());
    rig.submit(&stream, Work::Unsized);
    rig.submit(&stream, Work::Transfer);
    rig.end(&stream, 1, MS);
    assert!(!rig.pipeline.is_computing() && !rig.pipeline.is_empty());
}

#[test]
fn a_closed_stream_is_never_polled() {
    let (mut rig, stream) = (Rig::knowing(&[]), Fake::default());
    rig.submit(&stream, Work::Unsized);
    rig.pipeline.close(|_| true);
    stream.0.needs_marks.set(true);
    rig.submit(&stream, Work::Unsized);
    rig.end(&stream, 1, MS);
    assert!(rig.pipeline.is_computing() && !stream.0.free_running.get());
    rig.end(&stream, 1, MS);
    assert!(rig.pipeline.is_empty() && stream.0.polls.get() == 0);
}

#[test]
fn polling_is_closest_around_the_expected_end() {
    let (mut rig, stream) = (Rig::knowing(&[4 * MS]), Fake::default());
    assert_eq!(rig.pipeline.leeway(rig.now), None);
    rig.launch(&stream, 4 * MS, GRANTED);
    let leeway = |after| rig.pipeline.leeway(rig.now + after).unwrap().as_micros();
    assert_eq!([0, 4 * MS, 36 * MS].map(leeway), [1000, 0, 1000]);
}
