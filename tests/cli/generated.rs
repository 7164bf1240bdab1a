//! Files in the repository that code generates. `SIFREADY_UPDATE=1 cargo test` rewrites them.

use crate::support::sample;
use crate::support::workspace::Workspace;

fn assert_current(path: &str, wanted: &[u8]) {
    if std::env::var_os("SIFREADY_UPDATE").is_some() {
        std::fs::write(path, wanted).unwrap();
    }
    assert!(
        std::fs::read(path).unwrap() == wanted,
        "{path} is out of date; run SIFREADY_UPDATE=1 cargo test"
    );
}

#[test]
fn the_sample_image_is_current() {
    assert_current("testdata/sample.tar", &sample::archive());
}

#[test]
fn the_rule_pages_are_current() {
    assert_current(
        "docs/rules.md",
        Workspace::new().run("explain --markdown").stdout.as_bytes(),
    );
}
