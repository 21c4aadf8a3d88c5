//! What a tenant is called.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

const MAX_BYTES: usize = 128;
/// Leaves room for the number that tells namesakes apart.
const MAX_DERIVED_BYTES: usize = MAX_BYTES - 12;

/// Any text of 1 to 128 bytes without control characters. It is never used as a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

impl Name {
    /// The names to try for an unnamed `program`: `train`, `train-2`, `train-3` and so on.
    pub fn candidates(program: &str) -> impl Iterator<Item = Self> + use<> {
        let file_name = program.rsplit('/').next().unwrap_or(program);
        let mut stem: String = file_name.chars().filter(|c| !c.is_control()).collect();
        stem.truncate(stem.floor_char_boundary(MAX_DERIVED_BYTES));
        if stem.trim().is_empty() {
            stem = "tenant".into();
        }
        (1..=u32::MAX).map(move |number| match number {
            1 => Self(stem.clone()),
            _ => Self(format!("{stem}-{number}")),
        })
    }
}

impl FromStr for Name {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.trim().is_empty() {
            Err(ParseError("a name cannot be blank"))
        } else if text.len() > MAX_BYTES {
            Err(ParseError("a name can have at most 128 bytes"))
        } else if text.contains(char::is_control) {
            Err(ParseError("a name cannot contain control characters"))
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_text_but_cannot_drive_a_terminal() {
        assert!("../etc; $(ls) 训练".parse::<Name>().is_ok());
        for text in ["", " ", "a\nb", "\x1b[2J", &"x".repeat(129)] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn derived_names_are_numbered_and_always_valid() {
        let names: Vec<_> = Name::candidates("./bin/train").take(2).map(|n| n.0).collect();
        assert_eq!(names, ["train", "train-2"]);
        for program in ["", "dir/", "\n", &"训".repeat(100)] {
            for name in Name::candidates(program).take(2) {
                assert_eq!(name.0.parse(), Ok(name));
            }
        }
    }
}
