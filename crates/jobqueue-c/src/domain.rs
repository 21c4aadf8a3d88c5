//! Domains, queues, schedulers and entities.

use std::mem::MaybeUninit;
use std::sync::Arc;

use runlist_jobqueue::{Instant, ResetDomain, RingId};

use crate::handle::Shared;
use crate::job::Payload;
use crate::status::{array, required, status};
use crate::{Driver, Handle, NEVER, RingConfig, Status, values};

fn get_domain(handle: Handle) -> Result<Arc<ResetDomain<Payload>>, Status> {
    match Shared::get(handle)? {
        Shared::Domain(domain) => Ok(domain),
        _ => Err(Status::WrongHandle),
    }
}

fn find_ring(rings: &[RingId], index: usize) -> Result<RingId, Status> {
    let found = rings.iter().find(|ring| ring.index() == index);
    found.copied().ok_or(Status::ForeignRing)
}

/// Makes a domain: a driver and the rings that are reset together. `driver` is copied.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_domain_new(
    driver: Option<&Driver>,
    domain: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    status(|| {
        let out = required(domain)?;
        out.write(Shared::Domain(Arc::new(required(driver)?.into_domain()?)).issue());
        Ok(())
    })
}

/// Signals fences, dispatches jobs and handles timeouts, as far as is possible at `now_ns` on the
/// caller's monotonic clock. Poll again on `wake`, or else at `deadline_ns`, which may be
/// `RLJQ_NEVER`. If a poll is under way, that one does the work and gets the deadline.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_domain_poll(
    domain: Handle,
    now_ns: u64,
    deadline_ns: Option<&mut MaybeUninit<u64>>,
) -> Status {
    status(|| {
        let out = required(deadline_ns)?;
        let deadline = get_domain(domain)?.poll(Instant::from_nanos(now_ns));
        out.write(deadline.map_or(NEVER, Instant::as_nanos));
        Ok(())
    })
}

/// Declares the device gone. The next poll stops every ring and fails every unfinished job.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_domain_report_device_lost(domain: Handle) -> Status {
    status(|| get_domain(domain).map(|domain| domain.report_device_lost()))
}

/// Adds a ring that is fed by one queue. Ring numbers count from 0, and are reused after `stop` once
/// every handle to the old ring is gone.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_queue_new(
    domain: Handle,
    config: Option<&RingConfig>,
    queue: Option<&mut MaybeUninit<Handle>>,
    ring: Option<&mut MaybeUninit<usize>>,
) -> Status {
    status(|| {
        let (out, ring) = (required(queue)?, required(ring)?);
        let queue = get_domain(domain)?.queue(required(config)?.into())?;
        ring.write(queue.ring().index());
        out.write(Shared::Queue(Arc::new(queue)).issue());
        Ok(())
    })
}

/// Adds `count` rings that entities share by an `rljq_policy`, and writes their numbers to `rings`.
///
/// # Safety
///
/// `rings` must have room for `count` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rljq_scheduler_new(
    domain: Handle,
    config: Option<&RingConfig>,
    policy: u32,
    scheduler: Option<&mut MaybeUninit<Handle>>,
    rings: *mut usize,
    count: usize,
) -> Status {
    status(|| {
        let out = required(scheduler)?;
        let rings = required(std::ptr::NonNull::new(rings))?;
        let (config, policy) = (required(config)?.into(), values::policy(policy)?);
        let scheduler = get_domain(domain)?.scheduler(count, config, policy)?;
        for (position, ring) in scheduler.rings().iter().enumerate() {
            // SAFETY: the scheduler has `count` rings, for which the caller promises room.
            unsafe { rings.add(position).write(ring.index()) };
        }
        out.write(Shared::Scheduler(Arc::new(scheduler)).issue());
        Ok(())
    })
}

/// Adds an entity, one client's ordered stream of jobs, with an `rljq_priority`.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_entity_new(
    scheduler: Handle,
    priority: u32,
    entity: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    status(|| {
        let out = required(entity)?;
        let Shared::Scheduler(scheduler) = Shared::get(scheduler)? else {
            return Err(Status::WrongHandle);
        };
        let entity = scheduler.entity(values::priority(priority)?)?;
        out.write(Shared::Entity(Arc::new(entity), scheduler.rings().into()).issue());
        Ok(())
    })
}

/// Changes an entity's `rljq_priority` at once.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_entity_set_priority(entity: Handle, priority: u32) -> Status {
    status(|| match Shared::get(entity)? {
        Shared::Entity(entity, _) => values::priority(priority).map(|new| entity.set_priority(new)),
        _ => Err(Status::WrongHandle),
    })
}

/// Confines an entity to some of its scheduler's rings, from the next job that is submitted while it
/// has none unfinished.
///
/// # Safety
///
/// `rings` must point to `count` ring numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rljq_entity_set_rings(
    entity: Handle,
    rings: *const usize,
    count: usize,
) -> Status {
    status(|| {
        let Shared::Entity(entity, own) = Shared::get(entity)? else {
            return Err(Status::WrongHandle);
        };
        // SAFETY: the caller's promise.
        let chosen = unsafe { array(rings, count) }?.iter().map(|&index| find_ring(&own, index));
        Ok(entity.set_rings(&chosen.collect::<Result<Vec<_>, _>>()?)?)
    })
}

/// Makes the next poll call `timed_out` about the oldest unfinished job on a ring of a queue or
/// scheduler, unless that job completes first.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_report_fault(owner: Handle, ring: usize) -> Status {
    status(|| match Shared::get(owner)? {
        Shared::Queue(queue) => find_ring(&[queue.ring()], ring).map(|_| queue.report_fault()),
        Shared::Scheduler(owner) => Ok(owner.report_fault(find_ring(owner.rings(), ring)?)?),
        _ => Err(Status::WrongHandle),
    })
}

/// Makes a domain, queue, scheduler or entity refuse new work, stops its rings and cancels its jobs.
/// An entity's jobs that are already on a ring carry on. The handle stays valid.
///
/// Closing never blocks. A domain is closed on return unless a poll is under way; the others are
/// closed by polls. Unless `closed` is null, it receives a fence that signals when all is done.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_close(handle: Handle, closed: Option<&mut MaybeUninit<Handle>>) -> Status {
    status(|| {
        let fence = match Shared::get(handle)? {
            Shared::Domain(domain) => domain.close(),
            Shared::Queue(queue) => queue.close(),
            Shared::Scheduler(scheduler) => scheduler.close(),
            Shared::Entity(entity, _) => entity.close(),
            Shared::Context(_) | Shared::Fence(_) => return Err(Status::WrongHandle),
        };
        if let Some(out) = closed {
            out.write(Shared::Fence(fence).issue());
        }
        Ok(())
    })
}
