//! Policies, priorities and load balancing.

use runlist_jobqueue::Priority::{High, Kernel, Low, Normal};
use runlist_jobqueue::{Error, Fence, OnFailure, Policy, RingConfig};

use crate::rig::{Client, POLICIES, Rig, entities, ms};

fn count(ran: &[usize], id: usize) -> usize {
    ran.iter().filter(|&&other| other == id).count()
}

#[test]
fn fifo_follows_submission_and_round_robin_alternates() {
    for (policy, order) in
        [(Policy::Fifo, [0, 0, 0, 1, 1, 2]), (Policy::RoundRobin, [0, 1, 2, 0, 1, 0])]
    {
        let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), policy);
        let entities = entities::<3>(&scheduler);
        for id in [0, 0, 0, 1, 1, 2] {
            entities[id].push(rig.timed(id, ms(1)));
        }
        rig.drain();
        assert_eq!(rig.ran(), order);
    }
}

#[test]
fn fair_shares_are_64_to_32_to_8_to_1() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), Policy::Fair);
    let entities = [Kernel, High, Normal, Low].map(|priority| scheduler.entity(priority).unwrap());
    for job in 0..2800 {
        entities[job % 4].push(rig.timed(job % 4, ms(1)));
    }
    rig.run_until(ms(1049));
    for round in rig.ran().chunks(105) {
        assert_eq!([0, 1, 2, 3].map(|id| count(round, id)), [64, 32, 8, 1]);
    }
}

#[test]
fn fair_divides_time_rather_than_turns() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), Policy::Fair);
    let [long, short] = entities(&scheduler);
    for _ in 0..500 {
        long.push(rig.timed(0, ms(10)));
        short.push(rig.timed(1, ms(1)));
    }
    rig.run_until(ms(399));
    assert_eq!([0, 1].map(|id| count(&rig.ran(), id)), [20, 200]);
}

#[test]
fn an_idle_entity_hoards_no_credit() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), Policy::Fair);
    let [busy, sleeper] = entities(&scheduler);
    for _ in 0..200 {
        busy.push(rig.timed(0, ms(1)));
    }
    rig.run_until(ms(100));
    for _ in 0..50 {
        sleeper.push(rig.timed(1, ms(1)));
    }
    rig.drain();
    assert_eq!(rig.ran()[101..201], [1, 0].repeat(50));
}

#[test]
fn fair_charges_nobody_for_idle_time_and_splits_a_batch_evenly() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(2), Policy::Fair);
    let [batch, rival] = entities(&scheduler);
    rig.run_until(ms(1000));
    for _ in 0..3 {
        batch.push(rig.work(0));
    }
    rig.settle();
    for _ in 0..20 {
        rival.push(rig.timed(1, ms(1)).costing(2));
    }
    rig.run_until(ms(1006));
    for _ in 0..2 {
        rig.device.complete(scheduler.rings()[0], 0, Ok(()));
    }
    rig.drain();
    assert_eq!(rig.ran(), [0, 0, 1, 1, 1, 1, 1, 1, 0]);
}

#[test]
fn a_blocked_entity_holds_up_no_other() {
    for policy in POLICIES {
        let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(4), policy);
        let [blocked, free] = [Kernel, Low].map(|priority| scheduler.entity(priority).unwrap());
        let (signaller, dependency) = Fence::pending();
        blocked.push_after(rig.work(0), &dependency, OnFailure::Fail);
        blocked.push(rig.work(1));
        free.push(rig.work(2));
        assert_eq!(rig.ran(), [2]);
        signaller.signal(Ok(()));
        assert_eq!(rig.ran(), [2, 0, 1]);
    }
}

#[test]
fn small_jobs_do_not_pass_a_large_one_until_it_is_withdrawn() {
    for policy in POLICIES {
        let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(4), policy);
        let [first, large, small] = entities(&scheduler);
        first.push(rig.work(0));
        large.push(rig.work(1).costing(4));
        small.push(rig.work(2));
        assert_eq!(rig.ran(), [0]);
        drop(large);
        assert_eq!(rig.ran(), [0, 2]);
        assert_eq!(scheduler.credits_in_flight(scheduler.rings()[0]), Ok(2));
    }
}

#[test]
fn a_priority_change_applies_to_jobs_that_already_wait() {
    for policy in POLICIES {
        let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(2), policy);
        let [first, large, promoted] = entities(&scheduler);
        first.push(rig.work(0));
        large.push(rig.work(1).costing(2));
        promoted.push(rig.work(2));
        assert_eq!(rig.ran(), [0]);
        promoted.set_priority(High);
        assert_eq!(rig.ran(), [0, 2]);
    }
}

#[test]
fn promotion_shrinks_a_debt_run_up_at_low_priority() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), Policy::Fair);
    let [promoted, rival] = [Low, Normal].map(|priority| scheduler.entity(priority).unwrap());
    for _ in 0..2 {
        promoted.push(rig.timed(0, ms(1)));
    }
    rig.settle();
    for _ in 0..20 {
        rival.push(rig.timed(1, ms(1)));
    }
    rig.run_until(ms(1));
    promoted.set_priority(Normal);
    rig.drain();
    // At low priority the rival would have had eight turns.
    assert_eq!(rig.ran()[..4], [0, 1, 1, 0]);
}

#[test]
fn an_entity_moves_to_the_least_loaded_ring_only_when_idle() {
    let rig = Rig::new();
    let scheduler = rig.domain.scheduler(2, RingConfig::new(8), Policy::Fair).unwrap();
    let [mover, pinned] = entities(&scheduler);
    let crowded = scheduler.rings()[0];
    pinned.set_rings(&[crowded]).unwrap();
    let push = |entity: &dyn Client, id| {
        entity.push(rig.work(id));
        rig.settle();
        rig.device.get().runs.last().unwrap().ring.index()
    };
    assert_eq!([push(&mover, 0), push(&mover, 1), push(&pinned, 2)], [0, 0, 0]);
    rig.finish(crowded);
    rig.finish(crowded);
    assert_eq!([push(&mover, 3), push(&mover, 4), push(&mover, 5)], [1, 1, 1]);
}

#[test]
fn equal_entities_spread_evenly_over_the_rings() {
    let rig = Rig::new();
    let scheduler = rig.domain.scheduler(3, RingConfig::new(1), Policy::Fifo).unwrap();
    let entities = entities::<12>(&scheduler);
    for job in 0..120 {
        entities[job % 12].push(rig.timed(job, ms(1)));
    }
    assert_eq!(rig.drain(), ms(40));
}

#[test]
fn rings_that_are_missing_or_foreign_are_refused() {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(1), Policy::Fifo);
    let [entity] = entities(&scheduler);
    let foreign = rig.queue(RingConfig::new(1)).ring();
    let empty = rig.domain.scheduler(0, RingConfig::new(1), Policy::Fifo);
    assert_eq!(empty.unwrap_err(), Error::NoRings);
    assert_eq!(entity.set_rings(&[]), Err(Error::NoRings));
    assert_eq!(entity.set_rings(&[foreign]), Err(Error::ForeignRing(foreign)));
    assert_eq!(scheduler.report_fault(foreign), Err(Error::ForeignRing(foreign)));
    assert_eq!(scheduler.credits_in_flight(foreign), Err(Error::ForeignRing(foreign)));
}
