//! An image's documents: manifest, config, platform and digests.

pub mod config;
pub mod digest;
pub mod manifest;
pub mod platform;
