use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const RUNLIST: &str = env!("CARGO_BIN_EXE_runlist");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_mins(3);

/// Ends a test that cannot run here, aloud. In CI that is a failure.
macro_rules! require {
    ($available:expr, $what:expr) => {
        if !$available {
            return $crate::support::skip($what);
        }
    };
}

macro_rules! require_pocl {
    () => {
        $crate::support::require!($crate::support::has_pocl(), "PoCL, its headers and cc")
    };
}

macro_rules! require_root {
    () => {
        $crate::support::require!(rustix::process::geteuid().is_root(), "root")
    };
}

pub(crate) use {require, require_pocl, require_root};

pub(crate) fn skip(needs: &str) {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "this test needs {needs}");
    // The test harness would swallow `eprintln!`.
    let line = format!("SKIPPED {}: it needs {needs}\n", thread::current().name().unwrap());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

pub(crate) fn has_pocl() -> bool {
    let files = ["/etc/OpenCL/vendors/pocl.icd", "/usr/include/CL/cl.h"];
    files.iter().all(|file| Path::new(file).exists()) && is_installed("cc")
}

pub(crate) fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap()).any(|folder| folder.join(program).exists())
}

pub(crate) fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(file)
}

/// One of the C programs, compiled once.
pub(crate) fn program(name: &'static str) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashMap<&str, PathBuf>>> = LazyLock::new(Mutex::default);
    let build = || {
        let path = Path::new(SCRATCH).join(name);
        // Another test process may be running the last build.
        let draft = path.with_extension(std::process::id().to_string());
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).arg(&draft);
        assert!(cc.arg(source(&format!("{name}.c"))).arg("-lOpenCL").status().unwrap().success());
        fs::rename(draft, &path).unwrap();
        path
    };
    BUILT.lock().unwrap().entry(name).or_insert_with(build).clone()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Gives something that must not happen the time to. A slow machine can only make this pass.
pub(crate) fn give_it_a_chance() {
    thread::sleep(Duration::from_millis(300));
}

pub(crate) fn signal(pid: i64, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

pub(crate) fn is_running(pid: i64) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty())
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn of(command: &mut Command) -> Self {
        let mut files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let [stdout, stderr] = files.each_mut().map(|file| file.reopen().unwrap());
        let status = Guarded(command.stdout(stdout).stderr(stderr).spawn().unwrap()).wait();
        let [stdout, stderr] =
            files.map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into());
        Self { status, stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// Asserts that it failed with one line that has `cause` in it.
    #[track_caller]
    pub(crate) fn refused(&self, code: i32, cause: &str) {
        let one_line = self.stderr.lines().count() == 1 && self.stderr.starts_with("runlist: ");
        assert!(
            self.status.code() == Some(code) && one_line && self.stderr.contains(cause),
            "{self:#?}"
        );
    }
}

/// A run-time folder of the test's own. Its daemon ends with it.
pub(crate) struct Machine {
    folder: TempDir,
    pub(crate) environment: Vec<(&'static str, PathBuf)>,
}

impl Machine {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let environment = vec![
            // Longer than a socket's address can be.
            ("RUNLIST_DIR", folder.path().join("run-time folder ".repeat(8))),
            ("OCL_ICD_VENDORS", "/etc/OpenCL/vendors/pocl.icd".into()),
            ("POCL_CACHE_DIR", Path::new(SCRATCH).join("pocl")),
            ("POCL_MAX_PTHREAD_COUNT", "2".into()),
            ("XDG_CACHE_HOME", Path::new(SCRATCH).join("cache")),
        ];
        Self { folder, environment }
    }

    pub(crate) fn with(mut self, variable: &'static str, value: impl Into<PathBuf>) -> Self {
        self.environment.push((variable, value.into()));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn run_time_folder(&self) -> &Path {
        &self.environment[0].1
    }

    pub(crate) fn tenant_folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.run_time_folder().join("tenants")).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(self.environment.clone()).env("RUNLIST", RUNLIST).env_remove("RUNLIST_TENANT");
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    pub(crate) fn runlist(&self, words: &str) -> Command {
        let mut command = self.command(RUNLIST);
        command.args(words.split_whitespace());
        command
    }

    #[track_caller]
    pub(crate) fn attempt(&self, words: &str) -> Outcome {
        Outcome::of(&mut self.runlist(words))
    }

    #[track_caller]
    pub(crate) fn order(&self, words: &str) -> String {
        self.attempt(words).succeeded()
    }

    /// A tenant that runs a shell script.
    pub(crate) fn script(&self, options: &str, script: &str) -> Command {
        let mut command = self.runlist(&format!("run {options} -- sh -c"));
        command.arg(script);
        command
    }

    /// A tenant that takes orders, and has not touched OpenCL yet.
    pub(crate) fn closed_puppet(&self, name: &str, terms: &str) -> Process {
        let mut puppet = Process::start(
            self.runlist(&format!("run --name {name} {terms} --")).arg(program("puppet")),
        );
        puppet.ask("pid");
        puppet
    }

    pub(crate) fn puppet(&self, name: &str, terms: &str) -> Process {
        let mut puppet = self.closed_puppet(name, terms);
        puppet.tell("open");
        puppet
    }

    /// Another puppet in a running tenant, as if that had started it.
    pub(crate) fn sibling_of(&self, tenant: &Process) -> Process {
        let environment = fs::read_to_string(format!("/proc/{}/environ", tenant.pid())).unwrap();
        let variables = environment.split('\0').filter_map(|entry| entry.split_once('='));
        let mut sibling = Process::start(self.command(program("puppet")).envs(variables));
        sibling.tell("open");
        sibling
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.order("status --json")).unwrap()
    }

    /// Null if there is no such tenant.
    pub(crate) fn tenant(&self, name: &str) -> Value {
        let status = self.status();
        status["tenants"]
            .as_array()
            .unwrap()
            .iter()
            .find(|t| t["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// A field about a tenant's first device.
    pub(crate) fn usage(&self, name: &str, field: &str) -> Value {
        self.tenant(name)["devices"][0][field].clone()
    }

    #[track_caller]
    pub(crate) fn wait_for_state(&self, name: &str, state: &str) {
        wait_until(&format!("{name} is {state}"), || self.usage(name, "state") == state);
    }

    /// A daemon in the foreground, once it is listening.
    pub(crate) fn start_daemon(&self, options: &str) -> Process {
        let daemon =
            Process::start(self.runlist(&format!("daemon {options}")).stderr(Stdio::null()));
        wait_until("the daemon answers", || self.daemon() == Some(daemon.pid()));
        daemon
    }

    pub(crate) fn daemon(&self) -> Option<i64> {
        self.status()["daemon"]["pid"].as_i64()
    }

    pub(crate) fn kill_daemon(&self) {
        signal(self.daemon().unwrap(), Signal::KILL);
        wait_until("the daemon is gone", || self.daemon().is_none());
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // It may be about to exit by itself, and after a failure nothing can be relied on.
        let output =
            self.runlist("status --json").output().map(|output| output.stdout).unwrap_or_default();
        let status: Value = serde_json::from_slice(&output).unwrap_or_default();
        if let Some(pid) =
            status["daemon"]["pid"].as_i64().and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
        {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

struct Guarded(Child);

impl Guarded {
    #[track_caller]
    fn wait(&mut self) -> ExitStatus {
        wait_until("the process exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A process that we talk to a line at a time. It is killed when dropped.
pub(crate) struct Process {
    child: Guarded,
    lines: Receiver<String>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child: Guarded(child), lines }
    }

    pub(crate) fn pid(&self) -> i64 {
        self.child.0.id().into()
    }

    #[track_caller]
    pub(crate) fn read(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the process should have answered")
    }

    pub(crate) fn send(&mut self, line: &str) {
        writeln!(self.child.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub(crate) fn say(&mut self, line: &str) -> String {
        self.send(line);
        self.read()
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, order: &str) -> i64 {
        self.say(order).parse().unwrap()
    }

    /// Gives a puppet an order that must succeed.
    #[track_caller]
    pub(crate) fn tell(&mut self, order: &str) {
        assert_eq!(self.ask(order), 0, "{order}");
    }

    /// Has a puppet run a kernel to its end, and check the result.
    #[track_caller]
    pub(crate) fn compute(&mut self) {
        self.tell("launch");
        self.tell("check");
    }

    /// Has a puppet launch a kernel, and asserts that it does not run.
    #[track_caller]
    pub(crate) fn launch_in_vain(&mut self) {
        self.tell("launch");
        give_it_a_chance();
        assert_eq!(self.ask("launched?"), 0, "the kernel should have been held");
    }

    #[track_caller]
    pub(crate) fn wait_for_progress(&mut self) {
        let before = self.ask("batches");
        wait_until("more work is done", || self.ask("batches") > before + 1);
    }

    /// Closes its input, and waits for it.
    #[track_caller]
    pub(crate) fn finish(mut self) -> ExitStatus {
        drop(self.child.0.stdin.take());
        self.child.wait()
    }
}
