//! `--memory` is one account for all of a tenant's processes.

use rustix::process::Signal;

use crate::support::{Machine, require_pocl, signal, wait_until};

const ALLOCATION_FAILURE: i64 = -4;
const INVALID_BUFFER_SIZE: i64 = -61;

fn used_mib(machine: &Machine, name: &str) -> u64 {
    machine.usage(name, "memory_used_bytes").as_u64().unwrap() >> 20
}

#[test]
fn the_device_reports_the_quota_as_its_size() {
    require_pocl!();
    let machine = Machine::new();
    let whole = machine.puppet("free", "").ask("size");
    let mut tenant = machine.puppet("job", "--memory 100MiB");
    assert_eq!((tenant.ask("size"), tenant.ask("largest")), (100, 100));
    machine.order("set job --memory 25%");
    assert_eq!(tenant.ask("size"), whole / 4);
}

#[test]
fn buffers_images_and_svm_share_one_quota_to_the_byte() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("job", "--memory 24MiB");
    assert_eq!(tenant.ask("buffer 25"), INVALID_BUFFER_SIZE);
    let kinds = ["buffer", "image", "svm"];
    for kind in kinds {
        tenant.tell(&format!("{kind} 8"));
    }
    assert_eq!(kinds.map(|kind| tenant.ask(&format!("{kind} 1"))), [ALLOCATION_FAILURE; 3]);
    assert_eq!(machine.usage("job", "memory_used_bytes"), 24 << 20);

    for (order, left) in
        [("release 1", 16), ("free-svm", 8), ("svm 16", 24), ("enqueue-free-svm", 8)]
    {
        tenant.tell(order);
        wait_until(order, || used_mib(&machine, "job") == left);
    }
}

#[test]
fn views_cost_nothing_and_keep_their_buffer_charged() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("job", "--memory 8MiB");
    for order in ["buffer 8", "sub-buffer 4", "image-view", "release 0", "release 2"] {
        tenant.tell(order);
    }
    assert_eq!(tenant.ask("buffer 1"), ALLOCATION_FAILURE);
    tenant.tell("release 1");
    tenant.tell("buffer 8");
}

#[test]
fn lowering_a_quota_refuses_new_allocations_and_takes_nothing_away() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("job", "--memory 64MiB");
    tenant.tell("buffer 32");
    machine.order("set job --memory 16MiB");
    assert_eq!((tenant.ask("buffer 1"), used_mib(&machine, "job")), (ALLOCATION_FAILURE, 32));
    tenant.tell("release 0");
    tenant.tell("buffer 16");
}

#[test]
fn processes_share_the_quota_and_a_dead_one_frees_its_part() {
    require_pocl!();
    let machine = Machine::new();
    let mut first = machine.puppet("job", "--memory 100MiB");
    let mut second = machine.sibling_of(&first);
    second.tell("buffer 60");
    assert_eq!(first.ask("buffer 60"), ALLOCATION_FAILURE);
    assert_eq!(machine.usage("job", "processes"), 2);
    drop(second);
    first.tell("buffer 60");
}

#[test]
fn exec_frees_memory_and_stays_in_the_tenant() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("job", "--memory 100MiB");
    for order in ["buffer 60", "exec", "open", "buffer 60"] {
        tenant.tell(order);
    }
    assert_eq!(tenant.ask("buffer 60"), ALLOCATION_FAILURE);
    tenant.compute();
    assert_eq!(machine.usage("job", "processes"), 1);
}

#[test]
fn a_forked_child_neither_frees_nor_keeps_its_parents_memory() {
    require_pocl!();
    let machine = Machine::new();
    let mut parent = machine.puppet("job", "--memory 100MiB");
    parent.tell("buffer 60");
    parent.tell("fork");
    assert_eq!(used_mib(&machine, "job"), 60);
    signal(parent.pid(), Signal::KILL);
    wait_until("the memory is free while the child lives", || {
        machine.usage("job", "memory_used_bytes") == 0
    });
}

#[test]
fn a_child_forked_before_any_context_has_a_gate_of_its_own() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.closed_puppet("job", "--memory 100MiB");
    for order in ["hand-over", "open", "buffer 60"] {
        tenant.tell(order);
    }
    assert_ne!(tenant.ask("pid"), tenant.pid());
    assert_eq!(tenant.ask("buffer 60"), ALLOCATION_FAILURE);
    machine.order("pause job");
    tenant.launch_in_vain();
}

#[test]
fn a_quota_is_reserved_against_tenants_without_one() {
    require_pocl!();
    let machine = Machine::new();
    let (mut first, mut second) = (machine.puppet("first", ""), machine.puppet("second", ""));
    let reserver = machine.puppet("reserver", &format!("--memory {}MiB", first.ask("size") - 100));
    machine.wait_for_state("reserver", "idle");
    assert_eq!(first.ask("buffer 110"), ALLOCATION_FAILURE);
    first.tell("buffer 60");
    // This has the memory divided anew, in case the doorbell has not been answered yet.
    machine.order("set first --weight 1");
    assert_eq!(second.ask("buffer 60"), ALLOCATION_FAILURE);
    drop(reserver);
    wait_until("the reservation has gone", || second.ask("buffer 60") == 0);
}
