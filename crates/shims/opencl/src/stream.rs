//! One command queue, as the gate sees it.
//!
//! The gate must never give the turn to a command that cannot start, so a stream tells it what each
//! command waits for: events in its wait list, and earlier transfers, markers and barriers.
//!
//! The order lock spans each non-blocking enqueue, so that the gate and the driver agree on the
//! order of commands from several threads. A driver may block or call back inside an enqueue, so
//! nothing that runs when an event ends waits for this lock, and watches start only after it.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::{env, mem};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use runlist_gate::{Command, Fence, Gate, InFlight, Lane, Permit, Shape, Transfer};
use runlist_opencl::sys::{
    CL_OUT_OF_RESOURCES, CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    CL_QUEUE_PROPERTIES, cl_command_queue, cl_command_queue_properties, cl_context, cl_device_id,
    cl_int,
};
use runlist_opencl::{call, check, info};

use crate::devices;
use crate::event::{self, Event};
use crate::free_run::FreeRun;
use crate::process::{Handle, next, process};
use crate::request::{Enqueue, Kind, Request};
use crate::watcher::Method;

static ALWAYS_POLL: LazyLock<bool> =
    LazyLock::new(|| env::var_os("RUNLIST_OPENCL_POLL").is_some_and(|value| value == "1"));

pub(crate) struct Stream {
    queue: Handle,
    context: Handle,
    gate: &'static Gate,
    /// Absent for an out-of-order queue, where each command is a lane by itself.
    lane: Option<Lane>,
    /// Whether the driver's callbacks are of no use.
    polled: bool,
    /// The program's references to the queue.
    references: AtomicUsize,
    /// Commands that the gate has not released yet.
    unreleased: AtomicUsize,
    /// A reentrant mutex knows its owner, which is how reentry is noticed.
    order: ReentrantMutex<RefCell<Order>>,
    free_run: FreeRun,
}

#[derive(Default)]
struct Order {
    /// The end of the latest transfer, marker or barrier that compute work has to wait for.
    blocker: Option<Fence>,
    /// Events to watch once the lock is free, each with what to do when it ends.
    to_watch: Vec<(Event, Box<dyn FnOnce() + Send>)>,
    /// The gate has new work to look at once the lock is free.
    submitted: bool,
}

/// A command in the gate's care.
struct Gated {
    stream: Arc<Stream>,
    /// Kept until release even if unwatched: PoCL frees a failed command that a user event still
    /// points to.
    event: Event,
    /// The user event that it waits for, unless it only needs accounting for.
    hold: Option<Event>,
}

impl Command for Gated {
    fn release(self: Box<Self>, batch: Option<InFlight>) {
        if let Some(hold) = self.hold {
            hold.complete();
        }
        self.stream.unreleased.fetch_sub(1, SeqCst);
        if let Some(batch) = batch {
            self.stream.watch(self.event, || drop(batch));
        }
    }
}

impl Stream {
    pub(crate) unsafe fn new(queue: cl_command_queue) -> Option<Self> {
        // SAFETY: the caller's contract, and the device is the driver's own.
        unsafe {
            let device =
                info!(next(), clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE) as cl_device_id)?;
            let context =
                info!(next(), clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT) as cl_context)?;
            let properties = info!(
                next(),
                clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES) as cl_command_queue_properties
            )?;
            let is_nvidia = devices::is_nvidia(device);
            // NVIDIA's driver accepts the flag and keeps the order all the same, so a command that
            // we released early would sit on the turn behind one that we still held.
            let in_order = is_nvidia || properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0;
            let gate = devices::gate(device)?;
            Some(Self {
                queue: Handle::of(queue),
                context: Handle::of(context),
                gate,
                lane: in_order.then(|| gate.lane()).flatten(),
                polled: is_nvidia || *ALWAYS_POLL,
                references: AtomicUsize::new(1),
                unreleased: AtomicUsize::new(0),
                order: ReentrantMutex::default(),
                free_run: FreeRun::default(),
            })
        }
    }

    pub(crate) fn retain(&self) {
        self.references.fetch_add(1, SeqCst);
    }

    /// Returns whether that was the last reference, after which the queue is never touched again.
    pub(crate) fn release(self: &Arc<Self>) -> bool {
        let last = self.references.fetch_sub(1, SeqCst) == 1;
        if last {
            self.in_order(|order| self.cover_free_run(order));
        }
        last
    }

    pub(crate) unsafe fn enqueue(
        self: &Arc<Self>,
        request: Request,
        kind: Kind<'_>,
        call: impl Enqueue,
    ) -> Result<(), cl_int> {
        let transfer = matches!(kind, Kind::Transfer { .. }).then(|| self.gate.begin_transfer());
        let is_reentered = self.order.is_owned_by_current_thread();
        // SAFETY: the caller's contract.
        unsafe {
            match kind {
                // The driver has run a callback of the program's inside our enqueue.
                _ if is_reentered => check(request.pass(call)),
                Kind::Compute(shape) => {
                    self.in_order(|order| self.enqueue_compute(order, request, shape, call))
                }
                Kind::Transfer { blocking: true } => {
                    self.in_order(|order| self.prepare_to_block(order, request));
                    check(request.pass(call))
                }
                _ => {
                    self.in_order(|order| self.enqueue_other(order, request, kind, transfer, call))
                }
            }
        }
    }

    unsafe fn enqueue_compute(
        self: &Arc<Self>,
        order: &mut Order,
        request: Request,
        shape: &dyn Fn() -> Shape,
        call: impl Enqueue,
    ) -> Result<(), cl_int> {
        // SAFETY: the caller's contract, for this and each block below.
        let pending = unsafe { self.pending(request) };
        order.blocker.take_if(|blocker| blocker.is_signalled());
        let unbounded = self.gate.permit().is_unbounded();
        let can_start =
            pending.is_empty() && order.blocker.is_none() && self.unreleased.load(SeqCst) == 0;
        if let Some(lane) = self.lane.as_ref().filter(|_| unbounded && can_start) {
            // SAFETY: as above.
            return unsafe { self.run_free(order, lane, request, call) };
        }

        self.cover_free_run(order);
        let lane = self.lane.clone().or_else(|| self.gate.lane()).ok_or(CL_OUT_OF_RESOURCES)?;
        // SAFETY: as above.
        let (event, hold) = unsafe {
            if unbounded {
                (capture(request, call)?, None)
            } else {
                let (event, hold) = self.capture_held(request, call)?;
                (event, Some(hold))
            }
        };
        let after = self.fences_for(order, pending);
        let shape = hold.is_some().then(shape);
        self.unreleased.fetch_add(1, SeqCst);
        lane.submit(Box::new(Gated { stream: Arc::clone(self), event, hold }), shape, &after);
        order.submitted = true;
        self.flush();
        Ok(())
    }

    unsafe fn run_free(
        self: &Arc<Self>,
        order: &mut Order,
        lane: &Lane,
        request: Request,
        call: impl Enqueue,
    ) -> Result<(), cl_int> {
        if self.free_run.join() {
            return check(request.pass(call));
        }
        // SAFETY: the caller's contract.
        let first = unsafe { capture(request, call) }?;
        self.flush();
        self.free_run.begin(self.gate.run_free(lane));
        self.watch_free_run(order, first);
        Ok(())
    }

    /// Enqueues a transfer, marker or barrier.
    unsafe fn enqueue_other(
        self: &Arc<Self>,
        order: &mut Order,
        request: Request,
        kind: Kind<'_>,
        transfer: Option<Transfer>,
        call: impl Enqueue,
    ) -> Result<(), cl_int> {
        // SAFETY: the caller's contract.
        let waits = !unsafe { self.pending(request) }.is_empty();
        let blocks = match (&self.lane, kind) {
            (None, kind) => matches!(kind, Kind::Barrier),
            // While nobody else is entitled to the turn, waiting for a copy may as well count as it.
            (Some(_), Kind::Transfer { .. }) => waits || !self.gate.permit().is_unbounded(),
            (Some(_), _) => waits,
        };
        if !blocks && transfer.is_none() {
            return check(request.pass(call));
        }
        self.cover_free_run(order);
        // SAFETY: the caller's contract.
        let event = unsafe { capture(request, call) }?;
        if blocks {
            order.blocker = Some(self.depend_on(order, event, transfer));
        } else {
            order.to_watch.push((event, Box::new(|| drop(transfer))));
        }
        Ok(())
    }

    /// Another thread's command may reach the driver before a blocking call or after it. So it is
    /// made to wait for what the call waits for, and never for the call itself.
    unsafe fn prepare_to_block(&self, order: &mut Order, request: Request) {
        self.cover_free_run(order);
        // SAFETY: the caller's contract.
        let pending = unsafe { self.pending(request) };
        if self.lane.is_some() && !pending.is_empty() {
            order.blocker = Some(Fence::all(&self.fences_for(order, pending)));
        }
    }

    /// What a command with these `pending` events has to wait for.
    fn fences_for(&self, order: &mut Order, pending: Vec<Event>) -> Vec<Fence> {
        let blocker = order.blocker.clone();
        pending.into_iter().map(|event| self.depend_on(order, event, ())).chain(blocker).collect()
    }

    /// The events in a wait list that have not ended, and that the queue's own order does not cover.
    unsafe fn pending(&self, request: Request) -> Vec<Event> {
        // SAFETY: the caller's contract.
        unsafe {
            let is_earlier =
                |event| self.lane.is_some() && event::queue_of(event) == self.queue.raw();
            let waits = request.wait_list().iter().copied();
            let pending = waits.filter(|&event| !is_earlier(event) && !event::has_ended(event));
            pending.map(|event| Event::retain(event)).collect()
        }
    }

    /// Enqueues a command behind a new user event. Returns the command's event, then that one.
    unsafe fn capture_held(
        &self,
        request: Request,
        call: impl Enqueue,
    ) -> Result<(Event, Event), cl_int> {
        // SAFETY: the caller's contract, and a queue keeps its context alive.
        unsafe {
            let hold = Event::user(self.context.raw())?;
            let waits = [request.wait_list(), &[hold.raw()]].concat();
            let request =
                Request { wait_count: request.wait_count + 1, waits: waits.as_ptr(), ..request };
            match capture(request, call) {
                Ok(event) => Ok((event, hold)),
                Err(error) => {
                    hold.complete();
                    Err(error)
                }
            }
        }
    }

    /// A fence for the end of `event`, until which `guard` is kept.
    fn depend_on(&self, order: &mut Order, event: Event, guard: impl Send + 'static) -> Fence {
        let (dependency, fence) = self.gate.dependency();
        order.to_watch.push((event, Box::new(|| drop((guard, dependency)))));
        fence
    }

    /// Puts a marker behind the free run now, because a later one would wait for other things too.
    fn cover_free_run(&self, order: &mut Order) {
        if self.free_run.hand_over()
            && let Some((lane, marker)) = self.lane.as_ref().zip(self.mark())
        {
            let rest_of_run = self.gate.run_free(lane);
            order.to_watch.push((marker, Box::new(|| drop(rest_of_run))));
        }
    }

    fn mark(&self) -> Option<Event> {
        // SAFETY: `release` covers the run, so a queue with uncovered commands is still alive.
        let marker = unsafe { Event::marker(self.queue.raw()) };
        self.flush();
        marker.ok()
    }

    fn watch_free_run(self: &Arc<Self>, order: &mut Order, event: Event) {
        let stream = Arc::clone(self);
        let attend = move || {
            stream.free_run.watch_ended();
            stream.attend_to_free_run();
        };
        order.to_watch.push((event, Box::new(attend)));
    }

    /// Ends the free run, or extends it. If the order lock is busy, its holder does that on leaving.
    fn attend_to_free_run(self: &Arc<Self>) {
        if self.free_run.settle()
            && !self.order.is_owned_by_current_thread()
            && let Some(lock) = self.order.try_lock()
        {
            self.holding(lock, |order| match self.free_run.claim_marker().then(|| self.mark()) {
                Some(Some(marker)) => self.watch_free_run(order, marker),
                Some(None) => self.free_run.watch_ended(),
                None => {}
            });
        }
    }

    fn in_order<T>(self: &Arc<Self>, body: impl FnOnce(&mut Order) -> T) -> T {
        self.holding(self.order.lock(), body)
    }

    /// Runs `body`, unlocks, and does what had to wait for that.
    fn holding<T>(
        self: &Arc<Self>,
        lock: ReentrantMutexGuard<'_, RefCell<Order>>,
        body: impl FnOnce(&mut Order) -> T,
    ) -> T {
        let mut order = lock.borrow_mut();
        let result = body(&mut order);
        let (to_watch, submitted) =
            (mem::take(&mut order.to_watch), mem::take(&mut order.submitted));
        drop(order);
        drop(lock);
        for (event, then) in to_watch {
            self.watch(event, then);
        }
        if submitted {
            self.gate.advance();
        }
        self.attend_to_free_run();
        result
    }

    fn watch(&self, event: Event, then: impl FnOnce() + Send + 'static) {
        let method = match self.gate.permit() {
            _ if !self.polled => Method::Callback,
            Permit::Alone => Method::PollUnhurried,
            _ => Method::PollPromptly,
        };
        process().watcher.watch(event, method, then);
    }

    /// Work that the gate counts as running must not be sitting in the driver's buffer.
    fn flush(&self) {
        // SAFETY: this follows an enqueue, under the same lock, so the queue is alive.
        unsafe { call!(next(), clFlush(self.queue.raw())) };
    }
}

unsafe fn capture(request: Request, call: impl Enqueue) -> Result<Event, cl_int> {
    // SAFETY: the caller's contract.
    unsafe {
        Event::capture(request.event_out, |event_out| Request { event_out, ..request }.pass(call))
    }
}
