//! What a job costs, as ratios within one run: `cargo bench -p runlist-jobqueue`.
//!
//! The cases of a table take turns, round after round, so that a change in the machine's speed
//! touches them alike. Each figure is the median of its rounds.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Mutex;
use std::task::Waker;
use std::time;

use runlist_jobqueue::{
    Completion, Driver, Instant, Job, Policy, Priority, Queue, Rejected, ResetDomain, RingConfig,
    RingId,
};

const ROUNDS: usize = 15;
const JOBS_PER_ROUND: u32 = 200_000;

thread_local! {
    /// The job on the one-credit ring.
    static ON_RING: Cell<Option<(usize, Completion<usize>)>> = const { Cell::new(None) };
}

struct Ring;

impl Driver for Ring {
    type Payload = usize;

    fn run_job(&mut self, payload: usize, completion: Completion<usize>) {
        ON_RING.with(|ring| ring.set(Some((payload, completion))));
    }

    fn stop(&mut self, _ring: RingId) {}
}

fn finish_job() -> usize {
    let (payload, completion) = ON_RING.take().expect("a job is on the ring");
    completion.complete(Ok(()));
    payload
}

fn submit(prepared: Result<Job<usize>, Rejected<usize>>) {
    black_box(prepared.and_then(Job::submit).expect("the queue is open"));
}

/// Runs one round, and returns nanoseconds per job.
type Round = Box<dyn FnMut() -> f64>;

fn time_each(mut one_job: impl FnMut()) -> f64 {
    let start = time::Instant::now();
    for _ in 0..JOBS_PER_ROUND {
        one_job();
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(JOBS_PER_ROUND)
}

/// Keeps a case's job on the ring between its rounds, while other cases use `ON_RING`.
fn saturated(mut one_job: impl FnMut() + 'static) -> Round {
    let mut parked = ON_RING.take();
    Box::new(move || {
        ON_RING.set(parked.take());
        let nanos = time_each(&mut one_job);
        parked = ON_RING.take();
        nanos
    })
}

fn bare_mutex() -> Round {
    let queue = Mutex::new(VecDeque::new());
    Box::new(move || {
        time_each(|| {
            black_box(&queue).lock().unwrap().push_back(black_box(0_usize));
            black_box(black_box(&queue).lock().unwrap().pop_front());
        })
    })
}

fn one_credit_queue() -> Queue<usize> {
    Queue::new(Ring, RingConfig::new(1), Waker::noop().clone())
}

/// The worst case for overhead: one poll to dispatch each job, and another to retire it.
fn idle_queue() -> Round {
    let queue = one_credit_queue();
    Box::new(move || {
        time_each(|| {
            submit(queue.prepare(0, 1));
            queue.poll(Instant::ZERO);
            finish_job();
            queue.poll(Instant::ZERO);
        })
    })
}

/// One poll retires a job and dispatches the next, with `depth` jobs queued throughout.
fn busy_queue(depth: usize) -> Round {
    let queue = one_credit_queue();
    (0..depth).for_each(|_| submit(queue.prepare(0, 1)));
    queue.poll(Instant::ZERO);
    saturated(move || {
        submit(queue.prepare(0, 1));
        finish_job();
        queue.poll(Instant::ZERO);
    })
}

/// Every entity has a job ready throughout.
fn busy_scheduler(policy: Policy, entities: usize) -> Round {
    let domain = ResetDomain::new(Ring, Waker::noop().clone());
    let scheduler = domain.scheduler(1, RingConfig::new(1), policy).unwrap();
    let entities: Vec<_> =
        (0..entities).map(|_| scheduler.entity(Priority::Normal).unwrap()).collect();
    for (index, entity) in entities.iter().enumerate() {
        (0..2).for_each(|_| submit(entity.prepare(index, 1)));
    }
    domain.poll(Instant::ZERO);
    let mut nanos = 0;
    saturated(move || {
        let _keep_open = &scheduler;
        let index = finish_job();
        submit(entities[index].prepare(index, 1));
        nanos += 1000;
        domain.poll(Instant::from_nanos(nanos));
    })
}

/// Prints each case's cost, and its ratio to the first.
fn table(title: &str, cases: impl IntoIterator<Item = (String, Round)>) {
    let mut cases: Vec<_> = cases.into_iter().map(|case| (case, Vec::new())).collect();
    for _ in 0..ROUNDS {
        for ((_, round), samples) in &mut cases {
            samples.push(round());
        }
    }
    println!("{title}");
    let mut first = None;
    for ((name, _), mut samples) in cases {
        samples.sort_by(f64::total_cmp);
        let median = samples[ROUNDS / 2];
        let ratio = median / *first.get_or_insert(median);
        println!("  {name:<32} {median:>7.1} ns {ratio:>6.2}x");
    }
}

fn main() {
    table(
        "Prepare, submit, dispatch, complete and retire one job (target: within 10x)",
        [
            ("Mutex<VecDeque> push and pop".into(), bare_mutex()),
            ("busy queue".into(), busy_queue(10)),
            ("idle queue".into(), idle_queue()),
        ],
    );
    table(
        "By jobs queued (target: flat)",
        [10, 1_000, 100_000, 1_000_000].map(|depth| (depth.to_string(), busy_queue(depth))),
    );
    for policy in [Policy::Fifo, Policy::RoundRobin, Policy::Fair] {
        table(
            &format!("By ready entities, {policy:?} (target: logarithmic, so within 4x)"),
            [10, 100, 1_000, 10_000]
                .map(|count| (count.to_string(), busy_scheduler(policy, count))),
        );
    }
}
