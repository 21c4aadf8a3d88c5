//! The control socket's messages: one line of JSON each way, then the connection closes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Name, Status, TermsChange};

/// Rises when a message changes in a way that an older peer would misread.
pub const VERSION: u32 = 1;

/// The longest request that the daemon reads.
pub const MAX_REQUEST_BYTES: u64 = 64 << 10;

/// A request with the version it is written in.
#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope<T> {
    /// The sender's [`VERSION`].
    pub version: u32,
    /// The request.
    pub request: T,
}

/// What a client asks of the daemon. Who asks is read from the socket, never from the message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Make the calling process a tenant.
    Run {
        /// Derived from `program` if absent.
        name: Option<Name>,
        /// What the caller is about to become.
        program: String,
        /// How its terms differ from the defaults.
        terms: TermsChange,
    },
    /// Change a tenant's terms.
    Set(Name, TermsChange),
    /// Hold a tenant's work.
    Pause(Name),
    /// Let a paused tenant go on.
    Resume(Name),
    /// Report on the devices, and on the tenants that the caller may see.
    Status,
}

/// The daemon's answer.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The caller is a tenant.
    Admitted {
        /// The name of the tenant's folder, within the daemon's `tenants` folder.
        folder: PathBuf,
        /// Something the user should know.
        warning: Option<String>,
    },
    /// The change is in force.
    Done,
    /// The report.
    Status(Status),
    /// Nothing was changed, for this reason.
    Refused(String),
}
