//! The command, run as a user runs it. These tests need nothing but Rust.

#[path = "../support/mod.rs"]
mod support;

mod adding;
mod audit;
mod batch;
mod building;
mod cure_line;
mod definitions;
mod edits;
mod environment;
mod faults;
mod fixing;
mod forms;
mod generated;
mod hand_over;
mod in_place;
mod index_logins;
mod job;
mod layout;
mod limits;
mod links;
mod locks;
mod mock_registry;
mod no_loss;
mod packages;
mod pinned;
mod printed;
mod privacy;
mod pythons;
mod registry;
mod remote_sifs;
mod reports;
mod resolver;
mod reuse;
mod sif;
mod slim;
mod stored;
