//! Random histories of a scheduler, with events piling up between polls. The policy's choices are
//! free, but the promises that callers rely on are not.

use proptest::prelude::*;
use runlist_jobqueue::{
    Entity, Fence, OnFailure, Priority, Recovery, RingConfig, Scheduler, Verdict,
};

use crate::model::seeded;
use crate::rig::{Client, OK, POLICIES, Rig, Work, ms};

const LIMIT: u32 = 3;
const PRIORITIES: [Priority; 4] =
    [Priority::Low, Priority::Normal, Priority::High, Priority::Kernel];

struct Submitted {
    fence: Fence,
    dependency: Option<Fence>,
    credits: u32,
}

struct History {
    entities: Vec<Entity<Work>>,
    scheduler: Scheduler<Work>,
    jobs: Vec<Submitted>,
    rig: Rig,
}

impl History {
    fn submit(&mut self, entity: usize, choice: u8) {
        let credits = u32::from(choice) % LIMIT + 1;
        let duration = ms([1, 2, 3, 1, 2, 3, 12, 100][usize::from(choice >> 5)]);
        let work = self.rig.timed(self.jobs.len(), duration).costing(credits);
        let Ok(mut job) = self.entities[entity].job(work) else {
            return;
        };
        let dependency = self.jobs.iter().rev().nth(usize::from(choice % 16) * 3);
        let dependency = dependency.map(|job| job.fence.clone());
        if let Some(fence) = &dependency {
            job.depend_on(fence, [OnFailure::Fail, OnFailure::RunAnyway][entity % 2]);
        }
        let fence = job.submit().unwrap();
        self.jobs.push(Submitted { fence, dependency, credits });
    }

    fn apply(&mut self, (kind, entity, choice): (u8, usize, u8)) {
        let (rings, pick) = (self.scheduler.rings(), usize::from(choice));
        match kind {
            0 => self.entities[entity] = self.scheduler.entity(PRIORITIES[pick % 4]).unwrap(),
            1 => self.entities[entity].set_priority(PRIORITIES[pick % 4]),
            2 => self.entities[entity]
                .set_rings([&rings[..1], &rings[1..], rings][pick % 3])
                .unwrap(),
            3 => self.scheduler.report_fault(rings[pick % 2]).unwrap(),
            4 => {
                let mut device = self.rig.device.get();
                device.resubmit = choice & 1 == 0;
                device.recovery = (choice & 2 == 0).then_some(Recovery::Ring);
                device.verdicts.push_back(Verdict::Progressing);
            }
            5..9 => self.rig.run_until(self.rig.now() + ms(u64::from(choice % 8))),
            _ => self.submit(entity, choice),
        }
    }

    fn check(&self) {
        let device = self.rig.device.get();
        for (&id, ring) in &device.rings {
            let on_ring: Vec<_> = ring.jobs.iter().map(|(work, _)| &self.jobs[work.id]).collect();
            let credits = on_ring.iter().map(|job| job.credits).sum();
            assert!(credits <= LIMIT);
            assert_eq!(self.scheduler.credits_in_flight(id), Ok(credits));
            for (index, job) in on_ring.iter().enumerate() {
                assert!(!job.fence.is_signalled(), "signalled while the device has it");
                assert!(job.dependency.iter().all(Fence::is_signalled));
                let overtaken = |earlier: &&Submitted| {
                    earlier.fence.order(&job.fence).is_some_and(std::cmp::Ordering::is_gt)
                };
                assert!(!on_ring[..index].iter().any(overtaken));
            }
        }
        for (index, job) in
            self.jobs.iter().enumerate().filter(|(_, job)| !job.fence.is_signalled())
        {
            let mut later =
                self.jobs[index..].iter().filter(|later| later.fence.order(&job.fence).is_some());
            assert!(later.all(|later| !later.fence.is_signalled()), "signalled out of order");
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_scheduler_keeps_order_and_credits_and_ends_every_job(
        policy in prop::sample::select(&POLICIES[..]),
        events in prop::collection::vec((0..20_u8, 0..5_usize, any::<u8>()), 0..150),
    ) {
        let rig = Rig::new();
        let config = RingConfig::new(LIMIT).timeout(ms(10)).max_extensions(2);
        let scheduler = rig.domain.scheduler(2, config, policy).unwrap();
        let entities = crate::rig::entities::<5>(&scheduler).into();
        let mut history = History { entities, scheduler, jobs: Vec::new(), rig };
        for event in events {
            history.apply(event);
            history.check();
        }
        history.rig.drain();
        history.check();
        let ran = history.rig.ran();
        for (id, job) in history.jobs.iter().enumerate() {
            let runs = ran.iter().filter(|&&other| other == id).count();
            prop_assert!(job.fence.is_signalled() && runs <= 2);
            prop_assert!(runs > 0 || job.fence.result() != OK);
        }
        prop_assert_eq!(history.rig.live_payloads(), 0);
    }
}
