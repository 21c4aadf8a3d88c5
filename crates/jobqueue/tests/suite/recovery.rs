//! Timeouts, verdicts, guilt and resubmission.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use runlist_jobqueue::{
    Completion, Driver, Error, Fence, Instant, OnFailure, Policy, Priority, Queue, Recovery,
    RingConfig, RingId, Verdict,
};

use crate::rig::{
    Client, DEVICE_LOST, GUILTY, INNOCENT, OK, PENDING, Rig, WATCHED, Work, entities, ms, results,
};

/// Job 0 hangs the first queue, with 1 behind it. The second has 2 and 3 on its ring, and 4 waiting.
fn hang_beside_a_bystander(bystander: RingConfig) -> (Rig, [Queue<Work>; 2], Vec<Fence>) {
    let (rig, culprit) = Rig::with_queue(WATCHED);
    let bystander = rig.queue(bystander);
    let mut fences: Vec<_> = (0..2).map(|id| culprit.push(rig.work(id))).collect();
    fences.extend((2..5).map(|id| bystander.push(rig.timed(id, ms(150)))));
    assert_eq!(rig.ran(), [0, 2, 3]);
    (rig, [culprit, bystander], fences)
}

#[test]
fn a_reset_kills_the_guilty_client_and_spares_jobs_never_dispatched() {
    let (rig, [culprit, bystander], fences) = hang_beside_a_bystander(RingConfig::new(2));
    assert_eq!(rig.drain(), ms(250));
    assert_eq!(results(&fences), [GUILTY, GUILTY, INNOCENT, INNOCENT, OK]);
    assert_eq!(rig.ran(), [0, 2, 3, 4]);
    assert_eq!(culprit.job(rig.work(5)).unwrap_err().error, Error::Guilty);
    assert_eq!([culprit.credits_in_flight(), bystander.credits_in_flight()], [0, 0]);
    assert_eq!(rig.domain.epoch(), 1);
}

#[test]
fn resubmitted_jobs_run_again_in_order_and_ahead_of_new_ones() {
    let (rig, _queues, fences) = hang_beside_a_bystander(RingConfig::new(2));
    rig.device.get().resubmit = true;
    assert_eq!(rig.drain(), ms(550));
    assert_eq!(rig.ran(), [0, 2, 3, 2, 3, 4]);
    assert_eq!(results(&fences), [GUILTY, GUILTY, OK, OK, OK]);
}

#[test]
fn resubmission_is_bounded() {
    for bound in 0..3 {
        let (rig, bystander) = Rig::with_queue(RingConfig::new(1).max_resubmissions(bound));
        rig.device.get().resubmit = true;
        let victim = bystander.push(rig.work(0));
        for _ in 0..=bound {
            assert_eq!(victim.result(), PENDING);
            let culprit = rig.queue(WATCHED);
            culprit.push(rig.work(1));
            rig.drain();
        }
        assert_eq!(victim.result(), INNOCENT);
    }
}

#[test]
fn a_second_reset_in_the_middle_of_resubmission_keeps_the_order() {
    let (rig, bystander) = Rig::with_queue(RingConfig::new(3).max_resubmissions(2));
    let (first, second) = (rig.queue(WATCHED), Arc::new(rig.queue(RingConfig::new(1))));
    rig.device.get().resubmit = true;
    for id in 0..3 {
        bystander.push(rig.work(id));
    }
    first.push(rig.work(8));
    second.push(rig.work(9));
    rig.settle();
    let (device, faulty) = (rig.device.clone(), Arc::clone(&second));
    let fault: Box<dyn FnOnce() + Send> = Box::new(move || faulty.report_fault());
    rig.device.get().runs.clear();
    rig.device.get().during_run = Some(Box::new(move || device.get().during_run = Some(fault)));
    rig.drain();
    assert_eq!(rig.ran(), [0, 9, 1, 0, 1, 2]);
}

#[test]
fn resubmitting_outside_a_reset_returns_the_payload() {
    let (rig, queue) = Rig::with_queue(WATCHED);
    let fence = queue.push(rig.work(7));
    rig.settle();
    let (_, mut hardware) = rig.device.get().rings.pop_first().unwrap();
    let (work, completion) = hardware.jobs.pop_front().unwrap();
    assert_eq!(completion.resubmit(work).unwrap_err().id, 7);
    rig.settle();
    assert_eq!(fence.result(), crate::rig::CANCELLED);
}

#[test]
fn a_ring_reset_leaves_other_rings_running() {
    let (rig, _queues, fences) = hang_beside_a_bystander(RingConfig::new(2));
    rig.device.get().recovery = Some(Recovery::Ring);
    assert_eq!(rig.drain(), ms(450));
    assert_eq!(results(&fences), [GUILTY, GUILTY, OK, OK, OK]);
}

#[test]
fn simultaneous_timeouts_cause_one_reset() {
    let (rig, _queues, fences) = hang_beside_a_bystander(RingConfig::new(2).timeout(ms(100)));
    rig.run_until(ms(199));
    assert_eq!((rig.timeouts(), rig.device.get().resets), (vec![ms(100)], 1));
    assert_eq!(results(&fences), [GUILTY, GUILTY, INNOCENT, INNOCENT, PENDING]);
}

#[test]
fn completions_from_an_older_epoch_are_ignored() {
    let (rig, [_culprit, bystander], fences) = hang_beside_a_bystander(RingConfig::new(2));
    rig.device.get().keep_stale = true;
    rig.run_until(ms(100));
    // This one takes over a slot of the wiped jobs.
    let newer = bystander.push(rig.work(5));
    rig.settle();
    let stale = mem::take(&mut rig.device.get().stale);
    assert_eq!(stale.len(), 3);
    for (_, completion) in stale {
        completion.complete(Ok(()));
    }
    rig.poll();
    assert_eq!(results(&fences[2..]), [INNOCENT, INNOCENT, PENDING]);
    assert_eq!((newer.result(), bystander.credits_in_flight()), (PENDING, 2));
}

#[test]
fn losing_the_device_stops_every_ring_and_fails_every_job() {
    for cause in ["verdict", "failed reset", "unplug"] {
        let (rig, queues, fences) = hang_beside_a_bystander(RingConfig::new(2));
        rig.device.get().resubmit = true;
        match cause {
            "verdict" => rig.device.get().verdicts.push_back(Verdict::DeviceGone),
            "failed reset" => rig.device.get().recovery = Some(Recovery::DeviceGone),
            _ => rig.domain.report_device_lost(),
        }
        rig.drain();
        assert_eq!(results(&fences), [DEVICE_LOST; 5], "{cause}");
        assert_eq!(rig.device.get().stops, queues.each_ref().map(Queue::ring));
        assert_eq!(queues.each_ref().map(Queue::credits_in_flight), [0, 0]);
        assert_eq!(queues[1].job(rig.work(5)).unwrap_err().error, Error::DeviceLost);
        assert_eq!(rig.domain.queue(WATCHED).unwrap_err(), Error::DeviceLost);
    }
}

#[test]
fn a_panic_in_the_driver_loses_the_device_but_no_job() {
    let (rig, queue) = Rig::with_queue(WATCHED);
    let fences = [0, 1].map(|id| queue.push(rig.work(id)));
    rig.device.get().during_run = Some(Box::new(|| panic!("the driver has a bug")));
    assert!(catch_unwind(AssertUnwindSafe(|| rig.settle())).is_err());
    rig.settle();
    assert_eq!(results(&fences), [DEVICE_LOST; 2]);
    assert_eq!(rig.device.get().stops, [queue.ring()]);
}

#[test]
fn extensions_are_capped_for_each_job() {
    let (rig, queue) = Rig::with_queue(WATCHED.max_extensions(2));
    rig.device.get().verdicts = [Verdict::Progressing; 9].into();
    let fences = [queue.push(rig.timed(0, ms(250))), queue.push(rig.work(1))];
    rig.drain();
    let asked = rig.device.get().timeouts.clone();
    assert_eq!(
        asked
            .iter()
            .map(|(at, job)| (at.as_millis(), job.seqno, job.extensions))
            .collect::<Vec<_>>(),
        [(100, 1, 0), (200, 1, 1), (350, 2, 0), (450, 2, 1), (550, 2, 2)]
    );
    assert_eq!(results(&fences), [OK, GUILTY]);
}

#[test]
fn time_spent_waiting_is_not_counted() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(2).timeout(ms(100)));
    let (signaller, dependency) = Fence::pending();
    queue.push_after(rig.timed(0, ms(99)), &dependency, OnFailure::Fail);
    let [.., last] = [1, 2, 3].map(|id| queue.push(rig.timed(id, ms(99))));
    rig.run_until(ms(1000));
    signaller.signal(Ok(()));
    assert_eq!(rig.drain(), ms(1396));
    assert_eq!((last.result(), rig.timeouts()), (OK, vec![]));
}

#[test]
fn a_slow_reset_does_not_eat_the_next_jobs_time() {
    let (rig, [_culprit, bystander], _) =
        hang_beside_a_bystander(RingConfig::new(2).timeout(ms(200)));
    let at = |millis| Instant::from_elapsed(ms(millis));
    assert_eq!(bystander.poll(at(100)), Some(at(100)));
    assert!(rig.woken.take());
    assert_eq!(bystander.poll(at(5000)), Some(at(5200)));
}

#[test]
fn a_fault_fires_the_timer_early_but_never_against_the_next_job() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(2));
    queue.report_fault();
    let fences = [0, 1].map(|id| queue.push(rig.work(id)));
    rig.settle();
    queue.report_fault();
    rig.device.complete(queue.ring(), 0, Ok(()));
    rig.settle();
    assert_eq!(results(&fences), [OK, PENDING]);

    queue.report_fault();
    rig.settle();
    assert_eq!(results(&fences), [OK, GUILTY]);
    assert!(matches!(rig.device.get().timeouts[..], [(_, job)] if job.fault && job.seqno == 2));
}

#[test]
fn a_fault_neither_hides_nor_is_hidden_by_other_work_on_the_ring() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(3));
    rig.device.get().verdicts = [Verdict::Progressing; 2].into();
    queue.push(rig.work(0));
    rig.settle();
    queue.push(rig.work(1));
    queue.report_fault();
    assert_eq!((rig.ran(), rig.timeouts().len()), (vec![0, 1], 1));
    queue.report_fault();
    rig.device.complete(queue.ring(), 1, Ok(()));
    rig.settle();
    assert_eq!(rig.timeouts().len(), 2);
}

#[test]
fn a_client_found_guilty_during_resubmission_runs_nothing_more() {
    let (rig, [_culprit, second], fences) = hang_beside_a_bystander(RingConfig::new(2));
    rig.device.get().resubmit = true;
    let second = Arc::new(second);
    let faulty = Arc::clone(&second);
    rig.device.get().during_run = Some(Box::new(move || faulty.report_fault()));
    rig.drain();
    assert_eq!((rig.ran(), results(&fences)), (vec![0, 2, 3, 2], vec![GUILTY; 5]));
}

#[test]
fn extreme_timeouts_neither_spin_nor_overflow() {
    for (timeout, deadline) in [(Duration::ZERO, Some(6)), (Duration::MAX, None)] {
        let (rig, queue) = Rig::with_queue(RingConfig::new(1).timeout(timeout));
        queue.push(rig.work(0));
        assert_eq!(queue.poll(Instant::from_nanos(5)).map(Instant::as_nanos), deadline);
    }
}

#[test]
fn on_a_shared_ring_only_the_entity_at_the_front_is_blamed() {
    for (priority, later_jobs) in [(Priority::High, GUILTY), (Priority::Kernel, OK)] {
        let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(3), Policy::Fifo);
        let (culprit, [bystander]) = (scheduler.entity(priority).unwrap(), entities(&scheduler));
        rig.device.get().resubmit = true;
        let fences = [
            culprit.push(rig.work(0)),
            culprit.push(rig.timed(1, ms(1))),
            bystander.push(rig.timed(2, ms(1))),
        ];
        rig.settle();
        let waiting = culprit.push(rig.timed(3, ms(1)));
        scheduler.report_fault(scheduler.rings()[0]).unwrap();
        rig.drain();
        assert_eq!(results(&fences), [GUILTY, later_jobs, OK]);
        assert_eq!(waiting.result(), later_jobs);
    }
}

#[test]
fn a_driver_with_no_recovery_loses_the_device_on_a_timeout() {
    struct Minimal(Vec<Completion<()>>);
    impl Driver for Minimal {
        type Payload = ();
        fn run_job(&mut self, (): (), completion: Completion<()>) {
            self.0.push(completion);
        }
        fn stop(&mut self, _ring: RingId) {}
    }
    let queue = Queue::new(Minimal(Vec::new()), WATCHED, Waker::noop().clone());
    let fence = queue.prepare((), 1).unwrap().submit().unwrap();
    let mut now = Instant::ZERO;
    while let Some(deadline) = queue.poll(now) {
        now = deadline;
    }
    assert_eq!(
        (now.saturating_duration_since(Instant::ZERO), fence.result()),
        (ms(100), DEVICE_LOST)
    );
}
