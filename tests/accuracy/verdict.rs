//! What sifready says of an environment.

use std::path::Path;

use serde_json::Value;

use crate::judge::Finding;
use crate::support::peers::{ordinary_users_command, peer};

/// Returns the report of one command, as an ordinary user gets it. The variable `SIFREADY` chooses another binary
/// than the release build.
pub fn report(action: &str, image: &Path, flags: &[&str]) -> Value {
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/target/release/sifready");
    let program = std::env::var_os("SIFREADY").unwrap_or(release.into());
    let output = ordinary_users_command(program.as_ref(), &peer("accuracy-home"))
        .current_dir("/")
        .args([action, "--format", "json"])
        .args(flags)
        .arg(image)
        .output()
        .unwrap();
    assert!(
        matches!(output.status.code(), Some(0 | 1)),
        "{}: {output:?}",
        image.display()
    );
    let mut document: Value = serde_json::from_slice(&output.stdout).unwrap();
    document["reports"][0].take()
}

/// Returns the errors and warnings of `sifready check` with these flags. No command is named, so the check has only the
/// image to go by.
pub fn verdict(image: &Path, flags: &[&str]) -> Vec<Finding> {
    let mut findings: Vec<Finding> =
        serde_json::from_value(report("check", image, flags)["findings"].take()).unwrap();
    findings.retain(|finding| finding.severity != "note");
    findings
}
