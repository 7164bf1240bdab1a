//! Builders that the unit tests, both test tiers and the benchmark share. Each uses only some of them.
#![allow(dead_code)]

pub mod conda_history;
pub mod elf;
pub mod environments;
pub mod fake_uv;
pub mod images;
pub mod imports;
pub mod outputs;
pub mod peers;
pub mod processors;
pub mod python;
pub mod sample;
pub mod scripts;
pub mod shell;
pub mod workspace;

use images::{Image, Tar};
use serde_json::json;

/// An image with no finding above a note. Its shell is only a header: nothing in it runs.
pub fn quiet_image() -> Image {
    let files = Tar::new()
        .program("bin/sh", elf::ElfFile::program().bytes())
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\n")
        .file("etc/group", "root:x:0:\n");
    Image::new(&[files], json!({"Env": ["PATH=/bin"], "Cmd": ["/bin/sh"]}))
}

/// The same cases on every run, and no files left behind.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2024);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
