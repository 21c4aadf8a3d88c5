//! The 27 workloads that Linux's GPU scheduler is measured with, under their names there.
//!
//! Linux only checks that they end. Here every dispatch is checked against its policy's rule, and
//! the resulting shares and waits must match `snapshots/` to the microsecond.

use std::cmp::Reverse;
use std::fmt::Write;
use std::time::Duration;

use expect_test::expect_file;
use runlist_jobqueue::Priority::{High, Low, Normal};
use runlist_jobqueue::{Policy, Priority, RingConfig};

use crate::linux_basic::{assert_back_to_back, deal, each_policy};
use crate::rig::{POLICIES, entities, ms, us};
use crate::workload::{Habit, Trip, simulate};

#[test]
fn scheduler_queue_overhead_leaves_no_gap_between_1000_jobs() {
    each_policy(RingConfig::new(1), |rig, scheduler, _| {
        let entities = entities::<1>(scheduler);
        assert_back_to_back(rig, &deal(rig, &entities, 1000, false));
    });
}

#[test]
fn scheduler_ping_pong_leaves_no_gap_between_two_entities() {
    each_policy(RingConfig::new(1), |rig, scheduler, _| {
        let entities = entities::<2>(scheduler);
        assert_back_to_back(rig, &deal(rig, &entities, 1000, true));
    });
}

const fn sync(priority: Priority, jobs: u32, micros: u64, sleep_micros: u64) -> Habit {
    Habit { priority, jobs, duration: us(micros), sync: true, sleep: us(sleep_micros) }
}

const fn stream(priority: Priority) -> Habit {
    Habit { sync: false, ..sync(priority, 1, 8000, 0) }
}

const fn half_duty(first: Priority, second: Priority) -> [Habit; 2] {
    [sync(first, 1, 1500, 1500), sync(second, 1, 2500, 2500)]
}

const HOG: Habit = Habit { sync: false, ..sync(Low, 3, 2500, 500) };

macro_rules! scenarios {
    ($($name:ident: $habits:expr => $($test:ident $credits:literal),+;)+) => {$(
        mod $name {
            use super::*;
            $(#[test]
            fn $test() {
                check(stringify!($name), &$habits, $credits);
            })+
        }
    )+};
}

scenarios! {
    two_clients_1_normal_normal: [stream(Normal); 2] => one_credit 1, two_credits 2;
    two_clients_2_normal_low: [stream(Normal), stream(Low)] => one_credit 1, two_credits 2;
    two_clients_3_high_normal: [stream(High), stream(Normal)] => one_credit 1, two_credits 2;
    two_clients_4_high_low: [stream(High), stream(Low)] => one_credit 1, two_credits 2;
    two_clients_5_half_duty: half_duty(Normal, Normal) => one_credit 1, two_credits 2;
    two_clients_6_half_duty_low: half_duty(Normal, Low) => one_credit 1, two_credits 2;
    two_clients_7_half_duty_high: half_duty(High, Normal) => one_credit 1, two_credits 2;
    two_clients_8_low_hog: [HOG, sync(Normal, 1, 500, 10_000)] => one_credit 1, two_credits 2;
    two_clients_9_heavy: [sync(Normal, 3, 2500, 2500), sync(Normal, 1, 1000, 9000)]
        => one_credit 1, two_credits 2;
    two_clients_10_very_heavy: [sync(Normal, 4, 50_000, 1), sync(Normal, 1, 1000, 9000)]
        => one_credit 1, two_credits 2;
    many_clients_2: [sync(Normal, 4, 1000, 0); 2] => two_credits 2;
    many_clients_3: [sync(Normal, 4, 1000, 0); 3] => two_credits 2;
    many_clients_7: [sync(Normal, 4, 1000, 0); 7] => two_credits 2;
    many_clients_13: [sync(Normal, 4, 1000, 0); 13] => two_credits 2;
    many_clients_31: [sync(Normal, 2, 1000, 0); 31] => two_credits 2;
}

fn check(name: &str, habits: &[Habit], credits: u32) {
    let mut report = String::new();
    for policy in POLICIES {
        let numbered = simulate(habits, policy, credits);
        let trips: Vec<_> = numbered.iter().map(|&(_, trip)| trip).collect();
        assert_credits_are_used_and_never_exceeded(&trips, credits as usize);
        assert_each_choice_obeys_the_policy(&numbered, habits, policy, credits);
        writeln!(report, "{policy:?}").unwrap();
        describe(&trips, habits, &mut report);
    }
    expect_file![format!("snapshots/{name}_credits_{credits}.txt")].assert_eq(&report);
}

/// Each job is dispatched the moment that a credit is free and any job waits.
fn assert_credits_are_used_and_never_exceeded(trips: &[Trip], credits: usize) {
    let mut earliest_waiting = Duration::MAX;
    for (index, trip) in trips.iter().enumerate().rev() {
        earliest_waiting = earliest_waiting.min(trip.submitted);
        let refund = index.checked_sub(credits).map(|earlier| trips[earlier].ended);
        assert_eq!(trip.dispatched, earliest_waiting.max(refund.unwrap_or_default()));
    }
}

fn weight(priority: Priority) -> u32 {
    match priority {
        Low => 1,
        Normal => 8,
        _ => 32,
    }
}

fn assert_each_choice_obeys_the_policy(
    trips: &[(usize, Trip)],
    habits: &[Habit],
    policy: Policy,
    credits: u32,
) {
    let mut remaining = vec![Vec::new(); habits.len()];
    for &(number, trip) in trips.iter().rev() {
        remaining[trip.client].push((number, trip));
    }
    // For each pair of clients, how often the first has run since the second began to wait.
    let mut overtaken = vec![vec![0; habits.len()]; habits.len()];
    for &(number, trip) in trips {
        assert_eq!(remaining[trip.client].pop(), Some((number, trip)));
        assert!(remaining[trip.client].last().is_none_or(|&(next, _)| next > number));
        let ours = habits[trip.client];
        for (rival, theirs) in habits.iter().enumerate() {
            // A client reacts to an instant after the ring does, except at the very start.
            let waiting = remaining[rival].last().filter(|(_, job)| {
                rival != trip.client && (job.submitted < trip.dispatched || job.submitted.is_zero())
            });
            let Some(&(rival_number, _)) = waiting else {
                continue;
            };
            overtaken[rival][trip.client] += 1;
            let passes = overtaken[rival][trip.client];
            let obeys = match policy {
                Policy::Fifo => {
                    (Reverse(ours.priority), number) < (Reverse(theirs.priority), rival_number)
                }
                Policy::RoundRobin => {
                    ours.priority > theirs.priority
                        || (ours.priority == theirs.priority && passes == 1)
                }
                // Each side may be ahead by the jobs that were dispatched before they were charged.
                _ => {
                    let lead =
                        ours.duration * (passes - credits.min(passes)) / weight(ours.priority);
                    lead <= theirs.duration * credits / weight(theirs.priority)
                }
            };
            assert!(obeys, "{policy:?} let {trip:?} pass client {rival} {passes} times");
        }
        overtaken[trip.client].fill(0);
    }
}

/// Shares are taken up to the moment that the first client finishes.
fn describe(trips: &[Trip], habits: &[Habit], report: &mut String) {
    let of = |client| trips.iter().filter(move |trip| trip.client == client);
    let end = |client| of(client).next_back().unwrap().ended;
    let contended = (0..habits.len()).map(end).min().unwrap();
    let order: Vec<_> = trips.iter().take(36).map(|trip| trip.client.to_string()).collect();
    writeln!(report, "  order {} ...", order.join(" ")).unwrap();
    for (client, habit) in habits.iter().enumerate() {
        assert_eq!(of(client).count() as u128, habit.cycles() * u128::from(habit.jobs));
        let served = of(client).filter(|trip| trip.ended <= contended);
        let served: Duration = served.map(|trip| trip.ended.abs_diff(trip.began)).sum();
        let wait = of(client).map(|trip| trip.began.abs_diff(trip.submitted)).max().unwrap();
        let end = end(client);
        writeln!(
            report,
            "  client {client}: {served:?} of {contended:?}, longest wait {wait:?}, ends at {end:?}"
        )
        .unwrap();
    }
}

#[test]
fn fair_gives_streaming_clients_their_weights_exactly() {
    for (first, second) in [(Normal, Normal), (Normal, Low), (High, Normal), (High, Low)] {
        let trips = simulate(&[stream(first), stream(second)], Policy::Fair, 1);
        let round = (weight(first) / weight(second) + 1) as usize;
        for jobs in trips[..125].chunks_exact(round) {
            assert_eq!(jobs.iter().filter(|(_, trip)| trip.client == 1).count(), 1);
        }
    }
}

#[test]
fn fair_makes_an_interactive_client_wait_for_one_heavy_job_where_fifo_takes_four() {
    let habits = [sync(Normal, 4, 50_000, 1), sync(Normal, 1, 1000, 9000)];
    let longest_wait = |policy| {
        let trips = simulate(&habits, policy, 1).into_iter().filter(|(_, trip)| trip.client == 1);
        trips.map(|(_, trip)| trip.began.abs_diff(trip.submitted)).max().unwrap()
    };
    assert_eq!([Policy::Fair, Policy::Fifo].map(longest_wait), [ms(50), ms(200)]);
}
