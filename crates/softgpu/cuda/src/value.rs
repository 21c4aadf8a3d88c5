//! A stream's wait for a value in memory, which anyone may write at any time.

use std::thread;
use std::time::Duration;

use crate::abi::{Address, Result};
use crate::channel::{Chore, Marker};
use crate::driver::Driver;

const LOOK_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    /// As counters that wrap around are compared.
    AtLeast,
    Equal,
    And,
    Nor,
}

#[derive(Clone, Copy)]
pub(crate) struct Awaited {
    pub(crate) address: Address,
    pub(crate) bytes: u8,
    pub(crate) comparison: Comparison,
    pub(crate) value: u64,
}

impl Awaited {
    fn is_met_by(self, found: u64) -> bool {
        // At the top of a word, either width wraps and compares alike.
        let unused = 64 - 8 * self.bytes;
        match self.comparison {
            Comparison::AtLeast => (found.wrapping_sub(self.value) << unused).cast_signed() >= 0,
            Comparison::Equal => found == self.value,
            Comparison::And => found & self.value != 0,
            Comparison::Nor => !(found | self.value) << unused != 0,
        }
    }
}

impl Driver {
    /// A chore that looks until the value is there. It gives up if its stream is to go no further
    /// than `gate`, the command that waits for it.
    pub(crate) fn watch(&self, awaited: Awaited, gate: Marker) -> Result<Chore> {
        let word = self.word_at(awaited.address, awaited.bytes)?;
        Ok(Box::new(move |_| {
            while gate.poll() == Ok(false)
                && word.load().is_ok_and(|found| !awaited.is_met_by(found))
            {
                thread::sleep(LOOK_INTERVAL);
            }
        }))
    }
}
