//! Fuzzes the parser that `SIFREADY_FUZZ_TARGET` names. One binary serves them all, so it is built once.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let wanted =
        std::env::var("SIFREADY_FUZZ_TARGET").expect("SIFREADY_FUZZ_TARGET names a parser");
    sifready::fuzz::TARGETS
        .iter()
        .find(|(name, _)| *name == wanted)
        .expect("a target in src/fuzz.rs")
        .1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
