//! The second tier: claims about real programs, tried on them. Run it with `.ci/second-tier`.

#[path = "../support/mod.rs"]
mod support;

mod adding;
mod admin;
mod archives;
mod bases;
mod choices;
mod defaults;
mod direct_build;
mod edits;
mod env;
mod files;
mod hand_over;
mod imports;
mod jobs;
mod loader;
mod login_node;
mod mending;
#[path = "../cli/mock_registry.rs"]
#[allow(dead_code)]
mod mock_registry;
mod package_index;
mod programs;
mod recipes;
mod sections;
mod services;
mod shell;
mod sif;
mod site;
mod squashfs;
mod tried;
mod user;
mod wheels;
