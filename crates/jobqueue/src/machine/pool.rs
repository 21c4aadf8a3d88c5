//! Pools: how rings and streams are created, matched to each other and closed.

use alloc::vec::Vec;

use slab::Slab;

use super::ring::{Ring, RingState};
use super::stream::Stream;
use super::{Machine, PoolKey, Step, StreamKey};
use crate::error::Ending;
use crate::policy::{Account, RunQueue};
use crate::{Error, Policy, Priority, RingConfig, RingId, Signaller};

pub(super) struct Pool {
    rings: Vec<RingId>,
    /// Indexed by [`Account::slot`].
    pub(super) streams: Slab<StreamKey>,
    ending: Option<Ending>,
    has_handle: bool,
    closed: Option<Signaller>,
}

#[derive(Clone, Copy)]
pub(crate) struct QueueKeys {
    pub(crate) pool: PoolKey,
    pub(crate) ring: RingId,
    pub(crate) stream: StreamKey,
}

fn check_open(ending: Option<Ending>) -> Result<(), Error> {
    ending.map_or(Ok(()), |ending| Err(ending.refusal()))
}

/// Each constructor takes its `closed` signaller only on success, so that a refusal does not drop
/// it under the lock.
impl<T> Machine<T> {
    pub(crate) fn add_queue(
        &mut self,
        config: RingConfig,
        closed: &mut Option<Signaller>,
    ) -> Result<QueueKeys, Error> {
        let pool = self.add_pool(closed)?;
        let ring = self.add_ring(Ring::new(pool, config, None));
        let stream = self.add_stream(pool, Priority::Normal, None);
        Ok(QueueKeys { pool, ring, stream })
    }

    pub(crate) fn add_scheduler(
        &mut self,
        rings: usize,
        config: RingConfig,
        policy: Policy,
        closed: &mut Option<Signaller>,
    ) -> Result<(PoolKey, Vec<RingId>), Error> {
        if rings == 0 {
            return Err(Error::NoRings);
        }
        let pool = self.add_pool(closed)?;
        let rings = (0..rings)
            .map(|_| self.add_ring(Ring::new(pool, config, Some(RunQueue::new(policy)))))
            .collect();
        Ok((pool, rings))
    }

    pub(crate) fn add_entity(
        &mut self,
        pool: PoolKey,
        priority: Priority,
        closed: &mut Option<Signaller>,
    ) -> Result<StreamKey, Error> {
        check_open(self.pools[pool].ending)?;
        let key = self.add_stream(pool, priority, closed.take());
        let stream = &mut self.streams[key];
        stream.allowed_rings.clone_from(&self.pools[pool].rings);
        for ring in &stream.allowed_rings {
            if let Some(run_queue) = &mut self.rings[ring.0].run_queue {
                run_queue.admit(stream.account.slot);
            }
        }
        Ok(key)
    }

    fn add_pool(&mut self, closed: &mut Option<Signaller>) -> Result<PoolKey, Error> {
        check_open(self.ending)?;
        let pool = self.pools.insert(Pool {
            rings: Vec::new(),
            streams: Slab::new(),
            ending: None,
            has_handle: true,
            closed: closed.take(),
        });
        self.pool_work.admit(pool);
        Ok(pool)
    }

    fn add_ring(&mut self, ring: Ring) -> RingId {
        let pool = ring.pool;
        let id = RingId(self.rings.insert(ring));
        self.pools[pool].rings.push(id);
        self.ring_work.admit(id.0);
        self.timers.admit(id.0);
        id
    }

    fn add_stream(
        &mut self,
        pool: PoolKey,
        priority: Priority,
        closed: Option<Signaller>,
    ) -> StreamKey {
        let Pool { rings, streams, .. } = &mut self.pools[pool];
        let account = Account::new(streams.insert(self.streams.vacant_key()), priority);
        let key = self.streams.insert(Stream::new(pool, rings[0], account, closed));
        self.stream_work.admit(key);
        key
    }

    pub(crate) fn set_rings(&mut self, key: StreamKey, rings: Vec<RingId>) -> Result<(), Error> {
        let stream = &mut self.streams[key];
        let own = &self.pools[stream.pool].rings;
        if let Some(&foreign) = rings.iter().find(|ring| !own.contains(ring)) {
            return Err(Error::ForeignRing(foreign));
        }
        if rings.is_empty() {
            return Err(Error::NoRings);
        }
        stream.allowed_rings = rings;
        Ok(())
    }

    /// Moves an idle stream to the least loaded of its rings. On a tie it stays put.
    #[inline]
    pub(super) fn balance(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        if !stream.jobs.is_empty() {
            return;
        }
        let current = stream.ring;
        let rings = stream.allowed_rings.iter().copied();
        let best = rings.min_by_key(|&ring| (self.rings[ring.0].load, ring != current));
        if let Some(best) = best.filter(|&best| best != current)
            && let Some(from) = &self.rings[current.0].run_queue
            && let Some(to) = &self.rings[best.0].run_queue
        {
            stream.account.migrate(from, to);
            stream.ring = best;
        }
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.end_all(Ending::Closed);
    }

    pub(crate) fn end_all(&mut self, ending: Ending) {
        if self.ending.is_some() {
            return;
        }
        self.ending = Some(ending);
        for pool in 0..self.pools.capacity() {
            if self.pools.contains(pool) {
                self.end_pool(pool, ending);
            }
        }
    }

    pub(crate) fn close_pool(&mut self, pool: PoolKey) {
        self.end_pool(pool, Ending::Closed);
    }

    /// The pool's handle is gone.
    pub(crate) fn release_pool(&mut self, pool: PoolKey) {
        self.close_pool(pool);
        self.pools[pool].has_handle = false;
        self.pool_work.push(pool);
    }

    fn end_pool(&mut self, key: PoolKey, ending: Ending) {
        let pool = &mut self.pools[key];
        if pool.ending.is_some() {
            return;
        }
        pool.ending = Some(ending);
        self.pool_work.push(key);
        for ring in &pool.rings {
            self.rings[ring.0].state = RingState::MustStop(ending);
            self.ring_work.push(ring.0);
        }
        for slot in 0..pool.streams.capacity() {
            if let Some(&stream) = self.pools[key].streams.get(slot) {
                self.end_stream(stream, ending);
            }
        }
    }

    pub(super) fn leave_pool(&mut self, key: PoolKey, slot: usize) {
        let pool = &mut self.pools[key];
        pool.streams.remove(slot);
        if pool.ending.is_some() {
            self.pool_work.push(key);
        }
    }

    /// Announces that a pool has closed, and frees it once nothing can name it.
    pub(super) fn step_pool(&mut self, key: PoolKey) -> Option<Step> {
        let pool = &mut self.pools[key];
        let closed = pool.closed.take();
        if !pool.has_handle && pool.streams.is_empty() {
            for ring in self.pools.remove(key).rings {
                self.rings.remove(ring.0);
            }
        }
        closed.map(Step::Closed)
    }
}
