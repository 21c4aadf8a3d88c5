//! Fourteen bugs that Linux's GPU scheduler or its drivers have had, each shown to be absent.
//! The races among them are also model-checked in `tests/loom.rs`.

use std::any::Any;
use std::sync::{Arc, mpsc};
use std::thread;

use runlist_jobqueue::OnFailure::{Fail, RunAnyway};
use runlist_jobqueue::{Error, Fence, Policy, Priority, RingConfig, Verdict};

use crate::rig::{
    CANCELLED, Client, DEPENDENCY_FAILED, OK, PENDING, Rig, WATCHED, entities, ms, results, us,
};

#[test]
fn bug_01_a_job_that_finishes_as_its_timer_fires_is_neither_lost_nor_blamed() {
    let (rig, queue) = Rig::with_queue(WATCHED);
    let fence = queue.push(rig.timed(0, ms(100)));
    rig.drain();
    assert_eq!((fence.result(), rig.timeouts()), (OK, vec![]));

    for verdict in [Verdict::Progressing, Verdict::Hung] {
        let (device, hung) = (rig.device.clone(), queue.ring());
        rig.device.get().during_timeout = Some(Box::new(move || device.complete(hung, 0, Ok(()))));
        rig.device.get().verdicts.push_back(verdict);
        let fences = [queue.push(rig.work(1)), queue.push(rig.timed(2, ms(1)))];
        rig.drain();
        assert_eq!((results(&fences), rig.live_payloads()), (vec![OK; 2], 0));
    }
}

#[test]
fn bug_02_teardown_settles_a_job_in_every_state() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(4));
    let (_never, blocker) = Fence::pending();
    let mut fences: Vec<_> = (0..4).map(|id| queue.push(rig.work(id))).collect();
    rig.settle();
    rig.device.complete(queue.ring(), 1, Ok(()));
    rig.settle();
    rig.device.complete(queue.ring(), 1, Ok(()));
    fences.push(queue.push(rig.work(4).costing(4)));
    fences.push(queue.push_after(rig.work(5), &blocker, Fail));
    fences.push(queue.push_after(rig.work(6), &Fence::any([]), Fail));
    let prepared = queue.job(rig.work(7));

    rig.domain.close();
    assert_eq!(results(&fences[..3]), [CANCELLED, OK, OK]);
    assert_eq!(results(&fences[3..]), [CANCELLED; 4]);
    assert_eq!((rig.live_payloads(), queue.credits_in_flight()), (1, 0));
    drop(prepared);
}

#[test]
fn bug_03_a_fence_outlives_its_queue_and_driver() {
    let (rig, queue) = Rig::with_queue(WATCHED);
    let (fence, waker) = (queue.push(rig.work(0)), Arc::downgrade(&rig.woken));
    drop((queue, rig));
    assert!(waker.upgrade().is_none(), "the fence keeps the domain alive");
    assert_eq!(format!("{fence:?}"), "Fence { seqno: 1, result: Some(Err(Cancelled)), .. }");
}

#[test]
fn bug_04_handles_can_be_dropped_in_any_order() {
    for mut permutation in 0..120 {
        let (rig, scheduler) = Rig::with_scheduler(WATCHED, Policy::Fair);
        let ([entity], queue) = (entities(&scheduler), rig.queue(WATCHED));
        let fences = [entity.push(rig.work(0)), entity.push(rig.work(1)), queue.push(rig.work(2))];
        let job = entity.job(rig.work(3));
        rig.settle();

        let mut handles: Vec<Option<Box<dyn Any>>> = vec![None];
        handles.extend(
            [Box::new(scheduler) as Box<dyn Any>, Box::new(entity), Box::new(queue), Box::new(job)]
                .map(Some),
        );
        for left in (1..=5).rev() {
            if handles.remove(permutation % left).is_none() {
                rig.domain.close();
            }
            permutation /= left;
            rig.settle();
        }
        assert_eq!(results(&fences), [CANCELLED; 3]);
        assert_eq!(rig.device.get().stops.len(), 2);
    }
}

#[test]
fn bug_05_a_push_just_as_the_poller_goes_idle_is_not_lost() {
    let (rig, queue) = Rig::with_queue(WATCHED);
    let queue = Arc::new(queue);
    let (inner, late) = (Arc::clone(&queue), rig.work(1));
    let last_act_of_the_poll = move |_| drop(inner.push(late));
    let _guard = queue.push(rig.work(0)).on_signal(last_act_of_the_poll);
    rig.finish(queue.ring());
    assert_eq!(rig.ran(), [0, 1]);
}

#[test]
fn bug_06_killing_one_client_releases_its_dependants_unprompted() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(4), Policy::Fifo);
    let [killed, on_scheduled, on_finished] = entities(&scheduler);
    let (_never, blocker) = Fence::pending();
    let doomed = killed.push_after(rig.work(0), &blocker, Fail);
    on_scheduled.push_after(rig.work(1), &doomed.scheduled().unwrap(), RunAnyway);
    on_finished.push_after(rig.work(2), &doomed, RunAnyway);
    assert_eq!(rig.ran(), []);
    drop(killed);
    assert_eq!(rig.ran(), [1, 2]);
}

#[test]
fn bug_07_a_callback_may_use_any_fence_without_deadlock() {
    let [(first_signaller, first), (second_signaller, second)] = [(); 2].map(|()| Fence::pending());
    let (own, (sender, seen)) = (first.clone(), mpsc::channel());
    let _guard = first.on_signal(move |_| {
        assert!(own.on_signal(|_| ()).is_err());
        let _guard = second.on_signal(move |result| sender.send(result).unwrap());
        second_signaller.signal(Ok(()));
    });
    first_signaller.signal(Ok(()));
    assert_eq!(seen.try_recv().ok(), OK);
}

#[test]
fn bug_07_a_chain_of_100_000_jobs_cancels_on_a_small_stack() {
    let cancel = |by_closing: bool| {
        let (rig, scheduler) = Rig::with_scheduler(WATCHED, Policy::Fifo);
        let entities = entities::<3>(&scheduler);
        let (signaller, mut last) = Fence::pending();
        for id in 0..100_000 {
            last = entities[id % 3].push_after(rig.work(id), &last, Fail);
        }
        if by_closing {
            scheduler.close();
        }
        drop(signaller);
        assert_eq!((rig.ran(), rig.live_payloads()), (vec![], 0));
        last.result()
    };
    let small_stack = thread::Builder::new().stack_size(64 * 1024);
    let ends = small_stack.spawn(move || [false, true].map(cancel)).unwrap();
    assert_eq!(ends.join().unwrap(), [DEPENDENCY_FAILED, CANCELLED]);
}

#[test]
fn bug_08_submitters_that_race_the_poller_never_overdraw_the_ring() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(3));
    thread::scope(|scope| {
        for credits in 1..=3 {
            let (rig, queue) = (&rig, &queue);
            scope.spawn(move || {
                for _ in 0..300 {
                    queue.push(rig.work(credits as usize).costing(credits));
                    rig.poll();
                    let mut device = rig.device.get();
                    let jobs = &mut device.rings.entry(queue.ring()).or_default().jobs;
                    assert!(jobs.iter().map(|(work, _)| work.id).sum::<usize>() <= 3);
                    jobs.pop_front();
                }
            });
        }
    });
    while rig.live_payloads() > 0 {
        rig.finish(queue.ring());
    }
    assert_eq!(rig.ran().len(), 900);
}

#[test]
fn bug_09_a_refused_job_releases_its_dependency_exactly_once() {
    let (rig, queue) = Rig::with_queue(WATCHED);
    let (signaller, dependency) = Fence::pending();
    let other = rig.queue(WATCHED);
    let mut refused = queue.job(rig.work(0)).unwrap();
    refused.depend_on(&dependency, Fail);
    queue.close();
    assert_eq!(refused.submit().unwrap_err().error, Error::Closed);
    // This registration takes the slot that the refused one had, and a second release would end it.
    other.push_after(rig.work(1), &dependency, Fail);
    drop(queue);
    assert_eq!((rig.ran(), dependency.result()), (vec![], PENDING));
    signaller.signal(Ok(()));
    assert_eq!(rig.ran(), [1]);
}

#[test]
fn bug_10_the_timer_follows_the_oldest_unfinished_job() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(4).timeout(ms(100)));
    for id in 0..4 {
        queue.push(rig.work(id));
    }
    rig.device.get().verdicts.push_back(Verdict::Progressing);
    rig.run_until(ms(50));
    rig.device.complete(queue.ring(), 1, Ok(()));
    rig.run_until(ms(150));
    rig.finish(queue.ring());
    rig.drain();
    let asked = rig.device.get().timeouts.clone();
    let asked: Vec<_> = asked.iter().map(|(at, job)| (*at, job.seqno)).collect();
    assert_eq!(asked, [(ms(100), 1), (ms(250), 3)]);
}

#[test]
fn bug_11_rivals_that_keep_rejoining_cannot_starve_a_steady_entity() {
    for rivals_are_new in [false, true] {
        let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), Policy::Fair);
        let [steady] = entities(&scheduler);
        let mut rivals = entities::<3>(&scheduler).map(|entity| (entity, Fence::all([])));
        for _ in 0..5000 {
            steady.push(rig.timed(0, ms(1)));
        }
        while rig.now() < ms(10_000) {
            for (entity, last) in rivals.iter_mut().filter(|(_, last)| last.is_signalled()) {
                if rivals_are_new {
                    *entity = scheduler.entity(Priority::Normal).unwrap();
                }
                *last = entity.push(rig.timed(1, ms(1)));
            }
            rig.step(ms(10_000));
        }
        let ran = rig.ran();
        let longest_wait = ran.split(|&id| id == 0).map(<[_]>::len).max().unwrap();
        // Three rivals deserve three turns. New ones bring no debt, which earns each one more.
        assert!(longest_wait <= if rivals_are_new { 6 } else { 3 }, "{longest_wait}");
    }
}

#[test]
fn bug_12_an_entity_that_rejoins_late_in_a_long_run_is_not_parked() {
    let rig = Rig::new();
    let scheduler = rig.domain.scheduler(2, RingConfig::new(1), Policy::Fair).unwrap();
    let ([game, hog], rings) = (entities(&scheduler), scheduler.rings());
    game.set_rings(&rings[..1]).unwrap();
    hog.set_rings(&rings[1..]).unwrap();
    // An hour on one ring puts its virtual clock far ahead of the other's.
    game.push(rig.timed(0, ms(3_600_000)));
    rig.drain();
    for _ in 0..1000 {
        hog.push(rig.timed(1, ms(1)));
    }
    game.set_rings(&rings[1..]).unwrap();
    for frame in 0..200 {
        // Now before, now at and now after the instant that the ring picks its next job.
        rig.run_until(rig.now() + us(500 * (frame % 3)));
        let fence = game.push(rig.timed(0, ms(1)));
        rig.run_until(rig.now() + ms(2));
        assert_eq!(fence.result(), OK, "frame {frame}");
    }
}

#[test]
fn bug_13_racing_submitters_reach_the_ring_in_the_order_of_their_fences() {
    let (rig, queue) = Rig::with_queue(RingConfig::new(u32::MAX));
    let submit = |ids: std::ops::Range<usize>| {
        ids.map(|id| (queue.push(rig.work(id)).seqno(), id)).collect::<Vec<_>>()
    };
    let mut numbered = thread::scope(|scope| {
        let other = scope.spawn(|| submit(0..2000));
        [submit(2000..4000), other.join().unwrap()].concat()
    });
    numbered.sort_unstable();
    assert_eq!(numbered, (1..).zip(rig.ran()).collect::<Vec<_>>());
}

#[test]
fn bug_14_an_entity_lives_as_long_as_its_handle_whoever_else_dies() {
    let (rig, scheduler) = Rig::with_scheduler(WATCHED, Policy::Fifo);
    let parent = Arc::new(scheduler.entity(Priority::Normal).unwrap());
    let (child, work) = (Arc::clone(&parent), rig.timed(0, ms(1)));
    let killed = thread::spawn(move || {
        child.push(work);
        panic!("the child dies holding the handle");
    });
    assert!(killed.join().is_err());
    let fence = parent.push(rig.timed(1, ms(1)));
    rig.drain();
    assert_eq!((rig.ran(), fence.result()), (vec![0, 1], OK));
}
