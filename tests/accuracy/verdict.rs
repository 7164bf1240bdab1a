//! What sifready says of an environment.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::judge::Finding;

/// Returns the errors and warnings of `sifready check` with these flags. No command is named, so the check has only the
/// image to go by. The variable `SIFREADY` chooses another binary than the release build.
pub fn verdict(image: &Path, flags: &[String]) -> Vec<Finding> {
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/target/release/sifready");
    let program = std::env::var_os("SIFREADY").unwrap_or(release.into());
    let output = Command::new(program)
        .args(["check", "--format", "json"])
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
    let mut findings: Vec<Finding> =
        serde_json::from_value(document["reports"][0]["findings"].take()).unwrap();
    findings.retain(|finding| finding.severity != "note");
    findings
}
