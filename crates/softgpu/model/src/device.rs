//! One GPU: its engines, as the driver of one of the job queue's reset domains.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use runlist_jobqueue::{
    Completion, Driver, Instant, Queue, Recovery, ResetDomain, RingConfig, RingId, Timeout, Verdict,
};
use runlist_softgpu_link::{Command, Config, Length, Nanos, Refusal, Route};

use crate::compute::Compute;
use crate::copy::CopyEngine;
use crate::utilisation::Utilisation;
use crate::{ChannelId, ContextId};

/// How many times within its limit the watchdog looks at a kernel.
const WATCHDOG_LOOKS: u64 = 8;

/// Whose a command is.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) context: ContextId,
    pub(crate) channel: ChannelId,
    pub(crate) priority: i32,
}

pub(crate) type Job = (Origin, Command);

/// A command on an engine. Dropping it cancels the command.
pub(crate) struct Ticket {
    pub(crate) origin: Origin,
    completion: Completion<Job>,
}

impl Ticket {
    fn finish(self, finished: &mut Vec<ChannelId>) {
        finished.push(self.origin.channel);
        self.completion.complete(Ok(()));
    }
}

pub(crate) struct Engines {
    pub(crate) compute: Compute,
    copy: [CopyEngine; 3],
    watchdog: Option<Nanos>,
    /// Whether the next kernel is to hang.
    jinxed: bool,
    /// Channels that have finished a command, for the machine to collect.
    pub(crate) finished: Vec<ChannelId>,
    /// Contexts that the watchdog has reset, likewise.
    pub(crate) hung: Vec<ContextId>,
}

impl Engines {
    fn cancel(&mut self, doomed: impl Fn(&Ticket) -> bool) {
        self.compute.cancel(&doomed);
        self.copy.iter_mut().for_each(|engine| engine.cancel(&doomed));
    }

    /// The context of the kernel on `ring`, if that has outrun the watchdog. Time spent waiting
    /// for other contexts does not count.
    fn overrunning(&mut self, ring: RingId) -> Option<ContextId> {
        let kernel = self.compute.kernels().find(|k| k.ticket.completion.ring() == ring)?;
        (kernel.elapsed >= self.watchdog?).then_some(kernel.ticket.origin.context)
    }

    pub(crate) fn hang(&mut self) {
        let victim = self.compute.kernels().find(|resident| resident.kernel.blocks > 0);
        self.jinxed = victim.map(|victim| victim.kernel.length = Length::Endless).is_none();
    }
}

struct Firmware(Arc<Mutex<Engines>>);

impl Driver for Firmware {
    type Payload = Job;

    fn run_job(&mut self, (origin, command): Job, completion: Completion<Job>) {
        let ticket = Ticket { origin, completion };
        let engines = &mut *self.0.lock();
        match command {
            Command::Run(kernel) => {
                engines.compute.add(ticket, kernel);
                if engines.jinxed {
                    engines.hang();
                }
            }
            Command::Copy { route, bytes } => engines.copy[route as usize].add(ticket, bytes),
            // The waiting was a dependency, so it is over.
            Command::Follow { .. } | Command::AwaitHost => ticket.finish(&mut engines.finished),
        }
    }

    fn stop(&mut self, ring: RingId) {
        self.0.lock().cancel(|ticket| ticket.completion.ring() == ring);
    }

    fn timed_out(&mut self, timeout: &Timeout) -> Verdict {
        self.0.lock().overrunning(timeout.ring).map_or(Verdict::Progressing, |_| Verdict::Hung)
    }

    fn reset(&mut self, hang: &Timeout) -> Recovery {
        let mut engines = self.0.lock();
        if let Some(guilty) = engines.overrunning(hang.ring) {
            engines.cancel(|ticket| ticket.origin.context == guilty);
            engines.hung.push(guilty);
        }
        Recovery::Ring
    }
}

pub(crate) struct Device {
    domain: ResetDomain<Job>,
    engines: Arc<Mutex<Engines>>,
    ring: RingConfig,
    watchdog_due: Option<Nanos>,
    pub(crate) utilisation: Utilisation,
    pub(crate) xids: Vec<u32>,
    pub(crate) ecc_errors: u64,
    pub(crate) lost: bool,
}

impl Device {
    pub(crate) fn new(config: &Config) -> Self {
        let routes = [Route::Upload, Route::Download, Route::Local];
        let engines = Arc::new(Mutex::new(Engines {
            compute: Compute::new(config),
            copy: routes.map(|route| CopyEngine::new(config.model.card(), route)),
            watchdog: config.watchdog,
            jinxed: false,
            finished: Vec::new(),
            hung: Vec::new(),
        }));
        // With one credit, a channel's commands run one after another.
        let ring = RingConfig::new(1);
        let look = config.watchdog.map(|limit| Duration::from_nanos(limit / WATCHDOG_LOOKS));
        Self {
            // The machine polls after every change, so there is nobody to wake.
            domain: ResetDomain::new(Firmware(Arc::clone(&engines)), Waker::noop().clone()),
            engines,
            ring: look.map_or(ring, |interval| ring.timeout(interval)),
            watchdog_due: None,
            utilisation: Utilisation::default(),
            xids: Vec::new(),
            ecc_errors: 0,
            lost: false,
        }
    }

    pub(crate) fn engines(&self) -> MutexGuard<'_, Engines> {
        self.engines.lock()
    }

    pub(crate) fn queue(&self) -> Result<Queue<Job>, Refusal> {
        self.domain.queue(self.ring).map_err(|_| Refusal::Lost)
    }

    pub(crate) fn lose(&mut self) {
        self.lost = true;
        self.domain.report_device_lost();
    }

    /// Hands the engines every command that is ready.
    pub(crate) fn dispatch(&mut self, now: Nanos) {
        self.watchdog_due = self.domain.poll(Instant::from_nanos(now)).map(Instant::as_nanos);
    }

    pub(crate) fn next_change(&self, now: Nanos) -> Option<Nanos> {
        let engines = self.engines();
        let copies = engines.copy.iter().filter_map(CopyEngine::next_change);
        let work = copies.chain(engines.compute.next_change()).min();
        work.map(|time| now.saturating_add(time)).into_iter().chain(self.watchdog_due).min()
    }

    /// Lets time pass, up to [`Self::next_change`] at most.
    pub(crate) fn run(&mut self, from: Nanos, to: Nanos) {
        let Engines { compute, copy, finished, .. } = &mut *self.engines.lock();
        let busy = compute.run(to - from, |ticket| ticket.finish(finished));
        self.utilisation.record(from, to, busy.map(|context| context.client));
        for ticket in copy.iter_mut().filter_map(|engine| engine.run(to - from)) {
            ticket.finish(finished);
        }
    }
}
