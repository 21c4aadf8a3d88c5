//! What a new daemon needs to know about a tenant, saved in the tenant's folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use runlist_protocol::{Name, Terms};
use serde::{Deserialize, Serialize};

use crate::process::Process;

const FILE: &str = "tenant.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) name: Name,
    pub(crate) uid: u32,
    pub(crate) terms: Terms,
    pub(crate) paused: bool,
    /// The operator has changed another user's tenant, which that user may not undo.
    pub(crate) overruled: bool,
    /// A process that the tenant lives at least as long as.
    pub(crate) anchor: Process,
    /// When its command was started, in clock ticks after boot. No descendant is older.
    pub(crate) born: u64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    tenant: T,
}

impl Record {
    pub(crate) fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let load = || {
            let saved: Versioned<serde_json::Value> = serde_json::from_slice(&fs::read(&path)?)?;
            ensure!(
                saved.version == VERSION,
                "it has version {}, and this release reads version {VERSION}",
                saved.version
            );
            Ok(serde_json::from_value(saved.tenant)?)
        };
        load().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces the saved record whole. It need not survive a reboot, so it is not synced.
    pub(crate) fn save(&self, folder: &Path) -> Result<()> {
        let (path, draft) = (folder.join(FILE), folder.join("tenant.json.new"));
        fs::write(&draft, serde_json::to_vec(&Versioned { version: VERSION, tenant: self })?)
            .and_then(|()| fs::rename(&draft, &path))
            .context("cannot save the tenant in the run-time folder")
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Every later release has to read this.
    const VERSION_1: &str = r#"{"version":1,"tenant":{"name":"train","uid":1000,"terms":{"devices":"all","class":"normal","weight":100,"limit":"30%","memory":"2GiB"},"paused":false,"overruled":false,"anchor":{"pid":7,"started":5},"born":5}}"#;

    fn load(text: &str) -> Result<Record> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), text).unwrap();
        Record::load(folder.path())
    }

    pub(crate) fn example() -> Record {
        load(VERSION_1).unwrap()
    }

    #[test]
    fn version_1_is_read_whole() {
        let folder = tempfile::tempdir().unwrap();
        example().save(folder.path()).unwrap();
        assert_eq!(fs::read_to_string(folder.path().join(FILE)).unwrap(), VERSION_1);
    }

    #[test]
    fn a_newer_or_torn_record_is_refused_with_the_reason() {
        for (text, reason) in
            [(r#"{"version":2,"tenant":[]}"#, "version 2"), (&VERSION_1[..90], "EOF")]
        {
            let error = format!("{:#}", load(text).unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
