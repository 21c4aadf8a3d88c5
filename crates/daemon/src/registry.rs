//! The tenants: admitting, changing, following and retiring them.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use runlist_policy::TenantId;
use runlist_protocol::{
    Bytes, DaemonStatus, Device, Name, Percent, Reply, Request, Status, TenantStatus, Terms,
    TermsChange,
};
use rustix::process::geteuid;
use tracing::{info, warn};
use uuid::Uuid;

use crate::access::Caller;
use crate::domain::make_folder;
use crate::process::Process;
use crate::record::Record;
use crate::scheduler::{Pages, Scheduler};

pub(crate) const MAX_TENANTS: usize = 4096;
/// For anyone but the operator.
const MAX_TENANTS_PER_USER: usize = 256;

const NO_DEVICES: &str = "no CUDA or OpenCL device was found";

pub(crate) struct Registry {
    tenants_folder: PathBuf,
    devices: Vec<Device>,
    scheduler: Scheduler,
    tenants: BTreeMap<TenantId, Tenant>,
    last_id: u64,
    /// Tenants whose processes nobody is waiting on yet.
    unfollowed: Vec<TenantId>,
}

struct Tenant {
    /// The name of its folder.
    secret: PathBuf,
    record: Record,
}

impl Registry {
    /// Takes over the tenants that an earlier daemon left behind.
    pub(crate) fn adopt(
        tenants_folder: PathBuf,
        devices: Vec<Device>,
        scheduler: Scheduler,
    ) -> Result<Self> {
        let entries = fs::read_dir(&tenants_folder).context("cannot list the saved tenants")?;
        let mut registry = Self {
            tenants_folder,
            devices,
            scheduler,
            tenants: BTreeMap::new(),
            last_id: 0,
            unfollowed: Vec::new(),
        };
        // The run-time folder may be one that the user keeps other things in.
        let is_ours =
            |name: &str| name.len() == uuid::fmt::Simple::LENGTH && name.parse::<Uuid>().is_ok();
        for entry in
            entries.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_ours))
        {
            let (folder, secret) = (entry.path(), PathBuf::from(entry.file_name()));
            let adopted = Record::load(&folder).and_then(|record| {
                info!("adopting \"{}\"", record.name);
                registry.insert(Tenant { secret: secret.clone(), record }, Pages::open(&folder)?)
            });
            if let Err(error) = adopted {
                match Process::find_in_tenant(&secret, 0) {
                    Some(process) => warn!("process {} runs unscheduled: {error:#}", process.pid),
                    None => remove_folder(&folder),
                }
            }
        }
        Ok(registry)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tenants.is_empty()
    }

    pub(crate) fn take_unfollowed(&mut self) -> Vec<TenantId> {
        std::mem::take(&mut self.unfollowed)
    }

    pub(crate) fn handle(&mut self, uid: u32, process: Process, request: Request) -> Result<Reply> {
        let caller = self.identify(uid, process);
        match request {
            Request::Run { name, program, terms } => {
                if let Caller::Tenant(id) = caller {
                    return self.nest(id, name.as_ref(), &terms);
                }
                let record = Record {
                    name: self.choose_name(name, &program)?,
                    uid,
                    terms: self.checked_terms(&terms, &Terms::default())?,
                    paused: false,
                    overruled: false,
                    anchor: process,
                    born: process.started,
                };
                self.admit(caller, record)
            }
            Request::Set(name, change) => self.change(caller, &name, &change, None),
            Request::Pause(name) => self.change(caller, &name, &TermsChange::default(), Some(true)),
            Request::Resume(name) => {
                self.change(caller, &name, &TermsChange::default(), Some(false))
            }
            Request::Status => Ok(Reply::Status(self.status(caller))),
        }
    }

    /// Returns a process to wait for, or retires the tenant if it has none left. The process may be
    /// dead, if the survivors are known only by their seats.
    pub(crate) fn follow(&mut self, id: TenantId) -> Option<Process> {
        let Tenant { secret, record } = self.tenants.get_mut(&id)?;
        if record.anchor.is_alive() {
            return Some(record.anchor);
        }
        let folder = self.tenants_folder.join(&secret);
        if let Some(heir) = Process::find_in_tenant(secret, record.born) {
            record.anchor = heir;
        } else if !self.scheduler.has_processes(id) {
            info!("\"{}\" has ended", record.name);
            self.scheduler.remove(id);
            self.tenants.remove(&id);
            remove_folder(&folder);
            return None;
        }
        Some(record.anchor)
    }

    /// A process is in a tenant if it or an ancestor is the anchor or was started with the folder.
    fn identify(&self, uid: u32, process: Process) -> Caller {
        let tenant_of = |process: Process| {
            let secret = process.tenant_folder();
            let is_its = |tenant: &Tenant| {
                tenant.record.anchor == process || secret.as_ref() == Some(&tenant.secret)
            };
            self.tenants.iter().find_map(|(&id, tenant)| is_its(tenant).then_some(id))
        };
        match process.lineage().find_map(tenant_of) {
            Some(id) => Caller::Tenant(id),
            None if uid == 0 || uid == geteuid().as_raw() => Caller::Operator { uid },
            None => Caller::User { uid },
        }
    }

    /// A second tenant inside the first would have a limit and a share of its own, on top of the
    /// first's. So the command stays in the first, and asking for anything else is an error.
    fn nest(&self, id: TenantId, name: Option<&Name>, change: &TermsChange) -> Result<Reply> {
        let Tenant { secret, record } = &self.tenants[&id];
        ensure!(
            name.is_none_or(|name| *name == record.name)
                && self.checked_terms(change, &record.terms)? == record.terms,
            "this is already inside tenant \"{}\", and a nested run cannot have a name or terms of its own",
            record.name
        );
        Ok(Reply::Admitted { folder: secret.clone(), warning: None })
    }

    fn admit(&mut self, caller: Caller, record: Record) -> Result<Reply> {
        caller.may_start(&record.terms)?;
        ensure!(
            self.tenants.len() < MAX_TENANTS,
            "the daemon has its maximum of {MAX_TENANTS} tenants"
        );
        if let Caller::User { uid } = caller {
            let owned = self.tenants.values().filter(|tenant| tenant.record.uid == uid).count();
            ensure!(
                owned < MAX_TENANTS_PER_USER,
                "you have the maximum of {MAX_TENANTS_PER_USER} tenants"
            );
        }
        let secret = PathBuf::from(Uuid::new_v4().simple().to_string());
        let folder = self.tenants_folder.join(&secret);
        let create = || {
            make_folder(&folder, 0o711).context("cannot make a tenant in the run-time folder")?;
            let pages = Pages::create(&folder, &self.devices)?;
            record.save(&folder)?;
            info!("admitting \"{}\" (process {})", record.name, record.anchor.pid);
            self.insert(Tenant { secret: secret.clone(), record }, pages)
        };
        create().inspect_err(|_| remove_folder(&folder))?;
        let warning = self
            .devices
            .is_empty()
            .then(|| format!("{NO_DEVICES}, so the command runs unscheduled"));
        Ok(Reply::Admitted { folder: secret, warning })
    }

    fn insert(&mut self, tenant: Tenant, pages: Pages) -> Result<()> {
        self.last_id += 1;
        let id = TenantId(self.last_id);
        let folder = self.tenants_folder.join(&tenant.secret);
        self.scheduler
            .add(id, &folder, pages, &tenant.record)
            .context("cannot listen for the tenant")?;
        self.tenants.insert(id, tenant);
        self.unfollowed.push(id);
        Ok(())
    }

    fn change(
        &mut self,
        caller: Caller,
        name: &Name,
        change: &TermsChange,
        paused: Option<bool>,
    ) -> Result<Reply> {
        let id = self.named(name).filter(|&id| caller.may_see(id, &self.tenants[&id].record));
        let Some(id) = id else {
            match caller {
                Caller::Tenant(_) => bail!("a tenant cannot change another"),
                Caller::Operator { .. } | Caller::User { .. } => {
                    bail!("you have no tenant named \"{name}\"")
                }
            }
        };
        let Tenant { secret, record: old } = &self.tenants[&id];
        let terms = self.checked_terms(change, &old.terms)?;
        let new = Record { terms, paused: paused.unwrap_or(old.paused), ..old.clone() };
        let record = caller.change(old, new, &self.devices)?;
        let (uses, _) = self.scheduler.report(id);
        if let Some(used) = uses.iter().find(|used| {
            used.processes > 0 && !record.terms.devices.includes(&self.devices[used.index])
        }) {
            bail!("\"{name}\" is using device {}, which cannot be taken from it", used.index);
        }
        record.save(&self.tenants_folder.join(secret))?;
        self.scheduler.update(id, &record);
        self.tenants.entry(id).and_modify(|tenant| tenant.record = record);
        Ok(Reply::Done)
    }

    /// `old` with the change made, unless it cannot be enforced here.
    fn checked_terms(&self, change: &TermsChange, old: &Terms) -> Result<Terms> {
        let mut terms = change.applied_to(old);
        ensure!(
            !self.devices.is_empty() || terms == Terms::default(),
            "{NO_DEVICES}, so the terms cannot be applied"
        );
        if change.devices.is_some() {
            terms.devices = terms.devices.resolve(&self.devices)?;
        }
        let usable = self.devices.iter().filter(|device| terms.devices.includes(device));
        let largest = usable.map(|device| device.memory_bytes).max();
        if let Some((size, largest)) = terms.memory.zip(largest).filter(|_| change.memory.is_some())
        {
            ensure!(
                size.on_device(largest) <= largest,
                "{size} of memory is more than the device has ({})",
                Bytes(largest)
            );
        }
        Ok(terms)
    }

    fn choose_name(&mut self, name: Option<Name>, program: &str) -> Result<Name> {
        let Some(name) = name else {
            let taken: HashSet<_> =
                self.tenants.values().map(|tenant| &tenant.record.name).collect();
            return Name::candidates(program)
                .find(|name| !taken.contains(name))
                .context("no name is free");
        };
        ensure!(self.named(&name).is_none(), "the name \"{name}\" is already in use");
        Ok(name)
    }

    /// A shell learns that a command has ended as soon as we do, so check before answering.
    fn named(&mut self, name: &Name) -> Option<TenantId> {
        let id = self
            .tenants
            .iter()
            .find_map(|(&id, tenant)| (tenant.record.name == *name).then_some(id))?;
        self.follow(id).map(|_| id)
    }

    fn status(&mut self, caller: Caller) -> Status {
        let visible =
            self.tenants.iter().filter(|&(&id, tenant)| caller.may_see(id, &tenant.record));
        let ids: Vec<_> = visible.map(|(&id, _)| id).collect();
        let describe = |id| {
            let anchor = self.follow(id)?;
            let Record { name, uid, terms, paused, .. } = self.tenants[&id].record.clone();
            let (devices, met_unknown_device) = self.scheduler.report(id);
            Some(TenantStatus {
                name,
                pid: anchor.pid,
                uid,
                class: terms.class,
                weight: terms.weight,
                limit_percent: terms.limit.map(Percent::as_f64),
                paused,
                met_unknown_device,
                devices,
            })
        };
        let mut tenants: Vec<_> = ids.into_iter().filter_map(describe).collect();
        tenants.sort_by(|a, b| a.name.cmp(&b.name));
        let daemon =
            DaemonStatus { pid: std::process::id(), version: env!("CARGO_PKG_VERSION").into() };
        Status { daemon: Some(daemon), devices: self.devices.clone(), tenants }
    }
}

fn remove_folder(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder) {
        warn!("cannot remove {}: {error}", folder.display());
    }
}
