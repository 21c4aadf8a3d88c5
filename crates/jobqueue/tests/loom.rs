//! The races, model-checked by loom:
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test -p runlist-jobqueue --test loom --target-dir target/loom
//! ```
//!
//! A queue is polled afterwards only if its waker asked, so a lost wake-up fails too.

#![allow(unexpected_cfgs, reason = "`--cfg loom` comes from the command line")]
#![cfg(loom)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread;
use runlist_jobqueue::{
    Completion, Driver, Error, Fence, FenceContext, FenceError, Instant, OnFailure, Queue,
    Recovery, RingConfig, RingId, Timeout,
};

const LATE: Instant = Instant::from_nanos(10);

/// Made of std's types, which loom cannot see, so that observing adds no synchronisation.
#[derive(Default)]
struct Observer {
    woken: AtomicBool,
    on_ring: Mutex<Vec<Completion<Payload>>>,
    ran: Mutex<Vec<(u64, u32)>>,
    resets: AtomicUsize,
    stopped: AtomicBool,
}

impl Wake for Observer {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Relaxed);
    }
}

struct Payload {
    id: u32,
    _counted: Arc<()>,
}

struct Device {
    observer: Arc<Observer>,
    /// Loom rejects accesses that the queue has not ordered.
    exclusive: UnsafeCell<()>,
}

impl Device {
    fn enter(&self) -> &Observer {
        self.exclusive.with_mut(|_| ());
        assert!(!self.observer.stopped.load(Relaxed), "called after stop");
        &self.observer
    }
}

impl Driver for Device {
    type Payload = Payload;

    fn run_job(&mut self, payload: Payload, completion: Completion<Payload>) {
        self.enter().ran.lock().unwrap().push((completion.seqno(), payload.id));
        self.observer.on_ring.lock().unwrap().push(completion);
    }

    fn stop(&mut self, _ring: RingId) {
        self.enter().stopped.store(true, Relaxed);
    }

    fn reset(&mut self, _hang: &Timeout) -> Recovery {
        self.enter().resets.fetch_add(1, Relaxed);
        Recovery::Domain
    }
}

struct World {
    queue: Queue<Payload>,
    observer: Arc<Observer>,
    payloads: Arc<()>,
}

impl World {
    fn submit(&self, id: u32, after: Option<&Fence>) -> Result<Fence, Error> {
        let payload = Payload { id, _counted: Arc::clone(&self.payloads) };
        let mut job = self.queue.prepare(payload, 1).map_err(|no| no.error)?;
        if let Some(fence) = after {
            job.depend_on(fence, OnFailure::Fail);
        }
        job.submit().map_err(|no| no.error)
    }

    fn poll(&self, now: Instant) {
        self.observer.woken.store(false, Relaxed);
        self.queue.poll(now);
    }

    fn running_job(&self) -> (Fence, Completion<Payload>) {
        let fence = self.submit(0, None).unwrap();
        self.poll(Instant::ZERO);
        (fence, self.observer.on_ring.lock().unwrap().remove(0))
    }

    fn ran(&self) -> Vec<(u64, u32)> {
        while self.observer.woken.load(Relaxed) {
            self.poll(Instant::ZERO);
        }
        self.observer.ran.lock().unwrap().clone()
    }

    fn spawn<R: 'static>(
        self: &Arc<Self>,
        act: impl FnOnce(&Self) -> R + 'static,
    ) -> thread::JoinHandle<R> {
        let world = Arc::clone(self);
        thread::spawn(move || act(&world))
    }
}

/// Explores a race, then checks that closing leaves no payload and no credit behind.
fn explore(race: impl Fn(&Arc<World>) + Send + Sync + 'static) {
    explore_within(None, race);
}

fn explore_within(preemptions: Option<usize>, race: impl Fn(&Arc<World>) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = preemptions;
    model.check(move || {
        let observer = Arc::new(Observer::default());
        let device = Device { observer: Arc::clone(&observer), exclusive: UnsafeCell::new(()) };
        let config = RingConfig::new(2).timeout(Duration::from_nanos(5));
        let world = Arc::new(World {
            queue: Queue::new(device, config, Waker::from(Arc::clone(&observer))),
            observer,
            payloads: Arc::default(),
        });
        race(&world);
        assert_eq!(world.queue.close().result(), Some(Ok(())));
        assert_eq!(world.queue.credits_in_flight(), 0);
        assert_eq!(Arc::strong_count(&world.payloads), 1);
        let stale = std::mem::take(&mut *world.observer.on_ring.lock().unwrap());
        drop(stale);
    });
}

#[test]
fn a_submission_that_races_the_poller_going_idle_is_dispatched() {
    explore(|world| {
        world.submit(0, None).unwrap();
        let submitter = world.spawn(|world| world.submit(1, None));
        world.poll(Instant::ZERO);
        submitter.join().unwrap().unwrap();
        assert_eq!(world.ran(), [(1, 0), (2, 1)]);
    });
}

#[test]
fn racing_submitters_and_pollers_dispatch_in_the_order_of_the_fences() {
    explore(|world| {
        let submit_and_poll = |world: &World, id| {
            let seqno = world.submit(id, None).unwrap().seqno();
            world.poll(Instant::ZERO);
            (seqno, id)
        };
        let other = world.spawn(move |world| submit_and_poll(world, 1));
        let mut numbered = [submit_and_poll(world, 0), other.join().unwrap()];
        numbered.sort_unstable();
        assert_eq!(world.ran(), numbered);
    });
}

#[test]
fn a_dependency_that_signals_during_submission_releases_the_job() {
    explore(|world| {
        let (signaller, dependency) = Fence::pending();
        let producer = thread::spawn(move || signaller.signal(Ok(())));
        world.submit(0, Some(&dependency)).unwrap();
        world.poll(Instant::ZERO);
        producer.join().unwrap();
        assert_eq!(world.ran(), [(1, 0)]);
    });
}

#[test]
fn a_completion_that_races_the_timer_either_succeeds_or_is_blamed() {
    explore(|world| {
        let (fence, completion) = world.running_job();
        let interrupt = thread::spawn(move || completion.complete(Ok(())));
        world.poll(LATE);
        interrupt.join().unwrap();
        world.ran();
        let resets = world.observer.resets.load(Relaxed);
        match (fence.result(), resets, world.submit(1, None).err()) {
            (Some(Ok(())), 0 | 1, None)
            | (Some(Err(FenceError::Guilty)), 1, Some(Error::Guilty)) => {}
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn two_threads_that_see_one_timeout_reset_once() {
    explore(|world| {
        let (fence, _completion) = world.running_job();
        let other = world.spawn(|world| world.poll(LATE));
        world.poll(LATE);
        other.join().unwrap();
        world.ran();
        assert_eq!(world.observer.resets.load(Relaxed), 1);
        assert_eq!(fence.result(), Some(Err(FenceError::Guilty)));
    });
}

#[test]
fn a_submission_that_races_close_is_refused_or_cancelled() {
    explore(|world| {
        let closer = world.spawn(|world| world.queue.close());
        let submitted = world.submit(0, None);
        world.poll(Instant::ZERO);
        assert_eq!(closer.join().unwrap().result(), Some(Ok(())));
        let end = submitted.map(|fence| fence.result());
        assert!([Err(Error::Closed), Ok(Some(Err(FenceError::Cancelled)))].contains(&end));
    });
}

#[test]
fn a_dependency_that_signals_during_close_runs_nothing() {
    explore(|world| {
        let (signaller, dependency) = Fence::pending();
        let fence = world.submit(0, Some(&dependency)).unwrap();
        let producer = thread::spawn(move || signaller.signal(Ok(())));
        world.queue.close();
        producer.join().unwrap();
        assert_eq!((world.ran(), fence.result()), (vec![], Some(Err(FenceError::Cancelled))));
    });
}

#[test]
fn submit_completion_timeout_and_close_all_racing_settle_every_fence() {
    // Four threads have too many interleavings to try them all.
    explore_within(Some(2), |world| {
        let (first, completion) = world.running_job();
        let interrupt = thread::spawn(move || completion.complete(Ok(())));
        let timer = world.spawn(|world| world.poll(LATE));
        let closer = world.spawn(|world| world.queue.close());
        let second = world.submit(1, None);
        interrupt.join().unwrap();
        timer.join().unwrap();
        assert_eq!(closer.join().unwrap().result(), Some(Ok(())));
        assert!(first.is_signalled() && second.iter().all(Fence::is_signalled));
    });
}

#[test]
fn a_callback_that_races_the_signal_runs_or_is_accounted_for() {
    loom::model(|| {
        let (signaller, fence) = Fence::pending();
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&calls);
        let producer = thread::spawn(move || signaller.signal(Ok(())));
        let guard = fence.on_signal(move |_| {
            counter.fetch_add(1, Relaxed);
        });
        let runs = guard.is_ok_and(|guard| !guard.cancel());
        producer.join().unwrap();
        assert_eq!(calls.load(Relaxed), usize::from(runs));
    });
}

#[test]
fn a_result_is_visible_together_with_its_code_and_the_producers_writes() {
    loom::model(|| {
        let (signaller, fence) = Fence::pending();
        let memory = std::rc::Rc::new(UnsafeCell::new(()));
        let written = std::rc::Rc::clone(&memory);
        thread::spawn(move || {
            written.with_mut(|_| ());
            signaller.signal(Err(FenceError::Driver(7)));
        });
        if let Some(result) = fence.result() {
            memory.with(|_| ());
            assert_eq!(result, Err(FenceError::Driver(7)));
        }
    });
}

#[test]
fn a_context_keeps_its_order_and_composites_fire_under_racing_signallers() {
    loom::model(|| {
        let context = FenceContext::new();
        let [(early_signaller, early), (late_signaller, late)] =
            [(); 2].map(|()| context.next_fence());
        let threads =
            [early_signaller, late_signaller].map(|one| thread::spawn(move || one.signal(Ok(()))));
        let both = Fence::all([&early, &late]);
        assert!(!late.is_signalled() || early.is_signalled());
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(both.result(), Some(Ok(())));
    });
}
