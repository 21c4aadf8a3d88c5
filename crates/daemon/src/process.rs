//! What `/proc` says about who belongs to which tenant.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, iter, thread};

use runlist_pages::TENANT_VARIABLE;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

/// How often to read again what changed under us.
const MAX_ATTEMPTS: usize = 200;

/// One process, and never a later one that is given the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    /// Clock ticks after boot.
    pub(crate) started: u64,
}

impl Process {
    /// The process with this id, unless it has exited.
    pub(crate) fn living(pid: i32) -> Option<Self> {
        Stat::read(pid).map(|stat| stat.process)
    }

    pub(crate) fn is_alive(self) -> bool {
        Self::living(self.pid) == Some(self)
    }

    /// A descriptor that turns readable when the process exits. Old kernels have none.
    pub(crate) fn exit_notice(self) -> Option<OwnedFd> {
        pidfd_open(Pid::from_raw(self.pid)?, PidfdFlags::empty()).ok().filter(|_| self.is_alive())
    }

    /// This process, its parent, and so on.
    pub(crate) fn lineage(self) -> impl Iterator<Item = Self> {
        iter::successors(Stat::read(self.pid), |stat| Stat::read(stat.parent))
            .map(|stat| stat.process)
    }

    /// The name of the tenant folder that the process was started with.
    pub(crate) fn tenant_folder(self) -> Option<PathBuf> {
        // During an exec the environment reads as empty or cut short, so a miss is believed only
        // when it repeats outside one.
        let mut last_miss = None;
        for _ in 0..MAX_ATTEMPTS {
            let is_in_exec = Stat::read(self.pid)?.is_in_exec;
            let environment = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
            let mut entries = environment.split(|&byte| byte == 0);
            let value = entries.find_map(|entry| {
                entry.strip_prefix(TENANT_VARIABLE.as_bytes())?.strip_prefix(b"=")
            });
            if let Some(path) = value.filter(|_| environment.ends_with(&[0])) {
                return Path::new(OsStr::from_bytes(path)).file_name().map(PathBuf::from);
            } else if is_in_exec && environment.is_empty() {
                thread::sleep(Duration::from_millis(1));
                last_miss = None;
            } else if last_miss.replace(environment) == last_miss {
                break;
            }
        }
        None
    }

    /// Any process of the tenant whose folder has this name, among those started at `since` or later.
    pub(crate) fn find_in_tenant(folder: &Path, since: u64) -> Option<Self> {
        // A process that forks and exits while we look leaves a child that was not in the list.
        let mut seen = HashSet::new();
        for _ in 0..MAX_ATTEMPTS {
            let mut any_vanished = false;
            let entries = fs::read_dir("/proc").ok()?;
            let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
            for pid in pids.filter(|&pid| seen.insert(pid)).collect::<Vec<_>>() {
                match Self::living(pid) {
                    Some(process) if process.started < since => {}
                    Some(process) if process.tenant_folder().as_deref() == Some(folder) => {
                        return Some(process);
                    }
                    _ => any_vanished |= Stat::read(pid).is_none_or(|stat| stat.is_exiting),
                }
            }
            if !any_vanished {
                break;
            }
        }
        None
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Stat {
    process: Process,
    parent: i32,
    is_in_exec: bool,
    is_exiting: bool,
}

impl Stat {
    /// There is none for a process that has exited.
    fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, stat: &[u8]) -> Option<Self> {
        const PF_EXITING: u64 = 0x4;
        const PF_KTHREAD: u64 = 0x20_0000;
        // The command's name comes first, and may hold anything.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = after_name.split_ascii_whitespace().collect();
        // As proc_pid_stat(5) numbers them.
        let field = |number: usize| fields.get(number - 3).copied();
        let number = |number| field(number)?.parse::<u64>().ok();
        let (flags, threads, started, code_address) =
            (number(9)?, number(20)?, number(22)?, number(26)?);
        // A main thread that exits before the others looks like a zombie too.
        let exited = matches!(field(3)?, "Z" | "X") && threads <= 1;
        (!exited).then_some(Self {
            process: Process { pid, started },
            parent: field(4)?.parse().ok()?,
            is_exiting: flags & PF_EXITING != 0,
            is_in_exec: code_address == 0 && flags & (PF_EXITING | PF_KTHREAD) == 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(name: &str, state: char, threads: u32) -> Option<Stat> {
        let line = format!(
            "7 ({name}) {state} 3 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 555 0 0 0 1\n"
        );
        Stat::parse(7, line.as_bytes())
    }

    #[test]
    fn a_command_name_cannot_forge_a_parent() {
        let expected = Stat {
            process: Process { pid: 7, started: 555 },
            parent: 3,
            is_in_exec: false,
            is_exiting: false,
        };
        assert_eq!(stat("x) S 1 (y", 'R', 1), Some(expected));
    }

    #[test]
    fn a_zombie_is_dead_unless_it_still_has_threads() {
        assert!(stat("x", 'Z', 1).is_none() && stat("x", 'Z', 2).is_some());
    }

    #[test]
    fn a_reused_id_is_another_process() {
        let this = Process::living(rustix::process::getpid().as_raw_pid()).unwrap();
        assert!(this.is_alive() && !Process { started: this.started + 1, ..this }.is_alive());
    }
}
