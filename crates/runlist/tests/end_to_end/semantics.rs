//! A program cannot tell that it is scheduled, except by the clock.

use crate::support::{
    Machine, Outcome, Process, give_it_a_chance, program, require_pocl, wait_until,
};

fn behaves_as_unscheduled(machine: &Machine, terms: &str) {
    let unscheduled = Outcome::of(&mut machine.command(program("scenarios"))).succeeded();
    let scheduled =
        Outcome::of(machine.runlist(&format!("run {terms} --")).arg(program("scenarios")));
    assert_eq!(scheduled.stderr, "");
    assert_eq!(scheduled.succeeded(), unscheduled);
    assert!(unscheduled.ends_with("finish_at_exit: ok\n"), "{unscheduled}");
}

/// Each way in which the gate can treat a program.
fn in_every_position(machine: &Machine) {
    behaves_as_unscheduled(machine, "");
    behaves_as_unscheduled(machine, "--limit 60% --memory 64MiB");
    let mut rival = machine.puppet("rival", "--limit 50%");
    rival.tell("work");
    for class in ["batch", "normal", "high"] {
        behaves_as_unscheduled(machine, &format!("--class {class}"));
    }
    rival.tell("rest");
}

#[test]
fn order_lifetimes_and_errors_are_the_drivers() {
    require_pocl!();
    in_every_position(&Machine::new());
}

#[test]
fn the_same_holds_where_completion_is_polled() {
    require_pocl!();
    in_every_position(&Machine::new().with("RUNLIST_OPENCL_POLL", "1"));
}

#[test]
fn the_same_holds_while_the_terms_keep_changing() {
    require_pocl!();
    let machine = Machine::new();
    let _keeps_the_daemon = machine.closed_puppet("other", "");
    std::thread::scope(|scope| {
        let tenant = scope.spawn(|| behaves_as_unscheduled(&machine, "--name job"));
        let mut changes = 0;
        while !tenant.is_finished() {
            for change in ["set job --limit 80%", "pause job", "resume job", "set job --limit none"]
            {
                changes += usize::from(machine.attempt(change).status.success());
            }
        }
        assert!(changes > 0);
    });
}

#[test]
fn a_pause_holds_every_kind_of_command() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant =
        Process::start(machine.runlist("run --name job --").arg(program("every_command")));
    let count = tenant.read().strip_prefix("ready ").unwrap().to_owned();
    machine.order("pause job");
    assert_eq!(tenant.say("start"), "started");
    give_it_a_chance();
    assert_eq!(tenant.say("which have ended?"), format!("{count} left"));

    machine.order("resume job");
    wait_until("all have ended", || tenant.say("and now?").rsplit(' ').nth(1) == Some("0"));
    machine.wait_for_state("job", "idle");
    assert!(machine.usage("job", "busy_seconds").as_f64() > Some(0.0));
}
