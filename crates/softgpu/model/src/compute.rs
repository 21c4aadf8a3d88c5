//! The compute engine, which runs one context at a time.
//!
//! Contexts with work stand on a round-robin runlist. The first keeps the engine until it runs out
//! of work, or until its slice is over and its kernels have reached a point where they can stop.
//! Within a context, kernels run side by side as far as the multiprocessors go, a block to each.

use std::collections::VecDeque;

use runlist_softgpu_link::{Config, Kernel, Length, Nanos, Preemption};

use crate::ContextId;
use crate::device::Ticket;

/// How long a context keeps the engine while others wait.
pub const TIME_SLICE: Nanos = 2_000_000;
/// How long the engine does nothing between two contexts.
pub const CONTEXT_SWITCH: Nanos = 25_000;
/// How long a barrier takes to notice that its peers have come.
const BARRIER_EXIT: Nanos = 1_000;

pub(crate) struct Resident {
    pub(crate) ticket: Ticket,
    pub(crate) kernel: Kernel,
    pub(crate) started: bool,
    /// Its device time so far.
    pub(crate) elapsed: Nanos,
}

impl Resident {
    pub(crate) fn leave_barrier(&mut self) {
        self.kernel.length = Length::Fixed(self.elapsed + BARRIER_EXIT);
    }

    fn remaining(&self) -> Option<Nanos> {
        match self.kernel.length {
            Length::Fixed(total) => Some(total - self.elapsed),
            Length::Barrier { .. } | Length::Endless => None,
        }
    }
}

struct Group {
    context: ContextId,
    /// By priority, and then by arrival.
    kernels: Vec<Resident>,
}

pub(crate) struct Compute {
    multiprocessors: u32,
    preemption: Preemption,
    runlist: VecDeque<Group>,
    /// The context whose state is in the engine, or on its way in.
    loaded: Option<ContextId>,
    switch_left: Nanos,
    slice_used: Nanos,
}

impl Compute {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            multiprocessors: config.model.card().multiprocessors,
            preemption: config.preemption,
            runlist: VecDeque::new(),
            loaded: None,
            switch_left: 0,
            slice_used: 0,
        }
    }

    pub(crate) fn add(&mut self, ticket: Ticket, kernel: Kernel) {
        let context = ticket.origin.context;
        let place = self.runlist.iter().position(|group| group.context == context);
        let place = place.unwrap_or_else(|| {
            self.runlist.push_back(Group { context, kernels: Vec::new() });
            self.runlist.len() - 1
        });
        let kernels = &mut self.runlist[place].kernels;
        let rank = kernels.partition_point(|k| k.ticket.origin.priority <= ticket.origin.priority);
        kernels.insert(rank, Resident { ticket, kernel, started: false, elapsed: 0 });
    }

    pub(crate) fn cancel(&mut self, doomed: impl Fn(&Ticket) -> bool) {
        for group in &mut self.runlist {
            group.kernels.retain(|kernel| !doomed(&kernel.ticket));
        }
    }

    /// Those of the context that has the engine come first.
    pub(crate) fn kernels(&mut self) -> impl Iterator<Item = &mut Resident> {
        self.runlist.iter_mut().flat_map(|group| &mut group.kernels)
    }

    pub(crate) fn current(&self) -> Option<ContextId> {
        self.runlist.front().map(|group| group.context)
    }

    /// Decides what runs next. It is called once all the work of this instant has been added, so
    /// that a context does not lose its turn between one kernel and the next.
    pub(crate) fn schedule(&mut self) {
        self.runlist.retain(|group| !group.kernels.is_empty());
        if self.current() == self.loaded && self.is_draining() && self.running().next().is_none() {
            self.runlist.rotate_left(1);
        }
        let Some(context) = self.current() else {
            self.slice_used = 0;
            return;
        };
        if self.loaded != Some(context) {
            self.switch_left = if self.loaded.is_some() { CONTEXT_SWITCH } else { 0 };
            (self.loaded, self.slice_used) = (Some(context), 0);
        }
        if self.switch_left == 0 && !self.is_draining() {
            self.start_what_fits();
        }
    }

    /// How long until [`Self::schedule`] might decide otherwise.
    pub(crate) fn next_change(&self) -> Option<Nanos> {
        self.current()?;
        if self.switch_left > 0 {
            return Some(self.switch_left);
        }
        if self.is_draining() {
            return self.running().filter_map(|kernel| self.until_stoppable(kernel)).min();
        }
        let slice = (self.runlist.len() > 1).then(|| TIME_SLICE - self.slice_used);
        self.running().filter_map(Resident::remaining).chain(slice).min()
    }

    /// Lets `time` pass, at most [`Self::next_change`]. Returns the context that was busy for it.
    pub(crate) fn run(&mut self, time: Nanos, mut finish: impl FnMut(Ticket)) -> Option<ContextId> {
        if self.switch_left > 0 {
            self.switch_left = self.switch_left.saturating_sub(time);
            return None;
        }
        let mut kernels = std::mem::take(&mut self.runlist.front_mut()?.kernels);
        for kernel in kernels.iter_mut().filter(|kernel| self.is_running(kernel)) {
            kernel.elapsed += time;
        }
        for kernel in kernels.extract_if(.., |k| k.started && k.remaining() == Some(0)) {
            finish(kernel.ticket);
        }
        self.runlist[0].kernels = kernels;
        self.slice_used += time;
        if self.runlist.len() == 1 {
            // With nobody waiting, one slice follows another.
            self.slice_used %= TIME_SLICE;
        }
        self.current()
    }

    fn start_what_fits(&mut self) {
        let all = self.multiprocessors;
        let width = |resident: &Resident| resident.kernel.blocks.min(all);
        let kernels = &mut self.runlist[0].kernels;
        let mut free = all - kernels.iter().filter(|k| k.started).map(width).sum::<u32>();
        for kernel in kernels.iter_mut().filter(|kernel| !kernel.started) {
            if let Some(left) = free.checked_sub(width(kernel)) {
                (kernel.started, free) = (true, left);
            } else {
                // A wide kernel is not starved by narrow ones behind it. Timestamps still pass.
                free = 0;
            }
        }
    }

    fn is_draining(&self) -> bool {
        self.slice_used >= TIME_SLICE && self.runlist.len() > 1
    }

    fn running(&self) -> impl Iterator<Item = &Resident> {
        let kernels = self.runlist.front().into_iter().flat_map(|group| &group.kernels);
        kernels.filter(|kernel| self.is_running(kernel))
    }

    fn is_running(&self, kernel: &Resident) -> bool {
        kernel.started && !(self.is_draining() && self.until_stoppable(kernel) == Some(0))
    }

    fn until_stoppable(&self, resident: &Resident) -> Option<Nanos> {
        match self.preemption {
            Preemption::Instruction => Some(0),
            Preemption::Kernel => resident.remaining(),
            Preemption::Block => {
                let remaining = resident.remaining()?;
                let waves = resident.kernel.blocks.div_ceil(self.multiprocessors).max(1);
                let wave = (resident.elapsed + remaining).div_ceil(waves.into()).max(1);
                Some(remaining.min((wave - resident.elapsed % wave) % wave))
            }
        }
    }
}
