//! What `/proc` says about who belongs to which tenant.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use runlist_pages::TENANT_VARIABLE;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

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
        Self::with_parent(pid).map(|(process, _)| process)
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
        let lineage =
            iter::successors(Self::with_parent(self.pid), |&(_, parent)| Self::with_parent(parent));
        lineage.map(|(process, _)| process)
    }

    /// The name of the tenant folder that the process was started with.
    pub(crate) fn tenant_folder(self) -> Option<PathBuf> {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let mut variables = environment.split(|&byte| byte == 0);
        let path = variables
            .find_map(|entry| entry.strip_prefix(TENANT_VARIABLE.as_bytes())?.strip_prefix(b"="))?;
        Path::new(OsStr::from_bytes(path)).file_name().map(PathBuf::from)
    }

    /// Any process of the tenant whose folder has this name, among those started at `since` or later.
    pub(crate) fn find_in_tenant(folder: &Path, since: u64) -> Option<Self> {
        let pids = fs::read_dir("/proc")
            .ok()?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut recent = pids.filter_map(Self::living).filter(|process| process.started >= since);
        recent.find(|process| process.tenant_folder().as_deref() == Some(folder))
    }

    fn with_parent(pid: i32) -> Option<(Self, i32)> {
        parse_stat(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }
}

fn parse_stat(pid: i32, stat: &[u8]) -> Option<(Process, i32)> {
    // The command's name comes first, and may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<_> = after_name.split_ascii_whitespace().collect();
    // As proc_pid_stat(5) numbers them.
    let field = |number: usize| fields.get(number - 3).copied();
    let (state, parent, threads, started) = (field(3)?, field(4)?, field(20)?, field(22)?);
    // A main thread that exits before the others looks like a zombie too.
    let exited = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
    (!exited).then_some((Process { pid, started: started.parse().ok()? }, parent.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(name: &str, state: char, threads: u32) -> Option<(Process, i32)> {
        let line =
            format!("7 ({name}) {state} 3 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 555 0 0\n");
        parse_stat(7, line.as_bytes())
    }

    #[test]
    fn a_command_name_cannot_forge_a_parent() {
        assert_eq!(stat("x) S 1 (y", 'R', 1), Some((Process { pid: 7, started: 555 }, 3)));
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
