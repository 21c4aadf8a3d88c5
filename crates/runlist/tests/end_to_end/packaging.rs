//! The one binary is all that a user needs.

use std::fs;
use std::os::unix::fs::chown;

use crate::support::{Machine, Outcome, Process, program, require_pocl, require_root};
use crate::trust::as_user;

const USER: u32 = 61_003;

#[test]
fn a_copy_of_the_binary_serves_an_ordinary_user_and_repairs_its_shims() {
    require_pocl!();
    require_root!();
    let machine = Machine::new();
    fs::create_dir(machine.run_time_folder()).unwrap();
    chown(machine.run_time_folder(), Some(USER), Some(USER)).unwrap();
    let layer = Outcome::of(&mut as_user(&machine, USER, "run printenv OPENCL_LAYERS")).succeeded();
    assert!(layer.starts_with(machine.path("61003/.cache/runlist").to_str().unwrap()), "{layer}");

    fs::write(layer.trim_end(), "damaged").unwrap();
    let mut tenant =
        Process::start(&mut as_user(&machine, USER, "run --class high --memory 9MiB ./puppet"));
    tenant.tell("open");
    assert_eq!(tenant.ask("size"), 9);
}

#[test]
fn it_works_where_the_run_time_folder_and_the_usual_cache_are_noexec() {
    require_pocl!();
    require_root!();
    let machine = Machine::new();
    let script = r#"set -e
        mkdir "$RUNLIST_DIR"
        mount -t tmpfs -o noexec none "$RUNLIST_DIR"
        mount -t tmpfs -o noexec none /var/lib
        exec "$RUNLIST" run --memory 9MiB -- "$0""#;
    let mut tenant = Process::start(
        machine.command("unshare").args(["--mount", "sh", "-c", script]).arg(program("puppet")),
    );
    tenant.tell("open");
    tenant.compute();
    assert_eq!(tenant.ask("size"), 9);
    assert!(tenant.finish().success());
}

#[test]
fn a_loader_that_ignores_layers_is_replaced_by_one_that_does_not() {
    require_pocl!();
    let machine = Machine::new();
    // The system's own loader, made deaf to the variable.
    let listing = Outcome::of(machine.command("ldd").arg(program("puppet"))).succeeded();
    let loader = listing.split_whitespace().find(|word| word.ends_with("/libOpenCL.so.1")).unwrap();
    let deafen = format!("LC_ALL=C sed s/OPENCL_LAYERS/OPENCL_NOTHIN/g {loader} > libOpenCL.so.1");
    Outcome::of(machine.command("sh").args(["-c", &deafen])).succeeded();
    let folder = machine.path("");
    let machine = machine.with("LD_LIBRARY_PATH", folder);
    assert_eq!(machine.puppet("job", "--memory 9MiB").ask("size"), 9);
}
