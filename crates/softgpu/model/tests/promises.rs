//! What the model promises, on a virtual clock.

use runlist_softgpu_link::{
    Command, Config, Failure, Fault, Kernel, Length, Model, Nanos, Preemption, Refusal, Route,
};
use runlist_softgpu_model::{
    CONTEXT_SWITCH, ChannelId, ClientId, ContextId, Machine, Report, SAMPLING_PERIOD, TIME_SLICE,
};

const MS: Nanos = 1_000_000;
const FOREVER: Command = Command::Run(Kernel { blocks: 1, length: Length::Endless });

fn spin(time: Nanos) -> Command {
    wide(1, time)
}

fn wide(blocks: u32, time: Nanos) -> Command {
    Command::Run(Kernel { blocks, length: Length::Fixed(time) })
}

fn barrier(name: u32, peers: u32) -> Command {
    Command::Run(Kernel { blocks: 1, length: Length::Barrier { name, peers } })
}

fn two_h100s() -> Config {
    Config { count: 2, ..Config::of(Model::default()) }
}

struct Rig {
    machine: Machine,
    reports: Vec<Report>,
    made: u32,
}

impl Rig {
    fn new(config: Config) -> Self {
        Self { machine: Machine::new(config), reports: Vec::new(), made: 0 }
    }

    /// A context of a new process.
    fn context(&mut self, device: u8) -> ContextId {
        self.made += 1;
        let client = ClientId { serial: self.made.into(), pid: self.made };
        self.machine.create_context(client, device).unwrap()
    }

    fn channel(&mut self, context: ContextId, priority: i32, work: &[Command]) -> ChannelId {
        self.made += 1;
        let channel = self.machine.open_channel(context, self.made, priority, 0).unwrap();
        for &command in work {
            self.machine.submit(channel, command);
        }
        channel
    }

    /// A process with one channel on the first device.
    fn process(&mut self, work: &[Command]) -> ChannelId {
        let context = self.context(0);
        self.channel(context, 0, work)
    }

    fn run_until(&mut self, time: Nanos) {
        self.machine.advance(time);
        self.reports.extend(self.machine.take_reports());
    }

    fn ends(&self, channel: ChannelId) -> Vec<Nanos> {
        let end = |report: &Report| match *report {
            Report::Finished(id, _, at) if id == channel => Some(at),
            _ => None,
        };
        self.reports.iter().filter_map(end).collect()
    }

    fn killed(&self) -> Vec<Report> {
        self.reports.iter().copied().filter(|report| matches!(report, Report::Killed(..))).collect()
    }
}

#[test]
fn a_channel_runs_in_order_and_keeps_its_turn_between_kernels() {
    let mut rig = Rig::new(two_h100s());
    let first = rig.process(&[spin(MS / 2), spin(0), spin(MS)]);
    let second = rig.process(&[spin(MS)]);
    rig.run_until(10 * MS);
    assert_eq!(rig.ends(first), [MS / 2, MS / 2, 3 * MS / 2]);
    assert_eq!(rig.ends(second), [5 * MS / 2 + CONTEXT_SWITCH]);
    assert_eq!(rig.machine.next_change(), None);
}

#[test]
fn contexts_take_slices_in_turn_however_many_channels_they_have() {
    let mut rig = Rig::new(two_h100s());
    let greedy = rig.context(0);
    for _ in 0..5 {
        rig.channel(greedy, 0, &[FOREVER]);
    }
    rig.process(&[FOREVER]);
    let modest = rig.process(&[spin(TIME_SLICE); 2]);
    rig.run_until(100 * MS);
    let turn = TIME_SLICE + CONTEXT_SWITCH;
    assert_eq!(rig.ends(modest), [3 * turn - CONTEXT_SWITCH, 6 * turn - CONTEXT_SWITCH]);
}

#[test]
fn a_newcomer_waits_for_the_slice_and_then_for_a_point_of_preemption() {
    for (preemption, stops_at) in [
        (Preemption::Instruction, 2 * TIME_SLICE),
        (Preemption::Block, 5 * MS),
        (Preemption::Kernel, 50 * MS),
    ] {
        let mut rig = Rig::new(Config { preemption, ..two_h100s() });
        let ten_waves = 10 * Model::default().card().multiprocessors;
        let hog = rig.process(&[wide(ten_waves, 50 * MS)]);
        rig.run_until(3 * MS);
        let service = rig.process(&[spin(MS)]);
        rig.run_until(100 * MS);
        assert_eq!(rig.ends(service), [stops_at + CONTEXT_SWITCH + MS], "{preemption:?}");
        let delay = if preemption == Preemption::Kernel { 0 } else { MS + 2 * CONTEXT_SWITCH };
        assert_eq!(rig.ends(hog), [50 * MS + delay], "{preemption:?}");
    }
}

#[test]
fn kernels_overlap_while_they_fit_and_then_go_by_priority() {
    let mut rig = Rig::new(two_h100s());
    let context = rig.context(0);
    let half = Model::default().card().multiprocessors / 2;
    let channels = [(0, half), (0, half), (0, 1000), (-1, 1000)]
        .map(|(priority, blocks)| rig.channel(context, priority, &[wide(blocks, MS)]));
    rig.run_until(10 * MS);
    assert_eq!(channels.map(|channel| rig.ends(channel)), [[MS], [MS], [3 * MS], [2 * MS]]);
}

#[test]
fn copies_queue_by_direction_and_never_wait_for_the_compute_engine() {
    let mut rig = Rig::new(two_h100s());
    let kernel = rig.process(&[spin(5 * MS)]);
    let [up, down, second_up] = [Route::Upload, Route::Download, Route::Upload]
        .map(|route| rig.process(&[Command::Copy { route, bytes: 50_000_000 }]));
    rig.run_until(10 * MS);
    let alone = rig.ends(up)[0];
    assert!((MS..MS + MS / 100).contains(&alone), "50 GB/s, but {alone}");
    let ends = [down, second_up, kernel].map(|channel| rig.ends(channel));
    assert_eq!(ends, [[alone], [2 * alone], [5 * MS]]);
}

#[test]
fn a_channel_can_follow_a_command_that_is_not_there_yet_on_another_device() {
    let mut rig = Rig::new(two_h100s());
    let here = rig.context(0);
    let there = rig.machine.create_context(here.client, 1).unwrap();
    let leader = rig.channel(there, 0, &[]);
    let follow = Command::Follow { channel: leader.index, number: 2 };
    let follower = rig.channel(here, 0, &[follow, spin(MS)]);
    rig.machine.submit(leader, Command::AwaitHost);
    rig.machine.submit(leader, spin(MS));
    rig.run_until(7 * MS);
    rig.machine.release_host_waits(leader, 1);
    rig.run_until(20 * MS);
    assert_eq!(rig.ends(follower), [8 * MS, 9 * MS]);
}

#[test]
fn a_barrier_holds_the_device_until_its_own_peers_have_started() {
    let mut rig = Rig::new(two_h100s());
    let early = [rig.process(&[barrier(1, 3)]), rig.process(&[barrier(1, 3)])];
    let stranger = rig.process(&[barrier(2, 3)]);
    rig.run_until(SAMPLING_PERIOD);
    assert_eq!(rig.reports, []);
    assert_eq!(rig.machine.status(0).unwrap().utilisation, 99);

    let elsewhere = rig.context(1);
    let last = rig.channel(elsewhere, 0, &[barrier(1, 3)]);
    rig.run_until(SAMPLING_PERIOD + 3 * TIME_SLICE);
    let ended = [early[0], early[1], last, stranger].map(|channel| rig.ends(channel).len());
    assert_eq!(ended, [1, 1, 1, 0]);
}

#[test]
fn the_watchdog_counts_device_time_and_kills_the_guilty_context_alone() {
    let mut rig = Rig::new(Config { watchdog: Some(10 * MS), ..two_h100s() });
    let guilty = rig.context(0);
    let channels = [&[FOREVER, spin(1)][..], &[]].map(|work| rig.channel(guilty, 0, work));
    let innocents = [(); 3].map(|()| rig.process(&[spin(9 * MS); 2]));
    rig.run_until(200 * MS);
    let killed = rig.killed();
    assert_eq!(killed.len(), 2);
    assert!(channels.iter().all(|&id| killed.contains(&Report::Killed(id, Failure::Timeout))));
    assert_eq!(innocents.map(|channel| rig.ends(channel).len()), [2; 3]);
    assert_eq!(rig.machine.status(0).unwrap().xids, [8]);
    assert_eq!(rig.machine.open_channel(guilty, 99, 0, 0), Err(Refusal::Invalid));
}

#[test]
fn a_fault_reaches_only_those_it_should() {
    for (fault, failure, victims) in [
        (Fault::Xid(31), Failure::Exception, 1),
        (Fault::Ecc, Failure::Ecc, 2),
        (Fault::Lost, Failure::Lost, 2),
    ] {
        let mut rig = Rig::new(two_h100s());
        let on_device = [rig.process(&[spin(MS)]), rig.process(&[spin(MS)])];
        let elsewhere = rig.context(1);
        let bystander = rig.channel(elsewhere, 0, &[spin(MS)]);
        rig.machine.inject(0, fault).unwrap();
        rig.run_until(10 * MS);
        assert_eq!(rig.killed(), on_device.map(|id| Report::Killed(id, failure))[..victims]);
        assert_eq!(rig.ends(on_device[1]).len(), 2 - victims);
        assert_eq!(rig.ends(bystander), [MS]);
        let newcomer = rig.machine.create_context(elsewhere.client, 0);
        assert_eq!(newcomer.err(), (fault == Fault::Lost).then_some(Refusal::Lost));
    }
}

#[test]
fn a_departed_process_gives_up_its_turn_and_all_memory_that_is_not_shared() {
    let mut rig = Rig::new(two_h100s());
    let (leaver, stayer) = (rig.process(&[FOREVER]), rig.process(&[spin(MS)]));
    let [shared, _private] = [1, 3 << 20].map(|n| rig.machine.allocate(leaver.client, Some(0), n));
    let shared = rig.machine.share(stayer.client, shared.unwrap().offset).unwrap();
    rig.run_until(MS);
    rig.machine.remove_client(leaver.client);
    rig.run_until(10 * MS);
    assert_eq!(rig.ends(stayer), [2 * MS + CONTEXT_SWITCH]);
    let context = Model::default().card().context_bytes;
    assert_eq!(rig.machine.status(0).unwrap().used_bytes, context + shared.bytes);

    rig.machine.release(leaver.client, shared.offset);
    assert_eq!(rig.machine.take_reports(), []);
    rig.machine.release(stayer.client, shared.offset);
    assert_eq!(rig.machine.take_reports(), [Report::Freed(shared)]);
}

#[test]
fn utilisation_is_that_of_the_last_whole_period() {
    let mut rig = Rig::new(two_h100s());
    rig.process(&[spin(SAMPLING_PERIOD * 5 / 4)]);
    let readings = [3, 4, 7, 8, 11, 12, 4000].map(|quarters| {
        rig.run_until(SAMPLING_PERIOD * quarters / 4);
        rig.machine.status(0).unwrap().utilisation
    });
    assert_eq!(readings, [0, 100, 100, 25, 25, 0, 0]);
}

#[test]
fn how_often_the_model_is_advanced_changes_nothing() {
    let history = |step: usize| {
        let mut rig = Rig::new(Config { preemption: Preemption::Block, ..two_h100s() });
        for seed in 1..=4 {
            let context = rig.context(0);
            let kernel =
                |n: u32| wide(n * seed * 37 % 900, u64::from(n * seed * 7919 % 3000) * 999);
            for priority in [0, -1] {
                rig.channel(context, priority, &(0..20).map(kernel).collect::<Vec<_>>());
            }
        }
        for time in (0..=400 * MS).step_by(step).chain([400 * MS]) {
            rig.run_until(time);
        }
        rig.reports
    };
    let coarse = history(usize::MAX);
    assert_eq!(coarse.len(), 4 * 2 * 20);
    assert_eq!(coarse, history(13_337));
}
