//! Holding and accounting for CUDA work.

use std::process::Stdio;

use crate::cuda_support::{Gpus, require_python};
use crate::support::{Process, give_it_a_chance, wait_until};

const LAUNCHES: [&str; 5] =
    ["cuLaunchKernel", "cuLaunchKernel_ptsz", "cuLaunchCooperativeKernel", "extended", "graph"];

fn busy_seconds(gpus: &Gpus, name: &str) -> f64 {
    gpus.machine.usage(name, "busy_seconds").as_f64().unwrap()
}

#[test]
fn a_pause_holds_every_way_to_submit() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "");
    let paths = [&LAUNCHES[..], &["fill", "upload"]].concat();
    for path in &paths {
        // So that the next finds its stream running free.
        tenant.tell(&format!("submit {path}"));
        gpus.machine.order("pause a");
        tenant.tell(&format!("launch {path}"));
        give_it_a_chance();
        assert_eq!(tenant.ask("launched?"), 0, "{path}");
        gpus.machine.order("resume a");
        tenant.tell("check");
    }
}

#[test]
fn every_way_to_launch_is_billed_until_it_ends_though_nobody_waits_for_it() {
    require_python!();
    for terms in ["", "--limit 90%"] {
        let gpus = Gpus::new(1);
        let mut tenant = gpus.puppet("a", terms);
        let orders = LAUNCHES.map(|path| format!("submit {path} 200000000"));
        for order in orders.iter().map(String::as_str).chain(["abandon 200000000"]) {
            let before = busy_seconds(&gpus, "a");
            tenant.tell(order);
            wait_until(&format!("{order} is billed"), || busy_seconds(&gpus, "a") > before);
            gpus.machine.wait_for_state("a", "idle");
        }
    }
}

#[test]
fn a_copy_is_accounted_apart() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--limit 50%");
    tenant.tell("submit upload");
    assert!(gpus.machine.usage("a", "copy_seconds").as_f64() > Some(0.0));
    assert_eq!(gpus.machine.usage("a", "busy_seconds"), 0.0);
}

#[test]
fn a_higher_class_holds_kernels_but_not_copies_until_it_dies() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut daemon = gpus.runlist("daemon --floor none");
    let _daemon = Process::start(daemon.stderr(Stdio::null()));
    wait_until("the daemon answers", || gpus.machine.daemon().is_some());
    let (mut high, mut low) = (gpus.puppet("high", "--class high"), gpus.puppet("low", ""));
    high.tell("run forever 0");
    gpus.machine.wait_for_state("high", "running");
    low.tell("submit upload");
    low.launch_in_vain();
    gpus.machine.wait_for_state("low", "waiting");
    drop(high);
    low.tell("check");
}

#[test]
fn capture_goes_on_under_a_pause_and_is_not_billed() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "");
    gpus.machine.order("pause a");
    tenant.tell("capture forever 0 100");
    assert_eq!(gpus.machine.usage("a", "busy_seconds"), 0.0);
}

#[test]
fn following_work_never_breaks_a_capture() {
    require_python!();
    for terms in ["", "--limit 50%"] {
        let gpus = Gpus::new(1);
        gpus.puppet("a", terms).tell("captures_amid_work 200");
    }
}

#[test]
fn kernels_that_wait_for_each_other_are_never_deadlocked() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenants = [gpus.puppet("a", "--limit 50%"), gpus.puppet("b", "")];
    for tenant in &mut tenants {
        tenant.send("collectives 4");
    }
    assert_eq!(tenants.each_ref().map(|tenant| tenant.read()), ["0"; 2]);
}

#[test]
fn a_rank_gets_past_the_limit_that_its_waiting_peer_has_used_up() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut first = gpus.puppet("a", "--limit 10%");
    let mut second = gpus.sibling_of(&first);
    first.tell("run barrier 2");
    wait_until("the limit is used up", || busy_seconds(&gpus, "a") > 0.1);
    second.tell("run barrier 2");
    first.tell("synchronize");
}

#[test]
fn a_hold_ends_with_the_daemon() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "");
    gpus.machine.order("pause a");
    tenant.launch_in_vain();
    gpus.machine.kill_daemon();
    tenant.tell("check");
}

#[test]
fn a_program_exits_cleanly_with_work_in_flight() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--limit 50%");
    tenant.tell("run forever 0");
    assert!(tenant.finish().success());
}
