//! Other people's OpenCL programs as tenants.

use std::env;
use std::ffi::OsStr;

use crate::support::{
    Machine, Outcome, Process, give_it_a_chance, is_installed, require, require_pocl, source,
};

/// Runs a program alone and then beside a busy classmate. Returns what it printed each time.
fn alone_and_contended(words: &[&OsStr]) -> [String; 2] {
    let machine = Machine::new();
    let run = || {
        // The shell keeps the tenant alive after the program, to ask what was accounted.
        let mut command =
            machine.script("--memory 1GiB", r#""$0" "$@" && "$RUNLIST" status --json >status"#);
        let output = Outcome::of(command.args(words)).succeeded();
        let status: serde_json::Value =
            serde_json::from_slice(&std::fs::read(machine.path("status")).unwrap()).unwrap();
        let usage = &status["tenants"][0]["devices"][0];
        assert!(
            usage["busy_seconds"].as_f64() > Some(0.0) && usage["memory_used_bytes"] == 0,
            "{status}"
        );
        output
    };
    let alone = run();
    let mut rival = machine.puppet("rival", "");
    rival.tell("work");
    let contended = run();
    rival.tell("rest");
    [alone, contended]
}

#[test]
fn clpeak_measures_latency_and_bandwidth() {
    require_pocl!();
    require!(is_installed("clpeak"), "clpeak");
    for output in
        alone_and_contended(&["clpeak", "--kernel-latency", "--global-bandwidth"].map(OsStr::new))
    {
        // It reports a failed call in place of the figure, and exits with success.
        assert!(
            output.contains("Kernel launch latency : ") && output.contains("float16 : "),
            "{output}"
        );
    }
}

#[test]
fn clblast_passes_its_own_tests() {
    require_pocl!();
    require!(is_installed("clblast_test_xaxpy"), "CLBlast's tests");
    for routine in ["clblast_test_xaxpy", "clblast_test_xdot"] {
        for output in alone_and_contended(&[OsStr::new(routine)]) {
            let verdicts: Vec<_> =
                output.lines().filter(|line| line.contains("test(s) failed")).collect();
            assert!(
                !verdicts.is_empty() && verdicts.iter().all(|line| line.contains(" 0 test(s)")),
                "{output}"
            );
        }
    }
}

#[test]
fn the_pyopencl_wheel_agrees_with_numpy_and_meets_its_quota() {
    require_pocl!();
    let python = env::var_os("RUNLIST_TEST_PYTHON").unwrap_or_default();
    require!(!python.is_empty(), "RUNLIST_TEST_PYTHON, a Python with pyopencl");
    let outputs =
        alone_and_contended(&[&python, source("arrays.py").as_os_str(), OsStr::new("1073741824")]);
    assert_eq!(outputs, ["correct\n"; 2]);
}

#[test]
fn a_program_that_reloads_its_loader_stays_scheduled() {
    require_pocl!();
    let python = env::var_os("RUNLIST_TEST_PYTHON").unwrap_or_default();
    require!(!python.is_empty(), "RUNLIST_TEST_PYTHON, a Python with pyopencl");
    let machine = Machine::new();
    let mut tenant =
        Process::start(machine.runlist("run --name job").arg(python).arg(source("reload.py")));
    assert_eq!(tenant.say("fill"), "filled");
    machine.order("pause job");
    tenant.send("fill");
    give_it_a_chance();
    machine.wait_for_state("job", "paused");
    let billed = machine.usage("job", "busy_seconds").as_f64();
    machine.order("resume job");
    assert_eq!(tenant.read(), "filled");
    assert!(
        machine.usage("job", "busy_seconds").as_f64() > billed,
        "the fill ran during the pause"
    );
}
