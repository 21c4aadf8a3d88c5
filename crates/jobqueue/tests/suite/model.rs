//! Random histories of several queues in one domain, against a model simple enough to trust: plain
//! vectors, rescanned until nothing changes.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use runlist_jobqueue::{
    Error, Fence, FenceError, OnFailure, Queue, Recovery, RingConfig, Signaller,
};

use crate::rig::{Client, Outcome, Rig, Work, ms, results};

const QUEUES: usize = 3;
const LIMIT: u32 = 4;
const EXTERNALS: usize = 3;

#[derive(Clone, Debug)]
enum Op {
    /// Dependencies are picked from all earlier fences, and say whether a failure spreads.
    Submit(usize, u32, Vec<(usize, bool)>),
    Complete(usize, usize, bool),
    Signal(usize, bool),
    /// A hang on a queue, whether the whole domain is reset, and whether the driver resubmits.
    Hang(usize, bool, bool),
    Close(usize),
}

fn op() -> impl Strategy<Value = Op> {
    let dependencies = prop::collection::vec((0..100_usize, any::<bool>()), 0..3);
    let succeeds = || prop::bool::weighted(0.8);
    prop_oneof![
        30 => (0..QUEUES, 0..=LIMIT + 1, dependencies)
            .prop_map(|(q, cost, on)| Op::Submit(q, cost, on)),
        20 => (0..QUEUES, 0..4_usize, succeeds()).prop_map(|(q, nth, ok)| Op::Complete(q, nth, ok)),
        8 => (0..EXTERNALS, succeeds()).prop_map(|(fence, ok)| Op::Signal(fence, ok)),
        4 => (0..QUEUES, any::<[bool; 2]>()).prop_map(|(q, [all, again])| Op::Hang(q, all, again)),
        1 => (0..QUEUES).prop_map(Op::Close),
    ]
}

fn outcome(succeeds: bool) -> Result<(), FenceError> {
    succeeds.then_some(()).ok_or(FenceError::Driver(1))
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Running,
    Over(Result<(), FenceError>),
}

struct ModelJob {
    fence: usize,
    credits: u32,
    dependencies: Vec<(usize, bool)>,
    state: State,
    resubmitted: bool,
}

#[derive(Default)]
struct ModelQueue {
    /// Those whose fences have not signalled.
    jobs: Vec<ModelJob>,
    ended: Option<(Error, FenceError)>,
    dispatched: Vec<usize>,
}

impl ModelQueue {
    fn running(&mut self) -> impl Iterator<Item = &mut ModelJob> {
        self.jobs.iter_mut().filter(|job| job.state == State::Running)
    }

    fn credits(&mut self) -> u32 {
        self.running().map(|job| job.credits).sum()
    }

    fn end(&mut self, refusal: Error, failure: FenceError) {
        self.ended.get_or_insert((refusal, failure));
        for job in &mut self.jobs {
            if !matches!(job.state, State::Over(_)) {
                job.state = State::Over(Err(failure));
            }
        }
    }

    /// Makes one move, if any is possible.
    fn advance(&mut self, fences: &mut [Outcome]) -> bool {
        if let Some(State::Over(result)) = self.jobs.first().map(|job| job.state) {
            fences[self.jobs.remove(0).fence] = Some(result);
            return true;
        }
        let free = LIMIT - self.credits();
        let Some(index) = self.jobs.iter().position(|job| job.state == State::Waiting) else {
            return false;
        };
        let job = &mut self.jobs[index];
        let dependencies = || job.dependencies.iter().map(|&(on, spreads)| (fences[on], spreads));
        if dependencies().any(|(result, _)| result.is_none()) {
            return false;
        }
        if dependencies().any(|(result, spreads)| spreads && result != Some(Ok(()))) {
            if index == 0 {
                job.state = State::Over(Err(FenceError::DependencyFailed));
            }
        } else if job.credits <= free {
            job.state = State::Running;
            self.dispatched.push(job.fence);
        }
        job.state != State::Waiting
    }

    fn wipe(&mut self, resubmit: bool) {
        for job in self.jobs.iter_mut().filter(|job| job.state == State::Running) {
            if resubmit && !job.resubmitted {
                job.resubmitted = true;
                self.dispatched.push(job.fence);
            } else {
                job.state = State::Over(Err(FenceError::Innocent));
            }
        }
    }
}

/// The real thing and the model, side by side.
struct Pair {
    queues: [Queue<Work>; QUEUES],
    signallers: Vec<Option<Signaller>>,
    fences: Vec<Fence>,
    rig: Rig,
    model: [ModelQueue; QUEUES],
    expected: Vec<Outcome>,
}

impl Pair {
    fn new() -> Self {
        let rig = Rig::new();
        let externals = (0..EXTERNALS).map(|_| Fence::pending());
        let (signallers, fences) =
            externals.map(|(signaller, fence)| (Some(signaller), fence)).unzip();
        Self {
            queues: [(); QUEUES].map(|()| rig.queue(RingConfig::new(LIMIT).timeout(ms(1)))),
            signallers,
            fences,
            rig,
            model: Default::default(),
            expected: vec![None; EXTERNALS],
        }
    }

    fn submit(&mut self, queue: usize, credits: u32, mut dependencies: Vec<(usize, bool)>) {
        let (model, fence) = (&mut self.model[queue], self.fences.len());
        let refusal = match (model.ended, credits) {
            (Some((refusal, _)), _) => Some(refusal),
            (None, 0) => Some(Error::ZeroCredits),
            (None, 1..=LIMIT) => None,
            (None, _) => Some(Error::Oversize { credits, limit: LIMIT }),
        };
        let prepared = self.queues[queue].job(self.rig.work(fence).costing(credits));
        assert_eq!(prepared.as_ref().err().map(|rejected| rejected.error), refusal);
        let Ok(mut job) = prepared else { return };
        for (on, spreads) in &mut dependencies {
            *on %= fence;
            let on_failure = if *spreads { OnFailure::Fail } else { OnFailure::RunAnyway };
            job.depend_on(&self.fences[*on], on_failure);
        }
        self.fences.push(job.submit().unwrap());
        self.expected.push(None);
        model.jobs.push(ModelJob {
            fence,
            credits,
            dependencies,
            state: State::Waiting,
            resubmitted: false,
        });
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Submit(queue, credits, dependencies) => self.submit(queue, credits, dependencies),
            Op::Complete(queue, nth, succeeds) => {
                let mut running: Vec<_> = self.model[queue].running().collect();
                if let Some(nth) = nth.checked_rem(running.len()) {
                    running[nth].state = State::Over(outcome(succeeds));
                    self.rig.device.complete(self.queues[queue].ring(), nth, outcome(succeeds));
                }
            }
            Op::Signal(fence, succeeds) => {
                if let Some(signaller) = self.signallers[fence].take() {
                    signaller.signal(outcome(succeeds));
                    self.expected[fence] = Some(outcome(succeeds));
                }
            }
            Op::Hang(queue, whole_domain, resubmit) => {
                self.rig.device.get().recovery = (!whole_domain).then_some(Recovery::Ring);
                self.rig.device.get().resubmit = resubmit;
                self.queues[queue].report_fault();
                if self.model[queue].credits() > 0 {
                    self.model[queue].end(Error::Guilty, FenceError::Guilty);
                    if whole_domain {
                        self.model.iter_mut().for_each(|queue| queue.wipe(resubmit));
                    }
                }
            }
            Op::Close(queue) => {
                self.queues[queue].close();
                self.model[queue].end(Error::Closed, FenceError::Cancelled);
            }
        }
    }

    fn compare(&mut self) {
        self.rig.run_until(Duration::ZERO);
        while self.model.iter_mut().any(|queue| queue.advance(&mut self.expected)) {}
        assert_eq!(results(&self.fences), self.expected);
        let runs = self.rig.device.get().runs.clone();
        for (queue, model) in self.queues.iter().zip(&mut self.model) {
            let own = runs.iter().filter(|run| run.ring == queue.ring());
            assert_eq!(own.map(|run| run.id).collect::<Vec<_>>(), model.dispatched);
            assert_eq!(queue.credits_in_flight(), model.credits());
        }
    }
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn queues_do_what_the_model_does(ops in prop::collection::vec(op(), 0..120)) {
        let mut pair = Pair::new();
        for op in ops.into_iter().chain((0..QUEUES).map(Op::Close)) {
            pair.apply(op);
            pair.compare();
        }
        prop_assert!(pair.fences[EXTERNALS..].iter().all(Fence::is_signalled));
    }
}
