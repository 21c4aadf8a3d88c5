//! A driver written in C.

use std::ffi::c_void;
use std::sync::Arc;
use std::task::Wake;

use runlist_jobqueue::{self as jobqueue, Completion, ResetDomain, RingId};

use crate::handle::Object;
use crate::job::Payload;
use crate::status::required;
use crate::values::decode;
use crate::{Handle, Status};

/// The job that a driver is asked to judge or to recover from.
#[repr(C)]
pub struct Timeout {
    /// The ring on which it is the oldest unfinished job.
    pub ring: usize,
    /// Its number within its queue or entity.
    pub seqno: u64,
    /// How often it has been judged to be progressing.
    pub extensions: u32,
    /// Whether `rljq_report_fault` raised the question, rather than the timer.
    pub fault: bool,
}

/// A driver's answer to a timeout. Any other number means that the device is gone.
#[repr(C)]
pub enum Verdict {
    /// The job is slow but advancing, so its timer restarts.
    Progressing,
    /// The job will not finish. `reset` follows, and the job's queue or entity is banned.
    Hung,
    /// Every ring is stopped, and every unfinished job fails.
    DeviceGone,
}

/// What a reset did. Any other number means that the device is gone.
#[repr(C)]
pub enum Recovery {
    /// The hung ring was wiped. The others kept running.
    Ring,
    /// Every ring of the domain was wiped.
    Domain,
    /// The reset failed.
    DeviceGone,
}

/// The hardware's side of a domain. `run_job`, `stop`, `timed_out` and `reset` are called one at a
/// time, from within `rljq_domain_poll` or a closing of the domain.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Driver {
    /// The first argument of every callback.
    pub context: *mut c_void,
    /// Required. Puts a job on a ring. The driver now owns `data`, and must pass `completion` to
    /// `rljq_complete`, `rljq_resubmit` or `rljq_release` once the device is done with the job.
    pub run_job: Option<
        extern "C" fn(
            context: *mut c_void,
            ring: usize,
            seqno: u64,
            data: *mut c_void,
            completion: Handle,
        ),
    >,
    /// Required. Halts a ring for good, as the last call about it. Its jobs fail on return.
    pub stop: Option<extern "C" fn(context: *mut c_void, ring: usize)>,
    /// Returns an `rljq_verdict`. If null, the job is hung.
    pub timed_out: Option<extern "C" fn(context: *mut c_void, timeout: &Timeout) -> u32>,
    /// Resets the hardware, resubmits or releases the completions of the jobs that this wiped, and
    /// returns an `rljq_recovery`. If null, the device is gone.
    pub reset: Option<extern "C" fn(context: *mut c_void, hang: &Timeout) -> u32>,
    /// Says that `rljq_domain_poll` would make progress. May run beside other callbacks, or be null.
    pub wake: Option<extern "C" fn(context: *mut c_void)>,
    /// The last callback of all, once the domain and every queue, scheduler, entity, job and
    /// completion of it is gone. May be null.
    pub free_context: Option<extern "C" fn(context: *mut c_void)>,
}

/// Shared by the domain's driver and its waker.
struct Callbacks(Driver);

// SAFETY: Rust never dereferences the context, and the header says that callbacks run on any thread.
unsafe impl Send for Callbacks {}
// SAFETY: as for `Send`; the header says which callbacks can overlap.
unsafe impl Sync for Callbacks {}

impl Wake for Callbacks {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(wake) = self.0.wake {
            wake(self.0.context);
        }
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if let Some(free_context) = self.0.free_context {
            free_context(self.0.context);
        }
    }
}

struct Adapter(Arc<Callbacks>);

impl Adapter {
    fn ask(
        &self,
        question: Option<extern "C" fn(*mut c_void, &Timeout) -> u32>,
        about: &jobqueue::Timeout,
    ) -> Option<u32> {
        let timeout = Timeout {
            ring: about.ring.index(),
            seqno: about.seqno,
            extensions: about.extensions,
            fault: about.fault,
        };
        question.map(|question| question(self.0.0.context, &timeout))
    }
}

impl jobqueue::Driver for Adapter {
    type Payload = Payload;

    fn run_job(&mut self, payload: Payload, completion: Completion<Payload>) {
        let Callbacks(driver) = &*self.0;
        if let Some(run_job) = driver.run_job {
            let (ring, seqno) = (completion.ring().index(), completion.seqno());
            let (data, free_data) = payload.data.disown();
            let completion = payload.slot.fill(Object::Completion(completion, free_data));
            run_job(driver.context, ring, seqno, data, completion);
        }
    }

    fn stop(&mut self, ring: RingId) {
        let Callbacks(driver) = &*self.0;
        if let Some(stop) = driver.stop {
            stop(driver.context, ring.index());
        }
    }

    fn timed_out(&mut self, timeout: &jobqueue::Timeout) -> jobqueue::Verdict {
        let meanings = [
            (Verdict::Progressing as u32, jobqueue::Verdict::Progressing),
            (Verdict::Hung as u32, jobqueue::Verdict::Hung),
        ];
        let answer = self.ask(self.0.0.timed_out, timeout);
        decode(answer.unwrap_or(Verdict::Hung as u32), meanings)
            .unwrap_or(jobqueue::Verdict::DeviceGone)
    }

    fn reset(&mut self, hang: &jobqueue::Timeout) -> jobqueue::Recovery {
        let meanings = [
            (Recovery::Ring as u32, jobqueue::Recovery::Ring),
            (Recovery::Domain as u32, jobqueue::Recovery::Domain),
        ];
        let answer = self.ask(self.0.0.reset, hang);
        answer
            .and_then(|answer| decode(answer, meanings).ok())
            .unwrap_or(jobqueue::Recovery::DeviceGone)
    }
}

impl Driver {
    pub(crate) fn into_domain(self) -> Result<ResetDomain<Payload>, Status> {
        required(self.run_job)?;
        required(self.stop)?;
        let callbacks = Arc::new(Callbacks(self));
        Ok(ResetDomain::new(Adapter(Arc::clone(&callbacks)), callbacks.into()))
    }
}
