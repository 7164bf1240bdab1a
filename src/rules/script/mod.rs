//! The scripts that a built image sources at every start.

pub mod broken;
pub mod command;
pub mod foreign;
pub mod stale;
