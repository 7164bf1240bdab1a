//! The second tier: claims about real programs, tried on them. Run it with `.ci/second-tier`.

#[path = "../support/mod.rs"]
mod support;

mod archives;
mod env;
mod files;
mod loader;
mod services;
mod sif;
mod squashfs;
mod wheels;
