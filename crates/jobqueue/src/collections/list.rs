//! A doubly linked list threaded through a slab.

use slab::Slab;

const NONE: usize = usize::MAX;

fn key(link: usize) -> Option<usize> {
    (link != NONE).then_some(link)
}

/// An element's place in at most one list.
#[derive(Clone, Copy)]
pub(crate) struct Links {
    previous: usize,
    next: usize,
}

impl Links {
    pub(crate) const DETACHED: Self = Self { previous: NONE, next: NONE };

    pub(crate) fn next(self) -> Option<usize> {
        key(self.next)
    }
}

/// An element that can be in one list of each `KIND` at a time.
pub(crate) trait Linked<const KIND: u8> {
    fn links(&mut self) -> &mut Links;
}

pub(crate) struct List<const KIND: u8> {
    first: usize,
    last: usize,
    len: usize,
}

impl<const KIND: u8> List<KIND> {
    pub(crate) const EMPTY: Self = Self { first: NONE, last: NONE, len: 0 };

    pub(crate) fn first(&self) -> Option<usize> {
        key(self.first)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn push_back(&mut self, slab: &mut Slab<impl Linked<KIND>>, element: usize) {
        *slab[element].links() = Links { previous: self.last, next: NONE };
        match key(self.last) {
            Some(last) => slab[last].links().next = element,
            None => self.first = element,
        }
        self.last = element;
        self.len += 1;
    }

    #[inline]
    pub(crate) fn remove(&mut self, slab: &mut Slab<impl Linked<KIND>>, element: usize) {
        let Links { previous, next } = *slab[element].links();
        match key(previous) {
            Some(previous) => slab[previous].links().next = next,
            None => self.first = next,
        }
        match key(next) {
            Some(next) => slab[next].links().previous = previous,
            None => self.last = previous,
        }
        self.len -= 1;
    }

    #[inline]
    pub(crate) fn pop_front(&mut self, slab: &mut Slab<impl Linked<KIND>>) -> Option<usize> {
        let first = self.first()?;
        self.remove(slab, first);
        Some(first)
    }
}
