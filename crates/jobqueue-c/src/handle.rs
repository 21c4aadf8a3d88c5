//! The table behind handles.
//!
//! Dropping an object can run callbacks, which can call back in, so objects are always taken or
//! cloned out of the table before they are used or dropped.

use std::mem;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use runlist_jobqueue::{
    CallbackGuard, Completion, Entity, Fence, FenceContext, Job, Queue, ResetDomain, RingId,
    Scheduler, Signaller,
};
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::Status;
use crate::job::{FreeData, Payload};
use crate::status::status;

/// Names an object. A value is not issued again for the next 2^31 handles.
pub type Handle = u64;

/// Names no object.
pub const NULL: Handle = 0;

pub(crate) enum Object {
    Reserved,
    Shared(Shared),
    Job(Job<Payload>),
    Completion(Completion<Payload>, FreeData),
    Signaller(Signaller),
    Callback(CallbackGuard),
}

/// An object that several calls may use at once.
#[derive(Clone)]
pub(crate) enum Shared {
    Domain(Arc<ResetDomain<Payload>>),
    Queue(Arc<Queue<Payload>>),
    Scheduler(Arc<Scheduler<Payload>>),
    /// With its scheduler's rings.
    Entity(Arc<Entity<Payload>>, Arc<[RingId]>),
    Context(FenceContext),
    Fence(Fence),
}

type Table = SlotMap<DefaultKey, Object>;

fn table() -> MutexGuard<'static, Table> {
    static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(table: &Table, handle: Handle) -> Result<DefaultKey, Status> {
    let key = DefaultKey::from(KeyData::from_ffi(handle));
    match table.get(key) {
        _ if handle == NULL => Err(Status::NullHandle),
        None | Some(Object::Reserved) => Err(Status::StaleHandle),
        // Decoding forces a bit, so two numbers lead to each key.
        Some(_) if key.data().as_ffi() != handle => Err(Status::StaleHandle),
        Some(_) => Ok(key),
    }
}

/// A place in the table, so that a handle can be issued later without allocating.
pub(crate) struct Slot(DefaultKey);

impl Slot {
    pub(crate) fn new() -> Self {
        Self(table().insert(Object::Reserved))
    }

    pub(crate) fn fill(self, object: Object) -> Handle {
        let key = mem::ManuallyDrop::new(self).0;
        table()[key] = object;
        key.data().as_ffi()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        table().remove(self.0);
    }
}

impl Shared {
    pub(crate) fn get(handle: Handle) -> Result<Self, Status> {
        with(handle, |object| match object {
            Object::Shared(shared) => Ok(shared.clone()),
            _ => Err(Status::WrongHandle),
        })
    }

    pub(crate) fn issue(self) -> Handle {
        Slot::new().fill(Object::Shared(self))
    }
}

/// Runs `access`, which must cause no callback, with the table locked.
pub(crate) fn with<R>(
    handle: Handle,
    access: impl FnOnce(&mut Object) -> Result<R, Status>,
) -> Result<R, Status> {
    let mut table = table();
    let key = key(&table, handle)?;
    access(&mut table[key])
}

/// Consumes a handle if `extract` accepts its object. Its place can serve for a new handle.
pub(crate) fn take<T>(
    handle: Handle,
    extract: impl FnOnce(Object) -> Result<T, Object>,
) -> Result<(T, Slot), Status> {
    let mut table = table();
    let key = key(&table, handle)?;
    match extract(mem::replace(&mut table[key], Object::Reserved)) {
        Ok(extracted) => {
            table.remove(key);
            Ok((extracted, Slot(table.insert(Object::Reserved))))
        }
        Err(object) => {
            table[key] = object;
            Err(Status::WrongHandle)
        }
    }
}

/// Consumes a handle of any kind, in any order.
///
/// A domain, queue, scheduler or entity closes, as in `rljq_close`. A prepared job has its data
/// freed. A signaller cancels its fence, and a callback is unregistered. A completion declares that
/// the device is done with its job, which is cancelled or takes the error of the reset in progress.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_release(handle: Handle) -> Status {
    status(|| take(handle, Ok).map(drop))
}

/// How many handles are live in this process, or set aside for jobs. For finding leaks.
#[unsafe(no_mangle)]
pub extern "C" fn rljq_live_handles() -> usize {
    table().len()
}
