//! The software GPU: its command line, and its libraries under other people's clients.

use std::env;
use std::path::Path;
use std::process::Command;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys};
use cudarc::nvrtc::Ptx;
use runlist_softgpu_link::FOLDER_VARIABLE;

use crate::support::{Machine, Outcome, Process, is_installed, require, source, wait_until};

/// With a run-time folder that `softgpu` makes for itself.
fn private(machine: &Machine, words: &str) -> Command {
    let mut command = machine.runlist(&format!("softgpu {words}"));
    command.env_remove("RUNLIST_DIR").env_remove("CUDA_VISIBLE_DEVICES");
    command.env("TMPDIR", machine.path(""));
    command
}

/// Runs tests from `programs/softgpu` on two GPUs.
fn python(options: &str, tests: &str) {
    let python = env::var_os("RUNLIST_TEST_PYTHON").unwrap_or_default();
    require!(!python.is_empty(), "RUNLIST_TEST_PYTHON, a Python with the CUDA clients");
    let machine = Machine::new();
    let mut command = private(&machine, &format!("--count 2 {options} --"));
    command.arg(python).args(["-B", "-m", "unittest", tests]).env("PYTHONPATH", source("softgpu"));
    let outcome = Outcome::of(command.env("PYTHONDONTWRITEBYTECODE", "1"));
    assert!(outcome.status.success() && !outcome.stderr.contains("Ran 0"), "{}", outcome.stderr);
}

macro_rules! python_tests {
    ($($name:ident: $tests:literal,)*) => {$(
        #[test]
        fn $name() {
            python("", $tests);
        }
    )*};
}

python_tests! {
    memory_holds_data_and_is_accounted_on_every_path: "memory",
    streams_are_ordered_timed_and_strict: "streams",
    graphs_run_and_captures_break_as_cuda_says: "graphs",
    injected_faults_kill_the_right_contexts: "faults.Injected",
    a_lost_device_stays_lost: "faults.Lost",
    a_dead_driver_hangs_nobody: "faults.Killed",
    cuda_core_runs: "clients.Compute.test_cuda_core",
    numba_cuda_runs: "clients.Compute.test_numba_cuda",
    tinygrad_runs: "clients.Compute.test_tinygrad",
    nvidia_ml_py_agrees_with_cuda: "clients.Monitors.test_nvidia_ml_py",
    nvitop_lists_the_process: "clients.Monitors.test_nvitop",
    gpustat_lists_the_process: "clients.Monitors.test_gpustat",
}

#[test]
fn the_watchdog_kills_only_the_guilty_context() {
    python("--watchdog 50", "faults.Watchdog");
}

#[test]
fn options_reach_the_model() {
    python("--instant --preemption kernel", "options");
}

#[test]
fn exports_and_signatures_are_those_of_nvidias_headers() {
    require!(is_installed("cc"), "cc");
    python("", "interface.Headers");
}

#[test]
fn the_models_have_the_figures_of_real_cards() {
    require!(env::var_os("RUNLIST_TEST_DATA").is_some(), "RUNLIST_TEST_DATA");
    python("", "interface.Figures");
}

#[test]
fn cudarc_runs() {
    if env::var_os(FOLDER_VARIABLE).is_none() {
        let machine = Machine::new();
        let mut again = private(&machine, "--model t4 --");
        again.arg(env::current_exe().unwrap()).args(["--exact", "softgpu::cudarc_runs"]);
        return assert!(Outcome::of(&mut again).succeeded().contains(" 1 passed"));
    }
    let context = CudaContext::new(0).unwrap();
    assert_eq!(context.name().unwrap(), "Tesla T4");
    let stream = context.new_stream().unwrap();
    let numbers: Vec<u32> = (0..100_000).collect();
    let on_device = stream.clone_htod(&numbers).unwrap();
    assert_eq!(stream.clone_dtoh(&stream.clone_dtod(&on_device).unwrap()).unwrap(), numbers);

    let ptx = ".version 7.0\n.target sm_75\n.visible .entry spin(.param .u64 n) { ret; }";
    let spin = context.load_module(Ptx::from_src(ptx)).unwrap().load_function("spin").unwrap();
    let mut launch = stream.launch_builder(&spin);
    launch.arg(&3_000_000_u64).record_kernel_launch(sys::CUevent_flags::CU_EVENT_DEFAULT);
    // SAFETY: the argument is the kernel's one parameter.
    let (start, end) = unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }.unwrap().unwrap();
    assert!(start.elapsed_ms(&end).unwrap() >= 3.0);
}

#[test]
fn it_exits_as_env_does_and_names_the_cause() {
    let machine = Machine::new();
    assert_eq!(machine.attempt("softgpu -- false").status.code(), Some(1));
    for (words, code, cause) in [
        ("--model h900 true", 125, "the models are h100, a100-40gb, a100-80gb, a30, t4"),
        ("--count 0 true", 125, "1..=16"),
        ("--preemption warp true", 125, "kernel, block and instruction"),
        ("--inject fire true", 125, "the faults are"),
        ("--inject ecc@1 true", 125, "there is no software GPU 1"),
        ("--count 2", 125, "<CMD>"),
        ("/", 126, "cannot run /"),
        ("./absent", 127, "cannot run ./absent"),
    ] {
        machine.attempt(&format!("softgpu {words}")).refused(code, cause);
    }
    let machine = machine.with("RUNLIST_DIR", "/dev/null/folder");
    machine.attempt("softgpu true").refused(125, "cannot use the run-time folder /dev/null/folder");
}

#[test]
fn invocations_that_share_a_folder_share_its_gpus_while_any_of_them_lasts() {
    let machine = Machine::new();
    let start = |words| {
        let mut holder = Process::start(&mut machine.runlist(words));
        assert_eq!(holder.say("running?"), "running?");
        holder
    };
    let first = start("softgpu --model a30 --count 3 cat");
    let second = start("softgpu --model a30 --inject lost@2 cat");
    assert!(first.finish().success());
    machine.attempt("softgpu --model t4 true").refused(125, "other settings (3 x a30)");
    assert!(second.finish().success());
    machine.order("softgpu --model t4 true");
}

#[test]
fn a_private_folder_goes_when_the_command_ends() {
    let machine = Machine::new();
    let script = r#"test -S "$RUNLIST_DIR/softgpu.sock" && echo "$RUNLIST_DIR""#;
    let folder = Outcome::of(private(&machine, "-- sh -c").arg(script)).succeeded();
    wait_until("the folder has gone", || !Path::new(folder.trim_end()).exists());
}
