//! Nothing allocates after `prepare`, and nothing accumulates.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use allocation_counter::measure;
use runlist_jobqueue::OnFailure::{Fail, RunAnyway};
use runlist_jobqueue::{
    Completion, Driver, Fence, FenceContext, Instant, Priority, Queue, Recovery, ResetDomain,
    RingConfig, RingId, Timeout, Verdict,
};

use crate::rig::{
    CANCELLED, DEPENDENCY_FAILED, DEVICE_LOST, GUILTY, INNOCENT, OK, POLICIES, ms, results,
};

#[derive(Clone)]
struct Preallocated(Arc<Mutex<Vec<Completion<()>>>>);

impl Preallocated {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Vec::with_capacity(64))))
    }

    fn complete_all(&self) {
        self.0.lock().unwrap().drain(..).for_each(|job| job.complete(Ok(())));
    }
}

impl Driver for Preallocated {
    type Payload = ();

    fn run_job(&mut self, (): (), completion: Completion<()>) {
        self.0.lock().unwrap().push(completion);
    }

    fn stop(&mut self, ring: RingId) {
        self.0.lock().unwrap().retain(|job| job.ring() != ring);
    }

    fn timed_out(&mut self, _timeout: &Timeout) -> Verdict {
        Verdict::Progressing
    }

    fn reset(&mut self, _hang: &Timeout) -> Recovery {
        for job in self.0.lock().unwrap().drain(..) {
            job.resubmit(()).unwrap();
        }
        Recovery::Domain
    }
}

#[test]
fn no_path_from_submit_to_signal_allocates() {
    for policy in POLICIES {
        let device = Preallocated::new();
        let domain = ResetDomain::new(device.clone(), Waker::noop().clone());
        let config = RingConfig::new(3).timeout(ms(1)).max_extensions(1);
        let scheduler = domain.scheduler(2, config, policy).unwrap();
        let queue = domain.queue(config).unwrap();
        let entities: Vec<_> =
            (0..20).map(|_| scheduler.entity(Priority::Normal).unwrap()).collect();
        let context = FenceContext::new();
        let [(succeed, good), (fail, bad)] = [(); 2].map(|()| context.next_fence());
        let nested = Fence::all([&Fence::any([&good]), &good]);
        let _guard = nested.on_signal(|_| ());

        let mut jobs: Vec<_> = (0..1000).map(|_| queue.prepare((), 1).unwrap()).collect();
        jobs.extend(
            entities.iter().cycle().take(1000).map(|entity| entity.prepare((), 1).unwrap()),
        );
        for (index, job) in jobs.iter_mut().enumerate() {
            job.depend_on(&nested, Fail);
            job.depend_on(&bad, if index % 50 == 7 { Fail } else { RunAnyway });
        }
        let mut fences = Vec::with_capacity(jobs.len());

        let counted = measure(|| {
            fences.extend(jobs.drain(..).map(|job| job.submit().unwrap()));
            drop(fail);
            succeed.signal(Ok(()));
            for millis in 0..30 {
                if millis < 20 {
                    device.complete_all();
                }
                entities[3].set_priority(Priority::High);
                domain.poll(Instant::from_nanos(millis * 1_000_000));
            }
            entities.iter().step_by(2).for_each(|entity| drop(entity.close()));
            domain.report_device_lost();
            domain.close();
        });
        assert_eq!(counted.count_total, 0, "{policy:?}");
        let ends = results(&fences);
        for end in [OK, DEPENDENCY_FAILED, GUILTY, INNOCENT, CANCELLED, DEVICE_LOST] {
            assert!(ends.contains(&end), "{policy:?} never took the path to {end:?}");
        }
    }
}

#[test]
fn preparing_a_job_takes_one_allocation() {
    let queue = Queue::new(Preallocated::new(), RingConfig::new(1), Waker::noop().clone());
    drop(queue.prepare((), 1));
    assert_eq!(measure(|| drop(queue.prepare((), 1))).count_total, 1);
}

#[test]
fn a_dropped_queue_leaves_nothing_behind_even_on_a_fence_that_never_signals() {
    let (_never, blocker) = Fence::pending();
    let device = Preallocated::new();
    let shared = ResetDomain::new(device.clone(), Waker::noop().clone());
    let churn = || {
        let config = RingConfig::new(1);
        let alone = Queue::new(device.clone(), config, Waker::noop().clone());
        for queue in [alone, shared.queue(config).unwrap()] {
            queue.prepare((), 1).unwrap().submit().unwrap();
            let mut waiting = queue.prepare((), 1).unwrap();
            waiting.depend_on(&blocker, Fail);
            waiting.submit().unwrap();
            queue.poll(Instant::ZERO);
        }
        shared.poll(Instant::ZERO);
        Fence::any([&blocker, &Fence::pending().1]);
        let (signaller, winner) = Fence::pending();
        Fence::any([&blocker, &winner]);
        drop(signaller);
    };
    churn();
    assert_eq!(measure(|| (0..1000).for_each(|_| churn())).bytes_current, 0);
}
