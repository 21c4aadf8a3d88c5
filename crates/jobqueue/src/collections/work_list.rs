//! A first-in, first-out set of small keys.

use alloc::vec::Vec;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Absent,
    Last,
    Before(usize),
}

#[derive(Default)]
pub(crate) struct WorkList {
    entries: Vec<Entry>,
    /// The first and last keys.
    ends: Option<(usize, usize)>,
}

impl WorkList {
    /// Makes room for `key`.
    pub(crate) fn admit(&mut self, key: usize) {
        if key >= self.entries.len() {
            self.entries.resize(key + 1, Entry::Absent);
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_none()
    }

    /// Appends `key`, unless it is already listed.
    #[inline]
    pub(crate) fn push(&mut self, key: usize) {
        if self.entries[key] != Entry::Absent {
            return;
        }
        self.entries[key] = Entry::Last;
        self.ends = Some(match self.ends {
            Some((first, last)) => {
                self.entries[last] = Entry::Before(key);
                (first, key)
            }
            None => (key, key),
        });
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<usize> {
        let (first, last) = self.ends?;
        self.ends = match core::mem::replace(&mut self.entries[first], Entry::Absent) {
            Entry::Before(next) => Some((next, last)),
            Entry::Last | Entry::Absent => None,
        };
        Some(first)
    }
}
