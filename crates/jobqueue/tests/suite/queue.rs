//! Order, credits, dependencies, wake-ups and misuse.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::task::{Wake, Waker};

use runlist_jobqueue::OnFailure::{Fail, RunAnyway};
use runlist_jobqueue::{
    CallbackGuard, Completion, Driver, Entity, Error, Fence, FenceContext, FenceError, Instant,
    Job, Queue, ResetDomain, RingConfig, RingId, Scheduler, Signaller,
};

use crate::rig::{CANCELLED, Client, DEPENDENCY_FAILED, OK, PENDING, Rig, results};

#[test]
fn handles_cross_threads_even_if_payloads_are_only_send() {
    type Payload = std::cell::Cell<u8>;
    fn shared<T: Send + Sync + Unpin>() -> usize {
        size_of::<T>()
    }
    shared::<(Queue<Payload>, Entity<Payload>, Scheduler<Payload>, ResetDomain<Payload>)>();
    shared::<(Completion<Payload>, Job<u8>, Signaller, FenceContext, CallbackGuard)>();
    assert!(shared::<Fence>() <= 16);
}

#[test]
fn a_large_job_waits_for_credits_and_nothing_passes_it() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(5));
    for (id, credits) in [2, 2, 4, 1].into_iter().enumerate() {
        queue.push(rig.work(id).costing(credits));
    }
    let mut seen = vec![(rig.ran().len(), queue.credits_in_flight())];
    for _ in 0..4 {
        rig.finish(queue.ring());
        seen.push((rig.ran().len(), queue.credits_in_flight()));
    }
    assert_eq!(seen, [(2, 4), (2, 2), (4, 5), (4, 1), (4, 0)]);
}

#[test]
fn costs_near_the_integer_limit_do_not_overflow() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(u32::MAX));
    queue.push(rig.work(0).costing(u32::MAX));
    queue.push(rig.work(1).costing(u32::MAX));
    assert_eq!(rig.ran(), [0]);
}

#[test]
fn an_early_completion_refunds_at_once_but_signals_in_order() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(2));
    let fences = [0, 1, 2].map(|id| queue.push(rig.work(id)));
    rig.settle();
    rig.device.complete(queue.ring(), 1, Err(FenceError::Driver(7)));
    assert_eq!(rig.ran(), [0, 1, 2]);
    assert_eq!(results(&fences), [PENDING; 3]);
    rig.finish(queue.ring());
    assert_eq!(results(&fences), [OK, Some(Err(FenceError::Driver(7))), PENDING]);
}

#[test]
fn a_dropped_completion_cancels_only_its_own_job() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(1));
    let fences = [0, 1].map(|id| queue.push(rig.work(id)));
    rig.settle();
    rig.device.get().rings.clear();
    rig.finish(queue.ring());
    assert_eq!(results(&fences), [CANCELLED, OK]);
}

#[test]
fn a_job_waits_for_all_its_dependencies_and_holds_back_those_behind_it() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(8));
    let [(a, first), (b, second)] = [(); 2].map(|()| Fence::pending());
    let mut job = queue.job(rig.work(0)).unwrap();
    job.depend_on(&first, Fail).depend_on(&second, Fail);
    job.depend_on(&Fence::signalled(Ok(())), Fail);
    job.submit().unwrap();
    queue.push(rig.work(1));
    b.signal(Ok(()));
    assert_eq!(rig.ran(), []);
    a.signal(Ok(()));
    assert_eq!(rig.ran(), [0, 1]);
}

#[test]
fn a_failed_dependency_fails_or_releases_as_the_caller_chose() {
    for fails_first in [false, true] {
        let (rig, queue) = Rig::with_queue(RingConfig::new(8));
        let (signaller, dependency) = Fence::pending();
        let signaller = (!fails_first).then_some(signaller);
        let failed = queue.push_after(rig.work(0), &dependency, Fail);
        let released = queue.push_after(rig.work(1), &dependency, RunAnyway);
        drop(signaller);
        rig.finish(queue.ring());
        assert_eq!(rig.ran(), [1]);
        assert_eq!(results([&failed, &released]), [DEPENDENCY_FAILED, OK]);
        assert_eq!(failed.scheduled().unwrap().result(), DEPENDENCY_FAILED);
    }
}

#[test]
fn a_failed_job_still_waits_for_earlier_jobs_and_its_other_dependencies() {
    for last_to_end in ["earlier job", "dependency"] {
        let (rig, queue) = Rig::with_queue(RingConfig::new(8));
        let (signaller, slow) = Fence::pending();
        let mut signaller = Some(signaller);
        queue.push(rig.work(0));
        let mut job = queue.job(rig.work(1)).unwrap();
        job.depend_on(&Fence::any([]), Fail).depend_on(&slow, RunAnyway);
        let doomed = job.submit().unwrap();
        for step in [false, true] {
            assert_eq!(doomed.result(), PENDING);
            if step == (last_to_end == "dependency") {
                signaller.take();
                rig.settle();
            } else {
                rig.finish(queue.ring());
            }
        }
        assert_eq!(doomed.result(), DEPENDENCY_FAILED);
    }
}

#[test]
fn an_earlier_error_in_a_context_is_not_hidden_by_a_later_success() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(8));
    let [early, late] = [0, 1].map(|id| queue.push(rig.work(id)));
    let mut job = queue.job(rig.work(2)).unwrap();
    job.depend_on(&early, Fail).depend_on(&late, Fail);
    let dependant = job.submit().unwrap();
    assert_eq!(rig.ran(), [0, 1]);
    rig.device.complete(queue.ring(), 0, Err(FenceError::Driver(1)));
    rig.finish(queue.ring());
    assert_eq!(results([&late, &dependant]), [OK, DEPENDENCY_FAILED]);
}

#[test]
fn depending_on_the_scheduled_fence_follows_a_job_onto_the_ring() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(8));
    let other = rig.queue(RingConfig::new(8));
    let (signaller, gate) = Fence::pending();
    let first = queue.push_after(rig.work(0), &gate, Fail);
    let scheduled = first.scheduled().unwrap();
    other.push_after(rig.work(1), &scheduled, Fail);
    assert_eq!(rig.ran(), []);
    signaller.signal(Ok(()));
    assert_eq!(rig.ran(), [0, 1]);
    assert_eq!(results([&scheduled, &first]), [OK, PENDING]);
    assert_eq!((scheduled.seqno(), scheduled.order(&first)), (1, None));
}

#[test]
fn numbers_follow_submission_and_abandoned_jobs_leave_no_gap() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(8));
    let [early, abandoned, mut late] = [0, 1, 2].map(|id| queue.job(rig.work(id)).unwrap());
    assert_eq!(abandoned.into_payload().id, 1);
    late.payload_mut().id = 3;
    let (first, second) = (late.submit().unwrap(), early.submit().unwrap());
    assert_eq!([first.seqno(), second.seqno()], [1, 2]);
    assert_eq!(first.order(&second), Some(Ordering::Less));
    assert_eq!(rig.ran(), [3, 0]);
}

#[test]
fn the_waker_is_woken_once_and_only_when_a_poll_would_do_something() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(1));
    let (signaller, dependency) = Fence::pending();
    queue.push_after(rig.work(0), &dependency, Fail);
    assert!(!rig.woken.take(), "the job is blocked");
    signaller.signal(Ok(()));
    assert!(rig.woken.take());
    queue.push(rig.work(1));
    assert!(!rig.woken.take(), "no poll has answered the last wake-up");
    rig.poll();
    queue.push(rig.work(2));
    assert!(!rig.woken.take(), "the ring is full");
    rig.device.complete(queue.ring(), 0, Ok(()));
    assert!(rig.woken.take());
}

#[test]
fn misuse_is_an_error_that_hands_the_payload_back() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(4));
    let prepared = queue.job(rig.work(0)).unwrap();
    let free = queue.job(rig.work(1).costing(0)).unwrap_err();
    let oversize = queue.job(rig.work(2).costing(5)).unwrap_err();
    queue.close();
    let late = queue.job(rig.work(3)).unwrap_err();
    drop(queue);
    rig.settle();
    let refusals = [prepared.submit().unwrap_err(), free, oversize, late];
    assert_eq!(
        refusals.map(|refusal| (refusal.to_string(), refusal.payload.id)),
        [
            ("job rejected: closed to new work".into(), 0),
            ("job rejected: a job must cost at least one credit".into(), 1),
            ("job rejected: the job costs 5 credits but the ring's limit is 4".into(), 2),
            ("job rejected: closed to new work".into(), 3),
        ]
    );
    rig.domain.close();
    assert_eq!(rig.domain.queue(RingConfig::new(1)).unwrap_err(), Error::Closed);
}

/// Finishes each job before `run_job` returns.
struct Immediate(mpsc::Sender<u32>);

impl Driver for Immediate {
    type Payload = u32;

    fn run_job(&mut self, payload: u32, completion: Completion<u32>) {
        self.0.send(payload).unwrap();
        completion.complete(Ok(()));
    }

    fn stop(&mut self, _ring: RingId) {}
}

#[derive(Default)]
struct PollOnWake(OnceLock<Weak<Queue<u32>>>);

impl Wake for PollOnWake {
    fn wake(self: Arc<Self>) {
        if let Some(queue) = self.0.get().and_then(Weak::upgrade) {
            queue.poll(Instant::ZERO);
        }
    }
}

#[test]
fn a_waker_that_polls_runs_a_chain_between_two_queues_without_recursion() {
    let (sender, ran) = mpsc::channel();
    let queues = [(); 2].map(|()| {
        let wake = Arc::new(PollOnWake::default());
        let waker = Waker::from(Arc::clone(&wake));
        let queue = Arc::new(Queue::new(Immediate(sender.clone()), RingConfig::new(1), waker));
        wake.0.set(Arc::downgrade(&queue)).unwrap();
        queue
    });
    let (signaller, mut last) = Fence::pending();
    for (id, queue) in (0..50_000).zip(queues.iter().cycle()) {
        let mut job = queue.prepare(id, 1).unwrap();
        job.depend_on(&last, Fail);
        last = job.submit().unwrap();
    }
    signaller.signal(Ok(()));
    assert_eq!(last.result(), OK);
    assert!(ran.try_iter().eq(0..50_000));
}

#[test]
fn a_driver_may_submit_and_poll_from_within_run_job() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(2));
    let queue = Arc::new(queue);
    let (inner, follow_up) = (Arc::clone(&queue), rig.work(1));
    rig.device.get().during_run = Some(Box::new(move || {
        inner.push(follow_up);
        assert_eq!(inner.poll(Instant::ZERO), None);
    }));
    queue.push(rig.work(0));
    assert_eq!(rig.ran(), [0, 1]);
}
