//! The heap that each object holds: `cargo bench -p runlist-jobqueue --bench memory`.

use std::task::Waker;

use runlist_jobqueue::{
    Completion, Driver, Policy, Priority, Queue, ResetDomain, RingConfig, RingId,
};

/// A power of two, so that the tables behind the objects are full.
const COUNT: u16 = 1 << 14;

struct NeverPolled;

impl Driver for NeverPolled {
    type Payload = usize;

    fn run_job(&mut self, _payload: usize, _completion: Completion<usize>) {}

    fn stop(&mut self, _ring: RingId) {}
}

fn report<T>(name: &str, make: impl FnMut() -> T) {
    let mut kept = Vec::with_capacity(COUNT.into());
    let heap = allocation_counter::measure(|| {
        kept.extend(std::iter::repeat_with(make).take(COUNT.into()));
    });
    println!("  {name:<32} {:>7} bytes", heap.bytes_current / i64::from(COUNT));
}

fn main() {
    let (config, waker) = (RingConfig::new(1), || Waker::noop().clone());
    let domain = ResetDomain::new(NeverPolled, waker());
    let scheduler = domain.scheduler(1, config, Policy::Fair).unwrap();
    let queue = Queue::new(NeverPolled, config, waker());

    println!("Heap for each of {COUNT} objects");
    report("queue that stands alone", || Queue::new(NeverPolled, config, waker()));
    report("entity", || scheduler.entity(Priority::Normal).unwrap());
    report("queue in a shared domain", || domain.queue(config).unwrap());
    report("queued job, 8-byte payload", || queue.prepare(0, 1).unwrap().submit().unwrap());
}
