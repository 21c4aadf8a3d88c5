//! Memory quotas through CUDA and NVML.

use crate::cuda_support::{Gpus, OUT_OF_MEMORY, free, require_python};
use crate::support::wait_until;

const KINDS: [&str; 8] =
    ["plain", "pitched", "managed", "array", "async", "pool", "graph", "virtual"];

#[test]
fn every_kind_of_allocation_is_charged_refused_and_given_back() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--memory 1GiB");
    let (at_first, overhead) = (free(&mut tenant), gpus.charged("a"));
    for kind in KINDS {
        tenant.tell(&format!("allocate {kind} 512"));
        assert_eq!(gpus.charged("a"), overhead + 512, "{kind}");
        assert_eq!(free(&mut tenant), at_first - 512, "{kind}");
        for other in KINDS {
            let refusal = tenant.ask(&format!("allocate {other} 320"));
            assert_eq!(refusal, OUT_OF_MEMORY, "{other} after {kind}");
        }
        assert_eq!(free(&mut tenant), at_first - 512, "{kind}");
        tenant.tell("free");
        assert_eq!(free(&mut tenant), at_first, "{kind}");
    }
}

#[test]
fn the_context_is_charged_and_what_is_reported_free_can_be_had() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--memory 1GiB");
    let rest = free(&mut tenant);
    assert!((512..1000).contains(&rest), "{rest}");
    assert_eq!(tenant.ask(&format!("allocate plain {}", rest + 1)), OUT_OF_MEMORY);
    tenant.tell(&format!("allocate plain {rest}"));

    let mut too_small = gpus.closed_puppet("b", "--memory 64MiB");
    for kind in ["primary", "own"] {
        assert_eq!(too_small.ask(&format!("open {kind}")), OUT_OF_MEMORY);
        assert_eq!(gpus.charged("b"), 0);
    }
}

#[test]
fn cuda_and_nvml_agree_on_the_quota_and_show_no_neighbour() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--memory 2GiB");
    let sibling = gpus.sibling_of(&tenant);
    let alone = tenant.say("memory");
    let mut neighbour = gpus.puppet("b", "");
    neighbour.tell("allocate plain 4096");
    assert!(alone.starts_with("2048 "), "{alone}");
    assert_eq!([tenant.say("memory"), tenant.say("nvml_memory")], [&*alone; 2]);
    let mut own = [tenant.pid(), sibling.pid()];
    own.sort_unstable();
    assert_eq!(tenant.say("nvml_pids"), format!("{},{}", own[0], own[1]));
    assert_eq!(neighbour.ask("nvml_pids"), neighbour.pid());
}

#[test]
fn virtual_memory_is_charged_until_its_last_handle_and_mapping_have_gone() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--memory 1GiB");
    let overhead = gpus.charged("a");
    for (order, held) in [("map 64", 64), ("free", 64), ("free", 0)] {
        tenant.tell(order);
        assert_eq!(gpus.charged("a") - overhead, held, "{order}");
    }
}

#[test]
fn a_context_takes_its_blocks_with_it_and_leaves_virtual_memory() {
    require_python!();
    let gpus = Gpus::new(1);
    for (name, kind, how) in [
        ("a", "own", "cuCtxDestroy_v2"),
        ("b", "primary", "cuDevicePrimaryCtxRelease_v2"),
        ("c", "primary", "cuDevicePrimaryCtxReset"),
    ] {
        let mut tenant = gpus.closed_puppet(name, "--memory 1GiB");
        tenant.tell(&format!("open {kind}"));
        for order in
            ["allocate plain 128", "allocate array 128", "allocate virtual 64", "submit fill"]
        {
            tenant.tell(order);
        }
        tenant.tell(&format!("close {how}"));
        assert_eq!(gpus.charged(name), 64, "{how}");
    }
}

#[test]
fn a_release_that_is_not_the_last_frees_nothing() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--memory 1GiB");
    let at_first = free(&mut tenant);
    for order in ["allocate managed 128", "retain", "close cuDevicePrimaryCtxRelease_v2"] {
        tenant.tell(order);
    }
    assert_eq!(free(&mut tenant), at_first - 128);
}

#[test]
fn memory_that_two_processes_share_is_charged_once() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut owner = gpus.puppet("a", "--memory 1GiB");
    let mut importer = gpus.sibling_of(&owner);
    let at_first = free(&mut importer);
    importer.tell(&format!("attach {}", owner.say("share 256")));
    assert_eq!(free(&mut importer), at_first - 256);
}

#[test]
fn of_two_processes_that_race_for_the_rest_exactly_one_wins() {
    require_python!();
    let gpus = Gpus::new(1);
    let tenant = gpus.puppet("a", "--memory 1536MiB");
    let mut racers = [gpus.sibling_of(&tenant), tenant];
    for _ in 0..1000 {
        for racer in &mut racers {
            racer.send("allocate plain 600");
        }
        let answers = racers.each_ref().map(|racer| racer.read());
        assert!(answers == ["0", "2"] || answers == ["2", "0"], "{answers:?}");
        racers[usize::from(answers[1] == "0")].tell("free");
    }
}

#[test]
fn death_and_exec_give_memory_back_and_a_forked_child_takes_none() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--memory 2GiB");
    let at_first = free(&mut tenant);
    let [mut killed, mut replaced] = [(); 2].map(|()| gpus.sibling_of(&tenant));
    killed.tell("allocate virtual 256");
    replaced.tell("allocate plain 256");
    let while_held = free(&mut tenant);
    replaced.tell("fork");
    assert_eq!(free(&mut tenant), while_held);
    drop(killed);
    replaced.tell("exec");
    wait_until("their memory is back", || free(&mut tenant) == at_first);
}

#[test]
fn the_quota_holds_without_a_daemon() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.puppet("a", "--memory 1GiB");
    gpus.machine.kill_daemon();
    tenant.tell("allocate plain 512");
    assert_eq!(tenant.ask("allocate plain 512"), OUT_OF_MEMORY);
}

#[test]
fn a_crowd_starts_although_half_of_it_is_killed_meanwhile() {
    require_python!();
    let gpus = Gpus::new(1);
    let mut tenant = gpus.closed_puppet("a", "--memory 72GiB");
    tenant.tell("crowd 256");
    assert_eq!(tenant.say("nvml_memory"), "73728 73728");
}
