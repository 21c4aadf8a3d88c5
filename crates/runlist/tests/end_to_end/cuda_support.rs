//! CUDA tenants on the software GPU.

use std::fs;
use std::process::Command;

use crate::support::{Machine, Process, RUNLIST, source};

pub(crate) const OUT_OF_MEMORY: i64 = 2;

macro_rules! require_python {
    () => {
        $crate::support::require!($crate::support::is_installed("python3"), "python3")
    };
}

pub(crate) use require_python;

/// A machine whose only devices are software GPUs, which last as long as it does.
pub(crate) struct Gpus {
    _keeper: Process,
    pub(crate) machine: Machine,
}

impl Gpus {
    pub(crate) fn new(count: u8) -> Self {
        let machine = Machine::new().with("OCL_ICD_VENDORS", "/nonexistent");
        let mut keeper =
            Process::start(&mut machine.runlist(&format!("softgpu --count {count} -- cat")));
        keeper.say("ready");
        Self { _keeper: keeper, machine }
    }

    /// A command that is not a tenant.
    pub(crate) fn bare(&self) -> Command {
        self.machine.runlist("softgpu --")
    }

    pub(crate) fn runlist(&self, words: &str) -> Command {
        let mut command = self.bare();
        command.arg(RUNLIST).args(words.split_whitespace());
        command
    }

    /// A tenant that takes orders, and has not initialised CUDA yet.
    pub(crate) fn closed_puppet(&self, name: &str, terms: &str) -> Process {
        puppet(self.runlist(&format!("run --name {name} {terms} -- python3")))
    }

    pub(crate) fn puppet(&self, name: &str, terms: &str) -> Process {
        let mut puppet = self.closed_puppet(name, terms);
        puppet.tell("open");
        puppet
    }

    /// A command with a running tenant's environment, as if that had started it.
    pub(crate) fn inside(&self, tenant: &Process, program: &str) -> Command {
        let environment = fs::read_to_string(format!("/proc/{}/environ", tenant.pid())).unwrap();
        let mut command = self.machine.command(program);
        command.envs(environment.split('\0').filter_map(|entry| entry.split_once('=')));
        command
    }

    pub(crate) fn sibling_of(&self, tenant: &Process) -> Process {
        let mut sibling = puppet(self.inside(tenant, "python3"));
        sibling.tell("open");
        sibling
    }

    /// What the daemon says that a tenant holds, in MiB.
    pub(crate) fn charged(&self, name: &str) -> i64 {
        self.machine.usage(name, "memory_used_bytes").as_i64().unwrap() >> 20
    }
}

/// Has a command that ends in `python3` run the puppet.
pub(crate) fn puppet(mut python: Command) -> Process {
    let mut puppet = Process::start(python.arg(source("cuda_puppet.py")));
    puppet.ask("pid");
    puppet
}

/// The MiB that CUDA says are free.
#[track_caller]
pub(crate) fn free(puppet: &mut Process) -> i64 {
    puppet.say("memory").split_once(' ').unwrap().1.parse().unwrap()
}
