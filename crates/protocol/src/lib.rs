//! The vocabulary that the command line and the daemon share.

#![forbid(unsafe_code)]

mod device;
mod messages;
mod name;
mod status;
mod terms;
mod units;

pub use device::{Api, Device, DeviceSelection, UnknownDevice};
pub use messages::{Envelope, MAX_REQUEST_BYTES, Reply, Request, VERSION};
pub use name::Name;
pub use status::{DaemonStatus, DeviceUse, State, Status, TenantStatus};
pub use terms::{Cap, Class, Terms, TermsChange, Weight};
pub use units::{Bytes, Percent, Size};

/// Why a piece of text is not the value that was asked for. Callers add the text itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(&'static str);

/// Stores and sends a type as the text users write, so both pass the same checks.
macro_rules! serde_as_text {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

serde_as_text!(Class, DeviceSelection, Name, Percent, Size);
