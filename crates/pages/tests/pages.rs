//! The pages as several processes see them. Each `Process` has its own mapping and locks.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use runlist_pages::{GrantPage, MemoryTerms, Permit, Seat, SeatLocks, Slot, UsagePage};
use tempfile::TempDir;

struct Tenant {
    folder: TempDir,
    page: UsagePage,
}

struct Process {
    seat: Seat,
    _locks: SeatLocks,
}

fn slot(index: usize) -> Slot {
    Slot::all().nth(index).unwrap()
}

impl Tenant {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { page: UsagePage::create(folder.path()).unwrap(), folder }
    }

    fn process(&self, device: usize) -> Process {
        let page = Arc::new(UsagePage::open(self.folder.path()).unwrap());
        let mut locks = SeatLocks::open(self.folder.path()).unwrap();
        Process { seat: locks.take(&page, slot(device)).unwrap(), _locks: locks }
    }

    fn usage_file(&self) -> fs::File {
        fs::File::options().write(true).open(self.folder.path().join("usage")).unwrap()
    }
}

#[test]
fn a_tenant_reads_what_the_daemon_writes() {
    let folder = TempDir::new().unwrap();
    let daemon = GrantPage::create(folder.path(), [7, u128::MAX - 1].into_iter()).unwrap();
    let tenant = GrantPage::open_to_read(folder.path()).unwrap();
    assert_eq!([u128::MAX - 1, 8, 0].map(|uuid| tenant.find(uuid)), [Some(slot(1)), None, None]);

    let (written, read) = (daemon.line(slot(1)), tenant.line(slot(1)));
    assert_eq!(
        (read.permit(), read.memory().ceiling(), read.is_allowed()),
        (Permit::Held, 0, false)
    );
    let window = Permit::Window(Duration::from_micros(500));
    for permit in [Permit::Paused, window, Permit::Unbounded, Permit::Alone] {
        written.set_permit(permit);
        assert_eq!(read.permit(), permit);
    }
    for terms in [MemoryTerms::Quota(5), MemoryTerms::Remainder(0), MemoryTerms::Unlimited] {
        written.set_memory(terms);
        assert_eq!(read.memory(), terms);
    }
}

#[test]
fn overlapping_and_nested_intervals_are_billed_once() {
    let tenant = Tenant::new();
    let (a, b, elsewhere) = (tenant.process(0), tenant.process(0), tenant.process(1));
    elsewhere.seat.start_running(1);
    a.seat.start_running(100);
    b.seat.start_running(180);
    b.seat.stop_running(190);
    assert_eq!(tenant.page.busy_time(slot(0), 195), 95);
    b.seat.start_running(195);
    a.seat.stop_running(200);
    b.seat.stop_running(250);
    a.seat.start_running(1000);
    a.seat.stop_running(1010);
    assert_eq!(tenant.page.busy_time(slot(0), 5000), 160);
}

#[test]
fn exactly_one_of_two_racing_processes_gets_the_memory() {
    let tenant = Tenant::new();
    let barrier = Barrier::new(2);
    let race = || {
        let process = tenant.process(0);
        let round = |_| {
            barrier.wait();
            let won = process.seat.charge(600, 1024);
            barrier.wait();
            process.seat.refund(if won { 600 } else { 0 });
            won
        };
        (0..5000).map(round).collect::<Vec<_>>()
    };
    let (a, b) = std::thread::scope(|scope| {
        let other = scope.spawn(race);
        (race(), other.join().unwrap())
    });
    assert!(a.iter().zip(b).all(|(a, b)| a ^ b));
}

#[test]
fn a_sibling_reclaims_the_memory_of_the_dead_without_a_daemon() {
    let tenant = Tenant::new();
    let (victim, survivor) = (tenant.process(0), tenant.process(0));
    assert!(victim.seat.charge(600, 1024));
    assert!(survivor.seat.charge(424, 1024));
    assert!(!survivor.seat.charge(1, 1024));
    drop(victim);
    assert!(survivor.seat.charge(600, 1024));
    assert_eq!(tenant.page.memory_used(slot(0)), 1024);
}

#[test]
fn a_process_that_dies_running_is_billed_to_its_last_sign_of_life() {
    let tenant = Tenant::new();
    let (victim, _survivor) = (tenant.process(0), tenant.process(0));
    victim.seat.start_running(100);
    victim.seat.show_life(150);
    drop(victim);
    assert_eq!(tenant.page.reap(), 1);
    assert_eq!(tenant.page.busy_time(slot(0), 9999), 50);
    assert_eq!(tenant.page.reports(slot(0)).map(|seat| seat.running).collect::<Vec<_>>(), [false]);
}

#[test]
fn seats_run_out_and_come_back() {
    let tenant = Tenant::new();
    let page = Arc::new(UsagePage::open(tenant.folder.path()).unwrap());
    let mut locks = SeatLocks::open(tenant.folder.path()).unwrap();
    assert_eq!(std::iter::from_fn(|| locks.take(&page, slot(0))).count(), runlist_pages::MAX_SEATS);
    drop(locks);
    assert!(tenant.process(0).seat.charge(1, 1));
}

#[test]
fn garbage_gives_wrong_numbers_and_nothing_worse() {
    let tenant = Tenant::new();
    let seats_of_ones = [1, 0, 0, 0].into_iter().chain([0xff; 28]).cycle().take(32 * 1024);
    let garbage: Vec<u8> = [0xff; 2056].into_iter().chain(seats_of_ones).collect();
    tenant.usage_file().write_all_at(&garbage, 64).unwrap();
    assert_eq!(tenant.page.memory_used(slot(0)), u64::MAX);
    assert_eq!(tenant.page.busy_time(slot(0), 1), u64::MAX);
    assert_eq!(tenant.page.reap(), 0);
}

#[test]
fn a_truncated_page_reads_as_empty() {
    runlist_pages::survive_truncation(64).unwrap();
    let tenant = Tenant::new();
    let process = tenant.process(0);
    assert!(process.seat.charge(5, 10));
    tenant.usage_file().set_len(0).unwrap();
    assert_eq!(tenant.page.memory_used(slot(0)), 0);
}

#[test]
fn a_page_from_another_release_is_refused_by_version() {
    let tenant = Tenant::new();
    tenant.usage_file().write_all_at(&[9], 8).unwrap();
    let error = UsagePage::open(tenant.folder.path()).unwrap_err().to_string();
    assert!(error.ends_with("it has version 9, and this release reads version 1"), "{error}");
}
