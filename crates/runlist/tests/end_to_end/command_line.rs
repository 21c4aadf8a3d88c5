//! `run` behaves as `env` does, and bad input is refused in one line.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Machine, Outcome, Process, require_pocl, signal, wait_until};

#[test]
fn stdio_arguments_and_exit_status_pass_through() {
    require_pocl!();
    let machine = Machine::new();
    fs::write(machine.path("input"), "in\n").unwrap();
    let mut command =
        machine.script("", r#"cat; printf %s "$1" | od -An -tx1; echo "$0" >&2; exit 7"#);
    command.arg("--limit").arg(OsStr::from_bytes(b"\xff "));
    let outcome = Outcome::of(command.stdin(fs::File::open(machine.path("input")).unwrap()));
    assert_eq!(
        (outcome.status.code(), &*outcome.stdout, &*outcome.stderr),
        (Some(7), "in\n ff 20\n", "--limit\n")
    );
}

#[test]
fn the_command_is_the_process_that_was_started_and_takes_its_signals() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("tenant", "");
    assert_eq!(tenant.ask("pid"), tenant.pid());
    signal(tenant.pid(), Signal::TERM);
    assert_eq!(tenant.finish().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn the_command_inherits_what_it_would_from_env_and_no_child() {
    require_pocl!();
    let machine = Machine::new();
    let report = "sh -c 'grep -E \"^(Sig(Ign|Blk)|Umask)\" /proc/self/status; ls /proc/$$/fd; exec cat /proc/thread-self/children'";
    let through = |launcher: &str, setup: &str| {
        Outcome::of(machine.command("sh").args(["-c", &format!("{setup}; {launcher} {report}")]))
            .succeeded()
    };
    for setup in ["trap '' PIPE HUP; umask 077; exec 9</dev/null", ":"] {
        assert_eq!(through("\"$RUNLIST\" run --", setup), through("env", setup));
    }
}

#[test]
fn bad_terms_get_one_line_and_the_command_is_not_started() {
    require_pocl!();
    let machine = Machine::new();
    let _namesake = machine.closed_puppet("taken", "");
    for (options, cause) in [
        ("--memory 512", "a size needs a unit"),
        ("--memory lots", "expected a size"),
        ("--memory -1GiB", "expected a size"),
        ("--memory 900TiB", "more than the device has"),
        ("--limit 0%", "from 0.01% to 100%"),
        ("--limit 150%", "from 0.01% to 100%"),
        ("--limit 30", "such as 30%"),
        ("--weight 0", "from 1 to 10000"),
        ("--device 7", "unknown device 7"),
        ("--device gpu", "indices or UUIDs"),
        ("--class urgent", "realtime, high, normal and batch"),
        ("--name taken", "\"taken\" is already in use"),
        ("--name a\x07b", "control characters"),
        ("--limt 30%", "--limt"),
    ] {
        machine.attempt(&format!("run {options} -- touch started")).refused(125, cause);
        assert!(!machine.path("started").exists(), "{options}");
    }
    machine.attempt("run --limit 30%").refused(125, "CMD");
}

#[test]
fn a_command_that_cannot_run_exits_as_under_env_and_frees_its_name() {
    require_pocl!();
    let machine = Machine::new();
    fs::write(machine.path("plain"), "").unwrap();
    machine.attempt("run --name job -- no-such-command").refused(127, "no-such-command");
    machine.attempt("run --name job -- ./plain").refused(126, "Permission denied");
    machine.order("run --name job true");
}

#[test]
fn other_commands_exit_2_for_usage_and_1_for_refusals() {
    require_pocl!();
    let machine = Machine::new();
    machine.attempt("pause nobody").refused(1, "no daemon is running");
    let _tenant = machine.closed_puppet("job", "");
    machine.attempt("set job --limit 150%").refused(2, "from 0.01% to 100%");
    machine.attempt("set job").refused(2, "--limit");
    machine.attempt("daemon --floor 90%").refused(2, "at most 25%");
    machine.attempt("resume nobody").refused(1, "no tenant named \"nobody\"");
    machine.attempt("daemon").refused(1, "already running");
}

#[test]
fn status_shows_terms_as_they_are_set_and_lifted() {
    require_pocl!();
    let machine = Machine::new();
    assert_eq!(machine.status(), json!({"daemon": null, "devices": [], "tenants": []}));
    let _tenant = machine.puppet("job", "--class BATCH --memory 1g --limit 12.5%");
    let terms = || {
        let tenant = machine.tenant("job");
        json!([
            tenant["class"],
            tenant["weight"],
            tenant["limit_percent"],
            tenant["devices"][0]["memory_limit_bytes"]
        ])
    };
    assert_eq!(terms(), json!(["batch", 100, 12.5, 1 << 30]));
    assert_eq!(machine.usage("job", "uuid"), machine.status()["devices"][0]["uuid"]);
    let table = machine.order("status");
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().skip(2).collect();
    assert_eq!(row, ["batch", "100", "12.5%", "0", "idle", "0.00s", "0B", "of", "1GiB"]);

    machine.order("set job --weight 7 --limit none");
    assert_eq!(terms(), json!(["batch", 7, null, 1 << 30]));
    machine.order("set job --memory none --class high");
    assert_eq!(terms(), json!(["high", 7, null, null]));
}

#[test]
fn names_are_text_and_default_to_the_command() {
    require_pocl!();
    let machine = Machine::new();
    let name = "../$(touch pwned) \"训练\"";
    let mut tenants = [&["run", "cat"][..], &["run", "cat"], &["run", "--name", name, "cat"]]
        .map(|words| Process::start(machine.runlist("").args(words)));
    for tenant in &mut tenants {
        assert_eq!(tenant.say("up"), "up");
    }
    Outcome::of(machine.runlist("pause").arg(name)).succeeded();
    let status = machine.status();
    let listed: Vec<_> = status["tenants"]
        .as_array()
        .unwrap()
        .iter()
        .map(|t| json!([t["name"], t["paused"]]))
        .collect();
    assert_eq!(listed, [json!([name, true]), json!(["cat", false]), json!(["cat-2", false])]);
}

#[test]
fn a_program_that_runs_unscheduled_is_reported_as_such() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.closed_puppet("job", "--limit 5%");
    assert_eq!(machine.usage("job", "state"), "unscheduled");
    assert!(machine.order("status").contains("job has opened no device"));
    tenant.tell("open");
    assert_eq!(machine.usage("job", "state"), "idle");
}

#[test]
fn without_a_device_terms_are_an_error_and_no_terms_a_warning() {
    let machine = Machine::new();
    fs::create_dir(machine.path("no drivers")).unwrap();
    let vendors = machine.path("no drivers");
    let machine = machine.with("OCL_ICD_VENDORS", vendors);
    machine.attempt("run --limit 30% -- true").refused(125, "the terms cannot be applied");
    machine.attempt("run -- true").refused(0, "runs unscheduled");
    assert!(machine.attempt("demo").stderr.contains("no OpenCL device was found"));
}

#[test]
fn an_unusable_run_time_folder_is_named() {
    let machine = Machine::new();
    fs::write(machine.run_time_folder(), "").unwrap();
    machine.attempt("run -- true").refused(125, "run-time folder");
}

#[test]
fn the_demo_runs_real_tenants_and_reports_both_rounds() {
    require_pocl!();
    let machine = Machine::new();
    let demo = std::thread::scope(|scope| {
        let demo = scope.spawn(|| machine.order("demo --json"));
        wait_until("a hog has run", || {
            demo.is_finished() || machine.usage("hog-1", "busy_seconds").as_f64() > Some(0.0)
        });
        assert!(!demo.is_finished(), "the demo's tenants never showed in status");
        demo.join().unwrap()
    });
    let demo: Value = serde_json::from_str(&demo).unwrap();
    assert!(
        demo["commands"][0]
            .as_str()
            .unwrap()
            .starts_with("runlist run --name service --class high -- ")
    );
    for round in [&demo["unscheduled"], &demo["scheduled"]] {
        assert!(
            round["service_p50_ms"].as_f64() > Some(0.0)
                && round["hog_percent"][2].as_f64() > Some(0.0),
            "{demo}"
        );
    }
}
