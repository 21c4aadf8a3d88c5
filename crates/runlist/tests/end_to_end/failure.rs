//! Tenants and daemons die, stop and race, and nobody else is harmed.

use std::collections::HashSet;
use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Machine, Process, is_running, program, require_pocl, signal, wait_until};

#[test]
fn a_tenant_killed_while_it_holds_the_device_frees_its_turn_name_and_folder() {
    require_pocl!();
    let machine = Machine::new();
    let _daemon = machine.start_daemon("--floor none");
    let (mut high, mut low) = (machine.puppet("high", "--class high"), machine.puppet("low", ""));
    high.tell("block");
    machine.wait_for_state("high", "running");
    low.launch_in_vain();
    drop(high);
    low.tell("check");
    wait_until("its folder has gone", || machine.tenant_folders().len() == 1);
    machine.order("run --name high true");
}

#[test]
fn one_process_killed_while_it_holds_the_device_frees_its_tenants_turn() {
    require_pocl!();
    let machine = Machine::new();
    let _daemon = machine.start_daemon("--floor none");
    let (mut high, mut low) = (machine.puppet("high", "--class high"), machine.puppet("low", ""));
    let mut worker = machine.sibling_of(&high);
    worker.tell("block");
    machine.wait_for_state("high", "running");
    low.launch_in_vain();
    drop(worker);
    low.tell("check");
    high.compute();
}

#[test]
fn a_tenant_stopped_while_it_holds_the_device_is_passed_over_until_it_continues() {
    require_pocl!();
    let machine = Machine::new();
    let _daemon = machine.start_daemon("--floor none");
    let (mut high, mut low) = (machine.puppet("high", "--class high"), machine.puppet("low", ""));
    high.tell("block");
    signal(high.pid(), Signal::STOP);
    machine.wait_for_state("high", "stopped");
    let billed = machine.usage("high", "busy_seconds");
    low.compute();
    assert_eq!(machine.usage("high", "busy_seconds"), billed);

    signal(high.pid(), Signal::CONT);
    machine.wait_for_state("high", "running");
    high.tell("unblock");
    high.compute();
}

#[test]
fn without_a_daemon_holds_lift_and_memory_limits_stay() {
    require_pocl!();
    let machine = Machine::new();
    let mut tenant = machine.puppet("job", "--memory 100MiB --limit 1%");
    tenant.tell("buffer 60");
    machine.order("pause job");
    tenant.launch_in_vain();
    machine.kill_daemon();
    tenant.tell("check");
    assert!(machine.attempt("status").stderr.contains("the daemon has gone"));

    let mut newcomer = machine.sibling_of(&tenant);
    assert_eq!((newcomer.ask("size"), newcomer.ask("buffer 60")), (100, -4));
    newcomer.compute();
    drop(tenant);
    newcomer.tell("buffer 60");
}

#[test]
fn a_daemon_replaced_under_load_adopts_the_tenants_with_their_terms() {
    require_pocl!();
    let machine = Machine::new();
    let terms = [("a", "--weight 300 --memory 1GiB"), ("b", "--limit 40%"), ("c", "--class batch")];
    let mut tenants = terms.map(|(name, terms)| machine.puppet(name, terms));
    let ended_meanwhile = machine.puppet("d", "");
    machine.order("set a --weight 200");
    for tenant in &mut tenants {
        tenant.tell("work");
        tenant.wait_for_progress();
    }
    let describe = || {
        let fields = |name| {
            let tenant = machine.tenant(name);
            json!([
                tenant["pid"],
                tenant["class"],
                tenant["weight"],
                tenant["limit_percent"],
                tenant["devices"][0]["memory_limit_bytes"]
            ])
        };
        ["a", "b", "c"].map(fields)
    };
    let before = describe();

    machine.kill_daemon();
    drop(ended_meanwhile);
    for replace in ["run true", "set a --weight 200", "resume b"] {
        tenants.iter_mut().for_each(Process::wait_for_progress);
        machine.order(replace);
        assert_eq!(describe(), before);
        assert!(
            machine.tenant("d").is_null()
                && machine.usage("a", "busy_seconds").as_f64() > Some(0.0)
        );
        tenants.iter_mut().for_each(Process::wait_for_progress);
        machine.kill_daemon();
    }

    // The newest daemon is really in charge, and every result along the way was right.
    let _daemon = machine.start_daemon("");
    machine.order("pause a");
    machine.wait_for_state("a", "paused");
    machine.order("resume a");
    for tenant in &mut tenants {
        tenant.tell("rest");
    }
}

#[test]
fn twenty_runs_racing_to_start_the_daemon_get_one() {
    require_pocl!();
    let machine = Machine::new();
    let report = r#"exec "$RUNLIST" status --json | grep -m1 '"pid"'; cat"#;
    let tenants: Vec<_> =
        (0..20).map(|_| Process::start(&mut machine.script("", report))).collect();
    let daemons: HashSet<_> = tenants.iter().map(Process::read).collect();
    assert_eq!(daemons.len(), 1, "{daemons:?}");
    assert_eq!(machine.status()["tenants"].as_array().unwrap().len(), 20);
}

#[test]
fn a_daemon_started_on_demand_inherits_nothing_and_exits_after_its_last_tenant() {
    require_pocl!();
    let machine =
        Machine::new().with("CUDA_VISIBLE_DEVICES", "3").with("OPENCL_LAYERS", "/no/such/layer.so");
    let script = r#"exec 9>held; exec "$RUNLIST" run -- sh -c 'echo "$OPENCL_LAYERS"; cat'"#;
    let tenant = Process::start(machine.command("sh").args(["-c", script]));
    assert!(tenant.read().ends_with("librunlist_opencl_layer.so:/no/such/layer.so"));

    let daemon = machine.daemon().unwrap();
    let environment = fs::read_to_string(format!("/proc/{daemon}/environ")).unwrap();
    for variable in ["CUDA_VISIBLE_DEVICES=", "OPENCL_LAYERS=", "RUNLIST_TENANT="] {
        assert!(!environment.contains(variable), "{variable}");
    }
    let open_files = |pid: i64| -> HashSet<_> {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        descriptors
            .filter_map(|entry| fs::read_link(entry.path()).ok())
            .filter(|file| file != "/dev/null")
            .collect()
    };
    assert_eq!(open_files(daemon).intersection(&open_files(tenant.pid())).next(), None);
    assert!(!fs::read_to_string(format!("/proc/{daemon}/maps")).unwrap().contains("pocl"));

    assert!(tenant.finish().success());
    wait_until("the daemon exits", || !is_running(daemon));
    assert!(machine.tenant_folders().is_empty());
}

#[test]
fn a_tenant_lives_as_long_as_any_descendant() {
    require_pocl!();
    let machine = Machine::new();
    let mut command = machine.script("--name job --memory 10MiB", r#"exec 8<&0; "$0" <&8 &"#);
    let mut orphan = Process::start(command.arg(program("puppet")));
    let pid = orphan.ask("pid");
    wait_until("the shell's child carries the tenant", || machine.tenant("job")["pid"] == pid);
    orphan.tell("open");
    assert_eq!(orphan.ask("size"), 10);
    orphan.finish();
    wait_until("the tenant ends", || machine.tenant("job").is_null());
}

#[test]
fn a_process_that_has_lost_its_tenant_gets_no_device_rather_than_no_limit() {
    require_pocl!();
    let machine = Machine::new();
    let mut command = machine.runlist("run --memory 10MiB -- env -u RUNLIST_TENANT");
    assert_eq!(Process::start(command.arg(program("puppet"))).ask("devices"), 0);
}

#[test]
fn a_descendant_is_not_missed_while_it_forks_and_execs() {
    require_pocl!();
    let machine = Machine::new();
    // Each link of the chain exits just as the next one starts.
    let link =
        r#"if [ "$1" = 0 ]; then echo arrived; exec cat; fi; sh -c "$0" "$0" $(($1 - 1)) <&8 &"#;
    let mut command = machine.script("--name job", r#"exec 8<&0; sh -c "$0" "$0" 200"#);
    let chain = Process::start(command.arg(link));
    assert_eq!(chain.read(), "arrived");
    assert!(!machine.tenant("job").is_null());
}

#[test]
fn a_new_daemon_clears_away_only_what_a_daemon_made() {
    require_pocl!();
    let machine = Machine::new();
    let tenants = machine.run_time_folder().join("tenants");
    let (users, torn) = (tenants.join("acme"), tenants.join("0".repeat(32)));
    for folder in [&users, &torn] {
        fs::create_dir_all(folder).unwrap();
    }
    machine.order("run true");
    assert!(users.exists() && !torn.exists());
}
