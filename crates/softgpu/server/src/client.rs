//! One connected process, and the reading of its rings.

use std::os::fd::OwnedFd;

use runlist_softgpu_link::{CHANNELS, Command, Nanos, RING_ENTRIES, Refusal, Ring, Rings, now};
use runlist_softgpu_model::{ChannelId, ClientId, ContextId, Machine};

/// How far a ring has been read.
struct Cursor {
    context: ContextId,
    channel: ChannelId,
    read: u64,
    released: u64,
}

pub(crate) struct Client {
    pub(crate) id: ClientId,
    pub(crate) socket: OwnedFd,
    rings: Option<Rings>,
    cursors: Vec<Cursor>,
}

impl Client {
    pub(crate) fn new(id: ClientId, socket: OwnedFd) -> Self {
        Self { id, socket, rings: None, cursors: Vec::new() }
    }

    pub(crate) fn open_rings(&mut self) -> Result<OwnedFd, Refusal> {
        if self.rings.is_some() {
            return Err(Refusal::Invalid);
        }
        let file = crate::sealed_file("softgpu-rings", Rings::BYTES as u64);
        let file = file.map_err(|_| Refusal::Exhausted)?;
        self.rings = Some(Rings::map(&file).map_err(|_| Refusal::Exhausted)?);
        Ok(file)
    }

    pub(crate) fn ring(&self, index: u32) -> Option<&Ring> {
        self.rings.as_ref().filter(|_| index < CHANNELS).map(|rings| rings.ring(index))
    }

    pub(crate) fn open_channel(
        &mut self,
        machine: &mut Machine,
        context: ContextId,
        index: u32,
        priority: i32,
    ) -> Result<(), Refusal> {
        let ring = self.ring(index).ok_or(Refusal::Invalid)?;
        let last = ring.written();
        let channel = machine.open_channel(context, index, priority, last)?;
        ring.set_failure(None);
        self.cursors.push(Cursor { context, channel, read: last, released: ring.released() });
        Ok(())
    }

    /// Forgets a context's channels, and lets go of any thread that waits for their commands.
    pub(crate) fn close_channels(&mut self, context: ContextId) {
        let Some(rings) = &self.rings else { return };
        for cursor in self.cursors.extract_if(.., |cursor| cursor.context == context) {
            let ring = rings.ring(cursor.channel.index);
            ring.finish(ring.written(), now());
        }
    }

    /// Says when the rings will next be read. Returns whether something was written too early to
    /// have seen that, and so may have rung no doorbell.
    pub(crate) fn promise_look(&self, by: Nanos) -> bool {
        let Some(rings) = &self.rings else { return false };
        rings.promise_look(by);
        self.cursors.iter().any(|cursor| {
            let ring = rings.ring(cursor.channel.index);
            (ring.written(), ring.released()) != (cursor.read, cursor.released)
        })
    }

    /// Collects the new commands with their times. Fails with a context whose ring holds nonsense.
    pub(crate) fn read_rings(
        &mut self,
        present: Nanos,
        commands: &mut Vec<(Nanos, ChannelId, Command)>,
    ) -> Result<(), ContextId> {
        let Some(rings) = &self.rings else { return Ok(()) };
        for cursor in &mut self.cursors {
            let ring = rings.ring(cursor.channel.index);
            let last = ring.written();
            let read = std::mem::replace(&mut cursor.read, last);
            if last.wrapping_sub(read) > RING_ENTRIES {
                return Err(cursor.context);
            }
            let mut time = 0;
            for number in (read..last).map(|before| before + 1) {
                // Sorting by time must keep a channel's order.
                time = ring.time(number).clamp(time, present);
                commands.push((time, cursor.channel, ring.read(number).ok_or(cursor.context)?));
            }
        }
        Ok(())
    }

    pub(crate) fn read_releases(&mut self, releases: &mut Vec<(ChannelId, u64)>) {
        let Some(rings) = &self.rings else { return };
        for cursor in &mut self.cursors {
            let number = rings.ring(cursor.channel.index).released();
            if number != cursor.released {
                cursor.released = number;
                releases.push((cursor.channel, number));
            }
        }
    }
}
