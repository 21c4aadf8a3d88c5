//! The stand-ins as libraries: what they export, who can use them, and which devices they show.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::{env, iter};

use serde_json::Value;

use crate::cuda_support::{Gpus, puppet, require_python};
use crate::support::{Machine, Outcome, RUNLIST, is_installed, require, source};

const NO_DEVICE: i64 = 100;
const DEVICE_UNAVAILABLE: i64 = 46;

fn listed(gpus: &Gpus) -> Vec<Value> {
    let output = Outcome::of(&mut gpus.runlist("devices --json")).succeeded();
    serde_json::from_str::<Value>(&output).unwrap()["devices"].as_array().unwrap().clone()
}

#[test]
fn devices_lists_what_nvml_finds_and_starts_no_daemon() {
    let gpus = Gpus::new(2);
    let devices = listed(&gpus);
    assert!(devices.len() == 2 && devices[0]["uuid"] != devices[1]["uuid"], "{devices:?}");
    assert_eq!((&devices[1]["index"], &devices[1]["apis"][0]), (&1.into(), &"cuda".into()));
    let table = Outcome::of(&mut gpus.runlist("devices")).succeeded();
    assert!(table.contains(devices[1]["uuid"].as_str().unwrap()), "{table}");
    assert_eq!(gpus.machine.daemon(), None);
}

#[test]
fn a_tenant_sees_only_its_devices_and_nvml_agrees_by_the_mask() {
    require_python!();
    let gpus = Gpus::new(3);
    let uuid = listed(&gpus)[1]["uuid"].as_str().unwrap().replace('-', "");
    let mut tenant = gpus.puppet("a", "--device 1 --memory 1GiB");
    let mask =
        Outcome::of(gpus.inside(&tenant, "printenv").arg("CUDA_VISIBLE_DEVICES")).succeeded();
    assert_eq!(
        [tenant.say("uuids"), tenant.say(&format!("nvml_uuid {}", mask.trim()))],
        [&*uuid; 2]
    );
    assert_eq!(tenant.say("nvml_memory 1"), tenant.say("memory"));
    assert!(tenant.say("nvml_memory 0").ends_with(" 0"));

    let mut unmasked = gpus.inside(&tenant, "python3");
    unmasked.env_remove("CUDA_VISIBLE_DEVICES");
    let mut unmasked = puppet(unmasked);
    assert_eq!(unmasked.ask("open primary 0"), DEVICE_UNAVAILABLE);
    unmasked.tell("open primary 1");
}

#[test]
fn a_process_that_has_lost_its_tenant_gets_no_device() {
    require_python!();
    let gpus = Gpus::new(1);
    let tenant = gpus.closed_puppet("a", "--memory 1GiB");
    let mut stray = gpus.inside(&tenant, "python3");
    stray.env_remove("RUNLIST_TENANT");
    assert_eq!(puppet(stray).ask("open"), NO_DEVICE);
}

#[test]
fn runlist_inside_a_tenant_finds_the_driver_behind_the_stand_ins() {
    require_python!();
    let gpus = Gpus::new(1);
    let tenant = gpus.closed_puppet("a", "--memory 1GiB");
    let output = Outcome::of(gpus.inside(&tenant, RUNLIST).args(["devices", "--json"])).succeeded();
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap()["devices"][0], listed(&gpus)[0]);

    let mut nested = gpus.inside(&tenant, RUNLIST);
    nested.args(["run", "--", "python3"]);
    let mut nested = puppet(nested);
    nested.tell("open");
    assert!(nested.say("memory").starts_with("1024 "));
}

#[test]
fn the_runtimes_lookups_are_answered_as_the_driver_answers_them() {
    require_python!();
    let data = env::var_os("RUNLIST_TEST_DATA").map(|data| Path::new(&data).join("cudart"));
    require!(
        data.as_ref().is_some_and(|data| data.is_dir()),
        "libcudart's lookups in RUNLIST_TEST_DATA"
    );
    let gpus = Gpus::new(1);
    let files = fs::read_dir(data.unwrap()).unwrap();
    let recorded: String =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let lookups = recorded.lines().filter(|line| !line.starts_with('#'));
    let refused = ["cuMemAlloc 99990 0", "cuMemAllocAsync 11010 0", "cuNoSuchThing 12000 0"];
    let input = gpus.machine.path("lookups");
    fs::write(&input, lookups.chain(refused).collect::<Vec<_>>().join("\n")).unwrap();
    let [bare, tenant] = [gpus.bare(), gpus.runlist("run --")].map(|mut command| {
        command.arg("python3").arg(source("cuda_lookups.py")).stdin(File::open(&input).unwrap());
        Outcome::of(&mut command).succeeded()
    });
    assert!(bare.matches("True").count() > 1000, "{bare}");
    assert_eq!(tenant, bare);
}

#[test]
fn the_exports_are_those_of_the_driver_however_old_or_new() {
    require_python!();
    require!(is_installed("cc"), "cc");
    let functions =
        "int cuInit(unsigned flags) { return 0; } int cuFromTheFuture(void) { return 7; }
        int cuDeviceGetName(int a, int b, int c, int d, int e, int f, int g) { return a + g; }";
    let script = "import ctypes
cuda = ctypes.CDLL('libcuda.so')
print(cuda.cuFromTheFuture(), cuda.cuDeviceGetName(*range(1, 8)))
print([hasattr(cuda, name) for name in ['cuInit', 'cuMemAlloc_v2', 'cuCtxGetId']])";
    assert_eq!(run_on_driver(functions, script), "7 8\n[True, False, False]\n");
}

#[test]
fn a_lookup_is_hooked_unless_a_later_version_has_changed_the_function() {
    require_python!();
    require!(is_installed("cc"), "cc");
    // Lookups give functions that are not the export, so the answer shows which one was reached.
    let functions = "int cuInit(unsigned flags) { return 1; }
        static int same(void) { return 2; } static int changed(void) { return 3; }
        int cuGetProcAddress(const char *name, void **address, int version, long flags) {
            *address = version < 99000 ? same : changed; return 0; }";
    let script = "from ctypes import *
for version in [11030, 11080, 12000, 13000, 98000, 99000]:
    function = CFUNCTYPE(c_int, c_uint)()
    CDLL('libcuda.so.1').cuGetProcAddress(b'cuInit', byref(function), version, c_long(0))
    print(function(0), end='')";
    assert_eq!(run_on_driver(functions, script), "111113");
}

/// Runs Python as a tenant of a driver that has only these C functions.
fn run_on_driver(functions: &str, script: &str) -> String {
    let machine = Machine::new();
    let (driver, code) = (machine.path("libcuda.so.1"), machine.path("driver.c"));
    fs::write(&code, functions).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o"]).args([&driver, &code]);
    Outcome::of(&mut cc).succeeded();
    let machine = machine.with("LD_LIBRARY_PATH", driver.parent().unwrap());
    Outcome::of(machine.runlist("run -- python3 -c").arg(script)).succeeded()
}

#[test]
fn a_program_that_links_to_the_driver_meets_its_quota() {
    require!(is_installed("cc"), "cc");
    let gpus = Gpus::new(1);
    let code = "int cuInit(unsigned), cuDeviceTotalMem_v2(unsigned long *, int);
        unsigned long n;
        int main(void) { return cuInit(0) || cuDeviceTotalMem_v2(&n, 0) || n != 1 << 30; }";
    fs::write(gpus.machine.path("linked.c"), code).unwrap();
    let script = "cc linked.c -Wl,-z,now -L\"${LD_LIBRARY_PATH%%:*}\" -lcuda && ./a.out";
    Outcome::of(gpus.runlist("run --memory 1GiB -- sh -c").arg(script)).succeeded();
}

#[test]
fn other_peoples_clients_see_their_quota() {
    let python = env::var_os("RUNLIST_TEST_PYTHON").unwrap_or_default();
    require!(!python.is_empty(), "RUNLIST_TEST_PYTHON, a Python with the CUDA clients");
    let gpus = Gpus::new(1);
    let clients = ["bindings", "core", "numba", "tinygrad", "pynvml", "nvitop", "gpustat"];
    for (client, per_thread) in clients.into_iter().zip(iter::repeat("0")).chain([("core", "1")]) {
        let mut command = gpus.runlist("run --memory 1GiB --");
        command.arg(&python).arg(source("cuda_clients.py")).arg(client);
        command.env("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", per_thread);
        assert_eq!(Outcome::of(&mut command).succeeded(), "1024\n", "{client}");
    }
}
