use super::*;

const US: u64 = 1000;
const MS: u64 = 1000 * US;
const SMALL: Permit = Permit::Window(Duration::from_micros(500));

/// Commands are their own lengths, and run one after another.
struct Rig {
    window: Window<u64>,
    device: VecDeque<(BatchId, Vec<u64>)>,
    now: u64,
}

impl Rig {
    fn new() -> Self {
        Self { window: Window::new(), device: VecDeque::new(), now: 0 }
    }

    fn submit(&mut self, lane: u64, shape: &str, length: u64, count: usize) {
        for _ in 0..count {
            self.window.push(Ready {
                lane: LaneId(lane),
                shape: Some(Shape::of(shape)),
                command: length,
            });
        }
    }

    /// Releases what may go, and returns the size of each batch in flight.
    fn release(&mut self, permit: Permit) -> Vec<usize> {
        self.device.extend(std::iter::from_fn(|| self.window.next_batch(permit, self.now)));
        self.device.iter().map(|(_, batch)| batch.len()).collect()
    }

    /// Runs everything, and returns the batches that were in flight at each step.
    fn drain(&mut self, permit: Permit) -> Vec<Vec<usize>> {
        let mut steps = vec![self.release(permit)];
        while let Some((id, batch)) = self.device.pop_front() {
            self.now += batch.iter().sum::<u64>();
            self.window.finish(id, self.now);
            steps.push(self.release(permit));
        }
        steps
    }

    fn learn(&mut self, shape: &str, length: u64) {
        self.submit(0, shape, length, 200);
        self.drain(SMALL);
    }
}

#[test]
fn nothing_goes_without_a_grant() {
    let mut rig = Rig::new();
    assert_eq!(rig.window.activity(), Activity::Idle);
    rig.submit(0, "k", US, 3);
    rig.now += 1000 * MS;
    assert!(rig.release(Permit::Held).is_empty() && rig.release(Permit::Paused).is_empty());
    assert_eq!(rig.window.activity(), Activity::Waiting);
    assert_eq!(rig.release(Permit::Alone), [3]);
    assert_eq!(rig.window.activity(), Activity::Running);
}

#[test]
fn an_unknown_command_runs_alone_and_trust_grows_with_measurement() {
    let mut rig = Rig::new();
    rig.submit(0, "k", 20 * US, 100);
    let in_flight: Vec<usize> = rig.drain(SMALL).iter().map(|step| step.iter().sum()).collect();
    assert_eq!(in_flight[..3], [1, 1, 2]);
    assert_eq!(in_flight.iter().max(), Some(&16));
}

#[test]
fn short_commands_go_half_a_window_at_a_time() {
    let mut rig = Rig::new();
    rig.learn("k", 49 * US);
    rig.submit(0, "k", 49 * US, 15);
    assert_eq!(rig.drain(SMALL), [vec![5, 5], vec![5, 5], vec![5], vec![]]);
}

#[test]
fn a_command_longer_than_the_window_still_runs() {
    let mut rig = Rig::new();
    rig.learn("k", 9 * MS);
    rig.submit(0, "k", 9 * MS, 2);
    assert_eq!(rig.drain(SMALL), [vec![1], vec![1], vec![]]);
}

#[test]
fn a_stale_estimate_misleads_for_one_window_only() {
    let mut rig = Rig::new();
    rig.learn("k", US);
    rig.submit(0, "k", MS, 19);
    assert_eq!(rig.drain(SMALL), [vec![8, 8], vec![8], vec![1], vec![1], vec![1], vec![]]);
}

#[test]
fn a_batch_never_spans_lanes() {
    let mut rig = Rig::new();
    rig.learn("k", US);
    rig.submit(1, "k", US, 2);
    rig.submit(2, "k", US, 3);
    assert_eq!(rig.release(SMALL), [2, 3]);
}

#[test]
fn work_that_was_never_sized_fills_the_window() {
    let mut rig = Rig::new();
    rig.learn("k", US);
    let free_run = rig.window.start_unsized(LaneId(0), rig.now);
    rig.submit(0, "k", US, 1);
    assert!(rig.release(SMALL).is_empty());
    rig.window.finish(free_run, rig.now);
    assert_eq!(rig.release(SMALL), [1]);
}

#[test]
fn a_stall_lets_other_lanes_through_one_at_a_time() {
    let mut rig = Rig::new();
    rig.submit(0, "barrier", 0, 2);
    rig.submit(1, "barrier", 0, 1);
    rig.submit(2, "barrier", 0, 1);
    let in_flight = [0, 99, 100, 399, 400, 100_000].map(|millis| {
        rig.now = millis * MS;
        rig.release(SMALL).len()
    });
    assert_eq!(in_flight, [1, 1, 2, 2, 3, 3]);
}

#[test]
fn a_command_known_to_be_slow_is_not_a_stall() {
    let mut rig = Rig::new();
    rig.learn("k", 1000 * MS);
    rig.submit(1, "k", 1000 * MS, 1);
    rig.submit(2, "k", 1000 * MS, 1);
    rig.release(SMALL);
    rig.now += 1500 * MS;
    assert_eq!(rig.release(SMALL), [1]);
}
