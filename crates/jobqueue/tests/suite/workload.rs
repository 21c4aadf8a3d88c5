//! Clients that submit, wait and sleep on one shared ring, and a record of what each was given.

use std::time::Duration;

use runlist_jobqueue::{Fence, Policy, Priority, RingConfig};

use crate::rig::{Client, OK, Rig, ms};

/// Repeats for about a second: submit `jobs`, wait for them if `sync`, sleep.
#[derive(Clone, Copy)]
pub(crate) struct Habit {
    pub(crate) priority: Priority,
    pub(crate) jobs: u32,
    pub(crate) duration: Duration,
    pub(crate) sync: bool,
    pub(crate) sleep: Duration,
}

impl Habit {
    pub(crate) fn cycles(self) -> u128 {
        ms(1000).as_nanos() / (self.duration * self.jobs + self.sleep).as_nanos()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trip {
    pub(crate) client: usize,
    pub(crate) submitted: Duration,
    pub(crate) dispatched: Duration,
    pub(crate) began: Duration,
    pub(crate) ended: Duration,
}

enum Doing {
    Sleeping(Duration),
    Waiting(Fence),
    Done,
}

/// Returns every job's trip, in the order of dispatch, with its position in the order of submission.
pub(crate) fn simulate(habits: &[Habit], policy: Policy, credits: u32) -> Vec<(usize, Trip)> {
    let (rig, scheduler) = Rig::with_scheduler(RingConfig::new(credits), policy);
    let mut clients: Vec<_> = habits
        .iter()
        .map(|habit| {
            let entity = scheduler.entity(habit.priority).unwrap();
            (entity, habit.cycles(), Doing::Sleeping(Duration::ZERO))
        })
        .collect();
    let mut submissions: Vec<(usize, Duration, Fence)> = Vec::new();
    loop {
        let now = rig.now();
        for (index, (entity, cycles, doing)) in clients.iter_mut().enumerate() {
            let habit = habits[index];
            loop {
                *doing = match doing {
                    Doing::Waiting(fence) if fence.is_signalled() => {
                        Doing::Sleeping(now + habit.sleep)
                    }
                    Doing::Sleeping(_) if *cycles == 0 => Doing::Done,
                    Doing::Sleeping(until) if *until <= now => {
                        *cycles -= 1;
                        for _ in 0..habit.jobs {
                            let fence = entity.push(rig.timed(submissions.len(), habit.duration));
                            submissions.push((index, now, fence));
                        }
                        let last = submissions.last().filter(|_| habit.sync);
                        Doing::Waiting(Fence::all(last.map(|(_, _, fence)| fence)))
                    }
                    _ => break,
                };
            }
        }
        let alarms = clients.iter().filter_map(|(_, _, doing)| match doing {
            Doing::Sleeping(until) => Some(*until),
            _ => None,
        });
        let alarm = alarms.min();
        if !rig.step(alarm.unwrap_or(Duration::MAX)) {
            let Some(alarm) = alarm else { break };
            rig.run_until(alarm);
        }
    }
    assert!(submissions.iter().all(|(_, _, fence)| fence.result() == OK));

    let mut ended = Duration::ZERO;
    let runs = rig.device.get().runs.clone();
    let trips = runs.iter().map(|run| {
        let (client, submitted, _) = submissions[run.id];
        let began = ended.max(run.at);
        ended = began + habits[client].duration;
        let dispatched = run.at;
        (run.id, Trip { client, submitted, dispatched, began, ended })
    });
    trips.collect()
}
