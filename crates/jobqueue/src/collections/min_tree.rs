//! A tournament tree: the least of a set of slots, any of which can change in logarithmic time.
//!
//! `BinaryHeap` cannot change or remove an element, and `BTreeSet` allocates on insertion.

use alloc::vec;
use alloc::vec::Vec;

pub(crate) struct MinTree<V> {
    /// Node 1 is the root, node `n` holds the lesser of `2n` and `2n + 1`, and the second half
    /// holds the slots.
    nodes: Vec<Option<V>>,
}

impl<V: Copy + Ord> MinTree<V> {
    pub(crate) fn new() -> Self {
        Self { nodes: Vec::new() }
    }

    /// Makes room for `slot`.
    pub(crate) fn admit(&mut self, slot: usize) {
        let slots = self.nodes.len() / 2;
        if slot < slots {
            return;
        }
        let grown = vec![None; 2 * (slot + 1).next_power_of_two()];
        let old = core::mem::replace(&mut self.nodes, grown);
        for (slot, &value) in old[slots..].iter().enumerate() {
            self.set(slot, value);
        }
    }

    #[inline]
    pub(crate) fn min(&self) -> Option<V> {
        *self.nodes.get(1)?
    }

    pub(crate) fn set(&mut self, slot: usize, mut value: Option<V>) {
        let mut node = self.nodes.len() / 2 + slot;
        while node > 0 && self.nodes[node] != value {
            self.nodes[node] = value;
            // The root's sibling is the unused node 0.
            value = match (value, self.nodes[node ^ 1]) {
                (Some(ours), Some(sibling)) => Some(ours.min(sibling)),
                (ours, sibling) => ours.or(sibling),
            };
            node /= 2;
        }
    }
}
