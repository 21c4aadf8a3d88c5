//! Percentages and sizes, as users write them.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// A share from 0.01% to 100%, in steps of 0.01%.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Percent(u16);

impl Percent {
    /// 100%.
    pub const WHOLE: Self = Self(10_000);

    /// The share in hundredths of a percent, from 1 to 10,000.
    pub const fn basis_points(self) -> u16 {
        self.0
    }

    /// This share of `whole`, rounded down.
    pub fn of(self, whole: u64) -> u64 {
        let (share, all) = (u64::from(self.0), u64::from(Self::WHOLE.0));
        whole / all * share + whole % all * share / all
    }

    /// The number before the percent sign.
    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / 100.0
    }
}

impl FromStr for Percent {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let basis_points = text
            .trim()
            .strip_suffix('%')
            .and_then(|number| scale_decimal(number.trim_end(), 100))
            .ok_or(ParseError("expected a percentage such as 30%"))?;
        u16::try_from(basis_points)
            .ok()
            .filter(|points| (1..=Self::WHOLE.0).contains(points))
            .map(Self)
            .ok_or(ParseError("a percentage must be from 0.01% to 100%"))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.as_f64())
    }
}

/// An amount of a device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The same on every device. Never zero.
    Bytes(u64),
    /// A share of whichever device it is applied to.
    Share(Percent),
}

impl Size {
    /// The size in bytes on a device that has `capacity` bytes. It may exceed them.
    pub fn on_device(self, capacity: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Share(share) => share.of(capacity),
        }
    }
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const MALFORMED: ParseError = ParseError("expected a size such as 512MiB, 8GiB or 25%");
        let text = text.trim();
        if text.ends_with('%') {
            return text.parse().map(Self::Share);
        }
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let suffix = text[number.len()..].to_ascii_lowercase();
        let power = match suffix.as_str() {
            "" if scale_decimal(number, 1).is_some() => {
                return Err(ParseError("a size needs a unit, as in 512MiB or 8GiB"));
            }
            "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            "p" | "pb" | "pi" | "pib" => 5,
            _ => return Err(MALFORMED),
        };
        let bytes = scale_decimal(number.trim_end(), 1 << (10 * power)).ok_or(MALFORMED)?;
        match u64::try_from(bytes) {
            Ok(0) => Err(ParseError("a size must be more than zero")),
            Ok(bytes) => Ok(Self::Bytes(bytes)),
            Err(_) => Err(ParseError("a size must be under 16384PiB")),
        }
    }
}

/// Exact, so that it parses back to the same value.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Share(share) => share.fmt(f),
            Self::Bytes(bytes) => {
                let power = (bytes.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
                write!(f, "{}{}", bytes >> (10 * power), UNITS[power])
            }
        }
    }
}

/// Displays a byte count for people, rounded down to a tenth of its unit.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let tenths = (u128::from(self.0) * 10) >> (10 * power);
        match tenths % 10 {
            0 => write!(f, "{}{}", tenths / 10, UNITS[power]),
            tenth => write!(f, "{}.{tenth}{}", tenths / 10, UNITS[power]),
        }
    }
}

/// `number` times `scale`, rounded down and saturating. Floats would accept `nan` and `1e3`, and
/// make 0.29% into 28 basis points.
fn scale_decimal(number: &str, scale: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction_digits = u32::try_from(fraction.len()).ok().filter(|&n| n <= 18)?;
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut digits = whole.chars().chain(fraction.chars());
    let mantissa = digits.try_fold(0u128, |value, digit| {
        Some(value.saturating_mul(10).saturating_add(digit.to_digit(10)?.into()))
    })?;
    Some(mantissa.saturating_mul(scale) / 10u128.pow(fraction_digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_binary_in_any_spelling() {
        for text in ["8GiB", "8Gi", "8g", "8GB", "8gIb", " 8 GiB ", "8192m", "8.0G"] {
            assert_eq!(text.parse(), Ok(Size::Bytes(8 << 30)), "{text}");
        }
        assert_eq!("1.5g".parse(), Ok(Size::Bytes(3 << 29)));
    }

    #[test]
    fn a_bad_size_names_its_fault() {
        for (text, fault) in [
            ("512", "needs a unit"),
            ("0GiB", "more than zero"),
            ("0.1B", "more than zero"),
            ("16384PiB", "under"),
            (&format!("{}g", "9".repeat(60)), "under"),
            ("150%", "0.01% to 100%"),
            ("", "expected a size"),
            ("GiB", "expected a size"),
            ("-1GiB", "expected a size"),
            ("1e3MiB", "expected a size"),
            ("1,5GiB", "expected a size"),
            ("8Gigs", "expected a size"),
            ("８GiB", "expected a size"),
        ] {
            let error = text.parse::<Size>().unwrap_err().to_string();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }

    #[test]
    fn percentages_out_of_range_or_without_a_sign_are_refused() {
        for text in ["0%", "0.001%", "100.01%", "150%", "-5%", "30", "0.3", "nan%", "%"] {
            assert!(text.parse::<Percent>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_percentage_survives_being_written_and_read() {
        for points in 1..=10_000 {
            assert_eq!(Percent(points).to_string().parse(), Ok(Percent(points)));
        }
    }

    #[test]
    fn sizes_survive_being_written_and_read() {
        for bytes in [1, 1023, 1024, 1025, 3 << 29, 1 << 63, u64::MAX] {
            assert_eq!(Size::Bytes(bytes).to_string().parse(), Ok(Size::Bytes(bytes)));
        }
    }

    #[test]
    fn a_share_is_taken_of_the_device() {
        assert_eq!("25%".parse::<Size>().unwrap().on_device(80 << 30), 20 << 30);
        assert_eq!(Percent::WHOLE.of(u64::MAX), u64::MAX);
    }

    #[test]
    fn byte_counts_are_rounded_for_people() {
        let shown = [0, 1023, 1536, 2 << 30, 23_126_052_864].map(|n| Bytes(n).to_string());
        assert_eq!(shown, ["0B", "1023B", "1.5KiB", "2GiB", "21.5GiB"]);
    }
}
