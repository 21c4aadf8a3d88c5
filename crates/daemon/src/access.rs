//! Who may do what.

use anyhow::{Result, bail, ensure};
use runlist_policy::TenantId;
use runlist_protocol::{Class, Device, Terms};

use crate::record::Record;

/// Who is at the other end of the control socket, according to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// Root or the daemon's own user, from outside any tenant.
    Operator { uid: u32 },
    /// Anyone else from outside.
    User { uid: u32 },
    /// A process of this tenant, whoever it runs as.
    Tenant(TenantId),
}

impl Caller {
    /// Whether the tenant exists at all, as far as the caller can tell.
    pub(crate) fn may_see(self, id: TenantId, record: &Record) -> bool {
        match self {
            Self::Operator { .. } => true,
            Self::User { uid } => uid == record.uid,
            Self::Tenant(own) => own == id,
        }
    }

    pub(crate) fn may_start(self, terms: &Terms) -> Result<()> {
        let privileged = matches!(self, Self::Operator { .. });
        ensure!(
            privileged || terms.class <= Class::Normal,
            "on a system daemon, only root may use class {}",
            terms.class
        );
        Ok(())
    }

    /// Checks a change to a tenant that the caller may see, and returns the record to keep.
    pub(crate) fn change(self, old: &Record, new: Record, devices: &[Device]) -> Result<Record> {
        let raised =
            new.terms.raised_over(&old.terms, devices).map(|term| format!("raise the {term} of"));
        let gain = raised.or((old.paused && !new.paused).then(|| "resume".into()));
        match (self, gain) {
            (Self::Operator { uid }, _) => return Ok(Record { overruled: uid != old.uid, ..new }),
            (Self::Tenant(_), Some(gain)) => bail!("cannot {gain} \"{}\" from inside it", old.name),
            (Self::User { .. }, Some(gain)) if old.overruled => {
                bail!("only root may {gain} \"{}\", because root has changed it", old.name)
            }
            _ if new.terms.class > old.terms.class => self.may_start(&new.terms)?,
            _ => {}
        }
        Ok(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::tests::example;

    const ROOT: Caller = Caller::Operator { uid: 0 };
    const OWNER: Caller = Caller::User { uid: 1000 };
    const ITSELF: Caller = Caller::Tenant(TenantId(1));

    fn attempt(caller: Caller, old: &Record, edit: fn(&mut Record)) -> Result<Record, String> {
        let mut new = old.clone();
        edit(&mut new);
        caller.change(old, new, &[]).map_err(|error| error.to_string())
    }

    #[test]
    fn users_see_their_own_tenants_and_tenants_see_themselves() {
        let callers =
            [ROOT, OWNER, ITSELF, Caller::User { uid: 1001 }, Caller::Tenant(TenantId(2))];
        assert_eq!(
            callers.map(|caller| caller.may_see(TenantId(1), &example())),
            [true, true, true, false, false]
        );
    }

    #[test]
    fn a_tenant_can_only_give_things_up() {
        let paused = attempt(ITSELF, &example(), |record| record.paused = true).unwrap();
        assert_eq!(
            attempt(ITSELF, &paused, |r| r.paused = false).unwrap_err(),
            "cannot resume \"train\" from inside it"
        );
        assert!(attempt(ITSELF, &example(), |record| record.terms.class = Class::Batch).is_ok());
        assert!(attempt(ITSELF, &example(), |record| record.terms.limit = None).is_err());
    }

    #[test]
    fn an_owner_may_raise_anything_but_the_class_above_normal() {
        assert!(attempt(OWNER, &example(), |record| record.terms.limit = None).is_ok());
        assert!(attempt(OWNER, &example(), |record| record.terms.class = Class::High).is_err());
        assert!(attempt(ROOT, &example(), |record| record.terms.class = Class::High).is_ok());
    }

    #[test]
    fn an_owner_cannot_undo_what_root_did() {
        let paused = attempt(ROOT, &example(), |record| record.paused = true).unwrap();
        let lowered = attempt(OWNER, &paused, |record| record.terms.class = Class::Batch).unwrap();
        assert!(
            attempt(OWNER, &lowered, |record| record.paused = false)
                .unwrap_err()
                .starts_with("only root")
        );
    }
}
