//! The header is current, and C programs built against it run cleanly under valgrind.

use std::env;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use expect_test::{expect, expect_file};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_header_matches_the_sources() {
    let config = cbindgen::Config::from_file(Path::new(ROOT).join("cbindgen.toml")).unwrap();
    let bindings =
        cbindgen::Builder::new().with_config(config).with_src(Path::new(ROOT).join("src/lib.rs"));
    let mut header = Vec::new();
    bindings.generate().unwrap().write(&mut header);
    expect_file!["../include/runlist_jobqueue.h"].assert_eq(&String::from_utf8(header).unwrap());
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}:\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// Returns what the program printed, or `None` if a tool is missing.
fn run_under_valgrind(source: &str) -> Option<String> {
    for tool in ["cc", "valgrind"] {
        if Command::new(tool).arg("--version").output().is_err() {
            assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI needs {tool}");
            #[expect(clippy::explicit_write, reason = "the harness swallows `eprintln!`")]
            writeln!(io::stderr(), "skipped: {source} needs {tool}").unwrap();
            return None;
        }
    }
    // Cargo builds the shared library next to the test.
    let library = env::current_exe().unwrap().with_file_name("librunlist_jobqueue_c.so");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(source.replace(['/', '.'], "-"));
    output_of(
        Command::new("cc")
            .args(["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-g", "-pthread"])
            .args(["-Iinclude", source, "-o"])
            .args([&program, &library])
            .current_dir(ROOT),
    );
    Some(output_of(
        Command::new("valgrind")
            .args(["--quiet", "--error-exitcode=99", "--leak-check=full"])
            .arg("--errors-for-leak-kinds=definite,indirect,possible")
            .arg(program),
    ))
}

#[test]
fn the_example_driver_recovers_from_a_hang() {
    if let Some(output) = run_under_valgrind("examples/driver.c") {
        expect![[r"
              0 ms: ring 0 takes job 1, endless loop
              0 ms: ring 1 takes job 1, upload
             60 ms: ring 1 takes job 2, draw
             60 ms: ring 1 takes job 3, accumulate
            100 ms: ring 0 hung, resetting
            100 ms: ring 1 takes job 2, draw
            160 ms: ring 1 takes job 5, present
            fence 0: guilty
            fence 1: succeeded
            fence 2: succeeded
            fence 3: innocent
            fence 4: dependency failed
            fence 5: succeeded
        "]]
        .assert_eq(&output);
    }
}

#[test]
fn the_contract_holds_for_correct_and_incorrect_callers() {
    if let Some(output) = run_under_valgrind("tests/contract.c") {
        assert_eq!(output, "");
    }
}
