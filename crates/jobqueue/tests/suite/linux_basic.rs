//! The 15 basic scenarios that Linux's GPU scheduler is tested with, under their names there and
//! with exact expectations. Each runs under every policy.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use runlist_jobqueue::Priority::{High, Kernel, Low, Normal};
use runlist_jobqueue::{
    Entity, Fence, OnFailure, Policy, Priority, RingConfig, Scheduler, Verdict,
};

use crate::rig::{
    CANCELLED, Client, GUILTY, OK, PENDING, POLICIES, Rig, Work, entities, ms, results, us,
};

const ONE_CREDIT: RingConfig = RingConfig::new(1);
const UNLIMITED: RingConfig = RingConfig::new(u32::MAX);
const PRIORITIES: [Priority; 4] = [Kernel, High, Normal, Low];

pub(crate) fn each_policy(config: RingConfig, scenario: impl Fn(&Rig, &Scheduler<Work>, Policy)) {
    for policy in POLICIES {
        let (rig, scheduler) = Rig::with_scheduler(config, policy);
        scenario(&rig, &scheduler, policy);
    }
}

/// Deals jobs of 1 ms over the entities, each depending on the one before if `chained`.
pub(crate) fn deal(rig: &Rig, entities: &[Entity<Work>], jobs: usize, chained: bool) -> Vec<Fence> {
    let mut fences: Vec<Fence> = Vec::new();
    for (id, entity) in (0..jobs).zip(entities.iter().cycle()) {
        let work = rig.timed(id, ms(1));
        fences.push(match fences.last().filter(|_| chained) {
            Some(previous) => entity.push_after(work, previous, OnFailure::Fail),
            None => entity.push(work),
        });
    }
    fences
}

/// The jobs run in the order of submission, and each fence signals the moment its job ends.
pub(crate) fn assert_back_to_back(rig: &Rig, fences: &[Fence]) {
    for (elapsed, fence) in (1..).zip(fences) {
        assert_eq!(fence.result(), PENDING);
        rig.run_until(ms(elapsed));
        assert_eq!(fence.result(), OK);
    }
    assert!(rig.ran().into_iter().eq(0..fences.len()));
}

fn basic_test<const ENTITIES: usize>(chained: bool) {
    each_policy(UNLIMITED, |rig, scheduler, _| {
        let entities = entities::<ENTITIES>(scheduler);
        let fences = deal(rig, &entities, 100, chained);
        assert_eq!(rig.ran().len(), if chained { 1 } else { 100 });
        assert_back_to_back(rig, &fences);
    });
}

fn assert_each_entity_kept_its_order(ran: &[usize], entities: usize, jobs: usize) {
    for entity in 0..entities {
        let own = ran.iter().copied().filter(|id| id % entities == entity);
        assert!(own.eq((entity..jobs).step_by(entities)), "entity {entity}");
    }
}

#[test]
fn basic_submit_leaves_a_job_unfinished_until_the_ring_advances() {
    each_policy(UNLIMITED, |rig, scheduler, _| {
        let [entity] = entities(scheduler);
        let finished = entity.push(rig.work(0));
        let both = [finished.scheduled().unwrap(), finished];
        assert_eq!(results(&both), [PENDING; 2]);
        rig.run_until(ms(500));
        assert_eq!(results(&both), [OK, PENDING]);
        rig.finish(scheduler.rings()[0]);
        assert_eq!(results(&both), [OK; 2]);
    });
}

#[test]
fn basic_test_1_runs_one_entitys_jobs_in_order() {
    basic_test::<1>(false);
}

#[test]
fn basic_test_2_runs_a_chain_on_one_entity() {
    basic_test::<1>(true);
}

#[test]
fn basic_test_3_runs_independent_jobs_from_four_entities() {
    basic_test::<4>(false);
}

#[test]
fn basic_test_4_runs_a_chain_through_four_entities() {
    basic_test::<4>(true);
}

#[test]
fn basic_entity_cleanup_cancels_exactly_the_rest_of_a_chain() {
    each_policy(UNLIMITED, |rig, scheduler, _| {
        let entities = entities::<4>(scheduler);
        let fences = deal(rig, &entities, 100, true);
        rig.run_until(us(49_500));
        drop(entities);
        assert_eq!(rig.drain(), ms(50));
        assert_eq!(results(&fences), [[OK; 50], [CANCELLED; 50]].concat());
    });
}

#[test]
fn basic_cancel_stops_the_ring_and_cancels_its_job() {
    each_policy(UNLIMITED, |rig, scheduler, _| {
        let [entity] = entities(scheduler);
        let fence = entity.push(rig.work(0));
        assert_eq!(rig.ran(), [0]);
        let closed = scheduler.close();
        rig.settle();
        assert_eq!(results([&fence, &closed]), [CANCELLED, OK]);
        assert_eq!(rig.device.get().stops, scheduler.rings());
    });
}

#[test]
fn basic_timeout_flags_a_stuck_job_at_its_limit_and_no_sooner() {
    each_policy(UNLIMITED.timeout(ms(200)), |rig, scheduler, _| {
        let [entity] = entities(scheduler);
        let fence = entity.push(rig.work(0));
        rig.run_until(us(199_999));
        rig.poll();
        assert_eq!(fence.result(), PENDING);
        rig.run_until(ms(300));
        assert_eq!((fence.result(), rig.timeouts()), (GUILTY, vec![ms(200)]));
    });
}

#[test]
fn skip_reset_lets_a_slow_job_finish() {
    each_policy(UNLIMITED.timeout(ms(200)), |rig, scheduler, _| {
        rig.device.get().verdicts = [Verdict::Progressing; 2].into();
        let [entity] = entities(scheduler);
        let fence = entity.push(rig.timed(0, ms(500)));
        assert_eq!(rig.drain(), ms(500));
        assert_eq!(rig.timeouts(), [ms(200), ms(400)]);
        assert_eq!((fence.result(), rig.domain.epoch()), (OK, 0));
    });
}

#[test]
fn priorities_decide_the_order() {
    each_policy(ONE_CREDIT, |rig, scheduler, policy| {
        let entities = PRIORITIES.map(|priority| scheduler.entity(priority).unwrap());
        let fences = deal(rig, &entities, 100, false);
        assert_eq!((rig.drain(), results(&fences)), (ms(100), vec![OK; 100]));

        // A job's turn comes when its entity's earlier jobs have used up their weighted time.
        let mut expected: Vec<usize> = (0..100).collect();
        expected.sort_by_key(|id| match policy {
            Policy::Fair => (id / 4 * [1, 2, 8, 64][id % 4], id % 4),
            _ => (id % 4, id / 4),
        });
        assert_eq!(rig.ran(), expected);
    });
}

#[test]
fn change_priority_takes_effect_at_the_next_dispatch() {
    each_policy(ONE_CREDIT, |rig, scheduler, policy| {
        let entities = entities::<4>(scheduler);
        let fences = deal(rig, &entities, 1000, false);
        // Every 400 µs from 100 µs on, so never at the instant of a dispatch.
        let turn_at = |millis: usize| (millis * 1000 + 300) / 400;
        for turn in 0..=turn_at(1000) {
            for (index, entity) in entities.iter().enumerate() {
                entity.set_priority(PRIORITIES[(index + turn) % 4]);
            }
            rig.run_until(us(100 + 400 * turn as u64));
        }
        assert_eq!(results(&fences), [OK; 1000]);
        let ran = rig.ran();
        assert_each_entity_kept_its_order(&ran, 4, 1000);

        let mut left = [250; 4];
        for (millis, id) in ran.into_iter().enumerate() {
            assert_eq!(rig.device.get().runs[millis].at, ms(millis as u64));
            let busy = (0..4).filter(|&index| left[index] > 0);
            let highest = busy.min_by_key(|index| (index + turn_at(millis)) % 4);
            assert!(policy == Policy::Fair || highest == Some(id % 4), "at {millis} ms");
            left[id % 4] -= 1;
        }
    });
}

#[test]
fn test_modify_sched_moves_an_entity_only_between_its_jobs() {
    for policy in POLICIES {
        let rig = Rig::new();
        let scheduler = rig.domain.scheduler(3, ONE_CREDIT, policy).unwrap();
        let entities = entities::<13>(&scheduler);
        let mut last: [(Fence, usize); 13] = [(); 13].map(|()| (Fence::all([]), 0));
        let mut expected_rings = Vec::new();
        for id in 0..1000 {
            let (entity, (previous, home)) = (&entities[id % 13], &mut last[id % 13]);
            let assigned = id / 7 % 3;
            entity.set_rings(&[scheduler.rings()[assigned]]).unwrap();
            if previous.is_signalled() {
                *home = assigned;
            }
            expected_rings.push((id, *home, assigned));
            *previous = entity.push(rig.timed(id, ms(1)));
            rig.run_until(rig.now() + us(350));
        }
        rig.drain();
        assert!(last.iter().all(|(fence, _)| fence.result() == OK));
        assert_each_entity_kept_its_order(&rig.ran(), 13, 1000);
        for run in &rig.device.get().runs {
            assert_eq!(run.ring.index(), expected_rings[run.id].1, "job {}", run.id);
        }
        let held_back = expected_rings.iter().filter(|(_, home, assigned)| home != assigned);
        assert!((1..1000).contains(&held_back.count()), "the scenario must cover both cases");
    }
}

#[test]
fn test_credits_holds_the_second_job_until_the_first_ends() {
    each_policy(ONE_CREDIT, |rig, scheduler, _| {
        let [entity] = entities(scheduler);
        let fences = [0, 1].map(|id| entity.push(rig.work(id)));
        rig.run_until(ms(500));
        assert_eq!(rig.ran(), [0]);
        rig.finish(scheduler.rings()[0]);
        assert_eq!((rig.ran(), results(&fences)), (vec![0, 1], vec![OK, PENDING]));
    });
}

#[test]
fn parallel_submit_test_dispatches_every_job_from_16_threads() {
    each_policy(UNLIMITED, |rig, scheduler, _| {
        let (entities, start) = (entities::<16>(scheduler), Barrier::new(16));
        let submit_and_poll = |index: usize| {
            start.wait();
            [0, 1, 2, 3, 4, 5, 6, 7].map(|job| {
                let fence = entities[index].push(rig.timed(job * 16 + index, ms(1)));
                rig.poll();
                fence
            })
        };
        let fences: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> =
                (0..16).map(|index| scope.spawn(move || submit_and_poll(index))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(rig.device.get().runs.len(), 128);
        assert_each_entity_kept_its_order(&rig.ran(), 16, 128);
        assert_eq!(results(&fences), [PENDING; 128]);
        assert_eq!((rig.drain(), results(&fences)), (ms(128), vec![OK; 128]));
    });
}

#[test]
fn interleaved_submit_test_keeps_the_ring_busy_for_16_clients() {
    each_policy(UNLIMITED, |rig, scheduler, _| {
        let entities = entities::<16>(scheduler);
        let mut in_flight = [(); 16].map(|()| VecDeque::<Fence>::new());
        let (mut submitted, mut work) = ([0; 16], Duration::ZERO);
        while rig.now() < ms(1000) {
            for (index, fences) in in_flight.iter_mut().enumerate() {
                fences.retain(|fence| fence.result() != OK);
                while fences.len() < 8 {
                    let duration = us(100 * (index as u64 + 1));
                    let id = submitted[index] * 16 + index;
                    fences.push_back(entities[index].push(rig.timed(id, duration)));
                    submitted[index] += 1;
                    work += duration;
                }
            }
            assert!(rig.step(Duration::MAX));
        }
        assert_eq!(rig.drain(), work);
        assert!(in_flight.iter().flatten().all(|fence| fence.result() == OK));

        // Nothing waits for credits, so each job rejoins the ring as its predecessor leaves.
        let ran = rig.ran();
        assert_eq!(ran.len(), submitted.iter().sum());
        assert!(ran.iter().zip(&ran[128..]).all(|(old, new)| old + 128 == *new));
    });
}
