//! The command, run as a user runs it. These tests need nothing but Rust.

#[path = "../support/mod.rs"]
mod support;

mod generated;
