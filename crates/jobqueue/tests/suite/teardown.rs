//! Closing and dropping, in any order and any state.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::task::Waker;

use runlist_jobqueue::OnFailure::Fail;
use runlist_jobqueue::{
    Completion, Driver, Error, Fence, Policy, Priority, Queue, RingConfig, RingId,
};

use crate::rig::{CANCELLED, Client, OK, PENDING, Rig, WATCHED, entities, results};

#[test]
fn a_closed_entity_lets_its_running_job_finish_and_cancels_the_rest_after_it() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), Policy::Fifo);
    let [closing, other] = entities(&scheduler);
    let fences = [closing.push(rig.work(0)), closing.push(rig.work(1)), other.push(rig.work(2))];
    rig.settle();
    let closed = closing.close();
    rig.settle();
    assert_eq!(results(fences.iter().chain([&closed])), [PENDING; 4]);
    rig.finish(scheduler.rings()[0]);
    assert_eq!(results(fences.iter().chain([&closed])), [OK, CANCELLED, PENDING, OK]);
    assert_eq!(rig.ran(), [0, 2]);
}

#[test]
fn closing_one_queue_stops_only_its_ring() {
    let (rig, closing) = Rig::with_queue(WATCHED);
    let other = rig.queue(RingConfig::new(1));
    let fences = [closing.push(rig.work(0)), other.push(rig.work(1))];
    rig.settle();
    let closed = closing.close();
    rig.drain();
    assert_eq!(results(fences.iter().chain([&closed])), [CANCELLED, PENDING, OK]);
    assert_eq!(rig.device.get().stops, [closing.ring()]);
    assert_eq!((closing.credits_in_flight(), rig.timeouts()), (0, vec![]));
}

#[test]
fn a_fence_signals_only_after_the_ring_has_stopped_and_the_payload_is_gone() {
    let rig = Arc::new(Rig::new());
    let queue = rig.queue(RingConfig::new(1));
    let (sender, seen) = mpsc::channel();
    for id in 0..3 {
        let (observer, sender) = (Arc::clone(&rig), sender.clone());
        let report = move |_| {
            let stops = observer.device.get().stops.len();
            sender.send((id, stops, observer.live_payloads())).unwrap();
        };
        queue.push(rig.work(id)).on_signal(report).ok().unwrap().detach();
    }
    rig.settle();
    rig.domain.close();
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [(0, 1, 2), (1, 1, 1), (2, 1, 0)]);
}

#[test]
fn a_cancelled_job_does_not_wait_for_a_foreign_dependency() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(1));
    let (signaller, foreign) = Fence::pending();
    let fence = queue.push_after(rig.work(0), &foreign, Fail);
    drop(queue);
    rig.settle();
    assert_eq!(fence.result(), CANCELLED);
    signaller.signal(Ok(()));
    assert!(!rig.woken.take());
}

#[test]
fn a_driver_may_close_its_own_domain() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(2));
    let fences = [0, 1].map(|id| queue.push(rig.work(id)));
    let (domain, (sender, closed)) = (Arc::clone(&rig.domain), mpsc::channel());
    rig.device.get().during_run = Some(Box::new(move || {
        let closed = domain.close();
        sender.send((closed.result(), closed)).unwrap();
    }));
    assert_eq!(rig.ran(), [0]);
    let (at_first, closed) = closed.recv().unwrap();
    assert_eq!([at_first, closed.result()], [PENDING, OK]);
    assert_eq!(results(&fences), [CANCELLED; 2]);
    assert!(rig.device.get().driver_dropped);
}

#[test]
fn a_ring_number_is_reused_only_once_nothing_can_name_the_old_ring() {
    let (rig, scheduler) = Rig::with_scheduler(WATCHED, Policy::Fair);
    let original = scheduler.rings()[0];
    let [entity] = entities(&scheduler);
    let job = entity.job(rig.work(0)).unwrap();
    scheduler.close();
    assert_eq!(scheduler.entity(Priority::Low).unwrap_err(), Error::Closed);
    drop((scheduler, entity));
    rig.settle();
    let meanwhile = rig.queue(WATCHED);
    drop(job);
    rig.settle();
    assert_eq!(
        [meanwhile.ring().index(), rig.queue(WATCHED).ring().index()],
        [1, original.index()]
    );
}

#[test]
fn a_payload_that_panics_when_dropped_strands_no_fence() {
    struct Bomb(bool);
    impl Drop for Bomb {
        fn drop(&mut self) {
            assert!(!self.0, "the payload has a bug");
        }
    }
    struct Idle;
    impl Driver for Idle {
        type Payload = Bomb;
        fn run_job(&mut self, _payload: Bomb, _completion: Completion<Bomb>) {}
        fn stop(&mut self, _ring: RingId) {}
    }
    let queue = Queue::new(Idle, WATCHED, Waker::noop().clone());
    let fences =
        [true, false].map(|armed| queue.prepare(Bomb(armed), 1).unwrap().submit().unwrap());
    assert!(catch_unwind(AssertUnwindSafe(|| queue.close())).is_err());
    assert_eq!(results(&fences), [CANCELLED, PENDING]);
    drop(queue);
    assert_eq!(results(&fences), [CANCELLED; 2]);

    let queue = Queue::new(Idle, WATCHED, Waker::noop().clone());
    let fences =
        [true, false].map(|armed| queue.prepare(Bomb(armed), 1).unwrap().submit().unwrap());
    assert!(catch_unwind(AssertUnwindSafe(|| drop(queue))).is_err());
    assert_eq!(results(&fences), [CANCELLED; 2]);
}
