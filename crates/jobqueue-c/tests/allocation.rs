//! Handles do not break the promise that nothing allocates after a job is prepared.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use runlist_jobqueue_c as c;

static RUNS: AtomicU64 = AtomicU64::new(0);

extern "C" fn run_job(_: *mut c_void, _: usize, _: u64, _: *mut c_void, completion: c::Handle) {
    RUNS.fetch_add(1, Relaxed);
    assert_eq!(c::rljq_complete(completion, c::FenceResult::default()), c::Status::Ok);
}

extern "C" fn stop(_: *mut c_void, _: usize) {}

fn output<T>(call: impl FnOnce(Option<&mut MaybeUninit<T>>) -> c::Status) -> T {
    let mut out = MaybeUninit::uninit();
    assert_eq!(call(Some(&mut out)), c::Status::Ok);
    // SAFETY: a call that succeeds writes its output.
    unsafe { out.assume_init() }
}

#[test]
fn submitting_dispatching_and_completing_allocate_nothing() {
    let driver = c::Driver {
        context: null_mut(),
        run_job: Some(run_job),
        stop: Some(stop),
        timed_out: None,
        reset: None,
        wake: None,
        free_context: None,
    };
    let config = c::RingConfig { credit_limit: 4, ..Default::default() };
    let domain = output(|out| c::rljq_domain_new(Some(&driver), out));
    let queue = output(|out| {
        c::rljq_queue_new(domain, Some(&config), out, Some(&mut MaybeUninit::uninit()))
    });
    let jobs =
        [(); 1000].map(|()| output(|out| c::rljq_job_prepare(queue, 1, null_mut(), None, out)));

    let counted = allocation_counter::measure(|| {
        for job in jobs {
            output(|out| c::rljq_job_submit(job, out, Some(&mut MaybeUninit::uninit())));
        }
        output(|out| c::rljq_domain_poll(domain, 0, out));
    });
    assert_eq!((counted.count_total, RUNS.load(Relaxed)), (0, 1000));
}
