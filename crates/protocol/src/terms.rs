//! What a tenant is entitled to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Device, DeviceSelection, ParseError, Percent, Size};

/// Strict priority: a greater class runs first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Runs when nothing else wants to.
    Batch,
    /// The default.
    #[default]
    Normal,
    /// For services.
    High,
    /// Ahead of everything.
    Realtime,
}

impl Class {
    /// Every class, from lowest to highest.
    pub const ALL: [Self; 4] = [Self::Batch, Self::Normal, Self::High, Self::Realtime];

    const fn as_str(self) -> &'static str {
        match self {
            Self::Batch => "batch",
            Self::Normal => "normal",
            Self::High => "high",
            Self::Realtime => "realtime",
        }
    }
}

impl FromStr for Class {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::ALL
            .into_iter()
            .find(|class| class.as_str().eq_ignore_ascii_case(text.trim()))
            .ok_or(ParseError("the classes are realtime, high, normal and batch"))
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A tenant's part of its class's device time, from 1 to 10,000.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u16")]
pub struct Weight(u16);

impl Weight {
    const INVALID: ParseError = ParseError("a weight is a whole number from 1 to 10000");

    /// The weight as a number.
    pub const fn get(self) -> u16 {
        self.0
    }
}

impl Default for Weight {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<u16> for Weight {
    type Error = ParseError;

    fn try_from(weight: u16) -> Result<Self, ParseError> {
        (1..=10_000).contains(&weight).then_some(Self(weight)).ok_or(Self::INVALID)
    }
}

impl FromStr for Weight {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.trim().parse::<u16>().map_err(|_| Self::INVALID)?.try_into()
    }
}

/// A tenant's terms. They apply to each of its devices separately.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// The devices it may use.
    pub devices: DeviceSelection,
    /// Its priority.
    pub class: Class,
    /// Its part of the class.
    pub weight: Weight,
    /// The most device time it may use. Never 100%, which is no limit.
    pub limit: Option<Percent>,
    /// The most memory it may hold, which is also set aside for it.
    pub memory: Option<Size>,
}

impl Terms {
    /// The memory quota on `device`, in bytes.
    pub fn quota_on(&self, device: &Device) -> Option<u64> {
        let capacity = device.memory_bytes;
        self.memory.map(|size| size.on_device(capacity).min(capacity))
    }

    /// The name of a term in which these give more than `old`, if there is one.
    pub fn raised_over(&self, old: &Self, devices: &[Device]) -> Option<&'static str> {
        let limit = |terms: &Self| terms.limit.unwrap_or(Percent::WHOLE);
        let quota = |terms: &Self, device| terms.quota_on(device).unwrap_or(u64::MAX);
        let mut usable = devices.iter().filter(|device| self.devices.includes(device));
        let raised = [
            ("class", self.class > old.class),
            ("weight", self.weight > old.weight),
            ("limit", limit(self) > limit(old)),
            ("devices", usable.clone().any(|device| !old.devices.includes(device))),
            ("memory", usable.any(|device| quota(self, device) > quota(old, device))),
        ];
        raised.into_iter().find_map(|(term, raised)| raised.then_some(term))
    }
}

/// A cap to set, or `none` to lift one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cap<T> {
    /// No cap.
    Lifted,
    /// This much.
    At(T),
}

impl<T> Cap<T> {
    /// The cap, if there is one.
    pub fn into_option(self) -> Option<T> {
        match self {
            Self::Lifted => None,
            Self::At(cap) => Some(cap),
        }
    }
}

impl<T: FromStr> FromStr for Cap<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::Lifted);
        }
        text.parse().map(Self::At)
    }
}

/// The terms that a command line names. The others stay as they are.
///
/// A term that this release does not know is an error, so it is never silently unenforced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "each field is documented on `Terms`")]
pub struct TermsChange {
    pub devices: Option<DeviceSelection>,
    pub class: Option<Class>,
    pub weight: Option<Weight>,
    pub limit: Option<Cap<Percent>>,
    pub memory: Option<Cap<Size>>,
}

impl TermsChange {
    /// `terms` with this change made.
    pub fn applied_to(&self, terms: &Terms) -> Terms {
        let limit = self.limit.map_or(terms.limit, Cap::into_option);
        Terms {
            devices: self.devices.as_ref().unwrap_or(&terms.devices).clone(),
            class: self.class.unwrap_or(terms.class),
            weight: self.weight.unwrap_or(terms.weight),
            limit: limit.filter(|&limit| limit < Percent::WHOLE),
            memory: self.memory.map_or(terms.memory, Cap::into_option),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::device::tests::devices;

    fn modest() -> Terms {
        let terms = json!({
            "devices": "0,1", "class": "normal", "weight": 100, "limit": "30%", "memory": "2GiB"
        });
        from_value(terms).unwrap()
    }

    fn changed(change: Value) -> Terms {
        from_value::<TermsChange>(change).unwrap().applied_to(&modest())
    }

    #[test]
    fn a_change_leaves_the_other_terms_alone() {
        assert_eq!(changed(json!({"class": "BATCH"})), Terms { class: Class::Batch, ..modest() });
    }

    #[test]
    fn a_limit_of_everything_is_no_limit() {
        assert_eq!(changed(json!({"limit": {"at": "100%"}})).limit, None);
    }

    #[test]
    fn every_way_to_get_more_counts_as_raising() {
        for (term, change) in [
            ("class", json!({"class": "high"})),
            ("weight", json!({"weight": 101})),
            ("limit", json!({"limit": {"at": "31%"}})),
            ("limit", json!({"limit": "lifted"})),
            ("memory", json!({"memory": {"at": "26%"}})),
            ("memory", json!({"memory": "lifted"})),
            ("devices", json!({"devices": "all"})),
        ] {
            assert_eq!(changed(change).raised_over(&modest(), &devices()), Some(term));
        }
    }

    #[test]
    fn asking_for_the_same_or_less_is_not_raising() {
        let less = json!({"devices": "1", "class": "batch", "weight": 1, "memory": {"at": "25%"}});
        assert_eq!(changed(less).raised_over(&modest(), &devices()), None);
    }

    #[test]
    fn messages_pass_the_same_checks_as_flags() {
        for change in [json!({"weight": 0}), json!({"limit": {"at": "0%"}}), json!({"turbo": 1})] {
            assert!(from_value::<TermsChange>(change).is_err());
        }
    }
}
