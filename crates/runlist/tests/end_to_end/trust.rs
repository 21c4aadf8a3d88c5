//! What tenants and other users cannot do.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use runlist_pages::{connect_doorbell, socket_path};

use crate::support::{Machine, Outcome, Process, RUNLIST, program, require_pocl, require_root};

#[test]
fn a_tenant_cannot_raise_its_terms_or_touch_another() {
    require_pocl!();
    let machine = Machine::new();
    let _other = machine.closed_puppet("other", "");
    let inside = |script: &str| {
        Outcome::of(
            &mut machine.script("--name job --class batch --limit 30% --memory 1GiB", script),
        )
    };
    for (script, code, cause) in [
        ("$RUNLIST set job --limit 31%", 1, "cannot raise the limit"),
        ("$RUNLIST set job --memory none", 1, "cannot raise the memory"),
        ("env -u RUNLIST_TENANT $RUNLIST set job --class high; exit", 1, "cannot raise the class"),
        ("$RUNLIST pause job && $RUNLIST resume job", 1, "cannot resume"),
        ("$RUNLIST pause other", 1, "cannot change another"),
        ("$RUNLIST run --limit 90% -- true", 125, "already inside tenant \"job\""),
        ("$RUNLIST run --name escape -- true", 125, "already inside"),
        ("env -u RUNLIST_TENANT $RUNLIST run --class high -- true", 125, "already inside"),
        ("RUNLIST_DIR=elsewhere $RUNLIST run --limit 90% -- true", 125, "already inside"),
    ] {
        inside(script).refused(code, cause);
    }
    let seen =
        inside("$RUNLIST set job --limit 10% && $RUNLIST run -- $RUNLIST status").succeeded();
    assert!(seen.contains("10%") && !seen.contains("\nother "), "{seen}");
}

#[test]
fn garbage_in_a_tenants_pages_and_doorbell_harms_only_that_tenant() {
    require_pocl!();
    let machine = Machine::new();
    let mut hostile = machine.puppet("hostile", "");
    hostile.compute();
    let folder = machine.tenant_folders().remove(0);
    let mut bystander = machine.puppet("bystander", "--memory 64MiB");
    let daemon = machine.daemon();

    let open = |name| fs::File::options().write(true).open(folder.join(name)).unwrap();
    let mut doorbell = connect_doorbell(&folder).unwrap();
    let mut seed = 1u32;
    for round in 0..20 {
        // Mostly zeros and ones, so that many seats look taken.
        let mut next = || {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            [0, 1, seed, u32::MAX][(seed >> 30) as usize].to_le_bytes()
        };
        let garbage: Vec<u8> = (0..8000).flat_map(|_| next()).collect();
        match round {
            18 => open("usage").set_len(0).unwrap(),
            19 => open("grants").set_len(0).unwrap(),
            _ => open("usage").write_all_at(&garbage, 0).unwrap(),
        }
        doorbell.write_all(&garbage).unwrap();
        bystander.compute();
        machine.order(&format!("set hostile --weight {}", round + 1));
        assert_eq!(machine.daemon(), daemon);
    }
    bystander.tell("buffer 63");

    // Nor does the wreck keep a new daemon from adopting the others.
    machine.kill_daemon();
    machine.order("resume bystander");
    bystander.compute();
}

#[test]
fn malformed_requests_are_refused_and_silent_clients_block_nobody() {
    require_pocl!();
    let machine = Machine::new();
    let _daemon = machine.start_daemon("");
    let connect = || {
        socket_path(machine.run_time_folder(), "daemon.sock", |path| UnixStream::connect(path))
            .unwrap()
    };
    let _silent = [connect(), connect()];
    for (request, cause) in [
        (&b"hello\n"[..], "cannot read the request"),
        (b"\xff\xfe\n", "cannot read the request"),
        (b"{\"version\":99,\"request\":\"status\"}\n", "speaks version 1, not 99"),
        (
            b"{\"version\":1,\"request\":{\"set\":[\"a\",{\"turbo\":true}]}}\n",
            "unknown field `turbo`",
        ),
        (&vec![b' '; 64 << 10], "at most 65536 bytes"),
    ] {
        let (mut client, mut reply) = (connect(), String::new());
        client.write_all(request).unwrap();
        client.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("{\"refused\"") && reply.contains(cause), "{reply}");
    }
}

const ALICE: u32 = 61_001;
const BOB: u32 = 61_002;

/// A command for a user with a home of their own, who may not be able to reach the build folder.
pub(crate) fn as_user(machine: &Machine, uid: u32, words: &str) -> Command {
    let home = machine.path(&uid.to_string());
    if !home.exists() {
        fs::create_dir(&home).unwrap();
        chown(&home, Some(uid), Some(uid)).unwrap();
    }
    for (name, original) in [("runlist", RUNLIST.into()), ("puppet", program("puppet"))] {
        if !machine.path(name).exists() {
            // A child of ours copies it, or a fork on another thread could leave the copy busy.
            Outcome::of(machine.command("cp").arg(original).arg(name)).succeeded();
            fs::set_permissions(machine.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
    }
    let mut command = machine.command(machine.path("runlist"));
    command.args(words.split_whitespace()).uid(uid).gid(uid);
    command
        .env("HOME", &home)
        .env_remove("XDG_CACHE_HOME")
        .env("POCL_CACHE_DIR", home.join("pocl"));
    command
}

#[test]
fn on_a_system_daemon_users_control_only_their_own_tenants() {
    require_pocl!();
    require_root!();
    let machine = Machine::new();
    let _daemon = machine.start_daemon("");
    let attempt = |uid, words| Outcome::of(&mut as_user(&machine, uid, words));
    attempt(ALICE, "run --class high -- true").refused(125, "only root may use class high");

    let mut tenant =
        Process::start(&mut as_user(&machine, ALICE, "run --name job --limit 50% -- ./puppet"));
    tenant.tell("open");
    tenant.compute();
    attempt(ALICE, "set job --limit 80%").succeeded();
    attempt(ALICE, "set job --class realtime").refused(1, "only root");
    attempt(BOB, "pause job").refused(1, "no tenant named");
    assert!(attempt(BOB, "status").succeeded().contains("No tenants"));
    let secret =
        machine.tenant_folders().remove(0).file_name().unwrap().to_str().unwrap().to_owned();
    assert!(!fs::read_to_string("/proc/net/unix").unwrap().contains(&secret));

    machine.order("pause job");
    attempt(ALICE, "resume job").refused(1, "only root may resume");
    tenant.launch_in_vain();
}

#[test]
fn a_descendant_under_another_user_shares_the_quota() {
    require_pocl!();
    require_root!();
    let machine = Machine::new();
    let mut parent = machine.puppet("job", "--memory 100MiB");
    parent.tell("buffer 60");
    as_user(&machine, ALICE, "");
    let mut child = machine.runlist("run -- setpriv --clear-groups");
    child.args([format!("--reuid={ALICE}"), "./puppet".into()]);
    child
        .env("RUNLIST_TENANT", machine.tenant_folders().remove(0))
        .env("POCL_CACHE_DIR", machine.path("61001/pocl"));
    let mut child = Process::start(&mut child);
    child.tell("open");
    assert_eq!((child.ask("buffer 60"), child.ask("buffer 40")), (-4, 0));
}
