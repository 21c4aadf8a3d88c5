//! What the policy promises, on a virtual clock.

mod virtual_device;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runlist_policy::{Activity, Grant, TenantId};
use virtual_device::{Device, Load, ms, us};

const SERVICE: Load = Load { kernel: us(450), burst: 8, think: ms(16) };
const ASLEEP: Load = Load { kernel: us(1), burst: 1, think: Duration::from_hours(1) };

#[track_caller]
fn assert_shares(shares: &[f64], expected: &[f64], tolerance: f64) {
    let close = shares.iter().zip(expected).all(|(got, want)| (got - want).abs() <= tolerance);
    assert!(close && shares.len() == expected.len(), "{shares:?} is not {expected:?}");
}

#[test]
fn weights_divide_device_time_whatever_the_kernel_lengths() {
    for rival_kernel in [us(20), us(900), ms(9), ms(200)] {
        let mut device = Device::new();
        device.add("weight=75", Load::hog(us(900)));
        device.add("weight=25", Load::hog(rival_kernel));
        assert_shares(&device.run(ms(40_000)), &[0.75, 0.25], 0.012);
    }
}

#[test]
fn a_tenant_that_waits_for_each_kernel_keeps_its_weight() {
    let mut device = Device::new();
    device.add("weight=75", Load { kernel: us(900), burst: 1, think: us(20) });
    device.add("weight=25", Load::hog(us(900)));
    assert_shares(&device.run(ms(5000)), &[0.735, 0.25], 0.005);
}

#[test]
fn a_short_pause_does_not_forfeit_what_a_rival_owes() {
    let mut device = Device::new();
    device.add("weight=75", Load { kernel: us(900), burst: 40, think: us(700) });
    device.add("weight=25", Load::hog(ms(9)));
    assert_shares(&device.run(ms(20_000)), &[0.75, 0.25], 0.005);
}

#[test]
fn idling_on_the_turn_costs_as_much_as_using_it() {
    let mut device = Device::new();
    device.add("", Load { kernel: us(10), burst: 1, think: us(400) });
    let hog = device.add("", Load::hog(us(900)));
    assert!(device.run(ms(5000))[hog] > 0.49);
}

#[test]
fn a_light_classmate_waits_for_a_window_not_a_slice() {
    let mut device = Device::new();
    let light = device.add("", Load { kernel: us(50), burst: 1, think: ms(3) });
    device.add("", Load::hog(us(500)));
    device.run(ms(2000));
    let worst = device.tenants[light].latencies[5..].iter().max().unwrap();
    assert!(*worst <= ms(2) + us(50), "{worst:?}");
}

#[test]
fn idle_time_is_lent_and_not_paid_back() {
    let mut device = Device::new();
    device.add("", Load::hog(us(900)));
    device.add("", Load { kernel: us(900), burst: 100_000, think: Duration::ZERO });
    device.set(1, "", true);
    assert_shares(&device.run(ms(5000)), &[1.0, 0.0], 0.002);
    device.set(1, "", false);
    assert_shares(&device.run(ms(500)), &[0.5, 0.5], 0.03);
}

#[test]
fn a_newcomer_does_not_push_out_a_tenant_that_was_alone() {
    let mut device = Device::new();
    device.add("", Load::hog(us(900)));
    device.run(ms(10_000));
    device.add("", Load::hog(us(900)));
    assert_shares(&device.run(ms(1000)), &[0.5, 0.5], 0.04);
}

#[test]
fn a_limit_holds_on_an_idle_device() {
    for kernel in [us(50), ms(5), ms(200)] {
        let mut device = Device::new();
        device.add("limit=30%", Load::hog(kernel));
        assert_shares(&device.run(ms(60_000)), &[0.30], 0.003);
    }
}

#[test]
fn what_a_limit_leaves_goes_to_lower_classes() {
    let mut device = Device::new();
    device.add("class=high limit=40%", Load::hog(us(400)));
    device.add("class=batch", Load::hog(us(100)));
    assert_shares(&device.run(ms(5000)), &[0.39, 0.61], 0.015);
}

#[test]
fn changing_a_limit_does_not_clear_its_debt() {
    let mut device = Device::new();
    device.add("limit=10%", Load::hog(ms(500)));
    device.run(ms(600));
    device.set(0, "limit=9%", false);
    assert_shares(&device.run(ms(4000)), &[0.0], 0.0);
}

#[test]
fn debt_is_bounded() {
    let mut device = Device::new();
    device.add("limit=50%", Load::hog(ms(60_000)));
    device.run(ms(60_000));
    assert_shares(&device.run(ms(4000)), &[0.0], 0.0);
    assert!(device.run(ms(100))[0] > 0.5);
}

#[test]
fn a_higher_class_waits_only_for_the_work_in_flight() {
    let mut device = Device::new();
    let service = device.add("class=high", SERVICE);
    for _ in 0..3 {
        device.add("class=batch", Load::hog(us(900)));
    }
    let shares = device.run(ms(5000));
    let worst = device.tenants[service].latencies.iter().max().unwrap();
    assert!(*worst <= SERVICE.kernel * SERVICE.burst + us(900), "{worst:?}");
    assert!(shares.iter().sum::<f64>() > 0.995, "{shares:?}");
}

#[test]
fn each_starved_class_keeps_the_floor() {
    for (floor, kept) in [(Some("2%"), 0.02), (Some("10%"), 0.10), (None, 0.0)] {
        for kernel in [us(100), ms(50)] {
            let mut device = Device::with_floor(floor);
            device.add("class=realtime", Load::hog(us(900)));
            device.add("class=normal", Load::hog(kernel));
            device.add("class=batch", Load::hog(kernel));
            device.run(ms(500));
            assert_shares(&device.run(ms(60_000)), &[1.0 - 2.0 * kept, kept, kept], 0.004);
        }
    }
}

#[test]
fn a_limit_outranks_the_floor_and_a_pause_outranks_both() {
    let mut device = Device::with_floor(Some("10%"));
    device.add("class=high", Load::hog(us(900)));
    let batch = device.add("class=batch limit=1%", Load::hog(us(100)));
    assert!((0.002..=0.0101).contains(&device.run(ms(10_000))[batch]));
    device.set(batch, "class=batch limit=1%", true);
    device.run(ms(1));
    assert_shares(&device.run(ms(1000)), &[1.0, 0.0], 0.002);
}

#[test]
fn the_window_follows_who_else_is_registered() {
    let mut device = Device::new();
    device.add("", Load::hog(us(100)));
    assert_eq!(device.grant(0), Some(Grant::Alone));
    for (rival, grant) in [
        ("class=batch", Grant::Unbounded),
        ("class=normal", Grant::Window(ms(2))),
        ("class=high", Grant::Window(us(500))),
    ] {
        device.add(rival, ASLEEP);
        device.run(ms(200));
        assert_eq!(device.grant(0), Some(grant), "beside {rival}");
    }
}

#[test]
fn only_an_uncapped_top_class_with_quiet_classmates_has_a_standing_grant() {
    let mut device = Device::new();
    let service = device.add("class=high", ASLEEP);
    let hog = device.add("class=batch", Load::hog(us(100)));
    device.run(ms(10));
    assert_eq!(device.grant(service), Some(Grant::Unbounded));

    device.set(service, "class=high limit=90%", false);
    assert_eq!(device.grant(service), None);

    device.set(service, "class=high", false);
    device.set(hog, "class=high", false);
    assert_eq!(device.grant(service), None);
}

#[test]
fn a_tenant_that_never_drains_is_waited_for_once() {
    let mut device = Device::new();
    device.add("", Load::hog(Duration::from_hours(1)));
    device.run(ms(1));
    let rival = device.add("", Load::hog(us(100)));
    device.run(ms(495));
    assert_eq!(device.grant(rival), None);
    device.run(ms(20));
    assert!(device.grant(rival).is_some());
}

#[test]
fn removing_the_owner_hands_the_turn_on_at_once() {
    let mut device = Device::new();
    device.add("", Load::hog(ms(100)));
    device.run(ms(1));
    let rival = device.add("", Load::hog(us(100)));
    device.policy.remove(TenantId(0));
    device.policy.observe(TenantId(1), Activity::Waiting, Duration::ZERO, device.now);
    assert_eq!(device.policy.decide(device.now).grants, [(TenantId(rival as u64), Grant::Alone)]);
}

#[test]
fn an_idle_device_needs_no_decisions() {
    let mut device = Device::new();
    for terms in ["class=high", "limit=1%", "class=batch"] {
        device.add(terms, ASLEEP);
    }
    device.run(ms(100));
    let before = device.decisions;
    device.run(ms(100_000));
    assert_eq!((device.runlist.expires, device.decisions - before), (None, 2));
}

fn any_tenant() -> impl Strategy<Value = (&'static str, u16, Option<u32>, Load)> {
    let load = (50..5000u64, 1..64u32, 0..3000u64).prop_map(|(kernel, burst, think)| Load {
        kernel: us(kernel),
        burst,
        think: us(think),
    });
    let class = prop::sample::select(&["batch", "normal", "high"][..]);
    (class, 50..200u16, prop::option::of(5..95u32), load)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_mix_breaks_a_limit_or_starves_a_tenant(mix in prop::collection::vec(any_tenant(), 1..6)) {
        let mut device = Device::new();
        for (class, weight, limit, load) in &mix {
            let limit = limit.map(|limit| format!("limit={limit}%")).unwrap_or_default();
            device.add(&format!("class={class} weight={weight} {limit}"), *load);
        }
        device.run(ms(1000));
        for (share, (_, _, limit, _)) in device.run(ms(8000)).into_iter().zip(mix) {
            prop_assert!(share > 0.0);
            // One bucket and one kernel may spill into the interval.
            prop_assert!(share <= f64::from(limit.unwrap_or(100)) / 100.0 + 0.006, "{share}");
        }
    }

    #[test]
    fn busy_classmates_share_by_weight(mix in prop::collection::vec((20..400u32, 50..5000u64), 2..8)) {
        let mut device = Device::new();
        for &(weight, kernel) in &mix {
            device.add(&format!("weight={weight}"), Load { burst: 1 << 20, ..Load::hog(us(kernel)) });
        }
        let total: u32 = mix.iter().map(|(weight, _)| weight).sum();
        let entitled: Vec<_> = mix.iter().map(|&(w, _)| f64::from(w) / f64::from(total)).collect();
        assert_shares(&device.run(ms(5000)), &entitled, 0.01);
    }
}
