//! The public API changes only on purpose: `UPDATE_EXPECT=1 cargo test` accepts a change.

use std::path::Path;
use std::process::Command;

#[test]
fn the_public_api_matches_its_snapshot() {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("public-api");
    let rustdoc = Command::new(env!("CARGO"))
        .args(["rustdoc", "--quiet", "--lib", "--target-dir"])
        .arg(&target)
        .args(["--", "-Zunstable-options", "--output-format=json", "-Dwarnings"])
        // Rustdoc's JSON is unstable, but the format of any one stable release is fixed.
        .env("RUSTC_BOOTSTRAP", "1")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status()
        .unwrap();
    assert!(rustdoc.success());

    let api = public_api::Builder::from_rustdoc_json(target.join("doc/runlist_jobqueue.json"))
        .omit_blanket_impls(true)
        .build()
        .unwrap();
    // These two auto traits are unstable, so no user can depend on them.
    let api: String = (api.to_string().split_inclusive('\n'))
        .filter(|line| !(line.contains("::Freeze for") || line.contains("::UnsafeUnpin for")))
        .map(|line| line.replace("runlist_jobqueue::", ""))
        .collect();
    expect_test::expect_file!["../public-api.txt"].assert_eq(&api);
}
