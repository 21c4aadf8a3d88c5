//! Who gets the device. How much of it they get is for the policy's tests and the benchmark.

use serde_json::json;

use crate::support::{
    Machine, Outcome, Process, give_it_a_chance, program, require_pocl, source, wait_until,
};

/// With no floor, an outranked tenant gets nothing at all, which a test can assert.
fn strict_machine() -> (Machine, Process) {
    let machine = Machine::new();
    let daemon = machine.start_daemon("--floor none");
    (machine, daemon)
}

#[test]
fn a_paused_tenant_is_held_until_it_is_resumed() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("job", "");
    tenant.compute();
    machine.order("pause job");
    tenant.launch_in_vain();
    assert_eq!(machine.usage("job", "state"), "paused");
    machine.order("resume job");
    tenant.tell("check");
}

#[test]
fn a_busy_higher_class_holds_a_lower_one_until_it_is_done_or_demoted() {
    require_pocl!();
    let (machine, _daemon) = strict_machine();
    let (mut high, mut low) = (machine.puppet("high", "--class high"), machine.puppet("low", ""));
    low.compute();
    high.tell("block");
    machine.wait_for_state("high", "running");
    low.launch_in_vain();
    assert_eq!(machine.usage("low", "state"), "waiting");
    high.tell("unblock");
    low.tell("check");

    high.tell("block");
    machine.order("set high --class batch");
    low.compute();
}

#[test]
fn a_starved_class_gets_its_floor_even_beside_a_kernel_that_never_ends() {
    require_pocl!();
    let machine = Machine::new();
    let (mut high, mut low) = (machine.puppet("high", "--class high"), machine.puppet("low", ""));
    high.tell("block");
    low.compute();
}

#[test]
fn a_classmate_that_never_drains_is_not_waited_for_for_ever() {
    require_pocl!();
    let (machine, _daemon) = strict_machine();
    let (mut stuck, mut other) = (machine.puppet("stuck", ""), machine.puppet("other", ""));
    stuck.tell("block");
    other.compute();
}

#[test]
fn a_kernel_that_waits_for_one_we_hold_does_not_deadlock() {
    require_pocl!();
    let machine = Machine::new();
    let _shrinks_the_window = machine.puppet("high", "--class high");
    let mut tenant = machine.puppet("job", "");
    tenant.tell("block");
    tenant.tell("unblock-by-kernel");
}

#[test]
fn work_that_waits_for_the_program_or_has_failed_does_not_hold_the_device() {
    require_pocl!();
    let (machine, _daemon) = strict_machine();
    let mut low = machine.puppet("low", "");
    for (name, verdict) in [("succeeds", "go 0"), ("fails", "go -1")] {
        let mut high = machine.puppet(name, "--class high");
        high.tell("gate-launches");
        high.tell("launch");
        low.compute();
        assert_eq!(machine.usage(name, "busy_seconds"), 0.0);
        high.tell(verdict);
        wait_until("it is accounted for", || {
            machine.usage(name, "busy_seconds").as_f64() > Some(0.0)
        });
        machine.wait_for_state(name, "idle");
        low.compute();
    }
}

#[test]
fn an_overrun_is_debt_that_holds_a_capped_tenant_on_an_idle_device() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("job", "--limit 0.01%");
    tenant.tell("block");
    wait_until("it has overrun", || machine.usage("job", "busy_seconds").as_f64() > Some(0.05));
    tenant.tell("unblock");
    tenant.launch_in_vain();

    // Nor does the debt end with the process that ran it up.
    tenant.tell("exec");
    tenant.tell("open");
    tenant.launch_in_vain();
    machine.order("set job --limit none");
    tenant.tell("check");
}

#[test]
fn overlapping_processes_are_billed_once() {
    require_pocl!();
    let machine = Machine::new();
    let mut first = machine.puppet("job", "");
    let mut second = machine.sibling_of(&first);
    let began = std::time::Instant::now();
    first.tell("block");
    second.tell("block");
    give_it_a_chance();
    let busy = machine.usage("job", "busy_seconds").as_f64().unwrap();
    assert!(busy > 0.0 && busy <= began.elapsed().as_secs_f64(), "{busy}");
}

#[test]
fn each_device_has_a_runlist_of_its_own() {
    require_pocl!();
    let machine = Machine::new().with("POCL_DEVICES", "pthread pthread");
    let _daemon = machine.start_daemon("--floor none");
    let mut high = machine.puppet("high", "--class high");
    high.tell("block");

    let uuid = machine.status()["devices"][1]["uuid"].as_str().unwrap().to_owned();
    let mut second = machine.puppet("second", &format!("--device {uuid}"));
    assert_eq!(
        (high.ask("devices"), second.ask("devices"), second.ask("context-devices")),
        (2, 1, 1)
    );
    second.compute();
    assert_eq!(
        json!([machine.usage("second", "index"), machine.usage("second", "uuid")]),
        json!([1, uuid])
    );
    machine.puppet("first", "--device 0").launch_in_vain();
    machine.attempt("set second --device 0").refused(1, "is using device 1");
}

#[test]
fn a_device_that_the_daemon_does_not_know_is_hidden_and_reported() {
    require_pocl!();
    let machine = Machine::new();
    let _daemon = machine.start_daemon("");
    let machine = machine.with("POCL_DEVICES", "pthread pthread");
    let mut tenant = machine.closed_puppet("job", "");
    assert_eq!(tenant.ask("devices"), 1);
    assert_eq!(machine.tenant("job")["met_unknown_device"], true);
}

#[test]
fn a_kernel_behind_another_threads_blocked_transfer_does_not_hold_the_device() {
    require_pocl!();
    let (machine, _daemon) = strict_machine();
    let (mut high, mut low) = (machine.puppet("high", "--class high"), machine.puppet("low", ""));
    high.compute();
    high.tell("gate-launches");
    high.tell("read-after-go");
    give_it_a_chance();
    high.tell("launch-now");
    low.compute();
    high.tell("go 0");
    high.tell("check");
}

#[test]
fn a_driver_that_blocks_in_an_enqueue_behind_held_work_does_not_deadlock() {
    require_pocl!();
    let machine = Machine::new();
    let mut cc = machine.command("cc");
    Outcome::of(cc.args(["-shared", "-fPIC", "-o", "layer.so"]).arg(source("blocking_layer.c")))
        .succeeded();
    let script = r#"OPENCL_LAYERS="$PWD/layer.so:$OPENCL_LAYERS" exec "$0""#;
    let mut tenant = Process::start(machine.script("--name job", script).arg(program("puppet")));
    tenant.tell("open");
    tenant.compute();
    machine.wait_for_state("job", "idle");
    tenant.tell("block");
    machine.order("set job --limit 90%");
    tenant.tell("launch");
    tenant.tell("read-while-unblocking");
    assert_eq!(tenant.ask("launched?"), 1, "the read should have blocked");
}
