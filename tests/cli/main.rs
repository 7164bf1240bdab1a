//! The command, run as a user runs it. These tests need nothing but Rust.

#[path = "../support/mod.rs"]
mod support;

mod adding;
mod audit;
mod batch;
mod building;
mod definitions;
mod environment;
mod faults;
mod fixing;
mod forms;
mod generated;
mod job;
mod layout;
mod limits;
mod mock_registry;
mod no_loss;
mod packages;
mod pinned;
mod registry;
mod reports;
mod reuse;
mod sif;
mod slim;
mod stored;
